"""The least that an engine rank is to its agent: a pool of bytes and a client."""

import os
import random

import pytest

from pd_api.base import Role
from pd_attach import AgentClient, AgentError, HostPool, PoolLayout, prompt_tag
from tests.support.waiting import eventually

PATIENCE_SECONDS = 60
BLOCKS = 64
BLOCK_BYTES = 24 << 10
# Two planes, and a gap after each block that no transfer may touch.
STRIDE = BLOCK_BYTES + 512
LAYOUT = PoolLayout(BLOCKS, BLOCK_BYTES, STRIDE, (0, BLOCKS * STRIDE))
POOL_BYTES = 2 * BLOCKS * STRIDE
FINGERPRINT = {"weights": "sha256:1", "dtype": "float16", "block_size": "16", "layout": "kv,block"}
TAG = prompt_tag([1, 2, 3])
# Longer than any test, so that nothing ends by a time limit unless the test asks for it.
LONG = {"lease_seconds": 3600, "timeout_seconds": 600}


class Rank:
    def __init__(self, declared, fingerprint=FINGERPRINT):
        self.declared = declared
        self.agent, self.name, self.endpoint = declared.agent, declared.name, declared.endpoint
        self.pool = HostPool(POOL_BYTES)
        self.scramble()
        self.client = AgentClient(declared.config, self.pool.fd, LAYOUT, fingerprint)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.pool.memory.close()
        os.close(self.pool.fd)

    @property
    def status(self):
        return self.declared.rank

    @property
    def content(self):
        return self.pool.memory[:]

    def scramble(self):
        self.pool.memory[:] = random.randbytes(POOL_BYTES)

    def become(self, role, peers=(), epoch=1, **times):
        self.agent.declare(self.name, role, peers, epoch, **LONG | times)

    def wait_attached(self):
        eventually(lambda: self.client.available and self.status.role, PATIENCE_SECONDS)

    def wait_linked(self, owner):
        eventually(lambda: self.status.is_linked_to(owner.name), PATIENCE_SECONDS)

    def publish(self, blocks, reader):
        """The lease, and the future that ends when its blocks are free."""
        use = self.client.publish(blocks, TAG, reader.endpoint)
        return use.outcome.result(PATIENCE_SECONDS), use.free

    def pull(self, lease, blocks, tag=TAG):
        self.client.pull(lease, blocks, tag).outcome.result(PATIENCE_SECONDS)

    def failed_pull(self, lease, blocks, tag=TAG):
        with pytest.raises(AgentError) as failure:
            self.pull(lease, blocks, tag)
        return failure.value

    def sync(self):
        """Return when the agent has handled all that this rank has sent."""
        with pytest.raises(AgentError, match="LLM_PARAM_INVALID"):
            self.client.publish([0], "not hex", "nobody").outcome.result(PATIENCE_SECONDS)

    def count(self, operation, code="LLM_SUCCESS"):
        labels = {"operation": operation, "code": code, "pdinstance": self.name}
        return self.agent.metric("datadist_status_total", **labels)


def start_rank(stack, agent, name, role, peers=(), fingerprint=FINGERPRINT, **declared):
    instance = agent.declare(name, role, peers, **LONG | declared)
    rank = stack.enter_context(Rank(instance, fingerprint))
    rank.wait_attached()
    return rank


def start_pair(stack, prefill_agent, decode_agent, **times):
    p = start_rank(stack, prefill_agent, "p", Role.PREFILL, **times)
    d = start_rank(stack, decode_agent, "d", Role.DECODE, [p], **times)
    d.wait_linked(p)
    return p, d


def after_copy(source, source_blocks, target, target_blocks):
    """All of the pool `target`, once these blocks of the pool `source` are in it."""
    result = bytearray(target)
    for plane in LAYOUT.plane_offsets:
        for read, written in zip(source_blocks, target_blocks, strict=True):
            start, to = plane + read * STRIDE, plane + written * STRIDE
            result[to : to + BLOCK_BYTES] = source[start : start + BLOCK_BYTES]
    return bytes(result)


def check_transfer(owner, reader, sent=(5, 2, 9), received=(0, 7, 3)):
    """Move blocks, and compare every byte of both pools."""
    owner.scramble()
    source, target = owner.content, reader.content
    lease, free = owner.publish(sent, reader)
    reader.pull(lease, received)
    assert differing(reader.content, after_copy(source, sent, target, received)) is None
    assert differing(owner.content, source) is None
    free.result(PATIENCE_SECONDS)


def differing(got, expected):
    """The first offset at which two pools differ. pytest's own diff of megabytes takes minutes."""
    if got == expected:
        return None
    return next(i for i, (a, b) in enumerate(zip(got, expected, strict=True)) if a != b)


def failures(*agents):
    """Every count of a code other than LLM_SUCCESS, less those that `Rank.sync` provokes."""
    return {
        (s.labels["pdinstance"], s.labels["operation"], s.labels["code"]): s.value
        for agent in agents
        for s in agent.samples()
        if s.name == "datadist_status_total"
        if s.labels["code"] != "LLM_SUCCESS" and s.labels["operation"] != "request"
    }
