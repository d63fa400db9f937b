"""Pull bandwidth for scattered blocks, beside a raw writev limit measured in the same run."""

import argparse
import multiprocessing
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from bench import raw_writev
from bench.raw_writev import RawWritev
from bench.workload import KIB, MIB, PULL_BYTES, Ids, Pool, layout, scattered
from datadist import Lease, Node, Role

HOST = "127.0.0.1"
CONNECTIONS = 2
PATIENCE_SECONDS = 60.0
WARM_UP_ROUNDS = 2
TCP, LIMIT, LOCAL = "datadist, TCP", "Limit: raw writev", "datadist, local copy"

Publish = Callable[[int, Ids], tuple[Lease, float]]


@dataclass(frozen=True)
class Contender:
    name: str
    # Takes the block size, the blocks and the slots, and returns the seconds it took.
    pull: Callable[[int, Ids, Ids], float]
    uses_loopback: bool


class Side:
    """An endpoint with one pool registered under every block size."""

    def __init__(self, node: Node, name: str, pool: Pool) -> None:
        self.endpoint = node.create_endpoint(name, key=b"bench", fingerprint={}, role=Role.MIX)
        self.regions = {
            size: self.endpoint.register(pool.bytes, layout(size)) for size in PULL_BYTES
        }

    def publish(self, block_bytes: int, blocks: Ids) -> tuple[Lease, float]:
        start = time.perf_counter()
        lease = self.endpoint.publish(
            self.regions[block_bytes], blocks, tag=b"", reader="reader", seconds=PATIENCE_SECONDS
        )
        return lease, time.perf_counter() - start

    def puller(self, publish: Publish) -> Callable[[int, Ids, Ids], float]:
        def pull(block_bytes: int, blocks: Ids, slots: Ids) -> float:
            # Publishing builds the owner's descriptors, so it counts.
            lease, publish_seconds = publish(block_bytes, blocks)
            region = self.regions[block_bytes]
            start = time.perf_counter()
            self.endpoint.pull(lease, region, slots, tag=b"", timeout=PATIENCE_SECONDS)
            return publish_seconds + time.perf_counter() - start

        return pull


def run_owner(reader: Connection, library: Path, raw_port: int, huge_pages: bool) -> None:
    pool = Pool.of_source_data(huge_pages)
    connections = [socket.create_connection((HOST, raw_port)) for _ in range(CONNECTIONS)]
    RawWritev(library, pool, connections).serve()
    with Node(HOST, connections=CONNECTIONS) as node:
        side = Side(node, "remote", pool)
        reader.send(node.port)
        while True:
            reader.send(side.publish(*reader.recv()))


@contextmanager
def contenders(source: Pool, target: Pool, huge_pages: bool) -> Iterator[list[Contender]]:
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.create_server((HOST, 0)) as listener,
        Node(HOST, connections=CONNECTIONS) as node,
    ):
        library = raw_writev.build(Path(directory))
        owner, owners_end = multiprocessing.Pipe()
        arguments = (owners_end, library, listener.getsockname()[1], huge_pages)
        process = multiprocessing.get_context("spawn").Process(target=run_owner, args=arguments)
        process.start()
        owners_end.close()

        def publish_remotely(block_bytes: int, blocks: Ids) -> tuple[Lease, float]:
            owner.send((block_bytes, blocks))
            published: tuple[Lease, float] = owner.recv()
            return published

        def pull_raw(block_bytes: int, blocks: Ids, slots: Ids) -> float:
            start = time.perf_counter()
            raw.pull(block_bytes, blocks, slots)
            return time.perf_counter() - start

        try:
            reader, neighbour = Side(node, "reader", target), Side(node, "neighbour", source)
            reader.endpoint.link("remote", HOST, owner.recv(), PATIENCE_SECONDS)
            nearby = reader.endpoint.link("neighbour", HOST, node.port, PATIENCE_SECONDS)
            raw = RawWritev(library, target, [listener.accept()[0] for _ in range(CONNECTIONS)])
            entries = [
                Contender(TCP, reader.puller(publish_remotely), uses_loopback=True),
                Contender(LIMIT, pull_raw, uses_loopback=True),
            ]
            if nearby.path == "local":
                entries.append(Contender(LOCAL, reader.puller(neighbour.publish), False))
            yield entries
        finally:
            process.kill()
            process.join()


def loopback_bytes() -> int:
    rows = (line.split(":") for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(row[1].split()[0]) for row in rows if row[0].strip() == "lo")


def measure(
    contender: Contender, block_bytes: int, source: Pool, target: Pool, rng: np.random.Generator
) -> float:
    """One verified pull, in GB/s."""
    blocks, slots = scattered(rng, block_bytes), scattered(rng, block_bytes)
    before = loopback_bytes()
    seconds = contender.pull(block_bytes, blocks, slots)
    if contender.uses_loopback and loopback_bytes() - before < PULL_BYTES[block_bytes]:
        raise SystemExit(f"{contender.name} did not send its bytes through the loopback device")
    if not np.array_equal(target.blocks(block_bytes)[slots], source.blocks(block_bytes)[blocks]):
        raise SystemExit(f"{contender.name} delivered wrong bytes at {size_name(block_bytes)}")
    target.blocks(block_bytes)[slots] = 0
    return PULL_BYTES[block_bytes] / seconds / 1e9


def size_name(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


def report(medians: dict[str, list[float]], rounds: int) -> Table:
    table = Table(
        "Block size", *map(size_name, PULL_BYTES), title=f"Median GB/s of {rounds} rounds"
    )
    for name, rates in medians.items():
        table.add_row(name, *(f"{rate:.2f}" for rate in rates))
    shares = (ours / limit for ours, limit in zip(medians[TCP], medians[LIMIT], strict=True))
    table.add_row("TCP, share of the limit", *(f"{share:.0%}" for share in shares), style="bold")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--small-pages", action="store_true", help="4 KiB pages, as a memfd has on most hosts"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    console = Console(highlight=False)
    console.print("Filling the pools and starting the owner's process")
    huge_pages = not options.small_pages
    source, target = Pool.of_source_data(huge_pages), Pool(huge_pages)
    rng = np.random.default_rng(1)
    with contenders(source, target, huge_pages) as entries:
        medians: dict[str, list[float]] = {entry.name: [] for entry in entries}
        for block_bytes in PULL_BYTES:
            console.print(f"Pulling blocks of {size_name(block_bytes)} ", end="")
            rates: dict[str, list[float]] = {entry.name: [] for entry in entries}
            for turn in range(WARM_UP_ROUNDS + options.rounds):
                first = turn % len(entries)
                for entry in entries[first:] + entries[:first]:
                    rates[entry.name].append(measure(entry, block_bytes, source, target, rng))
                console.print(".", end="")
            console.print(" every byte verified")
            for name, measured in rates.items():
                medians[name].append(statistics.median(measured[WARM_UP_ROUNDS:]))
    console.print(report(medians, options.rounds))


if __name__ == "__main__":
    main()
