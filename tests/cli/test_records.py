import os
import subprocess

import pytest

from pd_cli.errors import CommandError
from pd_cli.local import records
from pd_cli.local.state import StateDir
from tests.cli.harness import is_gone


@pytest.fixture
def state(tmp_path):
    state = StateDir(tmp_path / "state")
    state.claim()
    state.prepare()
    return state


def test_a_reused_pid_is_not_killed(state):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        records.record(state, "old", bystander.pid)
        pid, started, boot = (state.pids / "old").read_text().split()
        (state.pids / "old").write_text(f"{pid} {int(started) - 1} {boot}")
        records.kill_all(state)
        assert bystander.poll() is None


@pytest.mark.parametrize("ours", [True, False])
def test_a_leaderless_session_is_killed_only_if_it_works_in_the_state(state, tmp_path, ours):
    leader = subprocess.Popen(
        ["sh", "-c", "sleep 60 & echo $!; read line"],
        cwd=state.data if ours else tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    with leader:
        records.record(state, "leader", leader.pid)
        orphan = int(leader.stdout.readline())
    records.kill_all(state)
    assert is_gone(orphan) == ours
    if not ours:
        os.kill(orphan, 9)


def test_a_file_put_in_a_cleared_directory_is_not_overwritten(state):
    state.clear()
    state.kubeconfig.write_text("mine")
    with pytest.raises(CommandError, match="in the way"):
        state.prepare()
    state.clear()
    assert state.kubeconfig.read_text() == "mine"
