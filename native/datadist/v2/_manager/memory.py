"""Making and ending caches and their keys."""

from collections.abc import Sequence

from datadist._cann import caches
from datadist._cann.values import Key
from datadist.v2 import _checks
from datadist.v2._manager.base import Base
from datadist.v2.caches import Cache, CacheDesc, MemInfo, Memtype, Placement
from datadist.v2.keys import BlocksCacheKey, CacheKey
from datadist.v2.status import invalid, translated


class Memory(Base):
    def register_cache(
        self,
        cache_desc: CacheDesc,
        addrs: Sequence[int],
        cache_keys: Sequence[CacheKey] = (),
        remote_accessible: bool | None = None,
    ) -> Cache:
        """The memory must stay mapped until it is unregistered. Key i names row i."""
        return self._register(cache_desc, addrs, _row_keys(cache_keys), remote_accessible, False)

    def register_blocks_cache(
        self,
        cache_desc: CacheDesc,
        addrs: Sequence[int],
        blocks_cache_key: BlocksCacheKey | None = None,
        remote_accessible: bool | None = None,
    ) -> Cache:
        return self._register(
            cache_desc, addrs, _blocks_key(blocks_cache_key), remote_accessible, True
        )

    def unregister_cache(self, cache_id: int) -> None:
        """Returns when no transfer touches the memory any more."""
        with translated:
            self._engine.caches.unregister(_checks.i64("cache_id", cache_id))

    def allocate_cache(self, cache_desc: CacheDesc, cache_keys: Sequence[CacheKey] = ()) -> Cache:
        return self._allocate(cache_desc, _row_keys(cache_keys), False)

    def allocate_blocks_cache(
        self, cache_desc: CacheDesc, blocks_cache_key: BlocksCacheKey | None = None
    ) -> Cache:
        return self._allocate(cache_desc, _blocks_key(blocks_cache_key), True)

    def deallocate_cache(self, cache: Cache) -> None:
        """The memory is freed once the cache's keys are pulled or removed too."""
        self._deallocate(cache, False)

    def deallocate_blocks_cache(self, cache: Cache) -> None:
        self._deallocate(cache, True)

    def remove_cache_key(self, cache_key: CacheKey) -> None:
        with translated:
            self._engine.caches.remove_key(_checks.instance("cache_key", cache_key, CacheKey)._key)

    def remap_registered_memory(self, mem_infos: MemInfo | Sequence[MemInfo]) -> None:
        listed = mem_infos if isinstance(mem_infos, list | tuple) else [mem_infos]
        ranges = []
        for each in listed:
            if not isinstance(each, MemInfo) or not isinstance(each.mem_type, Memtype):
                raise invalid(f"{each!r} is not a MemInfo with a Memtype")
            positive = all(
                isinstance(number, int) and number > 0 for number in (each.addr, each.size)
            )
            _checks.rule(positive, f"{each} needs an address and a size above 0")
            ranges.append((each.mem_type.value, each.addr, each.size))
        with translated:
            self._engine.remap(ranges)

    def _handle(self, made: caches.Cache, cache_desc: CacheDesc) -> Cache:
        cache = Cache(made.id, cache_desc, list(made.addresses), bool(made.traits.is_blocks))
        cache._manager = self
        return cache

    def _register(
        self,
        cache_desc: CacheDesc,
        addrs: Sequence[int],
        keys: list[Key],
        accessible: bool | None,
        is_blocks: bool,
    ) -> Cache:
        desc = _checks.instance("cache_desc", cache_desc, CacheDesc)._desc(is_blocks)
        addresses = _checks.each("addrs", addrs, _checks.u64)
        if accessible is None:
            accessible = desc.placement == Placement.DEVICE
        _checks.instance("remote_accessible", accessible, bool)
        with translated:
            return self._handle(
                self._engine.caches.register(desc, addresses, keys, accessible), cache_desc
            )

    def _allocate(self, cache_desc: CacheDesc, keys: list[Key], is_blocks: bool) -> Cache:
        desc = _checks.instance("cache_desc", cache_desc, CacheDesc)._desc(is_blocks)
        option = "mem_pool_cfg" if desc.placement == Placement.DEVICE else "host_mem_pool_cfg"
        _checks.rule(
            self._engine.caches.has_pool(desc.placement), f"there is no pool: set {option}"
        )
        with translated:
            return self._handle(self._engine.caches.allocate(desc, keys), cache_desc)

    def _deallocate(self, cache: Cache, is_blocks: bool) -> None:
        with translated:
            self._engine.caches.deallocate(self._id("cache", cache, is_blocks))
        cache.tensor_addrs = []


def _row_keys(keys: Sequence[CacheKey]) -> list[Key]:
    return [key._key for key in _checks.instances("cache_keys", keys, CacheKey)]


def _blocks_key(key: BlocksCacheKey | None) -> list[Key]:
    return [] if key is None else [_checks.instance("blocks_cache_key", key, BlocksCacheKey)._key]
