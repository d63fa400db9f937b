"""A stand-in for the kubelet that runs containers as plain processes."""
