"""Run transformers' own model code over the paged cache."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM

from pd_engine.model.checkpoint import Checkpoint
from pd_engine.model.device import AttentionPlan, CpuDevice
from pd_engine.model.kv_cache import KvCache
from pd_engine.scheduling.sequence import Chunk
from pd_engine.settings import StartupError

ATTENTION_NAME = "pd_engine"


@dataclass(frozen=True)
class _Step:
    device: CpuDevice
    cache: KvCache
    plan: AttentionPlan


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    pd_step: _Step,
    **_: Any,
) -> tuple[Tensor, None]:
    """The hook. All of a step's tokens come as one row: `[1, heads, tokens, head_dim]`."""
    device, plan = pd_step.device, pd_step.plan
    key_cache, value_cache = pd_step.cache.layers[module.layer_idx]
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    device.reshape_and_cache(key, value, key_cache, value_cache, plan.slots)
    return device.paged_attention(query, key_cache, value_cache, plan, scaling)[None], None


AttentionInterface.register(ATTENTION_NAME, _attend)


class ModelRunner:
    def __init__(self, checkpoint: Checkpoint, device: CpuDevice, cache: KvCache) -> None:
        self._device = device
        self._cache = cache
        self._model = _load(checkpoint)
        self.backend = f"torch-{device.name}"
        end = self._model.generation_config.eos_token_id
        self.end_token_ids = frozenset([end] if isinstance(end, int) else end or [])

    @torch.inference_mode()
    def run(self, chunks: list[Chunk]) -> Tensor:
        """Cache the chunks' KV. Return a row of logits for each chunk that `samples`."""
        tokens = [t for c in chunks for t in c.sequence.token_ids[c.start : c.end]]
        positions = [position for c in chunks for position in range(c.start, c.end)]
        ends = accumulate(chunk.end - chunk.start for chunk in chunks)
        sampled_rows = [end - 1 for end, chunk in zip(ends, chunks, strict=True) if chunk.samples]
        plan = self._device.plan_attention(chunks, self._cache.block_size)
        logits: Tensor = self._model(
            input_ids=torch.tensor([tokens]),
            position_ids=torch.tensor([positions]),
            logits_to_keep=torch.tensor(sampled_rows, dtype=torch.long),
            use_cache=False,
            pd_step=_Step(self._device, self._cache, plan),
        ).logits
        return logits[0]


def _load(checkpoint: Checkpoint) -> Any:
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.name,
            revision=checkpoint.commit,
            config=checkpoint.config,
            dtype=checkpoint.dtype,
            attn_implementation=ATTENTION_NAME,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except (OSError, SafetensorError) as error:
        raise StartupError(f"cannot load the weights of {checkpoint.name}: {error}") from error
    model, report = loaded
    # transformers fills such weights at random, which no fingerprint would show.
    if missing := sorted(report["missing_keys"]):
        raise StartupError(
            f"model {checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}"
        )
    return model
