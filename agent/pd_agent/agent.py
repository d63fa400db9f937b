"""The instances on this node: which there are, and what the core says of them."""

import asyncio
import uuid
from collections.abc import Callable, Iterator
from functools import partial

import datadist
from pd_agent.identity import Caller
from pd_agent.metrics import Metrics, Tally
from pd_agent.session import Session
from pd_agent.slot import AgentInfo, Slot
from pd_agent.waiting import Changes
from pd_api.gauges import Series
from pd_api.instance import LINK_PENDING, Address, LinkStatus, PDInstance
from pd_api.names import instance_of

Key = tuple[str, str]

# An engine can be up before the operator has noted its pod in the PDInstance.
BINDING_SECONDS = 3
# Long enough for Prometheus to scrape an instance's last counts.
SERIES_KEPT_SECONDS = 300


def key_of(instance: PDInstance) -> Key:
    return instance.metadata.namespace, instance.metadata.name


def _state_of(link: LinkStatus) -> str:
    if link.up:
        return "up"
    return "pending" if link.code == LINK_PENDING else "down"


class Agent:
    def __init__(
        self,
        core: datadist.Node,
        node: str,
        host: str,
        metrics: Metrics,
        on_change: Callable[[Key], None],
    ) -> None:
        self.core = core
        self.info = AgentInfo(node, uuid.uuid4().hex[:16], Address(host=host, port=core.port))
        self.metrics = metrics
        self.slots: dict[Key, Slot] = {}
        self.on_change = on_change
        self._assignments = Changes()
        metrics.leases.set_function(lambda: sum(s.endpoint.lease_count for s in self._sessions()))
        metrics.registered.set_function(
            lambda: sum(s.endpoint.registered_bytes for s in self._sessions())
        )
        for state in ("up", "pending", "down"):
            metrics.links.labels(state).set_function(partial(self._count_links, state))
        metrics.link_up.read = self._each_link

    def assign(self, instance: PDInstance) -> None:
        key, pod = key_of(instance), instance.leader
        slot = self.slots.get(key)
        if pod is None or pod.node != self.info.node:
            self.remove(key)
            return
        if slot is None or slot.pod_uid != pod.uid:
            self.remove(key)
            slot = self.slots[key] = Slot(instance, pod.uid)
            # `rate` misses the first count of a series that does not start at 0.
            self.tally_of(slot).count_lease_ends("expired", 0)
        slot.instance = instance
        if slot.session:
            slot.session.follow(instance)
        self._assignments.notify()
        self.on_change(key)

    def remove(self, key: Key) -> None:
        if slot := self.slots.pop(key, None):
            slot.evicted.set()
            later = asyncio.get_running_loop().call_later
            later(SERIES_KEPT_SECONDS, self._forget_series, key)

    async def slot_of(self, caller: Caller) -> Slot:
        def find() -> Slot | None:
            identity = (caller.namespace, caller.pod_uid)
            return next((s for k, s in self.slots.items() if (k[0], s.pod_uid) == identity), None)

        if caller.node == self.info.node:
            await self._assignments.until(find, BINDING_SECONDS)
            if slot := find():
                return slot
        pod = f"{caller.namespace}/{caller.pod}"
        message = f"pod {pod} is the engine of no PDInstance on node {self.info.node}"
        raise datadist.DataDistError(datadist.Status.LLM_PARAM_INVALID, message)

    def tally_of(self, slot: Slot) -> Tally:
        namespace, name = key_of(slot.instance)
        return Tally(self.metrics, slot.instance.spec.cluster, name, namespace)

    async def pass_on_events(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(self.core.event_fd, self._take_events)
        try:
            await asyncio.Future()
        finally:
            loop.remove_reader(self.core.event_fd)

    def _take_events(self) -> None:
        for event in self.core.take_events():
            if (slot := self.slots.get(instance_of(event.endpoint))) is None:
                continue
            # Counted here, since the ends that a detach causes come after its session is gone.
            if isinstance(event, datadist.LeaseEnded):
                self.tally_of(slot).count("lease_end", event.status)
                self.tally_of(slot).count_lease_ends(event.cause)
            elif not event.up:
                self.tally_of(slot).count("link_end", event.status)
            if slot.session:
                slot.session.notice(event)

    def _sessions(self) -> Iterator[Session]:
        return (slot.session for slot in self.slots.values() if slot.session)

    def _count_links(self, state: str) -> int:
        links = (link for session in self._sessions() for link in session.keeper.links.statuses())
        return sum(_state_of(link) == state for link in links)

    def _each_link(self) -> Series:
        for slot in self.slots.values():
            for link in slot.session.keeper.links.statuses() if slot.session else ():
                yield (*self.tally_of(slot).labels, link.peer), link.up

    def _forget_series(self, key: Key) -> None:
        if key not in self.slots:
            self.metrics.forget(*key)
