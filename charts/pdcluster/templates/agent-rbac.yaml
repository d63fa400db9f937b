{{- define "pdcluster.agent.watchedRules" }}
- apiGroups: [pdcluster.io]
  resources: [pdinstances]
  verbs: [list, watch]
- apiGroups: [pdcluster.io]
  resources: [pdinstances/status]
  verbs: [patch]
{{- end }}

{{- define "pdcluster.agent.clusterRules" }}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
{{- end }}

{{- define "pdcluster.agent.homeRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
{{- end }}

{{- $agent := dict "root" . "component" "agent" }}
{{- $watched := dict "rules" (include "pdcluster.agent.watchedRules" .) }}
{{- $cluster := dict "rules" (include "pdcluster.agent.clusterRules" .) }}
{{- $home := dict "rules" (include "pdcluster.agent.homeRules" .) "namespace" .Release.Namespace }}
{{- include "pdcluster.account" $agent }}
{{- include "pdcluster.grantWhereWatched" (merge $watched $agent) }}
{{- include "pdcluster.grant" (merge $cluster $agent) }}
{{- include "pdcluster.grant" (merge $home $agent) }}
