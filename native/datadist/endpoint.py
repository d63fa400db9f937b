"""An endpoint: its memory, its links and its leases."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from datadist import _convert, _core
from datadist._convert import Blocks
from datadist.status import DataDistError
from datadist.values import Layout, Lease, LinkInfo, PullResult, Role

if TYPE_CHECKING:
    from typing_extensions import Buffer

__all__ = ["Blocks", "Endpoint", "Region"]


class Region:
    """Registered memory. It stays registered until `unregister` or `close`."""

    def __init__(self, native: _core.Region, layout: Layout) -> None:
        self._native = native
        self.layout = layout

    @property
    def nbytes(self) -> int:
        """The size of the whole buffer or memfd."""
        return self._native.nbytes


class Endpoint:
    """One engine rank, made by `Node.create_endpoint`. Every method is thread-safe.

    `register_memfd`, `unregister`, `link`, `pull` and `close` can wait, and release the GIL.
    The others never wait for a peer or for a transfer.
    """

    def __init__(self, native: _core.Endpoint, node: object) -> None:
        self._native = native
        self._node = node  # A node closes when it is collected.

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def incarnation(self) -> int:
        """Random, so that it differs from that of any earlier endpoint of this name."""
        return self._native.incarnation

    @property
    def role(self) -> Role:
        return Role(self._native.role)

    @property
    def lease_count(self) -> int:
        """The leases that this endpoint has published and that have not ended."""
        return self._native.lease_count

    def switch_role(self, role: Role) -> None:
        """Fails with LLM_EXIST_LINK while a link is up or being made."""
        self._native.switch_role(_convert.role(role))

    def register(self, buffer: "Buffer | np.ndarray[Any, Any]", layout: Layout) -> Region:
        """Register a writable, contiguous buffer, and hold it until it is unregistered."""
        return Region(self._native.register_buffer(buffer, _convert.layout(layout)), layout)

    def register_memfd(self, fd: int, layout: Layout) -> Region:
        """Map and register a sealed, fully allocated memfd. `fd` stays the caller's to close."""
        fd = _convert.unsigned("fd", fd, bits=31)
        return Region(self._native.register_memfd(fd, _convert.layout(layout)), layout)

    def unregister(self, region: Region) -> None:
        """End the region's leases and pulls, and return when nothing touches its memory."""
        self._native.unregister(region._native)

    def link(self, peer: str, host: str, port: int, timeout: float) -> LinkInfo:
        """Link to the endpoint `peer` of the node at an IP address, to pull from it."""
        port = _convert.unsigned("port", port, bits=16)
        return LinkInfo(*self._native.link(peer, host, port, timeout))

    def unlink(self, peer: str) -> None:
        """End any link to or from `peer`, and the leases made out to it."""
        self._native.unlink(peer)

    def links(self) -> list[LinkInfo]:
        return [LinkInfo(*link) for link in self._native.links()]

    def accept_links(self, accept: bool) -> None:
        """Whether peers may make new links to this endpoint. Those that are up stay up."""
        self._native.accept_links(bool(accept))

    def publish(
        self, region: Region, blocks: Blocks, *, tag: bytes, reader: str, seconds: float
    ) -> Lease:
        """Offer `blocks` to the endpoint `reader`. Leave them unchanged until the lease ends."""
        ids = _convert.blocks(blocks)
        return Lease(*self._native.publish(region._native, ids, tag, reader, seconds))

    def renew(self, lease: Lease) -> None:
        """Start the lease's time anew. A reader sends the request and awaits no answer."""
        self._native.renew(_convert.lease(lease))

    def release(self, lease: Lease) -> None:
        """End the lease if it still holds. A reader sends the request and awaits no answer."""
        self._native.release(_convert.lease(lease))

    def pull(
        self, lease: Lease, region: Region, blocks: Blocks, *, tag: bytes, timeout: float
    ) -> PullResult:
        """Fill `blocks` with the lease's blocks, in order, and spend the lease.

        After a failure the blocks hold anything, but no further byte is written to them.
        """
        try:
            ids = _convert.blocks(blocks)
        except DataDistError:
            with suppress(DataDistError):
                self.release(lease)
            raise
        pulled = self._native.pull(_convert.lease(lease), region._native, ids, tag, timeout)
        return PullResult(*pulled)

    def close(self) -> None:
        """Unlink, unregister and interrupt, and return when nothing touches the memory."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
