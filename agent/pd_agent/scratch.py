"""Both ends of a link test. They block, and move scratch memory of their own, never a KV pool."""

import hashlib
import mmap
import os
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from datadist import DataDistError, Endpoint, Layout, Region, Selection, Status
from pd_api.link_test import MAX_TEST_BYTES, MIN_TEST_BYTES, LinkTestRequest, LinkTestStatus

BLOCK_BYTES = MIN_TEST_BYTES
TIMED_READS = 5
PING_BYTES = 4096
PINGS = 51
# An offer whose asker has died ends by this.
OFFER_SECONDS = 60.0
ROOM_SECONDS = 5.0


class _Budget:
    def __init__(self, nbytes: int) -> None:
        self._free = nbytes
        self._returned = threading.Condition()

    @contextmanager
    def take(self, nbytes: int) -> Iterator[None]:
        with self._returned:
            if not self._returned.wait_for(lambda: self._free >= nbytes, ROOM_SECONDS):
                cause = "other link tests hold this agent's scratch memory"
                raise DataDistError(Status.LLM_OUT_OF_MEMORY, cause)
            self._free -= nbytes
        try:
            yield
        finally:
            with self._returned:
                self._free += nbytes
                self._returned.notify_all()


# For the process, as its memory limit is. Enough for both ends of the largest test.
_BUDGET = _Budget(2 * MAX_TEST_BYTES)


@contextmanager
def _scratch(endpoint: Endpoint, request: LinkTestRequest) -> Iterator[tuple[mmap.mmap, Region]]:
    blocks = request.bytes // BLOCK_BYTES
    with _BUDGET.take(blocks * BLOCK_BYTES):
        try:
            memory = mmap.mmap(-1, blocks * BLOCK_BYTES, mmap.MAP_PRIVATE)
        except OSError as error:
            raise DataDistError(Status.LLM_OUT_OF_MEMORY, f"no scratch memory: {error}") from error
        region = endpoint.register(memory, Layout(blocks, BLOCK_BYTES))
        try:
            yield memory, region
        finally:
            # It fails only if the endpoint has closed, which unregisters too.
            with suppress(DataDistError):
                endpoint.unregister(region)
            # The pages go now, although a traceback may keep the mapping for a while.
            memory.madvise(mmap.MADV_DONTNEED)


def share_name(request: LinkTestRequest) -> str:
    return f"link-test/{request.id}"


def offer(
    endpoint: Endpoint, request: LinkTestRequest, ready: Callable[[], object], stop: threading.Event
) -> None:
    """Share random bytes, with their digest, until `stop`."""
    with _scratch(endpoint, request) as (memory, region):
        for _ in range(region.layout.num_blocks):
            memory.write(os.urandom(BLOCK_BYTES))
        endpoint.share(share_name(request), region, note=hashlib.sha256(memory).digest())
        ready()
        stop.wait(OFFER_SECONDS)


def measure(
    endpoint: Endpoint, request: LinkTestRequest, peer: str, timeout: float, stop: threading.Event
) -> LinkTestStatus:
    """Read the peer's offer several times, and check every byte each time."""
    share = endpoint.find(peer, share_name(request), timeout=timeout)
    with _scratch(endpoint, request) as (memory, region):
        content, verified, path = np.frombuffer(memory, np.uint8), 0, ""

        def timed_read(selection: Selection, nbytes: int, digest: bytes) -> float:
            nonlocal verified, path
            if stop.is_set():
                raise InterruptedError
            content[:nbytes] = 0
            start = time.perf_counter()
            path = endpoint.read(share, selection, region, selection, timeout=timeout).path
            elapsed = time.perf_counter() - start
            if hashlib.sha256(content[:nbytes].data).digest() != digest:
                raise DataDistError(Status.LLM_FAILED, f"the bytes from {peer} are not those sent")
            verified += nbytes
            return elapsed

        # Scattered, as a prompt's blocks are.
        count = region.layout.num_blocks
        whole = Selection(np.array(random.sample(range(count), count)))
        # The first read also dials the link's lanes.
        _, *reads = (timed_read(whole, len(memory), share.note) for _ in range(1 + TIMED_READS))
        head, digest = Selection([0], plane_bytes=PING_BYTES), hashlib.sha256(memory[:PING_BYTES])
        pings = [timed_read(head, PING_BYTES, digest.digest()) for _ in range(PINGS)]
        return LinkTestStatus(
            id=request.id,
            code=Status.LLM_SUCCESS.name,
            path=path,
            verified_bytes=verified,
            bytes_per_second=round(len(memory) / statistics.median(reads)),
            latency_microseconds=round(statistics.median(pings) * 1e6, 1),
        )
