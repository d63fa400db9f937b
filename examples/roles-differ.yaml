# Prefill is bound by compute, so it gets more cores. The price: roles whose pods differ cannot
# flip, and a new ratio replaces instances.
apiVersion: pdcluster.io/v1alpha1
kind: PDCluster
metadata:
  name: uneven
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32
  prefill:
    replicas: 1
    podTemplate:
      spec:
        containers:
          - name: engine
            resources:
              requests: {cpu: 2, memory: 2Gi}
  decode:
    replicas: 1
    podTemplate:
      spec:
        containers:
          - name: engine
            resources:
              requests: {cpu: 1, memory: 2Gi}
