{{ include "pdcluster.account" (dict "root" . "component" "operator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-operator
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
rules:
  - apiGroups: [pdcluster.io]
    resources: [pdclusters]
    verbs: [list, watch]
  - apiGroups: [pdcluster.io]
    resources: [pdclusters/status]
    verbs: [patch]
  - apiGroups: [pdcluster.io]
    resources: [pdinstances]
    verbs: [list, watch, create, patch, delete]
  # Owner references that hold up a foreground deletion need this on some clusters.
  - apiGroups: [pdcluster.io]
    resources: [pdclusters/finalizers, pdinstances/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [list, watch, create, patch]
  # It makes link keys, but can read no Secret.
  - apiGroups: [""]
    resources: [secrets, events]
    verbs: [create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
# The operator binds this to each PDCluster's router, in that cluster's namespace only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-router
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
rules:
  - apiGroups: [pdcluster.io]
    resources: [pdinstances]
    verbs: [list, watch]
