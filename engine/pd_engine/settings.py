"""The command line."""

import argparse
import os
from dataclasses import dataclass


class StartupError(Exception):
    """The engine cannot start. The message is the whole story, so no traceback is shown."""


@dataclass(frozen=True)
class Settings:
    model: str
    revision: str | None
    dtype: str
    kv_cache_bytes: int
    block_size: int
    host: str
    port: int


def parse_arguments() -> Settings:
    parser = argparse.ArgumentParser(
        prog="pd_engine", description="Serve a model with the OpenAI API.", allow_abbrev=False
    )
    add = parser.add_argument
    add("--model", required=True, help="a Hugging Face model id, or a directory")
    add("--revision", help="a branch, tag or commit of the model id")
    add("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    add("--kv-cache-bytes", type=_positive, default=512 << 20, help="default: 512 MiB")
    add("--block-size", type=_positive, default=16, help="tokens in a KV block; default: 16")
    add("--host", default=os.environ.get("POD_IP") or "127.0.0.1", help="default: $POD_IP")
    add("--port", type=_port, default=8000, help="default: 8000; 0 picks a free one")
    return Settings(**vars(parser.parse_args()))


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
