"""Tells of a decision or a change in the same words in the log and in an Event."""

import logging
from datetime import UTC, datetime

from pd_api.cluster import PDCluster
from pd_api.kube import API_FAILURES, Kube, resources

log = logging.getLogger(__name__)

MAX_MESSAGE_CHARS = 1024


def tell(level: int, key: tuple[str, str], message: str, exc_info: bool = False) -> None:
    """A log line about the PDCluster with this namespace and name."""
    fields = {"namespace": key[0], "pdcluster": key[1]}
    log.log(level, "%s/%s: %s", *key, message, extra=fields, exc_info=exc_info)


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Events:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def post(self, cluster: PDCluster, reason: str, message: str, warn: bool = False) -> None:
        namespace, name, now = cluster.metadata.namespace, cluster.metadata.name, datetime.now(UTC)
        tell(logging.WARNING if warn else logging.INFO, (namespace, name), message)
        subject = {"namespace": namespace, "name": name, "uid": cluster.metadata.uid}
        event = {
            # Named by the microsecond, so that those of one second are listed in order.
            "metadata": {"namespace": namespace, "name": f"{name}.{int(now.timestamp() * 1e6):x}"},
            "involvedObject": resources.PD_CLUSTERS.typed(subject),
            "type": "Warning" if warn else "Normal",
            "reason": reason,
            "message": message[:MAX_MESSAGE_CHARS],
            "source": {"component": "pd-operator"},
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
            "count": 1,
        }
        try:
            await self._kube.create(resources.EVENTS, event)
        except API_FAILURES as error:
            tell(logging.WARNING, (namespace, name), f"cannot post an Event: {error!r}")
