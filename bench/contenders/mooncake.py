"""Mooncake's transfer engine over TCP."""

from mooncake.engine import TransferEngine

from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import HOST, Ids, Pool


def _check(code: int) -> None:
    if code != 0:
        raise ConnectionError(f"Mooncake returned {code}")


class _Side:
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool = Pool.of_huge_pages(pool_bytes)
        self.engine = TransferEngine()
        _check(self.engine.initialize(HOST, "P2PHANDSHAKE", "tcp", ""))
        _check(self.engine.register_memory(self.pool.address, pool_bytes))


class Owner(_Side, BaseOwner):
    def card(self) -> tuple[str, int]:
        return f"{HOST}:{self.engine.get_rpc_port()}", self.pool.address


class Reader(_Side, BaseReader):
    def connect(self, card: tuple[str, int]) -> None:
        self.owner, self.owners_address = card  # The first pull opens the link.

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        ours = (self.pool.address + slots * block_bytes).tolist()
        theirs = (self.owners_address + blocks * block_bytes).tolist()
        _check(
            self.engine.batch_transfer_sync_read(
                self.owner, ours, theirs, [block_bytes] * len(ours)
            )
        )
