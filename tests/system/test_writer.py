"""What the operator keeps in place follows its settings, and costs no write when it is there."""

from dataclasses import replace

from pd_api.cluster import PDCluster
from pd_api.kube import Kube, resources
from pd_operator.cache import Cache
from pd_operator.manifests.router import router_objects
from pd_operator.settings import Settings
from pd_operator.writer import Writer


async def test_dropped_settings_go_and_other_peoples_fields_stay(cluster):
    metadata = {"name": "kept", "namespace": "default"}
    owner = PDCluster.model_validate({"metadata": metadata, "spec": {"model": {"name": "m"}}})
    first = Settings(
        "router",
        "engine",
        pull_secrets=["a"],
        router_placement={
            "nodeSelector": {"a": "1", "b": "2"},
            "tolerations": [{"key": "k", "value": ""}],
        },
        router_resources={"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {}},
    )
    second = replace(first, pull_secrets=[], router_placement={"nodeSelector": {"b": "3"}})
    path, patches = (resources.DEPLOYMENTS, "default", "kept-router"), []

    class CountingWriter(Writer):
        async def patch(self, *arguments):
            patches.append(arguments)
            await super().patch(*arguments)

    async with await Kube.from_kubeconfig(cluster.state / "kubeconfig") as kube:

        async def keep(settings):
            wanted = dict(router_objects(owner, settings))[resources.DEPLOYMENTS]
            wanted["metadata"], wanted["spec"]["replicas"] = metadata | {"name": path[2]}, 0
            writer = CountingWriter(kube, Cache([], lambda key: None))
            await writer.keep(resources.DEPLOYMENTS, wanted, await kube.get(*path))
            return (await kube.get(*path))["spec"]["template"]["spec"]

        await keep(first)
        try:
            await kube.patch(*path, {"spec": {"template": {"spec": {"subdomain": "theirs"}}}})
            await keep(first)
            assert patches == []
            pod = await keep(second)
        finally:
            await kube.delete(*path)
    assert (pod["nodeSelector"], pod["subdomain"]) == ({"b": "3"}, "theirs")
    assert pod.keys().isdisjoint({"imagePullSecrets", "tolerations"})
