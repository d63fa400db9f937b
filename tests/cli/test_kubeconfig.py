"""Kubeconfig files and kubectl's flags, against a real API server and the real kubectl."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import typer
import yaml

from pd_cli.plugin.flags import Target, seconds
from pd_cli.plugin.kubeconfig import Kubeconfig
from tests.cli.harness import kubectl
from tests.cli.invoking import invoke


@pytest.fixture
def admin(shared_state):
    config = yaml.safe_load((shared_state / "kubeconfig").read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


def write(path, current=None, **kinds):
    entries = {
        f"{kind}s": [{"name": name, kind: body} for name, body in named.items()]
        for kind, named in kinds.items()
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump({"current-context": current or "", **entries}))
    return path


def whole(path, cluster, user):
    context = {"c": {"cluster": "k", "user": "u"}}
    return write(path, "c", cluster={"k": cluster}, user={"u": user}, context=context)


def test_files_merge_as_in_kubectl(shared_state, admin, tmp_path, monkeypatch):
    cluster, user = admin
    (tmp_path / "empty").touch()
    contexts = {name: {"cluster": "k", "user": "u", "namespace": name} for name in ("one", "two")}
    files = [
        tmp_path / "absent",
        tmp_path / "empty",
        write(tmp_path / "a/config", cluster={"k": cluster | {"certificate-authority": "ca"}}),
        write(tmp_path / "b", "one", context=contexts),
        write(tmp_path / "c", "two", user={"u": user}, cluster={"k": {"server": "unused"}}),
    ]
    shutil.copy(cluster["certificate-authority"], tmp_path / "a/ca")
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    view = [shared_state / "bin/kubectl", "config", "view", "--minify", "--output=json"]
    theirs, ours = json.loads(subprocess.check_output(view)), Kubeconfig(None).choose(Target())
    assert ours.namespace == theirs["contexts"][0]["context"]["namespace"] == "one"
    assert ours.cluster["server"] == theirs["clusters"][0]["cluster"]["server"]
    for flags, namespace in {"": "one", "--context=two": "two", "-nthree": "three"}.items():
        for arguments in (["status", "x", *flags.split()], [*flags.split(), "status", "x"]):
            assert f"no PDCluster x in namespace {namespace}" in invoke(*arguments, expect=4).err
    assert "no context 'z'; it has: one, two" in invoke("doctor", "--context=z", expect=1).err


def test_every_kind_of_credential(shared_state, admin, tmp_path):
    cluster, user = admin
    kubectl(shared_state, "create", "serviceaccount", "visitor")
    token = kubectl(shared_state, "create", "token", "visitor").stdout.strip()
    (tmp_path / "token").write_text(f"{token}\n")
    version = "client.authentication.k8s.io/v1"
    status = {"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": version, "command": "echo", "args": [answer]}
    visitor = 'User "system:serviceaccount:default:visitor" cannot get'

    def refusal(credentials, *flags, expect=1):
        config = whole(tmp_path / "config", cluster, credentials)
        return invoke("status", "x", f"--kubeconfig={config}", *flags, expect=expect).err

    for credentials in ({"token": token}, {"tokenFile": "token"}, {"exec": plugin}):
        assert visitor in refusal(credentials)
    assert visitor in refusal({"token": "other"}, f"--token={token}")
    assert "does not accept your credentials" in refusal({"token": "wrong"})
    assert 'User "ann" cannot get' in refusal(user, "--as=ann")
    refusal(user, "--as=ann", "--as-group=system:masters", "--as-group=other", expect=4)
    assert "--as-group needs --as" in refusal(user, "--as-group=other")
    refusal({}, *(f"--{flag}={path}" for flag, path in user.items()), expect=4)


def test_the_server_is_verified(admin, tmp_path):
    cluster, user = admin
    config = f"--kubeconfig={whole(tmp_path / 'config', {'server': cluster['server']}, user)}"
    assert "CERTIFICATE_VERIFY_FAILED" in invoke("status", "x", config, expect=1).err
    invoke("status", "x", config, "--insecure-skip-tls-verify", expect=4)
    trust = f"--certificate-authority={cluster['certificate-authority']}"
    invoke("status", "x", config, trust, expect=4)
    assert "mismatch" in invoke("status", "x", config, trust, "--tls-server-name=b", expect=1).err


def test_a_pod_uses_its_service_account(shared_state, admin, tmp_path, monkeypatch):
    host, port = admin[0]["server"].removeprefix("https://").split(":")
    (tmp_path / "token").write_text(kubectl(shared_state, "create", "token", "default").stdout)
    (tmp_path / "namespace").write_text("home")
    shutil.copy(admin[0]["certificate-authority"], tmp_path / "ca.crt")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("PD_SERVICE_ACCOUNT_DIR", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)
    refusal = invoke("status", "x", expect=1).err
    assert "system:serviceaccount:default:default" in refusal
    assert 'in the namespace "home"' in refusal


def test_a_server_that_is_silent_or_away(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        config = f"--kubeconfig={whole(tmp_path / 'config', {'server': server}, {})}"
        late = invoke("status", "x", config, "--request-timeout=100ms", expect=1)
        assert f"{server} did not answer in time" in late.err
    assert f"cannot reach the API server at {server}" in invoke("doctor", config, expect=1).err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read the kubeconfig"),
        (b"", "no current context"),
        (b"users:\n\t- token: hunter2", "is not YAML: line 2"),
        (b"\xff\x00\x01", "is not YAML"),
        (b"just words", "holds no mapping"),
        (b"clusters: [{cluster: {}}]", "clusters.0.name"),
        (b"current-context: gone", "no context 'gone'"),
    ],
)
def test_a_bad_kubeconfig_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "config").write_bytes(content)
    error = invoke("status", "x", "--kubeconfig", tmp_path / "config", expect=1).err
    assert cause in error
    assert "hunter2" not in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_kubeconfig_saved_on_windows(shared_state, tmp_path, encoding):
    content = (shared_state / "kubeconfig").read_text()
    (tmp_path / "config").write_text(content, encoding, newline="\r\n")
    assert (
        "no PDCluster" in invoke("status", "x", "--kubeconfig", tmp_path / "config", expect=4).err
    )


@pytest.mark.parametrize("arguments", [["a,b!=c"], ["../pods"], [""], ["x", "-n", "a/b"]])
def test_names_stay_names(shared_state, arguments):
    config = f"--kubeconfig={shared_state}/kubeconfig"
    assert "cannot name a" in invoke("logs", *arguments, config, expect=1).err


def test_durations():
    assert [seconds(text) for text in ("90", "1.5s", "1h30m", "250ms")] == [90, 1.5, 5400, 0.25]
    for text in ("", "soon", "-1s", "5 m", "1d", "nan"):
        with pytest.raises(typer.BadParameter):
            seconds(text)


def test_help_and_completion_do_not_load_the_client():
    script = "import sys, pd_cli.main; print({'kubernetes', 'aiohttp'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ) == b"set()\n"
