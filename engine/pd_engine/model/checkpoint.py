"""Find a model, pin its weights, and refuse one that the engine would get wrong."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError
from transformers import AutoConfig, PreTrainedConfig

from pd_engine.settings import StartupError

ARCHITECTURES = ("LlamaForCausalLM",)
# The other kinds change their frequencies with the longest sequence of a batch, so that a
# cached key would depend on its neighbours.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    commit: str | None  # None for a directory.
    weights_id: str
    config: PreTrainedConfig
    dtype: torch.dtype


def open_checkpoint(name: str, revision: str | None, dtype: str) -> Checkpoint:
    if Path(name).is_dir():
        config_file, commit = Path(name, "config.json"), None
    else:
        config_file = _download_config(name, revision)
        commit = config_file.parent.name  # The cache keeps each commit in a folder of its name.
    try:
        _check_architecture(json.loads(config_file.read_text()))
        config = AutoConfig.from_pretrained(name, revision=commit, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot read the configuration of model {name}: {error}") from error
    _check_features(config)
    weights_id = f"commit:{commit}" if commit else f"sha256:{_hash_weights(Path(name))}"
    return Checkpoint(name, commit, weights_id, config, _choose_dtype(dtype, config))


def _download_config(name: str, revision: str | None) -> Path:
    if name.startswith(("/", ".")):
        raise StartupError(f"model {name} was not found: there is no such directory")
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except RevisionNotFoundError as error:
        raise StartupError(f"model {name} has no revision {revision}") from error
    except RepositoryNotFoundError as error:
        raise StartupError(f"model {name} was not found, or needs a token in HF_TOKEN") from error
    except (OSError, ValueError) as error:
        # The client's own message blames the connection, whatever the hub answered.
        raise StartupError(f"cannot fetch model {name}: {error.__cause__ or error}") from error


def _check_architecture(config: dict[str, Any]) -> None:
    architecture = (config.get("architectures") or [config.get("model_type")])[0]
    if architecture not in ARCHITECTURES:
        raise StartupError(
            f"architecture {architecture} is not supported, only {', '.join(ARCHITECTURES)}"
        )


def _check_features(config: PreTrainedConfig) -> None:
    for feature in ("quantization_config", "sliding_window", "attention_chunk_size"):
        if getattr(config, feature, None):
            raise StartupError(f"models with {feature} are not supported")
    if not getattr(config, "is_causal", True):
        raise StartupError("models with is_causal set to false are not supported")
    rope_type = config.rope_parameters["rope_type"]
    if rope_type not in ROPE_TYPES:
        raise StartupError(f"rope_type {rope_type} is not supported, only {', '.join(ROPE_TYPES)}")


def _choose_dtype(wanted: str, config: PreTrainedConfig) -> torch.dtype:
    if wanted != "auto":
        return DTYPES[wanted]
    return next((dtype for dtype in DTYPES.values() if dtype == config.dtype), torch.float32)


def _hash_weights(directory: Path) -> str:
    files = sorted(directory.glob("*.safetensors"))
    if not files:
        raise StartupError(f"model {directory} has no .safetensors file")
    digest = hashlib.sha256()
    for path in [*files, *directory.glob("model.safetensors.index.json")]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
