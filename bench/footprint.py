"""What datadist costs beside its speed: memory, idle CPU, fairness and many links."""

import itertools
import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from bench.agent_host import AgentHost, credentials
from bench.contenders.agent import TAG, publish_once_linked
from bench.workload import HOST, KIB, MIB, PATIENCE_SECONDS, POOL_BYTES, Ids, Pool, scattered
from datadist import Endpoint, Layout, Node, Region, Role
from pd_attach import AgentClient, HostPool, PoolLayout

BLOCK_BYTES = 32 * KIB
IDLE_SECONDS = 10
INSTANCES_PER_ROLE = 16

Row = tuple[str, str]
_rng = np.random.default_rng(1)


class Link:
    """Two nodes of this process, linked over TCP."""

    def __init__(self, stack: ExitStack, heartbeat: float, dead_after: float) -> None:
        self.source, self.target = Pool.of_huge_pages(POOL_BYTES), Pool.of_huge_pages(POOL_BYTES)
        self.source.fill()

        def side(name: str, pool: Pool) -> tuple[Node, Endpoint, Region]:
            node = stack.enter_context(
                Node(HOST, heartbeat_seconds=heartbeat, dead_after_seconds=dead_after)
            )
            endpoint = node.create_endpoint(name, key=b"key", fingerprint={}, role=Role.MIX)
            return (
                node,
                endpoint,
                endpoint.register(pool.bytes, Layout(POOL_BYTES // BLOCK_BYTES, BLOCK_BYTES)),
            )

        node, self.owner, self.offered = side("owner", self.source)
        _, self.reader, self.filled = side("reader", self.target)
        self.reader.link("owner", HOST, node.port, PATIENCE_SECONDS)

    def pull(self, blocks: Ids) -> float:
        start = time.perf_counter()
        lease = self.owner.publish(
            self.offered, blocks, tag=b"", reader="reader", seconds=PATIENCE_SECONDS
        )
        self.reader.pull(lease, self.filled, blocks, tag=b"", timeout=PATIENCE_SECONDS)
        return time.perf_counter() - start


def _status_kib(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _cpu_share(pid: int) -> str:
    """From the scheduler's nanoseconds: the usual counters tick too coarsely for this."""

    def nanoseconds() -> int:
        return sum(
            int(each.read_text().split()[0])
            for each in Path(f"/proc/{pid}/task").glob("*/schedstat")
        )

    before = nanoseconds()
    time.sleep(IDLE_SECONDS)
    return f"{(nanoseconds() - before) / 1e9 / IDLE_SECONDS:.2%} of a core"


def memory_and_idle() -> Iterator[Row]:
    with ExitStack() as stack:
        link = Link(stack, heartbeat=1, dead_after=5)
        link.pull(np.arange(128))
        for nbytes in (4 * MIB, 64 * MIB, POOL_BYTES):
            blocks = scattered(_rng, POOL_BYTES, BLOCK_BYTES, nbytes // BLOCK_BYTES)
            Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
            before = _status_kib("VmRSS")
            link.pull(blocks)
            yield (
                f"Peak memory added by a pull of {nbytes // MIB} MiB, both ends",
                f"{_status_kib('VmHWM') - before} KiB",
            )
            link.target.verify_and_zero(BLOCK_BYTES, blocks, blocks)
        yield "CPU of one idle link, both ends", _cpu_share(os.getpid())


@contextmanager
def _large_pulls(link: Link, times: list[float]) -> Iterator[None]:
    blocks, done = np.arange(1, POOL_BYTES // BLOCK_BYTES), threading.Event()

    def pull() -> None:
        while not done.is_set():
            times.append(link.pull(blocks))

    thread = threading.Thread(target=pull)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def fairness() -> Iterator[Row]:
    """The link would go down, and this with it, if a heartbeat were 0.2 s late."""
    large: list[float] = []
    small: list[float] = []
    with ExitStack() as stack:
        link = Link(stack, heartbeat=0.05, dead_after=0.25)
        with _large_pulls(link, large):
            for _ in range(1000):
                time.sleep(0.002)
                small.append(link.pull(np.zeros(1, np.int64)))
    median, slowest = np.percentile(small, [50, 99]) * 1e3
    yield "A 512 MiB pull, back to back", f"{np.median(large) * 1e3:.0f} ms"
    yield (
        "A 32 KiB pull on that link meanwhile: median, 99th percentile",
        f"{median:.2f} ms, {slowest:.1f} ms",
    )


def many_links() -> Iterator[Row]:
    """Each of 16 decode instances on one agent links to each of 16 prefill instances on another."""
    prefill, decode = ([f"{role}{i}" for i in range(INSTANCES_PER_ROLE)] for role in "pd")
    layout = PoolLayout(MIB // BLOCK_BYTES, BLOCK_BYTES, BLOCK_BYTES)
    owners = AgentHost({name: [] for name in prefill})
    readers = AgentHost(dict.fromkeys(decode, prefill), owners.port)
    pools, clients = {}, {}
    with ExitStack() as stack:
        start = time.perf_counter()
        for name in prefill + decode:
            memfd = HostPool(MIB)
            pools[name] = Pool(memfd.memory)
            directory = (owners if name in prefill else readers).directory
            clients[name] = AgentClient(credentials(directory, name), memfd.fd, layout, {})
            stack.callback(clients[name].close)
        for index, (owner, reader) in enumerate(itertools.product(prefill, decode)):
            pools[owner].fill()
            blocks = np.array([index % layout.num_blocks])
            lease = publish_once_linked(clients[owner], blocks.tolist(), reader)
            clients[reader].pull(lease, blocks.tolist(), TAG).outcome.result()
            pools[reader].verify_and_zero(BLOCK_BYTES, blocks, blocks)
        title = f"{len(prefill) * len(decode)} links on one agent"
        yield f"{title}: attach, link and pull over each", f"{time.perf_counter() - start:.1f} s"
        agent = psutil.Process(owners.process.pid)
        usage = f"{agent.memory_info().rss / MIB:.0f} MiB, {agent.num_threads()} threads, "
        usage += f"{agent.num_fds()} descriptors"
        yield f"{title}: the owning agent", usage
        yield f"{title}: its CPU when idle", _cpu_share(agent.pid)


def main() -> None:
    logging.disable(logging.WARNING)
    console = Console(highlight=False, width=120)
    table = Table("Footprint", "", box=box.MARKDOWN)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for part in (memory_and_idle, fairness, many_links):
            console.print(f"Measuring {part.__name__.replace('_', ' ')}")
            for row in part():
                table.add_row(*row)
    console.print(table)


if __name__ == "__main__":
    main()
