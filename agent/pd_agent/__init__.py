"""The process on each node that hosts datadist for the engines there."""
