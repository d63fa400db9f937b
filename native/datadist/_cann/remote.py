"""Finds the caches of peers, and remembers what it found for as long as that holds."""

import time
from collections.abc import Callable
from typing import NamedTuple

from datadist._cann.values import Traits
from datadist._convert import invalid
from datadist.endpoint import Endpoint
from datadist.status import DataDistError, Status
from datadist.values import Share

MAX_REMEMBERED = 4096
PERHAPS_STALE = (
    Status.LLM_KV_CACHE_NOT_EXIST,
    Status.LLM_PARAM_INVALID,
    Status.LLM_FEATURE_NOT_ENABLED,
)


class RemoteCache(NamedTuple):
    name: str
    share: Share
    traits: Traits

    def __str__(self) -> str:
        return f"{self.name} on {self.share.owner}"


def time_left(deadline: float) -> float:
    """Never 0, so that the core is the one to report the timeout."""
    return max(deadline - time.monotonic(), 1e-6)


class RemoteCaches:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._known: dict[tuple[str, str], RemoteCache] = {}

    def find(self, peer: str, name: str, deadline: float) -> RemoteCache:
        share = self._endpoint.find(peer, name, timeout=time_left(deadline))
        if len(share.note) != len(Traits._fields):
            raise invalid(f"what {peer} shares as {name} is not a cache")
        found = RemoteCache(name, share, Traits(*share.note))
        if share.block is None:  # A row's key seldom serves twice.
            if len(self._known) >= MAX_REMEMBERED:
                self._known.clear()
            self._known[peer, name] = found
        return found

    def use(
        self, peer: str, name: str, timeout: float, act: Callable[[RemoteCache, float], object]
    ) -> None:
        """Calls `act` with the cache and the seconds left.

        The owner refuses a share that has ended, so a stale memory costs a round trip and no more.
        """
        deadline = time.monotonic() + timeout
        known = self._known.get((peer, name))
        if known is None:
            act(self.find(peer, name, deadline), time_left(deadline))
            return
        try:
            act(known, timeout)
        except DataDistError as error:
            if error.status not in PERHAPS_STALE:
                raise
            self._known.pop((peer, name), None)
            fresh = self.find(peer, name, deadline)
            if fresh == known:
                raise
            act(fresh, time_left(deadline))
