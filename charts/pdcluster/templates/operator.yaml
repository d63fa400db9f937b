apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pdcluster.labels" . | nindent 4 }}
spec:
  # There is no leader election: one at a time. Serving goes on while it is away.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      pdcluster.io/component: operator
  template:
    metadata:
      labels:
        pdcluster.io/component: operator
        {{- include "pdcluster.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-operator
      securityContext: {runAsNonRoot: true, runAsUser: 65532}
      containers:
        - name: operator
          command: [python, -m, pd_operator]
          args:
            - {{ print "--router-image=" (include "pdcluster.image" .) | quote }}
            - {{ print "--engine-image=" (include "pdcluster.engineImage" .) | quote }}
            - --pull-policy={{ .Values.image.pullPolicy }}
            - --router-role={{ .Release.Name }}-router
            - {{ print "--socket-dir=" .Values.agent.socketDir | quote }}
            - --url-from={{ .Values.operator.urlFrom }}
          ports:
            - {name: metrics, containerPort: 9090}
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          {{- include "pdcluster.container" . | nindent 10 }}
