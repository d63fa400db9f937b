"""NIXL over UCX, with descriptor lists prepared once for each pool."""

from typing import Any

import numpy as np
from nixl._api import nixl_agent, nixl_agent_config

from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import PULL_BYTES, Ids, Pool


class _Side:
    def __init__(self, pool_bytes: int, variant: str) -> None:
        self.pool = Pool.of_huge_pages(pool_bytes)
        # The reader polls by itself; a progress thread beside it would only take its core.
        config = nixl_agent_config(enable_prog_thread=isinstance(self, Owner), backends=[])
        self.agent = nixl_agent(type(self).__name__, config)
        options = {"ucx_error_handling_mode": "none"} if variant == "shared" else {}
        self.agent.create_backend("UCX", options)
        self.agent.register_memory([(self.pool.address, pool_bytes, 0, "")], "DRAM")

    def prepare(self, agent: str, address: int) -> dict[int, Any]:
        lists = {}
        for size in PULL_BYTES:
            rows = np.zeros((self.pool.size // size, 3), np.uint64)
            rows[:, 0], rows[:, 1] = np.arange(address, address + self.pool.size, size), size
            lists[size] = self.agent.prep_xfer_dlist(agent, rows, "DRAM")
        return lists


class Owner(_Side, BaseOwner):
    def card(self) -> tuple[bytes, int]:
        return self.agent.get_agent_metadata(), self.pool.address


class Reader(_Side, BaseReader):
    def __init__(self, pool_bytes: int, variant: str) -> None:
        super().__init__(pool_bytes, variant)
        self.ours = self.prepare("NIXL_INIT_AGENT", self.pool.address)

    def connect(self, card: tuple[bytes, int]) -> None:
        self.agent.add_remote_agent(card[0])
        self.theirs = self.prepare("Owner", card[1])

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        ours, theirs = self.ours[block_bytes], self.theirs[block_bytes]
        handle = self.agent.make_prepped_xfer(
            "READ", ours, slots.astype(np.int32), theirs, blocks.astype(np.int32)
        )
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        self.agent.release_xfer_handle(handle)
        if state != "DONE":
            raise ConnectionError(state)
