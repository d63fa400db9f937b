{{- define "pdcluster.test.rules" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]
{{- end }}

{{- $test := dict "root" . "component" "test" "namespace" .Release.Namespace }}
{{- include "pdcluster.account" $test }}
{{- include "pdcluster.grant" (merge (dict "rules" (include "pdcluster.test.rules" .)) $test) }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  serviceAccountName: {{ .Release.Name }}-test
  restartPolicy: Never
  {{- include "pdcluster.nonRoot" . | nindent 2 }}
  {{- include "pdcluster.pod" (list . .Values.operator) | nindent 2 }}
  containers:
    - name: test
      command: [python, -m, pd_operator.hooks.check_release]
      resources: {{- toYaml .Values.operator.resources | nindent 8 }}
      {{- include "pdcluster.container" . | nindent 6 }}
