"""Links made from rank tables. Each call is a comm; comms with one peer share its link."""

import itertools
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from datadist._cann import rendezvous
from datadist._cann.listeners import Listeners
from datadist._cann.options import Address, Options
from datadist._cann.pairing import Pairing, State
from datadist._cann.values import endpoint_name
from datadist._convert import invalid
from datadist.endpoint import Endpoint
from datadist.status import DataDistError, Status
from datadist.values import Layout

MAX_COMMS = 512


@dataclass(frozen=True)
class _Comm:
    pairings: list[Pairing]
    listening: Address | None


class Comms:
    def __init__(
        self, cluster_id: int, endpoint: Endpoint, listeners: Listeners, options: Options
    ) -> None:
        self._cluster_id, self._endpoint = cluster_id, endpoint
        self._listeners, self._options = listeners, options
        self._board = endpoint.register(bytearray(1), Layout(1, 1))
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._comms: dict[int, _Comm] = {}
        self._pairings: dict[str, Pairing] = {}

    def __len__(self) -> int:
        return len(self._comms)

    def link(self, ranks: Mapping[int, int], rank_table: str) -> int:
        """Returns at once. Of each two members, the higher rank dials the lower."""
        if self._cluster_id not in ranks:
            raise invalid(f"this is cluster {self._cluster_id}, which is not among {list(ranks)}")
        if len(ranks) < 2 or len(set(ranks.values())) < len(ranks):
            raise invalid(
                f"a link needs two or more clusters of different ranks, not {dict(ranks)}"
            )
        addresses = rendezvous.addresses(ranks, rank_table, self._options.rendezvous)
        own_rank = ranks[self._cluster_id]
        with self._lock:
            if len(self._comms) >= MAX_COMMS:
                raise invalid(f"{MAX_COMMS} links exist, which is the limit")
            dialled = own_rank < max(ranks.values())
            listening = self._listen(addresses[self._cluster_id]) if dialled else None
            pairings = [
                self._pair(endpoint_name(cluster), addresses[cluster] if rank < own_rank else None)
                for cluster, rank in ranks.items()
                if cluster != self._cluster_id
            ]
            comm_id = next(self._ids)
            self._comms[comm_id] = _Comm(pairings, listening)
        return comm_id

    def state(self, comm_id: int) -> State:
        return max(pairing.state for pairing in self._comm(comm_id).pairings)

    def unlink(self, comm_id: int) -> None:
        with self._lock:
            comm = self._comm(comm_id)
            del self._comms[comm_id]
            needed = {pairing for other in self._comms.values() for pairing in other.pairings}
            for pairing in comm.pairings:
                if pairing not in needed and self._pairings.get(pairing.peer) is pairing:
                    self._pairings.pop(pairing.peer).end()
            if comm.listening:
                self._listeners.release(comm.listening)

    def check_ready(self, peer: str) -> None:
        pairing = self._pairings.get(peer)
        if pairing and pairing.state is not State.OK:
            message = f"the link with {peer} is {pairing.state.name}: {pairing.cause}"
            raise DataDistError(Status.LLM_NOT_YET_LINK, message)

    def _comm(self, comm_id: int) -> _Comm:
        if comm := self._comms.get(comm_id):
            return comm
        raise DataDistError(Status.LLM_NOT_YET_LINK, f"there is no link with comm_id {comm_id}")

    def _listen(self, address: Address) -> Address:
        try:
            return self._listeners.acquire(address)
        except DataDistError as error:
            hint = f"the rank table leads there; {rendezvous.OVERRIDE} sets another address"
            raise DataDistError(Status.LLM_LINK_FAILED, f"{error.message}; {hint}") from None

    def _pair(self, peer: str, dial: Address | None) -> Pairing:
        pairing = self._pairings.get(peer)
        if pairing is None or not pairing.is_current():
            seconds = self._options.link_seconds
            pairing = self._pairings[peer] = Pairing(
                self._endpoint, self._board, peer, dial, seconds
            )
        return pairing
