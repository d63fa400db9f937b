"""The resources of pdcluster.io, and the names that its parts agree on."""
