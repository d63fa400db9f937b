{{ include "pdcluster.account" (dict "root" . "component" "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-agent
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
rules:
  - apiGroups: [pdcluster.io]
    resources: [pdinstances]
    verbs: [list, watch]
  - apiGroups: [pdcluster.io]
    resources: [pdinstances/status]
    verbs: [patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
