"""The operations that differ between kinds of device, in plain torch for the CPU."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pd_engine.scheduling.sequence import Chunk


@dataclass(frozen=True)
class _Context:
    """What one chunk's queries attend to."""

    rows: slice
    blocks: Tensor
    length: int
    mask: Tensor | None
    starts_sequence: bool


@dataclass(frozen=True)
class AttentionPlan:
    """One step's addresses in the cache. Made once, and used by every layer."""

    slots: Tensor
    contexts: list[_Context]


class CpuDevice:
    name = "cpu"

    def plan_attention(self, chunks: list[Chunk], block_size: int) -> AttentionPlan:
        slots, contexts, row = [], [], 0
        for chunk in chunks:
            count = chunk.end - chunk.start
            blocks = torch.tensor(chunk.sequence.blocks[: -(-chunk.end // block_size)])
            positions = torch.arange(chunk.start, chunk.end)
            slots.append(blocks[positions // block_size] * block_size + positions % block_size)
            # torch's own causal mask starts at position 0, and a lone query sees everything.
            needs_mask = chunk.start > 0 and count > 1
            mask = torch.arange(chunk.end) <= positions[:, None] if needs_mask else None
            rows = slice(row, row + count)
            contexts.append(_Context(rows, blocks, chunk.end, mask, chunk.start == 0))
            row += count
        return AttentionPlan(torch.cat(slots), contexts)

    def reshape_and_cache(
        self, key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
    ) -> None:
        """Store `[tokens, kv_heads, head_dim]` keys and values at their slots."""
        key_cache.flatten(0, 1).index_copy_(0, slots, key)
        value_cache.flatten(0, 1).index_copy_(0, slots, value)

    def paged_attention(
        self,
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        plan: AttentionPlan,
        scale: float,
    ) -> Tensor:
        """Attend from `[tokens, heads, head_dim]` queries, each to its own sequence's blocks."""
        outputs = [
            scaled_dot_product_attention(
                query[None, context.rows].transpose(1, 2),
                _gather(key_cache, context),
                _gather(value_cache, context),
                attn_mask=context.mask,
                is_causal=context.starts_sequence,
                scale=scale,
                enable_gqa=True,
            )[0].transpose(0, 1)
            for context in plan.contexts
        ]
        return torch.cat(outputs)


def _gather(cache: Tensor, context: _Context) -> Tensor:
    # Cut, not masked: the last block's tail holds stale bytes, and a masked NaN still spreads.
    tokens = cache.index_select(0, context.blocks).flatten(0, 1)
    return tokens[None, : context.length].transpose(1, 2)
