"""A memory pool that caches are allocated from."""

import bisect
import mmap
from contextlib import suppress

import numpy as np

from datadist._cann.options import PoolConfig
from datadist.status import DataDistError, Status


class Pool:
    """First fit, in whole pages. Not thread-safe."""

    def __init__(self, name: str, config: PoolConfig) -> None:
        self._name, self._page = name, 1 << config.page_shift
        try:
            self._memory = mmap.mmap(-1, config.memory_size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            message = f"cannot make a {name} pool of {config.memory_size} bytes: {error.strerror}"
            raise DataDistError(Status.LLM_OUT_OF_MEMORY, message) from None
        with suppress(OSError):  # Not every kernel has huge pages.
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        base = np.frombuffer(self._memory, np.uint8).ctypes.data
        self._free = [(base, base + config.memory_size // self._page * self._page)]

    def allocate(self, nbytes: int, count: int) -> list[int]:
        """`count` addresses, or none."""
        size = self._in_pages(nbytes)
        addresses: list[int] = []
        free = []
        for start, end in self._free:
            stop = start + min((end - start) // size, count - len(addresses)) * size
            addresses += range(start, stop, size)
            if stop < end:
                free.append((stop, end))
        if len(addresses) < count:
            left = sum(end - start for start, end in self._free)
            raise DataDistError(
                Status.LLM_OUT_OF_MEMORY,
                f"the {self._name} pool has room for {len(addresses)} of {count} tensors of {size} "
                f"bytes; {left} of its {len(self._memory)} bytes are free",
            )
        self._free = free
        return addresses

    def free(self, addresses: list[int], nbytes: int) -> None:
        for start in addresses:
            end = start + self._in_pages(nbytes)
            at = bisect.bisect(self._free, (start, end))
            if at < len(self._free) and self._free[at][0] == end:
                end = self._free.pop(at)[1]
            if at > 0 and self._free[at - 1][1] == start:
                self._free[at - 1] = (self._free[at - 1][0], end)
            else:
                self._free.insert(at, (start, end))

    def release(self) -> None:
        """Gives the pages back, which a program's stale Cache would else keep for ever."""
        with suppress(OSError):  # Locked pages stay until the pool is collected.
            self._memory.madvise(mmap.MADV_DONTNEED)

    def _in_pages(self, nbytes: int) -> int:
        return -(-nbytes // self._page) * self._page
