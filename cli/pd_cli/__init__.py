"""The pdcluster command and the local cluster."""
