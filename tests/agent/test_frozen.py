"""An agent's whole process is stopped or killed while a pull depends on it."""

import pytest

from pd_api.base import Role
from pd_attach import AgentError
from tests.agent.agent_process import AgentProcess
from tests.agent.ranks import (
    BLOCKS,
    PATIENCE_SECONDS,
    TAG,
    after_copy,
    check_transfer,
    differing,
    start_pair,
    start_rank,
)
from tests.support.waiting import eventually

ALL = range(BLOCKS)


@pytest.fixture
def process(stack, tmp_path):
    return stack.enter_context(AgentProcess(tmp_path / "process"))


def shorten_timeout(rank, role, peers=()):
    rank.become(role, peers, timeout_seconds=1)
    rank.sync()


def test_a_frozen_owner_times_the_pull_out_and_no_late_byte_lands(stack, process, agent):
    p, d = start_pair(stack, process, agent)
    healthy = start_rank(stack, agent, "healthy", Role.PREFILL)
    d.become(Role.DECODE, [p, healthy])
    d.wait_linked(healthy)
    lease, free = p.publish(ALL, d)
    shorten_timeout(d, Role.DECODE, [p, healthy])
    with process.frozen():
        pull = d.client.pull(lease, ALL, TAG)
        assert pull.outcome.exception(PATIENCE_SECONDS).code == "LLM_TIMEOUT"
        pull.free.result(PATIENCE_SECONDS)
        d.become(Role.DECODE, [p, healthy])
        check_transfer(healthy, d)
        reused = d.content
        eventually(lambda: not d.status.is_linked_to("p"))
        assert d.count("link_end", "LLM_TIMEOUT") == 1
        assert not free.done()

    d.wait_linked(p)
    free.result(PATIENCE_SECONDS)
    assert differing(d.content, reused) is None
    check_transfer(p, d)


@pytest.mark.parametrize("end", ["thawed", "killed"])
def test_blocks_lent_to_a_frozen_agent_stay_lent_until_it_confirms_or_exits(
    stack, agent, process, end
):
    p, d = start_pair(stack, agent, process)
    lease, published = p.publish([1, 2], d)
    other, also_published = p.publish([3], d)
    shorten_timeout(d, Role.DECODE, [p])
    with process.frozen():
        pull = d.client.pull(lease, [1, 2], TAG)
        assert pull.outcome.exception(PATIENCE_SECONDS).code == "LLM_TIMEOUT"
        assert not d.client.available
        # No more blocks are lent meanwhile.
        refused = d.client.pull(other, [3], TAG)
        assert (refused.outcome.exception(0).code, refused.free.done()) == ("LLM_TIMEOUT", True)
        assert not pull.free.done()
        if end == "killed":
            process.stop()

    for free in (pull.free, published, also_published):
        free.result(PATIENCE_SECONDS)
    d.scramble()
    reused = d.content
    if end == "killed":
        process.start()
    d.become(Role.DECODE, [p])
    d.wait_attached()
    d.wait_linked(p)
    assert differing(d.content, reused) is None
    check_transfer(p, d)


def test_a_lease_granted_too_late_is_released(stack, process, agent):
    p, d = start_pair(stack, process, agent)
    shorten_timeout(p, Role.PREFILL)
    with process.frozen():
        use = p.client.publish([1], TAG, d.endpoint)
        assert use.outcome.exception(PATIENCE_SECONDS).code == "LLM_TIMEOUT"
        assert not use.free.done()
    use.free.result(PATIENCE_SECONDS)
    assert process.metric("datadist_leases") == 0


def test_a_killed_owner_fails_the_pull_and_comes_back(stack, process, agent):
    p, d = start_pair(stack, process, agent)
    lease, free = p.publish(ALL, d)
    with process.frozen():
        pull = d.client.pull(lease, ALL, TAG)
        process.stop()
    assert isinstance(pull.outcome.exception(PATIENCE_SECONDS), AgentError)
    free.result(PATIENCE_SECONDS)
    eventually(lambda: not d.status.is_linked_to("p"))

    process.start()
    p.wait_attached()
    d.wait_linked(p)
    expected = after_copy(p.content, ALL, d.content, ALL)
    d.pull(p.publish(ALL, d)[0], ALL)
    assert differing(d.content, expected) is None
