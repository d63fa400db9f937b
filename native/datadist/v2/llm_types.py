"""The value types, where programs import them from `llm_datadist.v2.llm_types`."""

from datadist.v2.caches import Cache, CacheDesc, KvCache, MemInfo, Memtype, Placement
from datadist.v2.data_type import DataType
from datadist.v2.keys import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
from datadist.v2.layerwise import (
    CacheTask,
    LayerSynchronizer,
    TransferConfig,
    TransferWithCacheKeyConfig,
)
from datadist.v2.llm_datadist import RegisterMemStatus

__all__ = [
    "BlocksCacheKey",
    "Cache",
    "CacheDesc",
    "CacheKey",
    "CacheKeyByIdAndIndex",
    "CacheTask",
    "DataType",
    "KvCache",
    "LayerSynchronizer",
    "MemInfo",
    "Memtype",
    "Placement",
    "RegisterMemStatus",
    "TransferConfig",
    "TransferWithCacheKeyConfig",
]
