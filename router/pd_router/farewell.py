"""Moves clients off a router that is ending, before it stops listening."""

import asyncio
import time

from aiohttp import hdrs, web

# New connections still come until every node has heard that this pod is ending.
QUIET_SECONDS = 2
MAX_LINGER_SECONDS = 8


class Farewell:
    def __init__(self, app: web.Application) -> None:
        self._ending = False
        self._last_answer = 0.0
        app.on_response_prepare.append(self._on_answer)

    async def linger(self) -> None:
        """Return once clients have stopped coming."""
        self._ending, self._last_answer = True, time.monotonic()
        latest = self._last_answer + MAX_LINGER_SECONDS
        while (left := min(self._last_answer + QUIET_SECONDS, latest) - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def _on_answer(self, _: web.Request, response: web.StreamResponse) -> None:
        if self._ending:
            self._last_answer = time.monotonic()
            # A kept connection would bypass the Service, and be cut just as it is used again.
            response.force_close()
            response.headers[hdrs.CONNECTION] = "close"
