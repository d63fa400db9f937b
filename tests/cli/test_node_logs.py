"""`kubectl logs` against a process node."""

import os
import signal
import ssl
import subprocess

import aiohttp
import pytest

from pd_api.kube import resources
from tests.cli.harness import is_running, kubectl_command, main_status, pid_of, python, sleeper


async def test_tail_and_limit(space):
    script = "import sys; print('one'); print('two', file=sys.stderr); print('three')"
    assert await space.output_of(python(script)) == "one\ntwo\nthree\n"
    assert space.logs("pod", "--tail=2") == "two\nthree\n"
    assert space.logs("pod", "--limit-bytes=5") == "one\nt"


async def test_follow_streams_until_the_container_ends(space, tmp_path):
    script = """
        import os, sys, time
        print("early")
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.05)
        print("late")
    """
    await space.start(python(script, str(tmp_path / "go")), restartPolicy="Never")
    await space.until(is_running)
    command = kubectl_command(space.state, "logs", "--follow", f"--namespace={space.name}", "pod")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        assert following.stdout.readline() == "early\n"
        (tmp_path / "go").touch()
        assert following.stdout.read() == "late\n"
    assert following.returncode == 0


async def test_previous_shows_the_run_before(space):
    await space.start(python("import os, time; print('pid', os.getpid()); time.sleep(600)"))
    first = pid_of(await space.until_logged("pid"))
    assert "no previous run" in space.kubectl("logs", "pod", "--previous").stderr
    os.kill(first, signal.SIGKILL)
    second = pid_of(await space.until(lambda pod: main_status(pod)["restartCount"] == 1))
    await space.until_logged(f"pid {second}\n")
    assert space.logs("pod", "--previous") == f"pid {first}\n"


async def test_what_is_not_served_says_so(space):
    await space.start(sleeper())
    await space.until(is_running)
    assert "keeps no times" in space.kubectl("logs", "pod", "--timestamps").stderr
    assert "no exec" in space.kubectl("exec", "pod", "--", "true").stderr


async def test_logs_need_a_client_certificate(space):
    status = (await space.kube.get(resources.NODES, None, "node-1"))["status"]
    host, port = status["addresses"][0]["address"], status["daemonEndpoints"]["kubeletEndpoint"]
    trust = ssl.create_default_context(cafile=space.state / "cluster/pki/ca.crt")
    async with aiohttp.ClientSession() as session:
        with pytest.raises((aiohttp.ServerDisconnectedError, aiohttp.ClientOSError)) as refusal:
            await session.get(f"https://{host}:{port['Port']}/containerLogs/a/b/c", ssl=trust)
    assert not isinstance(refusal.value, aiohttp.ClientConnectorError)
