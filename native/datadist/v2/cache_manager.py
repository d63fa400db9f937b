"""Registers, allocates, moves and copies caches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datadist._cann import caches, copies
from datadist._cann.engine import Engine
from datadist._cann.transfers import Part
from datadist._cann.values import Key, tensors_of
from datadist.status import DataDistError, Status
from datadist.v2 import _checks
from datadist.v2._destinations import Source
from datadist.v2.caches import Cache, CacheDesc, MemInfo, Memtype, Placement
from datadist.v2.keys import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
from datadist.v2.layerwise import (
    CacheTask,
    LayerSynchronizer,
    TransferConfig,
    TransferWithCacheKeyConfig,
)
from datadist.v2.status import as_llm_exception, invalid, translated
from datadist.values import Blocks

_BLOCK_LISTS = (list, tuple, np.ndarray, range)


class CacheManager:
    """Get it from `LLMDataDist.cache_manager`. Every method is thread-safe."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._direct = engine, engine.options.direct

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

    def pull_cache(
        self,
        cache_key: CacheKey | CacheKeyByIdAndIndex,
        cache: Cache,
        batch_index: int = 0,
        size: int = -1,
        **kwargs: Any,
    ) -> None:
        """Row to row. Takes `src_layer_range`, `dst_layer_range` and `tensor_num_per_layer`."""
        kinds = (CacheKeyByIdAndIndex,) if self._direct else (CacheKey, CacheKeyByIdAndIndex)
        _checks.one_of("cache_key", cache_key, *kinds)
        cache_id, row = self._id("cache", cache), _checks.u32("batch_index", batch_index)
        with translated:
            theirs, ours = _pulled_tensors(cache, kwargs)
            source, target = Part(0, (), theirs), Part(row, (), ours)
            self._engine.transfers.pull(
                cache_key._key, source, cache_id, target, _checks.i64("size", size)
            )

    def pull_blocks(
        self,
        src_cache_key: BlocksCacheKey | CacheKey | CacheKeyByIdAndIndex,
        dst_cache: Cache,
        src_blocks: Blocks = (),
        dst_blocks: Blocks = (),
        **kwargs: Any,
    ) -> None:
        """Blocks to blocks, or with a row's key, piece i of the row to `dst_blocks[i]`."""
        _checks.one_of(
            "src_cache_key", src_cache_key, BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
        )
        _checks.one_of("src_blocks", src_blocks, *_BLOCK_LISTS)
        _checks.one_of("dst_blocks", dst_blocks, *_BLOCK_LISTS)
        cache_id = self._id("dst_cache", dst_cache, is_blocks=True)
        _checks.rule(len(dst_blocks), "dst_blocks is empty")
        try:
            theirs, ours = _pulled_tensors(dst_cache, kwargs) if kwargs else ((), ())
            source, target = Part(0, src_blocks, theirs), Part(0, dst_blocks, ours)
            self._engine.transfers.pull(src_cache_key._key, source, cache_id, target)
        except DataDistError as error:
            _check_block_types(src_blocks, dst_blocks)
            raise as_llm_exception(error) from None

    def push_cache(
        self,
        dst_cache_key: CacheKeyByIdAndIndex,
        src_cache: Cache,
        src_batch_index: int = 0,
        src_layer_range: range | None = None,
        dst_layer_range: range | None = None,
        size: int = -1,
        tensor_num_per_layer: int = 2,
    ) -> None:
        key = _checks.instance("dst_cache_key", dst_cache_key, CacheKeyByIdAndIndex)._key
        self._id("src_cache", src_cache, is_blocks=False)
        _checks.rule(_checks.i64("size", size) == -1, f"size must be -1, not {size}")
        parts = Part(_checks.u32("src_batch_index", src_batch_index)), Part(key.batch_index)
        self._push(key, src_cache, *parts, src_layer_range, dst_layer_range, tensor_num_per_layer)

    def push_blocks(
        self,
        dst_cache_key: BlocksCacheKey,
        src_cache: Cache,
        src_blocks: Blocks = (),
        dst_blocks: Blocks = (),
        src_layer_range: range | None = None,
        dst_layer_range: range | None = None,
        tensor_num_per_layer: int = 2,
    ) -> None:
        key = _checks.instance("dst_cache_key", dst_cache_key, BlocksCacheKey)._key
        self._id("src_cache", src_cache, is_blocks=True)
        _checks.one_of("src_blocks", src_blocks, *_BLOCK_LISTS)
        _checks.one_of("dst_blocks", dst_blocks, *_BLOCK_LISTS)
        _checks.rule(len(src_blocks), "src_blocks is empty")
        parts = Part(0, src_blocks), Part(0, dst_blocks)
        self._push(key, src_cache, *parts, src_layer_range, dst_layer_range, tensor_num_per_layer)

    def copy_cache(
        self,
        dst: Cache,
        src: Cache,
        dst_batch_index: int = 0,
        src_batch_index: int = 0,
        offset: int = 0,
        size: int = -1,
        req_id: int | None = None,
    ) -> None:
        """`size` bytes from `offset` on, in both rows. `req_id` has no effect."""
        target_id, source_id = (
            self._id("dst", dst, is_blocks=False),
            self._id("src", src, is_blocks=False),
        )
        if req_id is not None:
            _checks.u64("req_id", req_id)
        with translated:
            copies.copy_row(
                self._engine.endpoint,
                self._engine.caches[target_id],
                _checks.u32("dst_batch_index", dst_batch_index),
                self._engine.caches[source_id],
                _checks.u32("src_batch_index", src_batch_index),
                _checks.u64("offset", offset),
                _checks.i64("size", size),
            )

    def copy_blocks(self, cache: Cache, copy_block_info: Mapping[int, Sequence[int]]) -> None:
        """`{source: [destination, ...]}` within one cache, in that order."""
        cache_id = self._id("cache", cache, is_blocks=True)
        pairs = [
            (_checks.u64("a source block", source), target)
            for source, targets in _checks.instance(
                "copy_block_info", copy_block_info, dict
            ).items()
            for target in _checks.each("the destination blocks", targets, _checks.u64)
        ]
        with translated:
            own = self._engine.caches[cache_id]
            copies.copy_blocks(self._engine.endpoint, own, own, pairs)

    def swap_blocks(
        self, src_cache: Cache, dst_cache: Cache, src_to_dst: Mapping[int, int]
    ) -> None:
        """Copy `{source: destination}` blocks one way, between a HOST and a DEVICE cache."""
        pairs = [
            (_checks.i64("a source block", source), _checks.i64("a destination block", target))
            for source, target in _checks.instance("src_to_dst", src_to_dst, dict).items()
        ]
        with translated:
            source, target = (
                self._block_bytes("src_cache", src_cache),
                self._block_bytes("dst_cache", dst_cache),
            )
            _checks.rule(
                source == target,
                f"the source's blocks have {source} bytes and the destination's {target}",
            )
            _checks.rule(
                src_cache._desc.placement != dst_cache._desc.placement,
                "one cache must be HOST and one DEVICE",
            )
            copies.check_pairs(pairs, src_cache._desc.shape[0], dst_cache._desc.shape[0])
            copies.swap_blocks(
                self._engine.endpoint, dst_cache.tensor_addrs, src_cache.tensor_addrs, source, pairs
            )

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

    def transfer_cache_async(
        self,
        src_cache: Cache,
        layer_synchronizer: LayerSynchronizer,
        transfer_configs: Sequence[TransferConfig] | Sequence[TransferWithCacheKeyConfig],
        src_block_indices: Blocks | None = None,
        dst_block_indices: Blocks | None = None,
        dst_block_memory_size: int | None = None,
    ) -> CacheTask:
        """Push each layer as soon as it is computed. Direct mode takes keys, and else addresses."""
        self._id("src_cache", src_cache)
        _checks.instance("layer_synchronizer", layer_synchronizer, LayerSynchronizer)  # type: ignore[type-abstract]
        blocks, target_blocks = (
            [] if listed is None else _checks.each(name, listed, _checks.u64)
            for name, listed in (
                ("src_block_indices", src_block_indices),
                ("dst_block_indices", dst_block_indices),
            )
        )
        size = dst_block_memory_size
        block_bytes = 0 if size is None else _checks.u64("dst_block_memory_size", size)
        source = Source(self._engine.transfers, src_cache, blocks, target_blocks, block_bytes)
        with translated:
            if self._direct:
                keyed = _checks.instances(
                    "transfer_configs", transfer_configs, TransferWithCacheKeyConfig
                )
                destinations = [source.by_key(config) for config in keyed]
            else:
                addressed = _checks.instances("transfer_configs", transfer_configs, TransferConfig)
                destinations = [source.by_address(config) for config in addressed]
        _checks.rule(destinations, "transfer_configs is empty")
        return CacheTask(layer_synchronizer, destinations)

    def _id(self, name: str, cache: Cache, is_blocks: bool | None = None) -> int:
        if (
            _checks.instance(name, cache, Cache).is_blocks_cache is not is_blocks
            and is_blocks is not None
        ):
            raise invalid(f"{name} must {'' if is_blocks else 'not '}be a blocks cache")
        if cache._manager is not self and cache.cache_id != -1:
            # Ids start from 1 again after finalize, so this one may be another cache's by now.
            message = f"{name} is from before the last finalize"
            raise as_llm_exception(DataDistError(Status.LLM_KV_CACHE_NOT_EXIST, message))
        return cache.cache_id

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

    def _block_bytes(self, name: str, cache: Cache) -> int:
        if self._id(name, cache, is_blocks=True) != -1:
            return self._engine.caches[cache.cache_id].stride
        return cache._desc.checked_tensor_bytes() // cache._desc.shape[0]

    def _push(
        self,
        key: Key,
        cache: Cache,
        source: Part,
        target: Part,
        layers: range | None,
        target_layers: range | None,
        per_layer: int,
    ) -> None:
        _checks.rule(self._direct, "a push needs enable_remote_cache_accessible")
        try:
            _check_whole_layers(cache, per_layer)
            ours, theirs = (
                _tensors("src_layer_range", layers, per_layer),
                _tensors("dst_layer_range", target_layers, per_layer),
            )
            _checks.rule(range(0) not in (layers, target_layers), "a layer range is empty")
            count = (len(ours) or cache._desc.num_tensors) // per_layer
            source, target = source._replace(tensors=ours), target._replace(tensors=theirs)
            self._engine.transfers.push(
                cache.cache_id, source, key.cluster_id, key.pulled_name(), target, layers=count
            )
        except DataDistError as error:
            _check_block_types(source.blocks, target.blocks)
            raise as_llm_exception(error) from None


def _row_keys(keys: Sequence[CacheKey]) -> list[Key]:
    return [key._key for key in _checks.instances("cache_keys", keys, CacheKey)]


def _blocks_key(key: BlocksCacheKey | None) -> list[Key]:
    return [] if key is None else [_checks.instance("blocks_cache_key", key, BlocksCacheKey)._key]


def _check_block_types(source: Blocks, target: Blocks) -> None:
    """Run only after a failure: the core has the same checks, at a fraction of the cost."""
    _checks.each("src_blocks", list(source), _checks.u64)
    _checks.each("dst_blocks", list(target), _checks.u64)


def _tensors(name: str, layers: range | None, per_layer: int) -> list[int]:
    return [] if layers is None else tensors_of(_checks.layer_range(name, layers), per_layer)


def _check_whole_layers(cache: Cache, per_layer: int) -> None:
    count = cache._desc.num_tensors
    whole = _checks.u32("tensor_num_per_layer", per_layer) > 0 and count % per_layer == 0
    _checks.rule(
        whole,
        f"tensor_num_per_layer is {per_layer}, which does not divide the cache's {count} tensors",
    )


def _pulled_tensors(cache: Cache, kwargs: Mapping[str, Any]) -> tuple[Sequence[int], Sequence[int]]:
    per_layer = _checks.u32("tensor_num_per_layer", kwargs.get("tensor_num_per_layer", 2))
    _checks.rule(per_layer, "tensor_num_per_layer must be above 0")
    theirs, ours = (
        _tensors(name, kwargs.get(name), per_layer)
        for name in ("src_layer_range", "dst_layer_range")
    )
    if theirs or ours:
        _check_whole_layers(cache, per_layer)
    return theirs, ours
