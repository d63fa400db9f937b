"""Builds and drives raw_writev.cpp."""

import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_bool, c_int, c_size_t, c_void_p
from pathlib import Path

from bench.workload import Ids, Pool


def build(directory: Path) -> Path:
    library = directory / "raw_writev.so"
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-pthread"]
    source = Path(__file__).with_suffix(".cpp")
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
    return library


def tuned(connection: socket.socket) -> socket.socket:
    """The same options as datadist sets."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for algorithm in (b"cubic", b"reno"):
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm)
            break
    return connection


class RawWritev:
    def __init__(self, library: Path, pool: Pool, connections: Sequence[socket.socket]) -> None:
        self._native = ctypes.CDLL(str(library))
        self._native.raw_serve.argtypes = [c_int, c_void_p]
        self._native.raw_serve.restype = None
        self._native.raw_pull.argtypes = [c_void_p, c_size_t, *[c_void_p] * 3, c_size_t, c_size_t]
        self._native.raw_pull.restype = c_bool
        self._pool = pool
        self._connections = [tuned(connection) for connection in connections]
        self._fds = (c_int * len(connections))(*(each.fileno() for each in connections))

    def serve(self) -> None:
        for fd in self._fds:
            arguments = (fd, self._pool.bytes.ctypes.data)
            threading.Thread(target=self._native.raw_serve, args=arguments, daemon=True).start()

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids) -> None:
        addresses = (array.ctypes.data for array in (self._pool.bytes, blocks, slots))
        if not self._native.raw_pull(
            self._fds, len(self._fds), *addresses, len(blocks), block_bytes
        ):
            raise ConnectionError("the raw writev pull lost its connection")
