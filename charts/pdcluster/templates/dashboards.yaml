{{- $values := dig "monitoring" "dashboards" dict .Values.AsMap }}
{{- if $values.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard-{{ base $path | trimSuffix ".json" | replace "_" "-" }}
  namespace: {{ $values.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "pdcluster.labelsWith" (list $ $values.labels) | nindent 4 }}
  {{- with $values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar puts every ConfigMap's files in one directory. */}}
  pdcluster-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
