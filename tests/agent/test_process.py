"""`python -m pd_agent` when it cannot start, and pd_attach in a bare interpreter."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import certifi
import pytest

import pd_attach


@pytest.fixture
def fail_to_start(tmp_path):
    """Run the agent and return its last line. Its API server is a socket that never answers."""
    (tmp_path / "token").write_text("unused")
    shutil.copy(certifi.where(), tmp_path / "ca.crt")

    def run(*flags, **changes):
        environment = {
            "POD_IP": "127.0.0.1",
            "POD_NAMESPACE": "test",
            "NODE_NAME": "node",
            "PD_SERVICE_ACCOUNT_DIR": str(tmp_path),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(api_server.getsockname()[1]),
        }
        result = subprocess.run(
            [sys.executable, "-m", "pd_agent", "--metrics-port=0", *flags],
            env=os.environ | environment | changes,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == 1
        assert "Traceback" not in result.stderr
        return result.stderr.splitlines()[-1]

    with socket.create_server(("127.0.0.1", 0)) as api_server:
        yield run


def test_a_taken_data_port_is_named_and_the_running_agent_keeps_its_socket(agent, fail_to_start):
    inode = agent.socket.stat().st_ino
    cause = fail_to_start(f"--data-port={agent.port}", f"--socket={agent.socket}")
    assert str(agent.port) in cause
    assert "agent.dataPort" in cause
    assert agent.socket.stat().st_ino == inode


def test_a_socket_that_cannot_be_made_is_named(tmp_path, fail_to_start):
    path = tmp_path / "absent/agent.sock"
    assert f"cannot listen on {path}" in fail_to_start("--data-port=0", f"--socket={path}")


def test_a_missing_variable_is_named(fail_to_start):
    assert "NODE_NAME is not set" in fail_to_start(NODE_NAME="")


def test_pd_attach_needs_only_the_standard_library(tmp_path):
    shutil.copytree(Path(pd_attach.__file__).parent, tmp_path / "pd_attach")
    script = (
        "import importlib, pkgutil, sys, pd_attach\n"
        "for module in pkgutil.walk_packages(pd_attach.__path__, 'pd_attach.'):\n"
        "    importlib.import_module(module.name)\n"
        "print(*sorted({name.split('.')[0] for name in sys.modules} - sys.stdlib_module_names))"
    )
    # Without site-packages or PYTHONPATH.
    loaded = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path)
    assert loaded.split() == [b"__main__", b"pd_attach"]
