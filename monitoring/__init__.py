"""Generates the dashboards, the alert rules and the reference of metrics."""
