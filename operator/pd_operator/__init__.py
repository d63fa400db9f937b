"""Reconciles PDClusters: observe, plan, apply."""
