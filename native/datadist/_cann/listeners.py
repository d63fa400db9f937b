"""The node's ports. The program and any number of rank-table links may want the same one."""

import threading
from collections import Counter

from datadist._cann.options import Address
from datadist.node import Node


class Listeners:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._users: Counter[Address] = Counter()

    def acquire(self, address: Address) -> Address:
        """Returns what to release, which differs if the port was 0."""
        with self._lock:
            if not self._users[address]:
                address = Address(address.host, self._node.listen(*address))
            self._users[address] += 1
        return address

    def release(self, address: Address) -> None:
        with self._lock:
            self._users[address] -= 1
            if not self._users[address]:
                del self._users[address]
                self._node.stop_listening(*address)
