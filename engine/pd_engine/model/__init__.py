"""Everything that touches tensors: weights, the KV cache, attention and sampling."""
