apiVersion: pdcluster.io/v1alpha1
kind: PDCluster
metadata:
  name: demo
spec:
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    dtype: float32
  prefill:
    replicas: 2
  decode:
    replicas: 1
  # Optional: spread the engines over the nodes, so that KV has a network to cross.
  podTemplate:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels:
              pdcluster.io/cluster: demo
              pdcluster.io/component: engine
