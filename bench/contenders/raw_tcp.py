"""Raw TCP: `writev`, `vmsplice`, or with `poll`, one connection on which both ends spin."""

import ctypes
import socket
import threading
from contextlib import suppress

from bench.contenders import limits
from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import CONNECTIONS, HOST, Ids, Pool


class _Side:
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool, self.native, self.variant = (
            Pool.of_huge_pages(pool_bytes),
            limits.load(),
            variant,
        )
        self.connections = 1 if variant == "poll" else CONNECTIONS

    def tuned(self, connection: socket.socket) -> int:
        """The same options as datadist sets."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(self.variant != "poll")
        for algorithm in (b"cubic", b"reno"):
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm)
                break
        return connection.detach()


class Owner(_Side, BaseOwner):
    def card(self) -> int:
        listener = socket.create_server((HOST, 0))
        for _ in range(self.connections):
            threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        port: int = listener.getsockname()[1]
        return port

    def _serve(self, listener: socket.socket) -> None:
        fd = self.tuned(listener.accept()[0])
        self.native.raw_serve(fd, self.pool.address, self.variant == "vmsplice")


class Reader(_Side, BaseReader):
    def connect(self, card: int) -> None:
        fds = [self.tuned(socket.create_connection((HOST, card))) for _ in range(self.connections)]
        self.fds = (ctypes.c_int * len(fds))(*fds)

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        lists = blocks.tobytes(), slots.tobytes()
        if not self.native.raw_pull(
            self.fds, self.connections, self.pool.address, *lists, len(blocks), block_bytes
        ):
            raise ConnectionError("the raw pull lost its connection")
