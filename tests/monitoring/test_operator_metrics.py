"""What the operator's metrics say as a simulated cluster starts, flips, shrinks and goes."""

import pytest
from prometheus_client import CollectorRegistry

from pd_operator.metrics import Metrics
from tests.operator.test_status import status_of
from tests.operator.world import World, settled
from tests.support.metrics import samples_of, total

KEY = ("n", "c")


class Watched:
    def __init__(self):
        self._registry = CollectorRegistry()
        self.metrics = Metrics(self._registry, synced=lambda: True)

    def see(self, world, key=KEY):
        self.metrics.begin_pass(key)
        self.metrics.observe(key, world.view, status_of(world))
        self.metrics.end_pass(key, "done")

    @property
    def samples(self):
        return samples_of(self._registry)

    def value(self, name, **labels):
        return total(self.samples, f"pd_operator_{name}", **labels)

    def states(self):
        name = "pd_operator_instance_state"
        return sorted(sample.labels["state"] for sample in self.samples if sample.name == name)


@pytest.fixture
def watched():
    return Watched()


def test_a_start_is_no_flip(watched):
    world, seen = World(2, 1), set()
    world.settle(lambda: (watched.see(world), seen.update(watched.states())))
    assert seen == {"unavailable", "prefill", "decode"}
    assert watched.value("flip_seconds_count") == 0
    assert watched.value("condition", condition="Ready") == 1


def test_a_flip_shows_while_it_lasts_and_is_timed_once(watched):
    world = settled(2, 1)
    world.want(1, 2)
    world.reconcile()
    watched.see(world)
    assert watched.states() == ["decode", "flipping", "prefill"]
    counts = [watched.value("instances", role="decode", state=s) for s in ("ready", "wanted")]
    assert counts == [1, 2]
    world.settle(lambda: watched.see(world))
    assert watched.states() == ["decode", "decode", "prefill"]
    assert watched.value("flip_seconds_count") == 1


def test_a_failed_pass_does_not_count_as_progress(watched):
    watched.see(settled())
    before = watched.value("last_pass_timestamp_seconds")
    watched.metrics.end_pass(KEY, "failed")
    assert watched.value("last_pass_timestamp_seconds") == before


def test_series_go_with_their_instance_and_their_cluster(watched):
    world = settled(2, 1)
    watched.see(world)
    world.want(1, 1)
    world.settle(lambda: watched.see(world))
    assert watched.states() == ["decode", "prefill"]
    watched.see(world, ("other", "c"))
    watched.metrics.forget(KEY)
    assert {sample.labels.get("namespace") for sample in watched.samples} == {None, "other"}
