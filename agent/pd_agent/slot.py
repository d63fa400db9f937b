"""One PDInstance on this node, with its engine's session while there is one."""

import asyncio
from dataclasses import dataclass, field

from pd_agent.session import Session
from pd_api.base import Role
from pd_api.instance import Address, InstanceStatus, PDInstance, RankStatus


@dataclass(frozen=True)
class AgentInfo:
    node: str
    id: str
    address: Address


@dataclass
class Slot:
    instance: PDInstance
    pod_uid: str
    session: Session | None = None
    # Why the engine's last attempt to attach failed.
    refusal: str | None = None
    # Held from the start of an attach until the pool is unregistered.
    occupied: asyncio.Lock = field(default_factory=asyncio.Lock)
    evicted: asyncio.Event = field(default_factory=asyncio.Event)

    def status(self, agent: AgentInfo) -> InstanceStatus:
        rank = RankStatus(
            rank=0, node=agent.node, agent=agent.id, pod_uid=self.pod_uid, message=self.refusal
        )
        if self.session is None:
            return InstanceStatus(ranks=(rank,))
        endpoint, keeper = self.session.endpoint, self.session.keeper
        links, readers = keeper.links.statuses(), len(endpoint.linked(inbound=True))
        attached = {
            "role": keeper.role,
            "observed_epoch": keeper.epoch,
            "address": agent.address,
            "incarnation": f"{endpoint.incarnation:x}",
            "registered_bytes": endpoint.registered_bytes,
            "links": links,
            "readers": readers,
            "link_test": self.session.tester.status,
        }
        outgoing = f"{sum(link.up for link in links)}/{len(links)}"
        return InstanceStatus(
            role=keeper.role,
            observed_epoch=keeper.epoch,
            link_summary=outgoing if keeper.role is Role.DECODE else f"{readers} in",
            ranks=(rank.model_copy(update=attached),),
        )
