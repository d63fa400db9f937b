"""The pools and the block lists that every contender moves. Runs in both environments."""

import mmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

HOST = "127.0.0.1"
CONNECTIONS = 2
PATIENCE_SECONDS = 120.0
KIB = 1 << 10
MIB = 1 << 20
POOL_BYTES = 512 * MIB
PULL_BYTES = {4 * KIB: 64 * MIB, 32 * KIB: 128 * MIB, 256 * KIB: 128 * MIB, 2 * MIB: 128 * MIB}

Ids = NDArray[np.int64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def _content(block_bytes: int, blocks: Ids) -> NDArray[np.uint64]:
    """No two words of a source pool are equal, and a reader can tell what each must be."""
    words = block_bytes // 8
    first = (blocks.astype(np.uint64) * np.uint64(words) + np.uint64(1)) * _ODD
    return first[:, None] + np.arange(words, dtype=np.uint64) * _ODD


class Pool:
    def __init__(self, memory: mmap.mmap) -> None:
        self.bytes = np.frombuffer(memory, np.uint8)
        self.bytes[:] = 0
        self.address: int = self.bytes.ctypes.data
        self.size = len(self.bytes)

    @classmethod
    def of_huge_pages(cls, size: int) -> Self:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        return cls(memory)

    def blocks(self, block_bytes: int) -> NDArray[np.uint64]:
        return self.bytes.view(np.uint64).reshape(self.size // block_bytes, -1)

    def fill(self) -> None:
        for index, piece in enumerate(self.blocks(MIB)):
            piece[:] = _content(MIB, np.array([index]))

    def verify_and_zero(self, block_bytes: int, blocks: Ids, slots: Ids) -> None:
        view, step = self.blocks(block_bytes), max(MIB // block_bytes, 1)
        for at in range(0, len(blocks), step):
            some = slots[at : at + step]
            if not np.array_equal(view[some], _content(block_bytes, blocks[at : at + step])):
                raise ValueError(f"wrong bytes arrived in blocks of {size_name(block_bytes)}")
            view[some] = 0


def scattered(rng: np.random.Generator, pool_bytes: int, block_bytes: int, count: int) -> Ids:
    return rng.permutation(pool_bytes // block_bytes)[:count].astype(np.int64)


def size_name(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
