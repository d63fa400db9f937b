"""Many pulls and many links leave nothing behind."""

import time

import psutil
import pytest

from tests.datadist.sides import Side
from tests.support.waiting import eventually


def publish_many(owner, count):
    owner.node.take_events()
    return [owner.publish([index % 16]) for index in range(count)]


def pull_many(reader, leases):
    for index, lease in enumerate(leases):
        reader.pull(lease, [index % 16])


@pytest.mark.parametrize("idle_seconds", [1, pytest.param(60, marks=pytest.mark.slow)])
def test_ten_thousand_pulls_an_idle_spell_and_one_more(remote, idle_seconds):
    owner, reader = remote(Side, "owner", seed=1), remote(Side, "reader")
    reader.link("owner", owner.port())
    processes = [psutil.Process(each.pid) for each in (owner, reader)]

    def pull(thousands):
        for _ in range(thousands):
            reader.run(pull_many, owner.run(publish_many, 1000))

    def handles():
        return [(each.num_fds(), each.num_threads()) for each in processes]

    def resident():
        return sum(each.memory_info().rss for each in processes)

    pull(3)
    handles_before, resident_before = handles(), resident()
    pull(10)
    time.sleep(idle_seconds)
    reader.pull(owner.publish([3]), [9])

    assert reader.read([9, 0]) == owner.read([3, 0])
    assert owner.leases() == 0
    assert handles() == handles_before
    assert resident() - resident_before < 1 << 20  # A leak of 100 bytes a pull would show.


def test_links_that_come_and_go_leave_no_descriptor(pair):
    owner, reader = pair()
    process = psutil.Process()
    before = process.num_fds()

    for _ in range(200):
        reader.endpoint.leave("owner", 30)
        reader.link("owner", owner.port())
        reader.pull(owner.publish([1]), [2])

    eventually(lambda: process.num_fds() <= before)
