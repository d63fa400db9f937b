{{- $values := dig "monitoring" "prometheusRule" dict .Values.AsMap }}
{{- if $values.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labelsWith" (list . $values.labels) | nindent 4 }}
spec: {{- .Files.Get "alerts/rules.yaml" | required "the chart lacks alerts/rules.yaml" | nindent 2 }}
{{- end }}
