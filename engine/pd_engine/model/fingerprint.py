"""What two engines must have in common before one may use the other's KV."""

import json

from pd_engine.model import kv_cache
from pd_engine.model.checkpoint import Checkpoint

# With the weights, these decide the keys and values of a prompt.
CONFIG_FIELDS = (
    "model_type",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "hidden_act",
    "rms_norm_eps",
    "attention_bias",
    "mlp_bias",
    "max_position_embeddings",
    "rope_parameters",
)


def fingerprint(checkpoint: Checkpoint, backend: str, block_size: int) -> dict[str, str]:
    return {
        "weights": checkpoint.weights_id,
        "engine": "builtin",
        "backend": backend,
        "kv_format": str(kv_cache.FORMAT_VERSION),
        "dtype": str(checkpoint.dtype).removeprefix("torch."),
        "layout": kv_cache.AXES,
        "block_size": str(block_size),
        **{field: _readable(getattr(checkpoint.config, field)) for field in CONFIG_FIELDS},
    }


def _readable(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
