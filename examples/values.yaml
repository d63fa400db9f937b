# Chart values: `pdcluster local up --values examples/values.yaml`, or the same flag of Helm.
image:
  tag: "0.1.0"
agent:
  dataPort: 27400
  metricsPort: 27401
  socketDir: /run/pdcluster
  leaseSeconds: 10
