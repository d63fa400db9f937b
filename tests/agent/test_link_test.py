"""A link test moves and verifies scratch bytes, and leaves nothing behind."""

import hashlib
import threading
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import datadist
from pd_agent import scratch
from pd_api.link_test import MAX_TEST_BYTES, LinkTestRequest
from pd_api.names import LINK_TEST_ANNOTATION
from tests.agent.ranks import POOL_BYTES, check_transfer, differing, failures
from tests.support.waiting import eventually

MIB = 1 << 20


def annotate(rank, value):
    instance = rank.agent.instance(rank.name)
    annotations = {LINK_TEST_ANNOTATION: value} if value else {}
    metadata = instance.metadata.model_copy(update={"annotations": annotations})
    rank.agent.assign(instance.model_copy(update={"metadata": metadata}))


def ask(rank, test_id, nbytes=MIB, source=None):
    annotate(rank, LinkTestRequest(id=test_id, bytes=nbytes, source=source).encode())
    answer = eventually(lambda: rank.status.link_test)
    assert answer.id == test_id
    return answer


def test_bytes_are_verified_and_no_pool_is_touched(pair, path):
    p, d = pair
    before = p.content, d.content
    assert ask(p, "a").code == "LLM_SUCCESS"
    result = ask(d, "a", source="p")
    assert (result.code, result.path) == ("LLM_SUCCESS", path)
    assert result.verified_bytes == 6 * MIB + 51 * 4096
    assert result.bytes_per_second > 0
    assert result.latency_microseconds > 0
    assert [differing(r.content, old) for r, old in zip(pair, before, strict=True)] == [None, None]
    assert (p.status.registered_bytes, d.count("link_test")) == (POOL_BYTES, 1)
    assert d.agent.metric("datadist_transfer_bytes_total") == 0
    check_transfer(p, d)
    for rank in pair:
        annotate(rank, None)
        assert rank.status.link_test is None
    assert failures(p.agent, d.agent) == {}


def test_scratch_memory_is_bounded_and_freed(remote_pair, monkeypatch):
    monkeypatch.setattr(scratch, "ROOM_SECONDS", 0.5)
    p, d = remote_pair
    process = psutil.Process()
    for rank in remote_pair:
        assert ask(rank, "a", MAX_TEST_BYTES).code == "LLM_SUCCESS"
    held = process.memory_info().rss
    with pytest.raises(datadist.DataDistError, match="LLM_OUT_OF_MEMORY"), two_ends() as (owner, _):
        scratch.offer(owner, LinkTestRequest(id="b", bytes=MIB), print, threading.Event())
    annotate(p, None)
    d.client.close()
    eventually(lambda: process.memory_info().rss < held - 1.5 * MAX_TEST_BYTES)


def test_an_offer_that_nobody_withdraws_ends_by_itself(remote_pair, monkeypatch):
    monkeypatch.setattr(scratch, "OFFER_SECONDS", 0)
    p, d = remote_pair
    ask(p, "a")

    def gone():
        annotate(d, None)
        return ask(d, "a", source="p").code == "LLM_KV_CACHE_NOT_EXIST"

    eventually(gone)


def test_only_a_linked_peer_can_be_read(remote_pair):
    _, d = remote_pair
    assert ask(d, "a", source="stranger").code == "LLM_NOT_YET_LINK"
    assert d.count("link_test", "LLM_NOT_YET_LINK") == 1


def test_bad_requests_are_counted_and_do_no_harm(remote_pair):
    p, d = remote_pair
    bad = ["{", "[]", '{"id": "a", "bytes": 1099511627776}', '{"id": "../a", "bytes": 65536}']
    for value in bad:
        annotate(p, value)
    assert (p.status.link_test, p.count("link_test", "LLM_PARAM_INVALID")) == (None, len(bad))
    check_transfer(p, d)


def test_a_restarted_agent_does_not_run_an_old_request(remote_pair):
    p, d = remote_pair
    ask(d, "a", source="p")
    d.agent.stop()
    d.agent.start()
    d.wait_attached()
    d.wait_linked(p)
    d.agent.assign(d.agent.instance("d"))
    check_transfer(p, d)
    assert d.status.link_test is None


@contextmanager
def two_ends():
    with datadist.Node("127.0.0.1") as node:
        common = {"key": b"key", "fingerprint": {}}
        owner = node.create_endpoint("p", role=datadist.Role.PREFILL, **common)
        reader = node.create_endpoint("d", role=datadist.Role.DECODE, **common)
        reader.link("p", "127.0.0.1", node.port, 60)
        yield owner, reader


def test_one_wrong_bit_fails_the_test():
    request, content = LinkTestRequest(id="a", bytes=MIB), np.ones(MIB, np.uint8)
    with two_ends() as (owner, reader):
        layout = datadist.Layout(MIB // scratch.BLOCK_BYTES, scratch.BLOCK_BYTES)
        digest = hashlib.sha256(content).digest()
        owner.share(scratch.share_name(request), owner.register(content, layout), note=digest)
        assert scratch.measure(reader, request, "p", 60, threading.Event()).code == "LLM_SUCCESS"
        content[-1] = 3
        with pytest.raises(datadist.DataDistError, match="not those sent"):
            scratch.measure(reader, request, "p", 60, threading.Event())
