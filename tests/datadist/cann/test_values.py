"""The value types, and the builder of options."""

import pickle

import numpy as np
import pytest

from datadist import v2
from datadist.v2 import BlocksCacheKey, CacheDesc, CacheKey, CacheKeyByIdAndIndex, llm_types
from tests.datadist.cann.hosts import DEVICE, HOST, INVALID, MAX, Code, fails

HALF = v2.DataType.DT_FLOAT16
# Each type's number and width.
TYPES = {
    "FLOAT": (0, 4), "FLOAT16": (1, 2), "INT8": (2, 1), "INT32": (3, 4), "UINT8": (4, 1),
    "INT16": (6, 2), "UINT16": (7, 2), "UINT32": (8, 4), "INT64": (9, 8), "UINT64": (10, 8),
    "DOUBLE": (11, 8), "BOOL": (12, 1), "STRING": (13, 16), "BF16": (27, 2),
}  # fmt: skip


def members(kind):
    return {each.name: each.value for each in kind}


def test_enumerations():
    assert members(v2.LLMRole) == {"PROMPT": 1, "DECODER": 2, "MIX": 3}
    assert members(v2.Placement) == {"HOST": 0, "DEVICE": 1}
    assert members(v2.Memtype) == {"MEM_TYPE_DEVICE": 0, "MEM_TYPE_HOST": 1}
    assert members(v2.RegisterMemStatus) == {"OK": 0, "PREPARING": 1, "FAILED": 2}
    assert members(v2.DataType) == {f"DT_{name}": number for name, (number, _) in TYPES.items()}
    for name, (_, width) in TYPES.items():
        assert CacheDesc(1, [3, 5], v2.DataType[f"DT_{name}"]).size == 15 * width


def test_status_and_exception():
    assert Code.LLM_UNKNOWN_ERROR == -1
    assert str(Code.LLM_TIMEOUT) == "LLMStatusCode.LLM_TIMEOUT"
    assert v2.Status(Code.LLM_SUCCESS).is_ok()
    assert not v2.Status(Code.LLM_TIMEOUT).is_ok()
    assert v2.Status(12345).status_code is Code.LLM_FAILED
    assert v2.LLMException("plain").status_code is Code.LLM_SUCCESS
    error = pickle.loads(pickle.dumps(v2.LLMException("a", "b", status_code=Code.LLM_TIMEOUT)))
    assert isinstance(error, RuntimeError)
    assert (error.args, error.status_code) == (("a", "b"), Code.LLM_TIMEOUT)


def test_star_imports():
    names, types = {}, {}
    exec("from datadist.v2 import *", names)
    exec("from datadist.v2.llm_types import *", types)
    assert {"LLMDataDist", "LLMConfig", "CacheManager", "LLMException", "Status"} <= set(names)
    assert {"BlocksCacheKey", "Cache", "CacheDesc", "RegisterMemStatus"} <= set(types)
    assert all(names[name] is types[name] for name in llm_types.__all__)


def test_cache_desc():
    plain = CacheDesc(2, (4, 8), HALF)
    assert (plain.placement, plain.batch_dim, plain.batch_size, plain.size) == (DEVICE, 0, 4, 64)
    desc = CacheDesc(2, [4, 8, 3], HALF, HOST, 1, 2, "BSH")
    assert (desc.num_tensors, desc.data_type, desc.placement) == (2, HALF, HOST)
    assert (desc.batch_size, desc.seq_len_dim_index, desc.kv_tensor_format) == (8, 2, "BSH")
    desc.update_dim(1, 5)
    assert (desc.shape, desc.batch_size, desc.size) == ([4, 5, 3], 5, 120)


def test_cpu_cache_and_mem_info():
    desc = CacheDesc(2, [4, 8], HALF, HOST)
    cache = v2.Cache.create_cpu_cache(desc, [64, 128])
    assert (cache.cache_id, cache.cache_desc) == (-1, desc)
    assert (cache.tensor_addrs, cache.is_blocks_cache) == ([64, 128], True)
    info = v2.MemInfo(v2.Memtype.MEM_TYPE_HOST, 64, 8)
    assert (info.mem_type, info.addr, info.size) == (v2.Memtype.MEM_TYPE_HOST, 64, 8)


def test_keys():
    key = CacheKey(MAX, 2)
    assert (key.cluster_id, key.prompt_cluster_id) == (MAX, MAX)
    assert (key.req_id, key.model_id, key.prefix_id) == (2, 0, MAX)
    key = CacheKey(prompt_cluster_id=1, req_id=MAX, model_id=3, prefix_id=4)
    assert (key.cluster_id, key.req_id, key.model_id, key.prefix_id) == (1, MAX, 3, 4)
    blocks = BlocksCacheKey(prompt_cluster_id=5)
    assert (blocks.cluster_id, blocks.prompt_cluster_id, blocks.model_id) == (5, 5, 0)
    assert BlocksCacheKey(5, model_id=np.int64(6)).model_id == 6
    by_id = CacheKeyByIdAndIndex(7, 8)
    assert (by_id.cluster_id, by_id.cache_id, by_id.batch_index) == (7, 8, 0)


def test_a_blocks_key_has_no_range_check():
    key = BlocksCacheKey(-1, MAX + 1)
    assert (key.cluster_id, key.model_id) == (-1, MAX + 1)


def test_cluster_info():
    info = v2.LLMClusterInfo()
    info.remote_cluster_id, info.remote_role_type = MAX, v2.LLMRole.PROMPT
    info.append_local_ip_info("127.0.0.1", 0)
    info.append_remote_ip_info(0x0200007F, 65535)
    assert (info.remote_cluster_id, info.remote_role_type) == (MAX, 1)
    assert info.local_ip_info_list == [(0x0100007F, 0)]
    assert info.remote_ip_info_list == [(0x0200007F, 65535)]
    with pytest.raises(RuntimeError, match="prefill"):
        info.append_remote_ip_info("prefill", 1)


def test_transfer_configs_are_settable():
    config = v2.TransferConfig(1, [8, 16])
    assert (config.src_layer_range, config.src_batch_index) == (None, 0)
    config.dst_cluster_id, config.dst_addrs = 2, (24, 32)
    config.src_layer_range, config.src_batch_index = range(1, 2), 3
    assert (config.dst_cluster_id, config.dst_addrs) == (2, [24, 32])
    assert (config.src_layer_range, config.src_batch_index) == (range(1, 2), 3)
    keyed = v2.TransferWithCacheKeyConfig(BlocksCacheKey(1))
    assert (keyed.src_layer_range, keyed.dst_layer_range, keyed.src_batch_index) == (None, None, 0)
    keyed.cache_key = key = CacheKeyByIdAndIndex(1, 2)
    assert keyed.cache_key is key
    with pytest.raises(TypeError):
        keyed.dst_layer_range = [0, 1]


REFUSED = {
    TypeError: [
        lambda: CacheDesc("2", [4], HALF),
        lambda: CacheDesc(2, 4, HALF),
        lambda: CacheDesc(2, [4.0], HALF),
        lambda: CacheDesc(2, [4], 1),
        lambda: CacheDesc(2, [4], HALF, 1),
        lambda: CacheDesc(2, [4], HALF, kv_tensor_format=1),
        lambda: CacheKey(1, "2"),
        lambda: BlocksCacheKey("1"),
        lambda: CacheKeyByIdAndIndex(1, None),
        lambda: v2.LLMClusterInfo().append_local_ip_info(1.5, 1),
        lambda: setattr(v2.LLMClusterInfo(), "remote_cluster_id", "1"),
        lambda: v2.TransferConfig(1, 8),
        lambda: v2.TransferConfig(1, [8, 16], (0, 1)),
        lambda: v2.TransferWithCacheKeyConfig(CacheKey(1, 2)),
        lambda: v2.LayerSynchronizer(),
        lambda: v2.LLMDataDist(1, 1),
        lambda: v2.Cache.create_cpu_cache(None, [8]),
    ],
    ValueError: [
        lambda: CacheDesc(2**32, [4], HALF),
        lambda: CacheDesc(2, [2**63], HALF),
        lambda: CacheKey(-1, 2),
        lambda: CacheKey(1, MAX + 1),
        lambda: CacheKeyByIdAndIndex(1, 2**63),
        lambda: CacheKeyByIdAndIndex(1, 2, 2**32),
        lambda: v2.LLMClusterInfo().append_remote_ip_info("127.0.0.1", 65536),
        lambda: v2.TransferConfig(1, [-8, 16]),
        lambda: v2.LLMDataDist(v2.LLMRole.MIX, MAX + 1),
    ],
    v2.LLMException: [
        lambda: CacheDesc(2, [4], HALF, batch_dim_index=1),
        lambda: CacheDesc(2, [4], HALF, seq_len_dim_index=1),
        lambda: CacheDesc(2, [4], HALF, seq_len_dim_index=-2),
        lambda: CacheDesc(2, [4], HALF).update_dim(1, 2),
        lambda: CacheDesc(2, [4, -1], HALF).size,
        lambda: CacheKey(1),
        lambda: CacheKey(1, 2, 3, 4, 5),
        lambda: CacheKey(1, 2, request=3),
        lambda: CacheKey(1, 2, prompt_cluster_id=1),
        lambda: BlocksCacheKey(model_id=1),
        lambda: BlocksCacheKey(1, 2, 3),
        lambda: v2.TransferConfig(1, [8, 16], range(0, 4, 2)),
        lambda: v2.TransferConfig(1, [8, 16], range(-1, 1)),
        lambda: v2.TransferWithCacheKeyConfig(BlocksCacheKey(1), range(1), range(2)),
        lambda: v2.TransferWithCacheKeyConfig(BlocksCacheKey(1), range(1), range(1), 1),
        lambda: v2.Cache.create_cpu_cache(CacheDesc(1, [4], HALF), [8]),
        lambda: v2.Cache.create_cpu_cache(CacheDesc(2, [4], HALF, HOST), [8]),
    ],
}


def refusal(kind):
    return fails(INVALID) if kind is v2.LLMException else pytest.raises(kind)


@pytest.mark.parametrize(("kind", "make"), [(k, each) for k in REFUSED for each in REFUSED[k]])
def test_a_bad_value_is_refused(kind, make):
    with refusal(kind):
        make()


@pytest.mark.parametrize(
    ("name", "value", "keys", "text"),
    [
        ("device_id", 3, "ge.exec.deviceId ge.session_device_id", "3"),
        ("device_id", [0, 1], "ge.exec.deviceId ge.session_device_id", "0;1"),
        ("enable_cache_manager", True, "llm.EnableCacheManager", "1"),
        ("enable_cache_manager", False, "llm.EnableCacheManager", "0"),
        ("enable_remote_cache_accessible", True, "llm.EnableRemoteCacheAccessible", "1"),
        ("listen_ip_info", "127.0.0.1:1", "llm.listenIpInfo", "127.0.0.1:1"),
        ("sync_kv_timeout", 5, "llm.SyncKvCacheWaitTime", "5"),
        ("sync_kv_timeout", "6", "llm.SyncKvCacheWaitTime", "6"),
        ("mem_pool_cfg", "{}", "llm.MemPoolConfig", "{}"),
        ("host_mem_pool_cfg", "{}", "llm.HostMemPoolConfig", "{}"),
        ("local_comm_res", "", "llm.LocalCommRes", ""),
        ("transfer_backend", "hixl", "llm.TransferBackend", "hixl"),
        ("global_resource_config", "{}", "llm.GlobalResourceConfig", "{}"),
        ("link_total_time", 0, "llm.LinkTotalTime", "0"),
        ("link_retry_count", 100, "llm.LinkRetryCount", "100"),
        ("rdma_traffic_class", 7, "llm.RdmaTrafficClass", "7"),
        ("rdma_service_level", 9, "llm.RdmaServiceLevel", "9"),
        ("ge_options", {"ge.any": "x"}, "ge.any", "x"),
        ("enable_switch_role", True, "llm.EnableSwitchRole", "1"),
        ("enable_switch_role", False, "", ""),
        ("mem_utilization", 0.5, "llm.MemoryUtilization", "0.5"),
        ("buf_pool_cfg", "a", "llm.BufPoolCfg", "a"),
        ("deploy_res_path", "b", "llm.deployResPath", "b"),
        ("cluster_info", "c", "llm.ClusterInfo", "c"),
        ("output_max_size", 8, "llm.OutputMaxSize", "8"),
    ],
)
def test_a_property_gives_its_options_and_no_others(name, value, keys, text):
    config = v2.LlmConfig()
    setattr(config, name, value)
    wanted = {"llm.MemoryUtilization": "0.95"} | dict.fromkeys(keys.split(), text)
    assert getattr(config, name) == value
    assert config.generate_options() == config.gen_options() == wanted
    assert v2.LLMConfig().generate_options() == {"llm.MemoryUtilization": "0.95"}


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("device_id", "0", TypeError),
        ("device_id", -1, v2.LLMException),
        ("device_id", [0, -1], v2.LLMException),
        ("enable_cache_manager", 1, TypeError),
        ("listen_ip_info", 1, TypeError),
        ("sync_kv_timeout", 1.5, TypeError),
        ("sync_kv_timeout", 0, v2.LLMException),
        ("sync_kv_timeout", "1s", v2.LLMException),
        ("mem_pool_cfg", {"memory_size": 1}, TypeError),
        ("link_total_time", -1, v2.LLMException),
        ("link_total_time", 2**32, v2.LLMException),
        ("link_retry_count", 0, v2.LLMException),
        ("link_retry_count", 101, v2.LLMException),
        ("rdma_traffic_class", 2**32, ValueError),
        ("rdma_service_level", -1, ValueError),
        ("ge_options", {"a": 1}, TypeError),
        ("mem_utilization", "1", TypeError),
        ("mem_utilization", 1.5, v2.LLMException),
    ],
)
def test_a_bad_property_is_refused(name, value, kind):
    with refusal(kind):
        setattr(v2.LLMConfig(), name, value)
