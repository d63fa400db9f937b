"""Everything that the operator watches, grouped by the PDCluster it belongs to."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from pd_api.kube import API_FAILURES, Body, Kube, Resource, Store, resources
from pd_api.names import CLUSTER_LABEL

log = logging.getLogger(__name__)

ClusterKey = tuple[str, str]

# Each kind with the label selector that the server filters it by.
WATCHED = {
    resources.PD_CLUSTERS: "",
    resources.PD_INSTANCES: CLUSTER_LABEL,
    resources.PODS: CLUSTER_LABEL,
    resources.CONTROLLER_REVISIONS: CLUSTER_LABEL,
    resources.DEPLOYMENTS: CLUSTER_LABEL,
    resources.SERVICES: CLUSTER_LABEL,
    resources.SERVICE_ACCOUNTS: CLUSTER_LABEL,
    resources.ROLE_BINDINGS: CLUSTER_LABEL,
}
RETRY_SECONDS = 2


def _cluster_of(resource: Resource, body: Body) -> ClusterKey:
    metadata = body["metadata"]
    if resource is resources.PD_CLUSTERS:
        return metadata["namespace"], metadata["name"]
    return metadata["namespace"], metadata.get("labels", {}).get(CLUSTER_LABEL, "")


class Cache:
    def __init__(self, on_change: Callable[[ClusterKey], None]) -> None:
        self.stores = {resource: Store(partial(self._index, resource)) for resource in WATCHED}
        self.synced = asyncio.Event()
        self._on_change = on_change
        self._groups: dict[tuple[Resource, ClusterKey], dict[str, Body]] = defaultdict(dict)

    def of_cluster(self, resource: Resource, key: ClusterKey) -> dict[str, Body]:
        """By name, the objects that carry the cluster's label, whoever owns them."""
        return dict(self._groups.get((resource, key), {}))

    def touch_all(self) -> None:
        for body in self.stores[resources.PD_CLUSTERS]:
            self._on_change(_cluster_of(resources.PD_CLUSTERS, body))

    async def resync_forever(self, kube: Kube, seconds: float) -> None:
        """kopf tells of no deletion that fell in a gap between watches; a list does."""
        while True:
            try:
                for resource, selector in WATCHED.items():
                    self.stores[resource].replace(await kube.list(resource, labels=selector))
            except API_FAILURES as error:
                log.warning("cannot list %s: %r", resource.plural, error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self.synced.set()
                self.touch_all()
                await asyncio.sleep(seconds)

    def _index(self, resource: Resource, old: Body | None, new: Body | None) -> None:
        if old:
            key = _cluster_of(resource, old)
            del self._groups[resource, key][old["metadata"]["name"]]
            if not self._groups[resource, key]:
                del self._groups[resource, key]
            self._on_change(key)
        if new:
            key = _cluster_of(resource, new)
            self._groups[resource, key][new["metadata"]["name"]] = new
            self._on_change(key)
