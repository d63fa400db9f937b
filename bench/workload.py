"""The pools and the block lists that every contender moves."""

import mmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

from datadist import Layout

KIB = 1 << 10
MIB = 1 << 20
POOL_BYTES = 512 * MIB
PULL_BYTES = {4 * KIB: 64 * MIB, 32 * KIB: 128 * MIB, 256 * KIB: 128 * MIB, 2 * MIB: 128 * MIB}

Ids = NDArray[np.int64]


class Pool:
    def __init__(self, huge_pages: bool) -> None:
        memory = mmap.mmap(-1, POOL_BYTES, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
        self.bytes = np.frombuffer(memory, np.uint8)
        self.bytes[:] = 0

    @classmethod
    def of_source_data(cls, huge_pages: bool) -> Self:
        """The same random bytes in every process, so that a reader can check what it got."""
        pool = cls(huge_pages)
        generator = np.random.PCG64(0)
        for piece in pool.blocks(2 * MIB):
            piece[:] = generator.random_raw(len(piece))
        return pool

    def blocks(self, block_bytes: int) -> NDArray[np.uint64]:
        return self.bytes.view(np.uint64).reshape(POOL_BYTES // block_bytes, -1)


def layout(block_bytes: int) -> Layout:
    return Layout(POOL_BYTES // block_bytes, block_bytes)


def scattered(rng: np.random.Generator, block_bytes: int) -> Ids:
    count = PULL_BYTES[block_bytes] // block_bytes
    return rng.permutation(POOL_BYTES // block_bytes)[:count].astype(np.int64)
