"""Which agent is alive on each node, by the Leases that agents renew."""

import asyncio
from collections.abc import Callable

from pd_api.kube import API_FAILURES, Body, Kube, Mirror, resources
from pd_api.kube.store import key_of
from pd_api.names import COMPONENT_LABEL, NODE_ANNOTATION

# In the second half of a Lease's time, how often we ask the API server for it.
CHECKS = 4


class AgentRoll:
    """Times each renewal by our own clock, so a node's clock may be wrong."""

    def __init__(self, kube: Kube, namespace: str, on_change: Callable[[], None]) -> None:
        self._kube = kube
        self._alive: dict[str, str] = {}
        # Nodes whose Lease was there when we started, and has not been renewed since.
        self._unheard: set[str] = set()
        self.mirror = Mirror(
            kube,
            resources.LEASES,
            self._renewed,
            namespace=namespace,
            labels=f"{COMPONENT_LABEL}=agent",
            # Short, so that a watch gone silent is replaced before the Leases seem to lapse.
            watch_seconds=5,
        )
        self._on_change = on_change
        self._timers: dict[str, asyncio.Task[None]] = {}

    def agent_on(self, node: str, last_lost: str | None) -> str | None:
        """An agent that an earlier operator gave up stays lost until it is heard from."""
        agent = self._alive.get(node)
        return None if agent == last_lost and node in self._unheard else agent

    def _renewed(self, old: Body | None, new: Body | None) -> None:
        node = (new or old or {})["metadata"].get("annotations", {}).get(NODE_ANNOTATION, "")
        if timer := self._timers.pop(node, None):
            timer.cancel()
        spec = new["spec"] if new else {}
        holder = spec.get("holderIdentity")
        self._record(node, holder)
        if not self.mirror.synced.is_set():
            self._unheard.add(node)
        elif node in self._unheard:
            self._unheard.remove(node)
            self._on_change()
        if new and holder:
            self._timers[node] = asyncio.create_task(self._lapse(node, new))

    async def _lapse(self, node: str, lease: Body) -> None:
        """No agent can renew while the API server is away, so that time is not held against it."""
        half = lease["spec"]["leaseDurationSeconds"] / 2
        await asyncio.sleep(half)
        answered = 0
        while answered < CHECKS:
            answered = answered + 1 if await self._refresh(lease) else 0
            await asyncio.sleep(half / CHECKS)
        self._record(node, None)

    async def _refresh(self, lease: Body) -> bool:
        """Whether the API server answers. A renewal that the watch has missed cancels the timer."""
        namespace, name = key_of(lease)
        try:
            found = await self._kube.list(
                resources.LEASES, namespace, fields=f"metadata.name={name}"
            )
        except API_FAILURES:
            return False
        for body in found.items:
            self.mirror.store.put(body)
        return True

    def _record(self, node: str, agent: str | None) -> None:
        if self._alive.pop(node, None) != (agent or None):
            self._on_change()
        if agent:
            self._alive[node] = agent
