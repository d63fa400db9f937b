"""The two ends of a contender."""

from abc import ABC, abstractmethod
from typing import Any

from bench.workload import Ids, Pool


class BaseOwner(ABC):
    pool: Pool

    @abstractmethod
    def card(self) -> Any:
        """What a reader needs to connect."""

    def offer(self, block_bytes: int, blocks: Ids) -> Any:
        """Whatever the owner must do for a pull. Its time counts."""
        return None


class BaseReader(ABC):
    pool: Pool

    @abstractmethod
    def connect(self, card: Any) -> None: ...

    @abstractmethod
    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: Any) -> None:
        """Returns when every byte is in place. Building descriptors is part of it."""
