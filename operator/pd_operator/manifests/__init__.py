"""The Kubernetes objects that make up a PDCluster, as plain dicts."""
