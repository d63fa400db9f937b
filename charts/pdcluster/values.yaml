# No images are published. These names stand for ones that you build with pdcluster installed;
# the local cluster runs processes and ignores them.
image:
  # Runs the operator, the agents and the routers.
  repository: localhost/pdcluster
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
engineImage:
  # Runs the built-in engine, unless a PDCluster names another image.
  repository: localhost/pdcluster-engine
  tag: ""

operator:
  # What a PDCluster's status.url points to: the router's `service`, or a router `pod` where
  # Services do not work.
  urlFrom: service
  resources:
    requests: {cpu: 50m, memory: 128Mi}

agent:
  # Both ports are opened on each node's own address.
  dataPort: 26400
  metricsPort: 26401
  # The directory on each node that holds the agent's socket.
  socketDir: /run/pdcluster
  # An agent counts as lost when it has not renewed its Lease for this long.
  leaseSeconds: 20
  resources:
    requests: {cpu: 100m, memory: 128Mi}
