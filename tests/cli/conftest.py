import os
import uuid

import pytest

from pd_api.kube import Kube, resources
from tests.cli.harness import Namespace, down, eventually, up

HOST_VARIABLES = {"HF_EXAMPLE": "passed", "PRIVATE_EXAMPLE": "kept", "KUBECONFIG": "/dev/null"}


@pytest.fixture(scope="package")
def shared_state(tmp_path_factory):
    # Deep and awkward on purpose: sockets and commands must work from such a place too.
    state = tmp_path_factory.mktemp("shared") / f"a $(b) {'c' * 100}"
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    up(state, "--no-install", env=environment | HOST_VARIABLES)
    yield state
    down(state)


@pytest.fixture
def own_state(tmp_path):
    yield tmp_path / "state"
    down(tmp_path / "state")


@pytest.fixture
async def space(shared_state):
    """A namespace of the test's own in the shared cluster."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    async with await Kube.from_kubeconfig(shared_state / "kubeconfig") as kube:
        await kube.create(resources.NAMESPACES, {"metadata": {"name": name}})
        await eventually(lambda: kube.get(resources.SERVICE_ACCOUNTS, name, "default"))
        yield Namespace(shared_state, kube, name)
        await kube.call("DELETE", resources.PODS.path(name), {"gracePeriodSeconds": 0})
