"""The Pod Security levels that the install guide states, as the API server's admission sees it."""

import re

import pytest

from pd_api.kube import resources
from tests.system.rendering import pod_specs, rendered

LEVELS = ("restricted", "baseline", "privileged")


@pytest.fixture(scope="module")
def faults(cluster):
    """Gives the names of the checks that a pod fails at a level."""
    for level in LEVELS:
        labels = {"pod-security.kubernetes.io/enforce": level}
        namespace = resources.NAMESPACES.typed({"metadata": {"name": level, "labels": labels}})
        account = resources.SERVICE_ACCOUNTS.typed({"metadata": {"name": "s", "namespace": level}})
        both = {"apiVersion": "v1", "kind": "List", "items": [namespace, account]}
        cluster.kubectl("create", "--filename=-", manifest=both)

    def at(level, spec):
        spec = spec | {"serviceAccountName": "s", "serviceAccount": "s"}
        pod = resources.PODS.typed({"metadata": {"name": "p", "namespace": level}, "spec": spec})
        result = cluster.try_kubectl("create", "--dry-run=server", "--filename=-", manifest=pod)
        if result.returncode == 0:
            return set()
        verdict = result.stderr.partition(f'violates PodSecurity "{level}:latest": ')[2]
        assert verdict, result.stderr
        return set(re.sub(r" \(.*?\)", "", verdict).strip().split(", "))

    return at


@pytest.fixture(scope="module")
def chart_pods(cluster):
    return pod_specs(rendered(cluster, {}, "--is-upgrade"))


@pytest.mark.parametrize("name", ["operator", "crds", "test"])
def test_the_operator_and_the_hooks_are_restricted(faults, chart_pods, name):
    assert faults("restricted", chart_pods[name]) == set()


def test_an_agent_needs_the_nodes_network_and_one_directory(faults, chart_pods):
    agent = chart_pods["agent"]
    assert faults("privileged", agent) == set()
    assert faults("baseline", agent) == {"host namespaces", "hostPath volumes", "hostPort"}


def test_a_router_is_restricted(faults, served):
    (router,) = served.pods("router").values()
    assert faults("restricted", router["spec"]) == set()


def test_an_engine_is_restricted_but_for_the_agents_socket(faults, served):
    engine = next(iter(served.pods().values()))["spec"]
    assert faults("privileged", engine) == set()
    assert faults("baseline", engine) == {"hostPath volumes"}
    assert faults("restricted", engine) == {"restricted volume types"}
