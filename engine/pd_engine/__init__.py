"""The built-in torch engine."""
