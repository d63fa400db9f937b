"""Pulls from peers and pushes to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datadist._cann.transfers import Part
from datadist._cann.values import Key, tensors_of
from datadist.status import DataDistError
from datadist.v2 import _checks
from datadist.v2._manager.base import Base
from datadist.v2._manager.destinations import Source
from datadist.v2.caches import Cache
from datadist.v2.keys import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
from datadist.v2.layerwise import (
    CacheTask,
    LayerSynchronizer,
    TransferConfig,
    TransferWithCacheKeyConfig,
)
from datadist.v2.status import as_llm_exception, translated
from datadist.values import Blocks

_BLOCK_LISTS = (list, tuple, np.ndarray, range)


class Transfers(Base):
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
        key, transfers = src_cache_key._key, self._engine.transfers
        try:
            if not kwargs and transfers.pull_again(key, src_blocks, cache_id, dst_blocks):
                return
            _checks.rule(len(dst_blocks), "dst_blocks is empty")
            theirs, ours = _pulled_tensors(dst_cache, kwargs)
            source, target = Part(0, src_blocks, theirs), Part(0, dst_blocks, ours)
            transfers.pull(key, source, cache_id, target)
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
