"""Each way to install the distribution gives a product that works without the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import psutil
import pytest
import yaml

from pd_api.kube import resources
from tests.cli.harness import down, pid_of
from tests.support.models import make_tiny_llama
from tests.system.cluster import Cluster
from tests.system.served import Served, sized
from tests.system.traffic import until_every_pair_pulls

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
DEPENDENCIES = sysconfig.get_path("purelib")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
BUILD_ENVIRONMENT = ENVIRONMENT | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    # What is packed is under test here, and the optimiser would take most of the time.
    "SKBUILD_CMAKE_DEFINE": "CMAKE_CXX_FLAGS_RELEASE=-O0",
}
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def run(*command, cwd, env=ENVIRONMENT):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def copy_checkout(copy):
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    return copy


def wheel(checkout, dist):
    build = ("-m", "pip", "wheel", *OFFLINE, f"--wheel-dir={dist}", ".")
    run(sys.executable, *build, cwd=checkout, env=BUILD_ENVIRONMENT)
    (built,) = dist.iterdir()
    return built


def sdist(checkout, dist):
    build = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", build, dist, cwd=checkout, env=BUILD_ENVIRONMENT)
    (built,) = dist.iterdir()
    with tarfile.open(built) as archive:
        assert not [member.name for member in archive if member.issym()]
    return built


def git_url(checkout, _):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", "init", "--quiet", cwd=checkout)
    run("git", "add", "--all", cwd=checkout)
    run("git", *author, "commit", "--quiet", "--no-gpg-sign", "--message=All", cwd=checkout)
    return f"git+{checkout.as_uri()}"


def install(source, prefix):
    """Into a new environment that borrows our dependencies, but not our editable install."""
    venv.create(prefix, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # Python reads no .pth file in a directory that is added this way.
    (site / "dependencies.pth").write_text(DEPENDENCIES)
    pip = (prefix / "bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE)
    run(*pip, source, cwd=prefix, env=BUILD_ENVIRONMENT)
    return site


@pytest.fixture
def state(tmp_path):
    yield tmp_path / "state"
    down(tmp_path / "state")


@pytest.mark.parametrize("build", [wheel, sdist, git_url])
def test_an_install_serves_a_request(build, tmp_path, state):
    checkout, prefix = copy_checkout(tmp_path / "checkout"), tmp_path / "environment"
    site = install(build(checkout, tmp_path / "dist"), prefix)
    chart, example = files_in(checkout / "charts/pdcluster"), checkout / "examples/pdcluster.yaml"
    example = example.read_text()
    shutil.rmtree(checkout)

    def pdcluster(*arguments):
        return run(prefix / "bin/pdcluster", *arguments, cwd=tmp_path)

    packed = Path(pdcluster("local", "chart").strip())
    assert packed.is_relative_to(site)
    assert files_in(packed) == chart
    assert pdcluster("local", "example") == example
    assert run(prefix / "bin/kubectl-pdcluster", "--version", cwd=tmp_path).startswith("pdcluster")

    pdcluster("local", "up", "--state", state, "--nodes=1")
    cluster, spec = Cluster(state), yaml.safe_load(example)["spec"]
    model = make_tiny_llama(tmp_path / "model")
    served = Served(cluster, model, podTemplate=spec["podTemplate"], **sized(1, 1))
    served.until_ready()
    until_every_pair_pulls(served)

    processes = [psutil.Process(pid_of(pod)) for pod in cluster.list(resources.PODS)]
    assert {process.environ()["PATH"].split(os.pathsep)[0] for process in processes} == {
        str(prefix / "bin")
    }
    mapped = {Path(entry.path) for process in processes for entry in process.memory_maps()}
    assert {path.parent for path in mapped if path.parent.name == "datadist"} == {site / "datadist"}
    search_path = run(prefix / "bin/python", "-c", "import sys; print(*sys.path)", cwd=tmp_path)
    assert f"{ROOT}/cli" not in search_path
    pdcluster("local", "down", "--state", state)
