{{- $values := dig "monitoring" "podMonitors" dict .Values.AsMap }}
{{- if $values.enabled }}
{{- range $component := list "operator" "agent" "router" "engine" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "pdcluster.labelsWith" (list $ $values.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      pdcluster.io/component: {{ $component }}
  namespaceSelector:
    {{- if has $component (list "operator" "agent") }}
    matchNames: [{{ $.Release.Namespace | quote }}]
    {{- else if $.Values.watchNamespaces }}
    matchNames: {{ toJson $.Values.watchNamespaces }}
    {{- else }}
    any: true
    {{- end }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $values.interval }}
      # An agent's series name the namespace of the instance that they are about, not its own.
      honorLabels: true
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_pdcluster_io_component]
          targetLabel: component
{{- end }}
{{- end }}
