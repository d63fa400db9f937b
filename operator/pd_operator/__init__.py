"""Reconciles PDClusters: observe from a cache, plan with a pure function, apply."""
