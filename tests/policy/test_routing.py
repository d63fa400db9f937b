from dataclasses import dataclass

import pytest

from pd_api.base import Role
from pd_policy.routing import Route, choose_route


@dataclass
class Engine:
    name: str
    role: Role | None
    linked: tuple = ()
    attached: bool = True
    draining: bool = False
    suspect: bool = False
    in_flight: int = 0
    last_turn: int = 0


def prefill(name, **state):
    return Engine(name, **{"role": Role.PREFILL} | state)


def decode(name, *linked, **state):
    return Engine(name, **{"role": Role.DECODE, "linked": linked} | state)


def route(*engines):
    return choose_route({engine.name: engine for engine in engines})


def test_no_engine_no_route():
    assert route() is None


def test_the_least_busy_decode_and_the_least_busy_prefill_linked_to_it():
    assert route(
        decode("busy", "p1", "p2", "idle", in_flight=3),
        decode("d", "p1", "p2", in_flight=1),
        prefill("p1", in_flight=2),
        prefill("p2", in_flight=1),
        prefill("idle"),
    ) == Route("d", "p2")


def test_equals_take_turns():
    assert route(
        decode("d1", "p1", "p2", last_turn=4),
        decode("d2", "p1", "p2", last_turn=2),
        prefill("p1", last_turn=3),
        prefill("p2", last_turn=1),
    ) == Route("d2", "p2")


def test_among_equals_a_linked_decode_comes_first():
    assert route(decode("alone"), decode("d", "p", last_turn=9), prefill("p")) == Route("d", "p")


@pytest.mark.parametrize(
    "state", [{"suspect": True}, {"draining": True}, {"attached": False}, {"role": None}]
)
def test_decode_serves_alone_without_a_usable_prefill(state):
    assert route(decode("d", "p", "gone"), prefill("p", **state)) == Route("d")


@pytest.mark.parametrize("state", [{"suspect": True}, {"draining": True}])
def test_prefill_serves_alone_without_a_usable_decode(state):
    assert route(decode("d", "p", **state), prefill("p", in_flight=5)) == Route("p")


def test_an_instance_between_roles_gets_no_work_while_a_decode_is_there():
    assert route(decode("d", in_flight=9), decode("flipping", role=None)) == Route("d")


def test_a_doubtful_engine_is_better_than_none():
    assert route(decode("d", suspect=True, draining=True)) == Route("d")
