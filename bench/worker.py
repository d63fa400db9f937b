"""One end of a contender. It does and times what the benchmark's main process asks."""

import importlib
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import Ids


def card(owner: BaseOwner) -> Any:
    owner.pool.fill()
    return owner.card()


def offer(owner: BaseOwner, block_bytes: int, lists: Ids) -> tuple[list[Any], float]:
    """The offers, and the mean time of one."""
    rows = list(lists)
    start = time.perf_counter()
    offers = [owner.offer(block_bytes, blocks) for blocks in rows]
    seconds = (time.perf_counter() - start) / len(rows)
    return offers, 0.0 if offers[0] is None else seconds


def connect(reader: BaseReader, owners_card: Any) -> float:
    start = time.perf_counter()
    reader.connect(owners_card)
    return time.perf_counter() - start


def pull(
    reader: BaseReader, block_bytes: int, blocks: Ids, slots: Ids, offers: list[Any], pause: float
) -> float:
    """One pull for each row of `blocks` and `slots`. Returns the median time of one."""
    times = []
    for some_blocks, some_slots, one_offer in zip(blocks, slots, offers, strict=True):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        reader.pull(block_bytes, some_blocks, some_slots, one_offer)
        times.append(time.perf_counter() - start)
    reader.pool.verify_and_zero(block_bytes, blocks.ravel(), slots.ravel())
    return float(np.median(times))


def main() -> None:
    fd, module, kind, pool_bytes, variant = sys.argv[1:]
    commands = {each.__name__: each for each in (card, offer, connect, pull)}
    parent = Connection(int(fd))
    side = getattr(importlib.import_module(f"bench.contenders.{module}"), kind)(
        int(pool_bytes), variant
    )
    parent.send("ready")
    while True:
        command, *arguments = parent.recv()
        parent.send(commands[command](side, *arguments))


if __name__ == "__main__":
    main()
