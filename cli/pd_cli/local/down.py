"""Stops a cluster. Its state is thrown away, so nothing needs a graceful end."""

from pd_cli.local import records
from pd_cli.local.state import StateDir


def bring_down(state: StateDir) -> bool:
    """Return whether there was a cluster. One that is starting is waited for."""
    if not state.has_cluster:
        return False
    with state.locked(wait=True):
        tear_down(state)
    return True


def tear_down(state: StateDir) -> None:
    records.kill_all(state)
    state.clear()
