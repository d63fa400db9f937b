"""The node agent: hosts the datadist core for the engines on its node."""
