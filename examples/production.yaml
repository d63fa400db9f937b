# What a real cluster needs beyond pdcluster.yaml: resources, a token for gated models, and a
# second router. Size the memory for the weights plus kvCache.size.
apiVersion: pdcluster.io/v1alpha1
kind: PDCluster
metadata:
  name: chat
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32
  prefill:
    replicas: 1
  decode:
    replicas: 1
  routing:
    replicas: 2
  kvCache:
    size: 1Gi
  lifecycle:
    drainSeconds: 300
  podTemplate:
    spec:
      tolerations:
        - {key: dedicated, value: inference, effect: NoSchedule}
      containers:
        - name: engine
          resources:
            requests: {cpu: 2, memory: 4Gi}
            limits: {memory: 4Gi}
          env:
            # Otherwise torch starts a thread for every core of the node.
            - {name: OMP_NUM_THREADS, value: "2"}
            # kubectl create secret generic hugging-face --from-literal=token=...
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hugging-face, key: token, optional: true}
