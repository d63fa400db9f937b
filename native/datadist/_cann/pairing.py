"""Brings up the link between two members of a rank table, in the background.

Each side shares a note with a number of its own and the last one it has seen from the other. A side
is ready when it sees its own number come back, so a link that a peer made for an earlier call, and
is about to end, does not count. Each call of link() holds a round of this exchange, because the
peer behind a link that is up may have restarted and be waiting for its new number to come back.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from datadist._cann.options import Address
from datadist.endpoint import Endpoint, Region
from datadist.status import DataDistError, Status

NONCE_BYTES = 16
FIRST_PAUSE, LONGEST_PAUSE = 0.001, 0.1
# A last attempt with too little time would hide the cause behind a timeout.
SHORTEST_ATTEMPT, LONGEST_ATTEMPT = 0.5, 2.0

log = logging.getLogger("datadist")


class State(IntEnum):
    OK = 0
    PREPARING = 1
    FAILED = 2


@dataclass(eq=False)
class Round:
    """Its state is final once it has left PREPARING."""

    pairing: "Pairing"
    state: State = State.PREPARING
    cause: str = "it has only just begun"


class Pairing:
    """Not thread-safe: Comms locks."""

    def __init__(self, endpoint: Endpoint, board: Region, peer: str, seconds: float) -> None:
        """`board` is any region, to pin the note on."""
        self.peer = peer
        self.ready = False  # Whether transfers may use the link. A later round does not stop them.
        self.latest = Round(self)
        self.listening: set[Address] = set()  # The peer opens further connections through these.
        self._endpoint, self._board, self._seconds = endpoint, board, seconds
        self._ours, self._seen = secrets.token_bytes(NONCE_BYTES), b""
        self._dial: Address | None = None
        self._cancelled = threading.Event()
        self._thread: threading.Thread | None = None
        self._post_note()

    def begin(self, dial: Address | None) -> Round:
        """Starts a round, or joins the one under way. With no address to `dial`, the peer dials."""
        self._dial = dial
        if self._thread is None or self.latest.state is not State.PREPARING:
            self.ready = self.ready and self._linked()
            self.latest = Round(self)
            self._thread = threading.Thread(
                target=self._run, args=[self.latest], name="dd-pairing", daemon=True
            )
            self._thread.start()
        return self.latest

    def end(self) -> None:
        self._cancelled.set()
        with suppress(DataDistError):
            # An attempt that began after one unlink is ended by the next.
            while self._thread and self._thread.is_alive():
                self._endpoint.unlink(self.peer)
                self._thread.join(FIRST_PAUSE)
            self._endpoint.unshare(f"link with {self.peer}")
            self._endpoint.unlink(self.peer)

    def _linked(self) -> bool:
        return any(link.peer == self.peer for link in self._endpoint.links())

    def _post_note(self) -> None:
        self._endpoint.share(f"link with {self.peer}", self._board, note=self._ours + self._seen)

    def _run(self, current: Round) -> None:
        deadline, pause = time.monotonic() + self._seconds, FIRST_PAUSE
        while (left := deadline - time.monotonic()) > 0:
            seen = self._seen
            try:
                if self._attempt(min(max(left, SHORTEST_ATTEMPT), LONGEST_ATTEMPT)):
                    self.ready = True
                    current.state = State.OK
                    return
                current.cause = f"{self.peer} holds an earlier link; it must call link() again"
            except DataDistError as error:
                if error.status is Status.LLM_ENGINE_FINALIZED:
                    return
                current.cause = self._explain(error)
            pause = min(pause * 1.3, LONGEST_PAUSE) if seen == self._seen else FIRST_PAUSE
            if self._cancelled.wait(pause):
                return
        current.cause = f"no link with {self.peer} within {self._seconds:g} s: {current.cause}"
        log.warning("%s", current.cause)
        current.state = State.FAILED

    def _attempt(self, timeout: float) -> bool:
        dial, name = self._dial, f"link with {self._endpoint.name}"
        if dial and not self._linked():
            self._endpoint.link(self.peer, *dial, timeout)
        try:
            note = self._endpoint.find(self.peer, name, timeout=timeout).note
        except DataDistError as error:
            if dial and error.status is Status.LLM_TIMEOUT:
                # A host that vanished leaves its link up, and its successor waits to be dialled.
                self._endpoint.unlink(self.peer)
            raise
        if note[:NONCE_BYTES] != self._seen:
            self._seen = note[:NONCE_BYTES]
            self._post_note()
        return note[NONCE_BYTES:] == self._ours

    def _explain(self, error: DataDistError) -> str:
        if error.status is Status.LLM_KV_CACHE_NOT_EXIST:
            return f"{self.peer} has not called link() for this cluster"
        if error.status is Status.LLM_NOT_YET_LINK and not self._dial:
            return f"{self.peer} has not dialled in; its log says why if it has called link()"
        return error.message
