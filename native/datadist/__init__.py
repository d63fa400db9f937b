"""Moves KV cache blocks between processes."""
