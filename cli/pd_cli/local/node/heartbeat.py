"""Registers the node, and keeps it Ready."""

import asyncio
import logging
import platform
from datetime import UTC, datetime

from pd_api.kube import API_FAILURES, Body, resources
from pd_cli.local.node.context import NodeContext, timestamp

log = logging.getLogger(__name__)

RENEW_SECONDS = 5
RETRY_SECONDS = 1
LEASE_SECONDS = 40
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Nothing enforces requests here, so they should not keep an ordinary pod from starting.
CAPACITY = {"cpu": "256", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "110"}
HEALTHY = {
    "Ready": "True",
    "MemoryPressure": "False",
    "DiskPressure": "False",
    "PIDPressure": "False",
}


class Heartbeat:
    def __init__(self, node: NodeContext, log_port: int, version: str) -> None:
        self._node = node
        self._log_port = log_port
        self._version = version
        self._architecture = ARCHITECTURES.get(platform.machine(), platform.machine())
        self._registered = False

    async def run(self) -> None:
        while True:
            try:
                await self._beat()
            except API_FAILURES as error:
                log.warning("heartbeat failed: %r", error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                await asyncio.sleep(RENEW_SECONDS)

    async def _beat(self) -> None:
        kube, name = self._node.kube, self._node.name
        body = await kube.get(resources.NODES, None, name)
        if body is None:
            if self._registered:
                return  # Like a kubelet, a node that someone deleted stays away.
            body = await kube.create(resources.NODES, {"metadata": self._metadata()})
        self._registered = True
        await kube.apply(resources.LEASES, self._lease(body), manager=name)
        # After a long silence the controller has set them to Unknown; no lease undoes that.
        seen = {c["type"]: c["status"] for c in body["status"].get("conditions", [])}
        if not HEALTHY.items() <= seen.items():
            log.info("reporting %s as ready", name)
            await kube.patch(resources.NODES, None, name, {"status": self._status()}, "status")

    def _metadata(self) -> Body:
        labels = {
            "kubernetes.io/hostname": self._node.name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": self._architecture,
        }
        return {"name": self._node.name, "labels": labels}

    def _lease(self, owner: Body) -> Body:
        name = self._node.name
        reference = resources.NODES.typed({"name": name, "uid": owner["metadata"]["uid"]})
        return {
            "metadata": {
                "name": name,
                "namespace": "kube-node-lease",
                "ownerReferences": [reference],
            },
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }

    def _status(self) -> Body:
        healthy = {
            "reason": "ProcessNodeHealthy",
            "message": "the process node is running",
            "lastHeartbeatTime": timestamp(),
            "lastTransitionTime": timestamp(),
        }
        return {
            "capacity": CAPACITY,
            "allocatable": CAPACITY,
            "conditions": [{"type": t, "status": s, **healthy} for t, s in HEALTHY.items()],
            "addresses": [
                {"type": "InternalIP", "address": self._node.address},
                {"type": "Hostname", "address": self._node.name},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._log_port}},
            "nodeInfo": {
                "architecture": self._architecture,
                "operatingSystem": "linux",
                "kernelVersion": platform.release(),
                "kubeletVersion": f"v{self._version}",
                "containerRuntimeVersion": "process://1",
            },
        }
