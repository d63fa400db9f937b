"""Moves KV cache blocks between processes, under leases. docs/datadist.md is the manual."""

from datadist._core import PROTOCOL_VERSION
from datadist.endpoint import Blocks, Endpoint, Region
from datadist.node import Node
from datadist.status import DataDistError, Status
from datadist.values import (
    Event,
    Layout,
    Lease,
    LeaseEnded,
    LinkChanged,
    LinkInfo,
    PullResult,
    Role,
)

__all__ = [
    "PROTOCOL_VERSION",
    "Blocks",
    "DataDistError",
    "Endpoint",
    "Event",
    "Layout",
    "Lease",
    "LeaseEnded",
    "LinkChanged",
    "LinkInfo",
    "Node",
    "PullResult",
    "Region",
    "Role",
    "Status",
]
