"""A Kubernetes cluster made of local processes."""
