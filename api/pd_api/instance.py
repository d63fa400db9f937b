"""PDInstance: one engine. The operator writes `spec`; agents write `status`."""

from pydantic import Field

from pd_api.base import Metadata, Model, Role, keyed_by, rule
from pd_api.cluster import MAX_PEERS, TransferTimes
from pd_api.link_test import LinkTestStatus

# The code of a link whose first attempt has not ended.
LINK_PENDING = "LLM_PROCESSING_LINK"

_FIXED = rule("self == oldSelf", "cannot be changed")


class Address(Model):
    host: str
    """The node's own address."""
    port: int = Field(ge=1, le=65535)
    """The chart's `agent.dataPort`."""

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Peer(Model):
    name: str
    """A prefill PDInstance of the same cluster and revision."""
    addresses: tuple[Address, ...] = Field(min_length=1)
    """The data port of each rank's agent."""


class Member(Model):
    name: str
    """The pod's name."""
    uid: str
    """Only the pod with this uid may attach as this instance."""
    node: str
    """The node that it is scheduled to."""
    ip: str | None = None
    """The pod's address, once it has one."""
    ready: bool = False
    """Whether the pod is ready."""
    lost_agent: str | None = None
    """The id of an agent that has stopped renewing its Lease. Its reports do not count."""


class InstanceSpec(Model):
    cluster: str = Field(max_length=63, json_schema_extra=_FIXED)
    """The PDCluster that it belongs to."""
    revision: str = Field(max_length=63, json_schema_extra=_FIXED)
    """The revision of its pods. Only instances of one revision link."""
    role: Role
    """The role to take. `status.role` is the one it has."""
    epoch: int = Field(1, ge=1, json_schema_extra=rule("self >= oldSelf", "cannot go down"))
    """Raised with every change of role."""
    draining: bool = False
    """The instance is being removed and gets no new work."""
    pods: tuple[Member, ...] = ()
    """The instance's scheduled pods, leader first."""
    peers: tuple[Peer, ...] = Field((), max_length=MAX_PEERS, json_schema_extra=keyed_by("name"))
    """Whom a decode instance links to."""
    transfer: TransferTimes = TransferTimes()
    """The time limits of the PDCluster's `spec.transfer`."""


class LinkStatus(Model):
    peer: str
    """The prefill instance at the other end."""
    up: bool
    """Whether KV can be pulled over the link."""
    code: str
    """The datadist status code of the last attempt, or of the link's end."""
    message: str | None = None
    """Why the link is down."""


class RankStatus(Model):
    rank: int
    """The rank's number. The built-in engine has only rank 0."""
    node: str
    """The node of its pod and agent."""
    agent: str
    """The id of the agent process that wrote this entry."""
    pod_uid: str
    """The pod that this entry is about."""
    role: Role | None = None
    """Absent while the engine is not attached."""
    observed_epoch: int | None = None
    """The last epoch whose role this rank has taken and whose links it has tried."""
    address: Address | None = None
    """The agent's data port, where peers link to this rank."""
    incarnation: str | None = None
    """Changes with each attach. Leases of an earlier incarnation are void."""
    registered_bytes: int | None = None
    """The size of the KV pool that the agent has registered."""
    links: tuple[LinkStatus, ...] = ()
    """Links that this rank makes, as decode."""
    readers: int | None = None
    """Links that others have made to this rank, as prefill."""
    message: str | None = None
    """Why the engine is not attached."""
    link_test: LinkTestStatus | None = None
    """Present while `pdcluster link-test` has a question to this rank."""

    def is_linked_to(self, peer: str) -> bool:
        return any(link.up and link.peer == peer for link in self.links)


class InstanceStatus(Model):
    role: Role | None = None
    """The role that the instance has. Absent while its engine is not attached."""
    observed_epoch: int | None = None
    """The last epoch whose role has been taken and whose links have been tried."""
    link_summary: str | None = None
    """For `kubectl get`: links up of links wanted, or the number that come in."""
    ranks: tuple[RankStatus, ...] = Field((), json_schema_extra=keyed_by("rank"))
    """Each rank's last report. It stays when its agent dies."""


class PDInstance(Model):
    """One engine of a PDCluster, with its role and links. Made by the operator."""

    metadata: Metadata
    spec: InstanceSpec
    status: InstanceStatus | None = None

    @property
    def leader(self) -> Member | None:
        return self.spec.pods[0] if self.spec.pods else None

    def report_on(self, pod_uid: str) -> RankStatus | None:
        """What an agent last said of rank 0 in that pod, rather than in an earlier one."""
        ranks = self.status.ranks if self.status else ()
        return next((r for r in ranks if r.rank == 0 and r.pod_uid == pod_uid), None)
