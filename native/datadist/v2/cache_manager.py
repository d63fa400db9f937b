"""Registers, allocates, moves and copies caches."""

from datadist.v2._manager.copies import Copies
from datadist.v2._manager.memory import Memory
from datadist.v2._manager.transfers import Transfers


class CacheManager(Memory, Transfers, Copies):
    """Get it from `LLMDataDist.cache_manager`. Every method is thread-safe."""
