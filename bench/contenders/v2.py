"""datadist.v2 in direct mode, called as vLLM's connectors call it: with lists."""

import socket

from bench.contenders.sides import BaseOwner, BaseReader
from bench.workload import HOST, PATIENCE_SECONDS, PULL_BYTES, Ids, Pool
from datadist.v2 import (
    BlocksCacheKey,
    CacheDesc,
    DataType,
    LLMClusterInfo,
    LLMConfig,
    LLMDataDist,
    LLMRole,
    Placement,
)

OWNER, READER = 1, 2


class _Side:
    def __init__(self, pool_bytes: int, cluster_id: int, port: int | None) -> None:
        self.pool = Pool.of_huge_pages(pool_bytes)
        config = LLMConfig()
        config.enable_cache_manager = config.enable_remote_cache_accessible = True
        config.sync_kv_timeout = int(PATIENCE_SECONDS * 1000)
        if port:
            config.listen_ip_info = f"{HOST}:{port}"
        self.engine = LLMDataDist(LLMRole.MIX, cluster_id)
        self.engine.init(config.generate_options())
        self.manager = self.engine.cache_manager
        self.keys = {size: BlocksCacheKey(OWNER, model_id=size) for size in PULL_BYTES}
        self.caches = {
            size: self.manager.register_blocks_cache(
                CacheDesc(1, [pool_bytes // size, size], DataType.DT_UINT8, Placement.HOST),
                [self.pool.address],
                key,
                remote_accessible=True,
            )
            for size, key in self.keys.items()
        }


class Owner(_Side, BaseOwner):
    def __init__(self, pool_bytes: int, variant: str) -> None:
        with socket.create_server((HOST, 0)) as free:
            self.port: int = free.getsockname()[1]
        super().__init__(pool_bytes, OWNER, self.port)

    def card(self) -> int:
        return self.port


class Reader(_Side, BaseReader):
    def __init__(self, pool_bytes: int, variant: str) -> None:
        super().__init__(pool_bytes, READER, None)

    def connect(self, card: int) -> None:
        cluster = LLMClusterInfo()
        cluster.remote_cluster_id = OWNER
        cluster.append_local_ip_info(HOST, 0)
        cluster.append_remote_ip_info(HOST, card)
        if code := self.engine.link_clusters([cluster])[0]:
            raise ConnectionError(code)

    def pull(self, block_bytes: int, blocks: Ids, slots: Ids, offer: None) -> None:
        key, cache = self.keys[block_bytes], self.caches[block_bytes]
        self.manager.pull_blocks(key, cache, blocks.tolist(), slots.tolist())
