"""Non-temporal stores between two pools of one process."""

from bench.contenders import limits
from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import CONNECTIONS, MIB, Ids, Pool


class Owner(BaseOwner):
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool = Pool.of_huge_pages(MIB)  # The reader has the source.

    def card(self) -> None:
        return None


class Reader(BaseReader):
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool, self.source = Pool.of_huge_pages(pool_bytes), Pool.of_huge_pages(pool_bytes)
        self.native = limits.load()

    def connect(self, card: None) -> None:
        self.source.fill()

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        pools, lists = (
            (self.pool.address, self.source.address),
            (blocks.ctypes.data, slots.ctypes.data),
        )
        self.native.raw_copy(CONNECTIONS, *pools, *lists, len(blocks), block_bytes)
