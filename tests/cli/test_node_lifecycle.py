"""How containers start, are probed, restart and end."""

import os
import signal

import pytest

from pd_api.kube import resources
from pd_api.kube.client import STRATEGIC_PATCH
from tests.cli.harness import (
    eventually,
    is_finished,
    is_gone,
    is_ready,
    is_running,
    main_status,
    pid_of,
    python,
    sleeper,
    waiting,
)

# Answers 200 for the files that exist in the directory, and 404 for the rest.
FILE_SERVER = """
    import functools, http.server, os, sys
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=sys.argv[1])
    http.server.HTTPServer((os.environ["IP"], 28080), handler).serve_forever()
"""
QUICK = {"periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30}
NFS = {"name": "v", "nfs": {"server": "127.0.0.1", "path": "/"}}


def file_server(directory, **probes):
    env = [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    ports = [{"name": "web", "containerPort": 28080}]
    return python(FILE_SERVER, str(directory), env=env, ports=ports, **probes)


def shell(script, *args, **fields):
    return sleeper(command=["sh", "-c", script, "sh", *map(str, args)], **fields)


def last_exit(pod):
    return main_status(pod).get("lastState", {}).get("terminated")


async def test_init_containers_run_first_and_in_order(space):
    mount = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    init = [shell(f'echo {n} >> "$1"', "/v/file", name=n, **mount) for n in ("first", "second")]
    volumes = [{"name": "v", "emptyDir": {}}]
    main = shell('cat "$1"', "/v/file", **mount)
    assert await space.output_of(main, initContainers=init, volumes=volumes) == "first\nsecond\n"


async def test_a_failed_init_container_fails_the_pod(space):
    init = [shell("exit 3", name="init")]
    await space.start(sleeper(), initContainers=init, restartPolicy="Never")
    pod = await space.until(is_finished)
    assert pod["status"]["phase"] == "Failed"
    assert pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    assert waiting(pod)["reason"] == "PodInitializing"


async def test_readiness_follows_an_http_probe(space, tmp_path):
    probe = {"httpGet": {"path": "/ready", "port": "web"}, **QUICK}
    await space.start(file_server(tmp_path, readinessProbe=probe))
    assert not is_ready(await space.until_logged("404"))
    (tmp_path / "ready").touch()
    await space.until(is_ready)
    (tmp_path / "ready").unlink()
    assert main_status(await space.until(lambda pod: not is_ready(pod)))["restartCount"] == 0


async def test_liveness_waits_for_startup_and_then_restarts_the_container(space, tmp_path):
    startup = {"tcpSocket": {"port": "web"}, "periodSeconds": 1, "failureThreshold": 90}
    liveness = {"httpGet": {"path": "/alive", "port": 28080}, **QUICK}
    (tmp_path / "alive").touch()
    await space.start(file_server(tmp_path, startupProbe=startup, livenessProbe=liveness))
    pod = await space.until_logged("GET /alive")
    assert main_status(pod)["restartCount"] == 0
    (tmp_path / "alive").unlink()
    assert "liveness probe failed: HTTP 404" in last_exit(await space.until(last_exit))["message"]
    assert is_gone(pid_of(pod))


async def test_a_failing_exec_startup_probe_ends_the_container(space):
    probe = {"exec": {"command": ["false"]}, **QUICK}
    await space.start(sleeper(startupProbe=probe), restartPolicy="Never")
    ended = main_status(await space.until(is_finished))["state"]["terminated"]
    assert ended["message"] == "startup probe failed: false exited with status 1"


async def test_a_crash_loop_backs_off_and_shows_the_log(space):
    crasher = shell("echo no model; exit 7", terminationMessagePolicy="FallbackToLogsOnError")
    await space.start(crasher)
    pod = await space.until(lambda pod: main_status(pod)["restartCount"] and waiting(pod))
    assert waiting(pod)["reason"] == "CrashLoopBackOff"
    assert f"back-off {2 ** main_status(pod)['restartCount']}s" in waiting(pod)["message"]
    assert (last_exit(pod)["exitCode"], last_exit(pod)["message"]) == (7, "no model\n")
    assert not is_ready(pod)


async def test_a_killed_container_takes_its_children_along_and_restarts(space):
    await space.start(shell("sleep 600 & echo $! forked; wait"))
    before = await space.until_logged("forked")
    child = int(space.logs("pod").split()[0])
    os.kill(pid_of(before), signal.SIGKILL)
    after = await space.until(lambda pod: main_status(pod)["restartCount"] == 1 and is_ready(pod))
    assert last_exit(after)["exitCode"] == 137
    assert after["status"]["podIP"] == before["status"]["podIP"]
    await eventually(lambda: is_gone(child))


async def test_on_failure_restarts_until_it_succeeds(space, tmp_path):
    second_time_lucky = shell('test -e "$1" || { touch "$1"; exit 1; }', tmp_path / "tried")
    await space.start(second_time_lucky, restartPolicy="OnFailure")
    pod = await space.until(is_finished)
    assert (pod["status"]["phase"], main_status(pod)["restartCount"]) == ("Succeeded", 1)


async def test_a_missing_program_is_named(space):
    await space.start(sleeper(command=["no-such-program"]))
    ended = last_exit(await space.until(last_exit))
    assert ended["reason"] == "StartError"
    assert "no-such-program" in ended["message"]


@pytest.mark.parametrize(
    ("container", "spec", "named"),
    [
        (sleeper(command=None), {}, "`command` must be set"),
        (sleeper(readinessProbe={"grpc": {"port": 1}}), {}, "grpc (container main)"),
        (sleeper(), {"volumes": [NFS], "nodeName": "node-1"}, "nfs (volume v)"),
        (sleeper(), {"initContainers": [sleeper(name="s", restartPolicy="Always")]}, "restart"),
    ],
)
async def test_unsupported_features_are_named(space, container, spec, named):
    await space.start(container, **spec)
    pod = await space.until(lambda pod: waiting(pod).get("reason") == "Unsupported")
    assert named in waiting(pod)["message"]
    await space.delete()
    await space.until_gone()


async def test_deletion_runs_the_hook_before_sigterm(space, tmp_path):
    hook = {"exec": {"command": ["sh", "-c", 'echo hook >> "$0"', str(tmp_path / "order")]}}
    script = """trap 'echo term >> "$1"; exit' TERM; echo armed; sleep 600 & wait"""
    container = shell(script, tmp_path / "order", lifecycle={"preStop": hook})
    await space.start(container, terminationGracePeriodSeconds=600)
    await space.until_logged("armed")
    await space.delete()
    await space.until_gone()
    assert (tmp_path / "order").read_text() == "hook\nterm\n"


@pytest.mark.parametrize("grace_seconds", [0, 1])
async def test_a_stubborn_container_is_killed_when_its_grace_is_cut_short(space, grace_seconds):
    await space.start(shell("trap '' TERM; sleep 600 & echo $! forked; wait"))
    pids = [pid_of(await space.until_logged("forked")), int(space.logs("pod").split()[0])]
    await space.delete(grace_seconds=600)
    assert is_running(await space.get())
    await space.delete(grace_seconds=grace_seconds)
    await space.until_gone()
    await eventually(lambda: all(map(is_gone, pids)))


async def test_a_pod_that_was_marked_unready_is_reported_ready_again(space):
    await space.start(sleeper())
    await space.until(is_ready)
    patch = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    marked = await space.kube.patch(
        resources.PODS, space.name, "pod", patch, "status", STRATEGIC_PATCH
    )
    assert not is_ready(marked)
    await space.until(is_ready)


async def test_a_node_renews_its_lease(space):
    async def renewed_at():
        lease = await space.kube.get(resources.LEASES, "kube-node-lease", "node-1")
        return lease["spec"]["renewTime"]

    async def is_renewed():
        return await renewed_at() > first

    first = await renewed_at()
    assert await eventually(is_renewed)
