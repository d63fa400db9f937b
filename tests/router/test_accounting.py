"""Each request has one id from router to agent, and one count of how it ended."""

import json
import logging
from contextlib import closing

import pytest

from tests.support.engines import ENDLESS
from tests.support.waiting import eventually


def logged(caplog, request_id):
    return [vars(r) for r in caplog.records if getattr(r, "request_id", None) == request_id]


@pytest.mark.parametrize("given", ["mine-1", None, "x" * 129, "a b"])
def test_one_id_reaches_both_engines_and_both_agents(fleet, router, body, caplog, given):
    caplog.set_level(logging.INFO)
    reply = router.call(body, headers={"X-Request-Id": given} if given else {})
    request_id = reply.headers["X-Request-Id"]
    assert (request_id == given) == (given == "mine-1")

    eventually(lambda: len(logged(caplog, request_id)) == 3)
    lines = {line.get("operation", "route"): line for line in logged(caplog, request_id)}
    assert [lines["route"][key] for key in ("status", "prefill", "decode")] == [200, "p", "d"]
    assert [lines[name]["endpoint"] for name in ("publish", "pull")] == ["test/p/0", "test/d/0"]
    for engine in (fleet.p, fleet.d):
        eventually(lambda engine=engine: request_id in engine.log.read_text())
        (line,) = (line for line in engine.log.read_text().splitlines() if request_id in line)
        assert json.loads(line)["status"] == 200


def test_requests_are_counted_by_how_they_end(fleet, router, body):
    assert router.call(None, "/health", method="GET").status == 200
    assert router.call(body | {"stream": True}).status == 200
    assert router.call(b"{").headers["X-Request-Id"]
    before = fleet.d.metric("generated_tokens_total")
    with closing(router.send(body | {"max_tokens": ENDLESS, "stream": True})):
        eventually(lambda: fleet.d.metric("generated_tokens_total") > before)
    eventually(lambda: router.metric("requests_total") == 3)
    assert [router.metric("requests_total", status=s) for s in ("200", "400", "499")] == [1, 1, 1]


def test_the_stages_add_up_to_the_time_to_the_first_token(fleet, router, body):
    def read():
        stages = ("queue", "prefill", "transfer")
        return [
            *(e.metric("stage_seconds_count", stage=s) for e in (fleet.p, fleet.d) for s in stages),
            fleet.d.metric("token_interval_seconds_count"),
            *(e.metric("stage_seconds_sum") for e in (fleet.p, fleet.d)),
            fleet.d.metric("first_token_seconds_sum"),
        ]

    before = read()
    assert router.call(body | {"stream": True, "ignore_eos": True}).route == ("p", "d")
    *counts, on_prefill, on_decode, first = (a - b for a, b in zip(read(), before, strict=True))
    assert counts == [1, 1, 0, 1, 1, 1, body["max_tokens"] - 1]
    assert on_decode == pytest.approx(first)
    assert 0 < on_prefill + on_decode < router.metric("first_event_seconds_sum")
