"""Streams that are large, cut short or abandoned."""

import asyncio
import json
from contextlib import closing

import openai
import pytest
from aiohttp import web

from tests.router.fleet import stopped
from tests.support.engines import ENDLESS, stream_events
from tests.support.waiting import eventually

DONE = b"data: [DONE]\n\n"


def event(text):
    return f"data: {json.dumps({'choices': [{'text': text}]})}\n\n".encode()


@pytest.fixture
def script_stream(fleet, router, scripted):
    """Make the only engine send these pieces, one by one."""

    def script_stream(pieces, crash=False):
        async def stream(request):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for piece in pieces:
                await response.write(piece)
                await asyncio.sleep(0.002)
            if crash:
                # Only once the router has passed on what came before.
                while not router.metric("first_event_seconds_count"):
                    await asyncio.sleep(0.01)
                request.transport.abort()
            return response

        scripted.script = stream
        router.forget("p")
        router.see(fleet.moved("d", to="scripted"))

    return script_stream


def test_an_event_of_two_mebibytes_is_relayed_whole(router, script_stream, body):
    script_stream([event("a"), event("x" * (2 << 20)), DONE])
    texts = [e["choices"][0]["text"] for e in stream_events(router.call(body).text)]
    assert [(set(text), len(text)) for text in texts] == [({"a"}, 1), ({"x"}, 2 << 20)]


def test_events_that_come_byte_by_byte_are_unchanged(router, script_stream, body):
    whole = event("a") + event("b") + DONE
    script_stream([bytes([byte]) for byte in whole])
    assert router.call(body).text == whole.decode()


@pytest.mark.parametrize("crash", [False, True], ids=["closed", "crashed"])
def test_a_stream_that_is_cut_short_ends_in_an_error(router, scripted, script_stream, crash):
    script_stream([event("whole"), event("half")[:20]], crash)
    stream = router.client.completions.create(model="any", prompt="a", stream=True)
    assert next(stream).choices[0].text == "whole"
    with pytest.raises(openai.APIError, match=r"^d failed: its (stream|connection) ended"):
        next(stream)
    assert len(scripted.received) == 1
    assert router.metric("decode_failures_total", stage="mid_stream") == 1


def test_a_client_that_stops_reading_is_dropped(router, script_stream, body, monkeypatch):
    monkeypatch.setattr("pd_router.exchange.CLIENT_PATIENCE_SECONDS", 0.2)
    script_stream([event("x" * (1 << 20))] * 64 + [DONE])
    with closing(router.send(body)):
        eventually(lambda: router.metric("first_event_seconds_count"))
        eventually(lambda: router.in_flight == 0)
    assert router.metric("decode_failures_total") == 0


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_cancels_the_generation(fleet, router, body, stream):
    before = fleet.d.metric("generated_tokens_total")
    with closing(router.send(body | {"max_tokens": ENDLESS, "stream": stream})):
        eventually(lambda: fleet.d.metric("generated_tokens_total") > before)
    fleet.d.wait_until_empty()
    assert fleet.d.metric("generated_tokens_total") < before + ENDLESS
    assert router.metric("decode_failures_total") == 0


def test_hanging_up_between_the_hops_releases_the_lease(fleet, router, body):
    with stopped(fleet.d):
        with closing(router.send(body)):
            eventually(lambda: router.metric("prefill_hops_total", outcome="leased"))
            assert fleet.agents["p"].metric("datadist_leases") == 1
        eventually(lambda: fleet.agents["p"].metric("datadist_leases") == 0)
