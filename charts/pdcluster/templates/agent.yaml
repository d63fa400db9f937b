{{- if eq (int .Values.agent.dataPort) (int .Values.agent.metricsPort) }}
{{- fail "agent.dataPort and agent.metricsPort must differ" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      pdcluster.io/component: agent
  template:
    metadata:
      labels:
        pdcluster.io/component: agent
        {{- include "pdcluster.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      # KV then bypasses the pod network, and the address outlasts a restart.
      hostNetwork: true
      {{- include "pdcluster.pod" (list . .Values.agent) | nindent 6 }}
      # The kubelet makes the socket's directory for root. The container has no capabilities.
      securityContext: {runAsUser: 0}
      containers:
        - name: agent
          command: [python, -m, pd_agent]
          args:
            - --socket=/run/pdcluster/agent.sock
            - --data-port={{ int .Values.agent.dataPort }}
            - --metrics-port={{ int .Values.agent.metricsPort }}
            - --lease-seconds={{ int .Values.agent.leaseSeconds }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          ports:
            - {name: data, containerPort: {{ int .Values.agent.dataPort }}}
            - {name: metrics, containerPort: {{ int .Values.agent.metricsPort }}}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /run/pdcluster}
          {{- include "pdcluster.container" . | nindent 10 }}
          {{- include "pdcluster.probes" . | nindent 10 }}
      volumes:
        - name: socket
          hostPath:
            path: {{ .Values.agent.socketDir | quote }}
            type: DirectoryOrCreate
