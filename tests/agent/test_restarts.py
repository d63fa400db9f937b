"""Engines and agents come back, and nothing of an earlier life is taken for current."""

import pytest

from pd_api.base import Role
from tests.agent.ranks import PATIENCE_SECONDS, check_transfer, differing, start_rank
from tests.support.waiting import eventually


def test_a_restarted_engines_old_lease_is_stale(stack, pair):
    p, d = pair
    stale, _ = p.publish([1, 2], d)
    reader_incarnation = d.status.incarnation
    p.client.close()
    restarted = start_rank(stack, p.agent, "p", Role.PREFILL)
    eventually(lambda: restarted.status.readers)
    d.wait_linked(restarted)
    fresh, _ = restarted.publish([1, 2], d)

    before = d.content
    error = d.failed_pull(stale, [1, 2])
    assert error.code == "LLM_KV_CACHE_NOT_EXIST"
    assert "incarnation" in error.message
    assert differing(d.content, before) is None
    d.pull(fresh, [1, 2])
    assert d.status.incarnation == reader_incarnation


def test_a_peer_that_left_on_purpose_and_stays_away_shows_as_failed(remote_pair):
    p, d = remote_pair
    p.client.close()
    eventually(lambda: d.status.links[0].code == "LLM_LINK_FAILED")


@pytest.mark.parametrize("restarted", [0, 1], ids=["prefill's", "decode's"])
def test_engines_attach_again_to_a_restarted_agent(remote_pair, restarted):
    p, d = remote_pair
    rank = remote_pair[restarted]
    stale, free = p.publish([1], d)
    rank.agent.stop()
    free.result(PATIENCE_SECONDS)
    eventually(lambda: not rank.client.available)

    rank.agent.start()
    rank.wait_attached()
    eventually(lambda: p.status.readers)
    d.wait_linked(p)
    assert d.failed_pull(stale, [1]).code == "LLM_KV_CACHE_NOT_EXIST"
    check_transfer(p, d)
