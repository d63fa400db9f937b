"""Brings up the link between two members of a rank table, in the background.

Each side shares a note with a number of its own and the last one it has seen from the other. A side
is ready when it sees its own number come back, so a link that a peer made for an earlier call, and
is about to end, does not count.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from enum import IntEnum

from datadist._cann.options import Address
from datadist.endpoint import Endpoint, Region
from datadist.status import DataDistError, Status

NONCE_BYTES = 16
FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.1
# A last attempt with too little time would hide the cause behind a timeout.
SHORTEST_ATTEMPT, LONGEST_ATTEMPT = 0.5, 5.0

log = logging.getLogger("datadist")


class State(IntEnum):
    OK = 0
    PREPARING = 1
    FAILED = 2


class Pairing:
    def __init__(
        self, endpoint: Endpoint, board: Region, peer: str, dial: Address | None, seconds: float
    ) -> None:
        """With no address to `dial`, the peer dials. `board` is any region, to pin the note on."""
        self.state = State.PREPARING
        self.cause = "it has only just begun"
        self.peer = peer
        self._endpoint, self._board, self._dial, self._seconds = endpoint, board, dial, seconds
        self._ours, self._seen = secrets.token_bytes(NONCE_BYTES), b""
        self._cancelled = threading.Event()
        self._post_note()
        self._thread = threading.Thread(target=self._run, name="dd-pairing", daemon=True)
        self._thread.start()

    def is_current(self) -> bool:
        """Whether it is under way, or has a link that is still up."""
        return self.state is State.PREPARING or (self.state is State.OK and self._linked())

    def end(self) -> None:
        self._cancelled.set()
        with suppress(DataDistError):
            # An attempt that began after one unlink is ended by the next.
            while self._thread.is_alive():
                self._endpoint.unlink(self.peer)
                self._thread.join(FIRST_PAUSE)
            self._endpoint.unshare(f"link with {self.peer}")
            self._endpoint.unlink(self.peer)

    def _linked(self) -> bool:
        return any(link.peer == self.peer for link in self._endpoint.links())

    def _post_note(self) -> None:
        self._endpoint.share(f"link with {self.peer}", self._board, note=self._ours + self._seen)

    def _run(self) -> None:
        deadline, pause = time.monotonic() + self._seconds, FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0:
            seen = self._seen
            try:
                if self._attempt(min(max(left, SHORTEST_ATTEMPT), LONGEST_ATTEMPT)):
                    self.state = State.OK
                    return
            except DataDistError as error:
                if error.status is Status.LLM_ENGINE_FINALIZED:
                    return
                self._explain(error)
            pause = min(pause * 1.3, LONGEST_PAUSE) if seen == self._seen else FIRST_PAUSE
            if self._cancelled.wait(pause):
                return
        self.cause = f"no link with {self.peer} within {self._seconds:g} s: {self.cause}"
        log.warning("%s", self.cause)
        self.state = State.FAILED

    def _attempt(self, timeout: float) -> bool:
        if self._dial and not self._linked():
            self._endpoint.link(self.peer, *self._dial, timeout)
        note = self._endpoint.find(
            self.peer, f"link with {self._endpoint.name}", timeout=timeout
        ).note
        if note[:NONCE_BYTES] != self._seen:
            self._seen = note[:NONCE_BYTES]
            self._post_note()
        self.cause = f"{self.peer} still holds an earlier link; it must unlink and link again"
        return note[NONCE_BYTES:] == self._ours

    def _explain(self, error: DataDistError) -> None:
        if error.status is Status.LLM_KV_CACHE_NOT_EXIST:
            self.cause = f"{self.peer} has not called link() for this cluster"
        elif error.status is Status.LLM_NOT_YET_LINK:
            self.cause = f"{self.peer} has not dialled in; its log says why if it has called link()"
        else:
            self.cause = error.message
