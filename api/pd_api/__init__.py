"""The pdcluster resources, their labels and names, and how our pods reach the API server."""
