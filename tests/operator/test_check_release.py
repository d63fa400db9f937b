"""Which Leases `helm test` takes as a sign of a live agent."""

from datetime import UTC, datetime

from pd_operator.hooks.check_release import _is_held

LONG_AGO, A_LITTLE_LATER = "2020-01-01T00:00:00.000000Z", "2020-01-01T00:00:05.000000Z"


def lease(renewed, holder="agent"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600, "renewTime": renewed}
    return {"metadata": {"name": "pd-agent-a"}, "spec": spec}


def test_a_fresh_lease_is_held_until_it_is_given_up():
    now = datetime.now(UTC).isoformat()
    assert _is_held(lease(now), {})
    assert not _is_held(lease(now, holder=""), {})


def test_an_old_lease_is_held_only_if_it_moves():
    seen = {}
    assert not _is_held(lease(LONG_AGO), seen)
    assert not _is_held(lease(LONG_AGO), seen)
    assert _is_held(lease(A_LITTLE_LATER), seen)
