"""Checks the arguments of `transfer_cache_async`, and turns each config into a Destination."""

from dataclasses import dataclass

from datadist._cann.transfers import Part, Transfers
from datadist._cann.values import tensors_of
from datadist.v2 import _checks
from datadist.v2.caches import Cache, Placement
from datadist.v2.keys import BlocksCacheKey
from datadist.v2.layerwise import Destination, TransferConfig, TransferWithCacheKeyConfig

PER_LAYER = 2


def _tensors(layer: int) -> list[int]:
    return tensors_of(range(layer, layer + 1), PER_LAYER)


@dataclass(frozen=True)
class Source:
    transfers: Transfers
    cache: Cache
    blocks: list[int]
    target_blocks: list[int]
    block_bytes: int

    def __post_init__(self) -> None:
        desc, count = self.cache._desc, len(self.blocks)
        _checks.rule(desc.placement == Placement.DEVICE, "the source must have Placement.DEVICE")
        _checks.rule(
            desc.num_tensors % PER_LAYER == 0,
            f"{desc.num_tensors} tensors are not 2 for each layer",
        )
        _checks.rule(
            desc.is_blocks == bool(count),
            "a blocks cache needs src_block_indices, and only it takes them",
        )
        if count:
            _checks.rule(
                count == len(self.target_blocks),
                f"{count} source blocks need as many to go to, not {len(self.target_blocks)}",
            )
        elif self.target_blocks:
            _checks.rule(self.block_bytes, "cutting a row into blocks needs dst_block_memory_size")

    def by_address(self, config: TransferConfig) -> Destination:
        layers, row = self._layers(config.src_layer_range), self._row(config.src_batch_index)
        addresses, cluster = list(config.dst_addrs), config.dst_cluster_id
        wanted = len(layers) * PER_LAYER
        _checks.rule(
            len(addresses) == wanted,
            f"{len(layers)} layers need {wanted} dst_addrs, not {len(addresses)}",
        )

        def push(layer: int) -> None:
            pair = [addresses[tensor] for tensor in _tensors(layer - layers.start)]
            source = Part(row, self.blocks, _tensors(layer))
            self.transfers.push_to_addresses(
                self.cache.cache_id, source, cluster, pair, self.target_blocks, self.block_bytes
            )

        return Destination(layers, push)

    def by_key(self, config: TransferWithCacheKeyConfig) -> Destination:
        config._check()
        layers, row = self._layers(config.src_layer_range), self._row(config.src_batch_index)
        target_layers = config.dst_layer_range or self._layers(None)
        _checks.rule(
            len(layers) == len(target_layers),
            f"the layer ranges {layers} and {target_layers} differ in length",
        )
        if isinstance(config.cache_key, BlocksCacheKey):
            _checks.rule(self.target_blocks, "a BlocksCacheKey needs dst_block_indices")
        key = config.cache_key._key
        name = key.pulled_name()

        def push(layer: int) -> None:
            source = Part(row, self.blocks, _tensors(layer))
            target = Part(
                key.batch_index, self.target_blocks, _tensors(target_layers[layer - layers.start])
            )
            self.transfers.push(
                self.cache.cache_id, source, key.cluster_id, name, target, self.block_bytes
            )

        return Destination(layers, push)

    def _layers(self, layers: range | None) -> range:
        count = self.cache._desc.num_tensors // PER_LAYER
        _checks.rule(
            layers is None or layers.stop <= count,
            f"{layers} is outside the source's {count} layers",
        )
        return layers or range(count)

    def _row(self, row: int) -> int:
        rows = 1 if self.blocks else self.cache._desc.shape[0]
        _checks.rule(row < rows, f"src_batch_index must be below {rows}, not {row}")
        return row
