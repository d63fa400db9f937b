"""The request to end a pod, and the grace period that comes with it."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


class Termination:
    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.overdue = asyncio.Event()

    def request(self, grace_seconds: float) -> None:
        """A later request can shorten the grace period, but not prolong it."""
        self.requested.set()
        asyncio.get_running_loop().call_later(grace_seconds, self.overdue.set)

    async def sleep(self, seconds: float) -> None:
        """Sleep, unless the pod is to end."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.requested.wait(), seconds)


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Wait for one to finish, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()
