"""A program may fork. The child neither uses nor harms what the parent has."""

import os
import subprocess
import sys

import psutil
import pytest

from datadist import Selection, Status
from tests.datadist.sides import PATIENCE, Side, refused
from tests.support.waiting import eventually

PROGRAM = """
import os, signal, sys
from datadist import *
from datadist import tiers, v2

def start(cluster_id):
    engine = v2.LLMDataDist(v2.LLMRole.MIX, cluster_id)
    engine.init(dict([("llm.EnableCacheManager", "1")]))
    return engine

def is_refused(call, *args):
    try:
        call(*args)
    except DataDistError as error:
        return error.status is Status.LLM_ENGINE_FINALIZED and "fork" in error.message

node, stream, engine = Node("127.0.0.1"), tiers.Stream(), start(1)
a, b = (node.create_endpoint(name, key=b"k", fingerprint=dict(), role=Role.MIX) for name in "ab")
a.share("pool", a.register(bytearray(1), Layout(1, 1)))
b.link("a", "127.0.0.1", node.port, 30)
stream.synchronize(30)

if os.fork() == 0:
    signal.alarm(20)
    {child}
    sys.exit()

assert os.wait()[1] == 0
assert b.find("a", "pool", timeout=30).num_blocks == 1
stream.synchronize(30)
"""


@pytest.mark.parametrize(
    "child",
    [
        "pass",
        "b.close(), node.close(), stream.close(), engine.finalize()",
        "del node, a, b, stream, engine",
        "assert is_refused(b.unlink, 'a') and is_refused(node.listen, '127.0.0.1')",
        "assert is_refused(stream.synchronize, 1)",
        "assert is_refused(tiers.copy_host_to_host, [], 1, stream)",
        "assert start(2).cache_manager and Node('127.0.0.1').port",
    ],
)
def test_the_child_exits_and_the_parent_goes_on(child):
    command = [sys.executable, "-W", "ignore", "-c", PROGRAM.format(child=child)]

    run = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert (run.returncode, run.stderr) == (0, "")


def share_all(owner):
    owner.endpoint.share("pool", owner.region, writable=True)


def connections(owner):
    return sum(each.status == "ESTABLISHED" for each in psutil.Process(owner.pid).net_connections())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_does_not_keep_a_timed_out_write_alive(side, remote, cleanup):
    owner, caller = remote(Side, "owner"), side("caller", dead_after_seconds=600)
    caller.link("owner", owner.port())
    owner.run(share_all)
    share = caller.endpoint.find("owner", "pool", timeout=PATIENCE)
    outlet, inlet = os.pipe()
    if (child := os.fork()) == 0:
        os.close(inlet)
        os.read(outlet, 1)
        os._exit(0)
    os.close(outlet)
    cleanup.callback(os.waitpid, child, 0)
    cleanup.callback(os.close, inlet)
    some = Selection([0], plane_bytes=4096)
    owner.freeze()
    before = connections(owner)

    with refused(Status.LLM_TIMEOUT):
        caller.endpoint.write(share, some, caller.region, some, timeout=0.2)

    # Only the reset keeps the owner from taking in what is on its way.
    eventually(lambda: connections(owner) == before - 1)
