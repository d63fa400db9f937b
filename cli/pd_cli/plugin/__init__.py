"""The commands that work on any cluster, through its API server alone."""
