"""Which sequences hold which blocks, and which tokens the next step computes. No tensors."""
