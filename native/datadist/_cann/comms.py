"""Links made from rank tables. Each call is a comm; comms with one peer share its link."""

import itertools
import threading
from collections.abc import Mapping

from datadist._cann import rendezvous
from datadist._cann.listeners import Listeners
from datadist._cann.options import Address, Options
from datadist._cann.pairing import Pairing, Round, State
from datadist._cann.values import endpoint_name
from datadist._convert import invalid
from datadist.endpoint import Endpoint
from datadist.status import DataDistError, Status
from datadist.values import Layout

MAX_COMMS = 512


class Comms:
    def __init__(
        self, cluster_id: int, endpoint: Endpoint, listeners: Listeners, options: Options
    ) -> None:
        self._cluster_id, self._endpoint = cluster_id, endpoint
        self._listeners, self._seconds = listeners, options.link_seconds
        self._overrides = rendezvous.parse_overrides(options.rendezvous)
        self._board = endpoint.register(bytearray(1), Layout(1, 1))
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._comms: dict[int, list[Round]] = {}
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
        addresses = rendezvous.addresses(ranks, rank_table, self._overrides)
        own_rank = ranks[self._cluster_id]
        with self._lock:
            if len(self._comms) >= MAX_COMMS:
                raise invalid(f"{MAX_COMMS} links exist, which is the limit")
            own = addresses[self._cluster_id]
            dialled = own_rank < max(ranks.values())
            if dialled:
                self._listen(own)  # First, so that a port in use leaves nothing behind.
            rounds = []
            for cluster, rank in ranks.items():
                if rank == own_rank:
                    continue
                pairing = self._pairing(endpoint_name(cluster))
                if rank > own_rank and own not in pairing.listening:
                    pairing.listening.add(self._listen(own))
                rounds.append(pairing.begin(addresses[cluster] if rank < own_rank else None))
            if dialled:
                self._listeners.release(own)
            comm_id = next(self._ids)
            self._comms[comm_id] = rounds
        return comm_id

    def state(self, comm_id: int) -> State:
        return max(each.state for each in self._comm(comm_id))

    def unlink(self, comm_id: int) -> None:
        with self._lock:
            pairings = [each.pairing for each in self._comm(comm_id)]
            del self._comms[comm_id]
            others = itertools.chain.from_iterable(self._comms.values())
            needed = {each.pairing for each in others if each.state is not State.FAILED}
            for pairing in pairings:
                if pairing not in needed and self._pairings.get(pairing.peer) is pairing:
                    self._end(pairing)

    def close(self) -> None:
        """Ends the threads, which must not be in native code when the interpreter exits."""
        with self._lock:
            self._comms.clear()
            for pairing in list(self._pairings.values()):
                self._end(pairing)

    def check_ready(self, peer: str) -> None:
        pairing = self._pairings.get(peer)
        if pairing and not pairing.ready:
            message = f"the link with {peer} is {pairing.latest.state.name}: {pairing.latest.cause}"
            raise DataDistError(Status.LLM_NOT_YET_LINK, message)

    def _comm(self, comm_id: int) -> list[Round]:
        if comm := self._comms.get(comm_id):
            return comm
        raise DataDistError(Status.LLM_NOT_YET_LINK, f"there is no link with comm_id {comm_id}")

    def _listen(self, address: Address) -> Address:
        try:
            return self._listeners.acquire(address)
        except DataDistError as error:
            hint = f"the rank table leads there; {rendezvous.OVERRIDE} sets another address"
            raise DataDistError(Status.LLM_LINK_FAILED, f"{error.message}; {hint}") from None

    def _pairing(self, peer: str) -> Pairing:
        if peer not in self._pairings:
            self._pairings[peer] = Pairing(self._endpoint, self._board, peer, self._seconds)
        return self._pairings[peer]

    def _end(self, pairing: Pairing) -> None:
        self._pairings.pop(pairing.peer).end()
        for address in pairing.listening:
            self._listeners.release(address)
