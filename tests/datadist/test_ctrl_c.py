"""Ctrl-C ends a wait whose deadline is far off."""

import os
import signal
import socket
import threading

import pytest

from datadist import Status
from tests.datadist.sides import HOST, LARGE, PATIENCE, Side, refused
from tests.support.waiting import eventually

FAR_OFF = 1000


def press_soon():
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()


def interrupt(side, call):
    """Runs in the main thread of a Remote, which is killed if it goes on waiting."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    press_soon()
    with pytest.raises(KeyboardInterrupt):
        call(side)
    return True


def link_to_silence(side, timeout=FAR_OFF):
    with socket.create_server((HOST, 0)) as silent:
        side.link("nobody", silent.getsockname()[1], timeout)


def find(side):
    side.endpoint.find("owner", "pool", timeout=FAR_OFF)


def keep(side, lease):
    side.lease = lease


def pull(side):
    side.pull(side.lease, range(64), timeout=FAR_OFF)


@pytest.mark.parametrize("call", [link_to_silence, find, pull])
def test_ctrl_c_ends_the_wait(background, remote, call):
    owner, reader = (
        remote(Side, name, LARGE, seed, dead_after_seconds=FAR_OFF)
        for seed, name in enumerate(("owner", "reader"))
    )
    reader.link("owner", owner.port())
    reader.run(keep, owner.publish(range(64)))
    owner.freeze()

    assert background(reader.run, interrupt, call).result(PATIENCE)

    owner.thaw()
    if call is pull:
        eventually(lambda: owner.lease_ends() == ["failed"])
    reader.pull(owner.publish([3]), [5])
    assert reader.read([5]) == owner.read([3])


def wait_with_a_handler(side):
    heard = []
    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    press_soon()
    with refused(Status.LLM_TIMEOUT):
        link_to_silence(side, timeout=1)
    eventually(lambda: heard)
    return heard


def test_a_handler_of_the_programs_own_ends_nothing(remote):
    assert remote(Side, "caller").run(wait_with_a_handler) == [signal.SIGINT]
