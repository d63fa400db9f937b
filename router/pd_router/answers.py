"""Reads what engines answer, and keeps what is internal from the client."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from pd_router.upstream import UpstreamError

Json = dict[str, Any]

TRANSFER_FIELD = "kv_transfer_params"
EVENT_END = b"\n\n"
DONE = b"data: [DONE]" + EVENT_END

# Searched for first, so that an answer without the field is never parsed.
_TRANSFER_KEY = to_json(TRANSFER_FIELD)


async def transfer_params(answer: aiohttp.ClientResponse) -> Json | None:
    """What the prefill hop gives for the decode hop. None if the engine has declined."""
    with suppress(ValueError):
        match from_json(await answer.read()):
            case {"kv_transfer_params": dict(params)}:
                return params
            case dict():
                return None
    raise UpstreamError("its answer to the prefill hop was not a JSON object")


async def public_body(answer: aiohttp.ClientResponse) -> bytes:
    return _without_transfer_field(await answer.read())


async def public_events(answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The stream as it comes, but never half an event."""
    pending, done = bytearray(), False
    async for chunk in answer.content.iter_any():
        pending += chunk
        searched_from = max(len(pending) - len(chunk) - 1, 0)
        if (last := pending.rfind(EVENT_END, searched_from)) >= 0:
            events = bytes(pending[: last + len(EVENT_END)])
            del pending[: len(events)]
            done = done or events.endswith(DONE)
            if _TRANSFER_KEY in events:
                events = b"\n".join(map(_public_line, events.split(b"\n")))
            yield events
    if not done:
        raise UpstreamError("its stream ended before [DONE]")


def _public_line(line: bytes) -> bytes:
    value = line.removeprefix(b"data:").lstrip()
    return line.removesuffix(value) + _without_transfer_field(value)


def _without_transfer_field(text: bytes) -> bytes:
    if _TRANSFER_KEY in text:
        with suppress(ValueError):
            if isinstance(body := from_json(text), dict) and TRANSFER_FIELD in body:
                del body[TRANSFER_FIELD]
                return to_json(body)
    return text
