{{- /*
Helm creates what is in crds/ and never deletes it, which keeps users' PDClusters through an
uninstall. It never upgrades it either, so this hook does. The right to do so ends with the hook.
*/}}
{{- define "pdcluster.crds.rules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, create, patch]
  resourceNames:
    {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
    - {{ base $path | trimSuffix ".yaml" }}
    {{- end }}
{{- end }}

{{- if and .Release.IsUpgrade (dig "crds" "upgrade" true .Values.AsMap) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $account := dict "root" . "component" "crds" "annotations" $hook }}
{{- include "pdcluster.account" $account }}
{{- include "pdcluster.grant" (merge (dict "rules" (include "pdcluster.crds.rules" .)) $account) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-crds
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
data: {{- (.Files.Glob "crds/*.yaml").AsConfig | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-crds
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook-weight: "1"
    {{- toYaml $hook | nindent 4 }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "pdcluster.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-crds
      restartPolicy: Never
      {{- include "pdcluster.nonRoot" . | nindent 6 }}
      {{- include "pdcluster.pod" (list . .Values.operator) | nindent 6 }}
      containers:
        - name: crds
          command: [python, -m, pd_operator.hooks.apply_crds, /etc/pdcluster/crds]
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          volumeMounts:
            - {name: crds, mountPath: /etc/pdcluster/crds, readOnly: true}
          {{- include "pdcluster.container" . | nindent 10 }}
      volumes:
        - name: crds
          configMap: {name: {{ .Release.Name }}-crds}
{{- end }}
