"""Which agent is alive on each node, by the Leases that agents renew."""

import asyncio
from collections.abc import Callable

from pd_api.kube import Body, Kube, Mirror, resources
from pd_api.names import COMPONENT_LABEL, NODE_ANNOTATION


class AgentRoll:
    """Times each renewal by our own clock, so a node's clock may be wrong."""

    def __init__(self, kube: Kube, namespace: str, on_change: Callable[[], None]) -> None:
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
        self._timers: dict[str, asyncio.TimerHandle] = {}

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
        if holder:
            later = asyncio.get_running_loop().call_later
            self._timers[node] = later(spec["leaseDurationSeconds"], self._record, node, None)

    def _record(self, node: str, agent: str | None) -> None:
        if self._alive.pop(node, None) != (agent or None):
            self._on_change()
        if agent:
            self._alive[node] = agent
