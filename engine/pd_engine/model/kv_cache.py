"""The paged KV cache, laid out in memory that the agent can share."""

import math

import torch

from pd_attach import HostPool, PoolLayout
from pd_engine.model.checkpoint import Checkpoint
from pd_engine.settings import StartupError

# Raise this whenever the same tokens would leave other bytes in a block.
FORMAT_VERSION = 1
AXES = "layer,kv,block,token,head,dim"


class KvCache:
    """`layers[i]` is a layer's keys and values, each `[blocks, block_size, heads, head_dim]`."""

    def __init__(self, checkpoint: Checkpoint, size_bytes: int, block_size: int) -> None:
        config = checkpoint.config
        block_shape = (block_size, config.num_key_value_heads, config.head_dim)
        block_bytes = math.prod(block_shape) * checkpoint.dtype.itemsize
        planes = 2 * config.num_hidden_layers
        self.block_size = block_size
        self.num_blocks: int = size_bytes // (planes * block_bytes)
        if self.num_blocks == 0:
            raise StartupError(
                f"a KV cache of {size_bytes} bytes is too small: "
                f"one block of {block_size} tokens takes {planes * block_bytes} bytes"
            )

        plane_bytes = self.num_blocks * block_bytes
        try:
            self.pool = HostPool(planes * plane_bytes)
        except (OSError, OverflowError) as error:
            message = f"cannot allocate a KV cache of {size_bytes} bytes: {error}"
            raise StartupError(message) from error
        self.layout = PoolLayout(
            num_blocks=self.num_blocks,
            block_bytes=block_bytes,
            block_stride=block_bytes,
            plane_offsets=tuple(plane * plane_bytes for plane in range(planes)),
        )
        memory = torch.frombuffer(self.pool.memory, dtype=checkpoint.dtype)
        layers = memory.view(-1, 2, self.num_blocks, *block_shape)
        self.layers = [(keys, values) for keys, values in layers]

    @property
    def capacity(self) -> int:
        """How many tokens fit."""
        return self.num_blocks * self.block_size
