"""The classes of CANN's `llm_datadist`. docs/llm-datadist.md is the manual."""

from datadist.v2.cache_manager import CacheManager
from datadist.v2.caches import Cache, CacheDesc, KvCache, MemInfo, Memtype, Placement
from datadist.v2.configs import LLMClusterInfo, LLMConfig, LlmConfig, LLMRole
from datadist.v2.data_type import DataType
from datadist.v2.keys import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
from datadist.v2.layerwise import (
    CacheTask,
    LayerSynchronizer,
    TransferConfig,
    TransferWithCacheKeyConfig,
)
from datadist.v2.llm_datadist import LLMDataDist, RegisterMemStatus
from datadist.v2.status import LLMException, LLMStatusCode, Status

__all__ = [
    "BlocksCacheKey",
    "Cache",
    "CacheDesc",
    "CacheKey",
    "CacheKeyByIdAndIndex",
    "CacheManager",
    "CacheTask",
    "DataType",
    "KvCache",
    "LLMClusterInfo",
    "LLMConfig",
    "LLMDataDist",
    "LLMException",
    "LLMRole",
    "LLMStatusCode",
    "LayerSynchronizer",
    "LlmConfig",
    "MemInfo",
    "Memtype",
    "Placement",
    "RegisterMemStatus",
    "Status",
    "TransferConfig",
    "TransferWithCacheKeyConfig",
]
