{{/* A component's ServiceAccount. Takes root, component and, optionally, annotations. */}}
{{- define "pdcluster.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .root.Release.Name }}-{{ .component }}
  namespace: {{ .root.Release.Namespace | quote }}
  {{- include "pdcluster.rbacMetadata" . }}
{{- end }}

{{/*
Gives `rules` to that account: in `namespace` by a Role, or without one by a ClusterRole.
`suffix` keeps two grants in one namespace apart.
*/}}
{{- define "pdcluster.grant" }}
{{- $account := printf "%s-%s" .root.Release.Name .component }}
{{- $name := print $account (.suffix | default "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "pdcluster.rbacMetadata" . }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "pdcluster.rbacMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* Gives `rules` wherever PDClusters are served. */}}
{{- define "pdcluster.grantWhereWatched" }}
{{- range .root.Values.watchNamespaces | default (list "") }}
{{- include "pdcluster.grant" (merge (dict "namespace" . "suffix" "-watched") $) }}
{{- end }}
{{- end }}

{{- define "pdcluster.rbacMetadata" }}
  labels: {{- include "pdcluster.labels" .root | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
