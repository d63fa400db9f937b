"""Waiting for a condition that callbacks make true."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Changes:
    """Like asyncio.Condition, but `notify` needs no lock, so that a plain callback can call it."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Return when `condition` holds or `seconds` have passed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._next.wait()
