"""Links that a client makes to clusters which listen."""

import ipaddress
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from datadist._cann.options import seconds
from datadist._cann.values import endpoint_name
from datadist._convert import invalid
from datadist.endpoint import Endpoint
from datadist.status import DataDistError, Status

IN_PARALLEL = 16
RETRY_PAUSE = 0.1

log = logging.getLogger("datadist")

# An int is an IPv4 address with its first octet lowest.
IpAndPort = tuple[int | str, int]
Outcome = tuple[Status, list[Status]]


class Cluster(NamedTuple):
    cluster_id: int
    role_type: int
    local: Sequence[IpAndPort]
    remote: Sequence[IpAndPort]


def link(
    endpoint: Endpoint, clusters: Sequence[Cluster], timeout_ms: int, attempts: int
) -> Outcome:
    timeout = seconds(timeout_ms)

    def link_one(cluster: Cluster) -> None:
        peer, (host, port) = endpoint_name(cluster.cluster_id), _remote_address(cluster)
        if any(link.peer == peer for link in endpoint.links()):
            raise DataDistError(Status.LLM_ALREADY_LINK, f"there is a link with {peer} already")
        deadline, left = time.monotonic() + timeout, timeout
        for attempts_left in reversed(range(attempts)):
            try:
                endpoint.link(peer, host, port, left)
                return
            except DataDistError as error:
                left = deadline - time.monotonic() - RETRY_PAUSE
                if error.status is not Status.LLM_LINK_FAILED or not attempts_left or left <= 0:
                    raise
            time.sleep(RETRY_PAUSE)

    return _for_each(clusters, link_one)


def unlink(
    endpoint: Endpoint, clusters: Sequence[Cluster], timeout_ms: int, force: bool
) -> Outcome:
    timeout = seconds(timeout_ms)

    def unlink_one(cluster: Cluster) -> None:
        if force:
            endpoint.unlink(endpoint_name(cluster.cluster_id))
        else:
            _remote_address(cluster)
            endpoint.leave(endpoint_name(cluster.cluster_id), timeout)

    return _for_each(clusters, unlink_one)


def _remote_address(cluster: Cluster) -> tuple[str, int]:
    if len(cluster.remote) != 1:
        raise invalid(
            f"cluster {cluster.cluster_id} needs one remote address, not {len(cluster.remote)}"
        )
    ip, port = cluster.remote[0]
    return ip if isinstance(ip, str) else str(ipaddress.IPv4Address(ip.to_bytes(4, "little"))), port


def _for_each(clusters: Sequence[Cluster], act: Callable[[Cluster], None]) -> Outcome:
    """The last failure, or success, and each cluster's code."""

    def status_of(cluster: Cluster) -> Status:
        try:
            act(cluster)
        except DataDistError as error:
            log.warning("%s", error)  # The interface has room for the code only.
            return error.status
        return Status.LLM_SUCCESS

    if not clusters:
        raise invalid("the list of clusters is empty")
    if len(clusters) == 1:
        codes = [status_of(clusters[0])]
    else:
        with ThreadPoolExecutor(IN_PARALLEL) as threads:
            codes = list(threads.map(status_of, clusters))
    return next(filter(None, reversed(codes)), Status.LLM_SUCCESS), codes
