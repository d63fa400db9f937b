"""What the command does before it starts anything."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.cli.harness import down, pdcluster


def test_version():
    assert pdcluster("--version").stdout == f"pdcluster {version('pdcluster')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--nodes", "0"], "--nodes"),
        (["--set", "novalue"], "KEY=VALUE"),
        (["--set", "a=b", "--no-install"], "no effect"),
        (["--values", __file__, "--no-install"], "no effect"),
        (["--values", "absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_options_are_refused(own_state, arguments, cause):
    result = pdcluster("local", "up", "--state", own_state, *arguments)
    assert result.returncode == 2
    assert cause in result.stderr
    assert not own_state.exists()


def test_a_foreign_directory_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    result = pdcluster("local", "up", "--state", tmp_path)
    assert result.returncode == 1
    assert "not a pdcluster state directory" in result.stderr
    assert "No cluster" in down(tmp_path).stdout
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("kubeconfig", "mine")]


def test_state_must_be_a_directory(tmp_path):
    (tmp_path / "file").touch()
    assert "not a directory" in pdcluster("local", "up", "--state", tmp_path / "file").stderr


def test_state_has_a_default(tmp_path):
    result = pdcluster("local", "down", env={**os.environ, "XDG_STATE_HOME": str(tmp_path)})
    assert result.stdout == f"No cluster is up in {tmp_path}/pdcluster/local\n"


def test_only_local_commands_need_the_extra(own_state):
    script = (
        "import sys; sys.modules.update(psutil=None, rattler=None, cryptography=None);"
        "from pd_cli.main import main; main()"
    )

    def run(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run("--version").returncode == 0
    assert "pip install '.[local]'" in run("local", "up", "--state", own_state).stderr
