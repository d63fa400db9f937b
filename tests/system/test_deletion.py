"""Nothing outlives its PDCluster."""

from pathlib import Path

import pytest

from pd_api.kube import resources
from pd_api.names import CLUSTER_LABEL
from tests.cli.harness import is_gone, pid_of
from tests.system.cluster import NODES, eventually, name_of
from tests.system.served import NAME
from tests.system.traffic import until_every_pair_pulls

MADE = (
    resources.PD_INSTANCES,
    resources.PODS,
    resources.CONTROLLER_REVISIONS,
    resources.SECRETS,
    resources.DEPLOYMENTS,
    resources.SERVICES,
    resources.SERVICE_ACCOUNTS,
    resources.ROLE_BINDINGS,
)


def held_by_agents(cluster):
    maps = (Path(f"/proc/{pid_of(cluster.agent(node))}/maps").read_text() for node in NODES)
    return {
        "bytes": cluster.agents_metric("datadist_registered_bytes"),
        "links": cluster.agents_metric("datadist_links"),
        "mapped pools": sum(text.count("memfd:kv-pool") for text in maps),
    }


def test_deleting_a_cluster_leaves_nothing_and_spares_its_namesake(cluster, served, serve):
    before, processes = held_by_agents(cluster), served.processes()
    doomed = serve()
    doomed.until_ready()
    until_every_pair_pulls(doomed)
    assert all(held > before[what] for what, held in held_by_agents(cluster).items())
    assert all(doomed.list(resource, CLUSTER_LABEL) for resource in MADE)
    pids = [pid_of(pod) for pod in doomed.list(resources.PODS)]

    doomed.kubectl("delete", "pdc", NAME)

    def left():
        return [(resource.kind, name_of(b)) for resource in MADE for b in doomed.list(resource)]

    eventually(lambda: left() == [("ServiceAccount", "default")])
    eventually(lambda: all(map(is_gone, pids)))
    eventually(lambda: held_by_agents(cluster) == before)
    until_every_pair_pulls(served)
    assert served.processes() == processes


@pytest.mark.slow
def test_namespaces_are_deleted_while_the_operator_is_away(cluster, served, serve):
    before = held_by_agents(cluster)
    ready = serve()
    ready.until_ready()
    starting = serve()
    eventually(starting.pods)
    cluster.scale_operator(0)
    try:
        cluster.kubectl("delete", "namespace", ready.namespace, starting.namespace)
    finally:
        cluster.scale_operator(1)
    eventually(lambda: held_by_agents(cluster) == before)
