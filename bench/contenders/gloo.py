"""torch's gloo. It has no remote read, so the owner gathers the blocks it is asked for."""

import tempfile
import threading
from typing import Any

import torch
import torch.distributed

from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import MIB, Ids, Pool

PIECE_BYTES = 4 * MIB


class _Side:
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool = Pool.of_huge_pages(pool_bytes)
        self.words = torch.from_numpy(self.pool.bytes).view(torch.int64)
        self.staging = torch.zeros(PIECE_BYTES // 8, dtype=torch.int64)

    def join(self, path: str, rank: int) -> None:
        distributed: Any = torch.distributed  # Its stubs lack send and recv.
        self.group = distributed.ProcessGroupGloo(distributed.FileStore(path, 2), rank, 2)

    def staged(self, block_bytes: int, count: int) -> torch.Tensor:
        return self.staging.view(-1, block_bytes // 8)[:count]


class Owner(_Side, BaseOwner):
    def card(self) -> str:
        path = f"{tempfile.mkdtemp()}/store"
        threading.Thread(target=self._serve, args=[path], daemon=True).start()
        return path

    def _serve(self, path: str) -> None:
        self.join(path, 0)
        header = torch.zeros(2, dtype=torch.int64)
        while True:
            self.group.recv([header], 1, 0).wait()
            block_bytes, count = header.tolist()
            blocks = torch.empty(count, dtype=torch.int64)
            self.group.recv([blocks], 1, 0).wait()
            for some in blocks.split(PIECE_BYTES // block_bytes):
                staged = self.staged(block_bytes, len(some))
                torch.index_select(self.words.view(-1, block_bytes // 8), 0, some, out=staged)
                self.group.send([staged], 1, 0).wait()


class Reader(_Side, BaseReader):
    def connect(self, card: str) -> None:
        self.join(card, 1)

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        self.group.send([torch.tensor([block_bytes, len(blocks)])], 0, 0).wait()
        self.group.send([torch.from_numpy(blocks)], 0, 0).wait()
        for some in torch.from_numpy(slots).split(PIECE_BYTES // block_bytes):
            staged = self.staged(block_bytes, len(some))
            self.group.recv([staged], 0, 0).wait()
            self.words.view(-1, block_bytes // 8).index_copy_(0, some, staged)
