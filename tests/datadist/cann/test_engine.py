"""An engine's life: init, its options, switch_role and finalize."""

import subprocess
import sys

import psutil
import pytest

from datadist import v2
from tests.datadist.cann.hosts import (
    INVALID,
    LINKED,
    MISSING,
    Code,
    Host,
    check_pull,
    cluster_info,
    describe,
    fails,
    pool,
    spread,
)

ENABLED = {"llm.EnableCacheManager": "1"}
PROMPT = v2.LLMRole.PROMPT


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: engine.cache_manager,
        lambda engine: engine.link("comm", {1: 0, 2: 1}, spread()),
        lambda engine: engine.unlink(1),
        lambda engine: engine.query_register_mem_status(1),
        lambda engine: engine.link_clusters([cluster_info(2)]),
        lambda engine: engine.unlink_clusters([cluster_info(2)]),
        lambda engine: engine.switch_role(PROMPT),
    ],
)
def test_before_init(call):
    with pytest.raises(RuntimeError) as caught:
        call(v2.LLMDataDist(PROMPT, 1))
    assert type(caught.value) is RuntimeError


def test_one_engine_at_a_time():
    first, second = v2.LLMDataDist(PROMPT, 1), v2.LLMDataDist(PROMPT, 2)
    first.init(ENABLED)
    manager = first.cache_manager
    first.init(ENABLED)
    with fails(Code.LLM_FAILED, "cluster 1"):
        second.init(ENABLED)
    second.finalize()
    assert (first.cache_manager, first.cluster_id) == (manager, 1)
    with fails(INVALID):
        _ = first.kv_cache_manager
    with fails(INVALID):
        first.check_link_status(2)
    first.finalize()
    second.init(ENABLED)
    first.finalize()
    assert second.cache_manager is not manager


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("llm.EnableCacheManager", "0", "enable_cache_manager"),
        ("llm.EnableRemoteCacheAccessible", "yes", "EnableRemoteCacheAccessible"),
        ("llm.listenIpInfo", "127.0.0.1", "ip:port"),
        ("llm.listenIpInfo", "127.0.0.1:65536", "65536"),
        ("llm.SyncKvCacheWaitTime", "0", "SyncKvCacheWaitTime"),
        ("llm.MemPoolConfig", "{", "MemPoolConfig"),
        ("llm.MemPoolConfig", "{}", "memory_size"),
        ("llm.MemPoolConfig", '{"memory_size": 4096, "page_shift": 9}', "page_shift"),
        ("llm.HostMemPoolConfig", '{"memory_size": 4096, "page_shift": 31}', "page_shift"),
        ("llm.TransferBackend", "hccl", "hixl"),
        ("llm.TransferBackend", "hixl", "listen_ip_info"),
        ("llm.LinkTotalTime", "-1", "LinkTotalTime"),
        ("llm.LinkRetryCount", "101", "LinkRetryCount"),
        ("ge.flowGraphMemMaxSize", "1G", "flowGraphMemMaxSize"),
        ("ge.exec.deviceId", "0;1", "device_id"),
        ("datadist.LinkKey", "", "LinkKey"),
        ("datadist.Connections", "0", "onnections"),
        ("datadist.Rendezvous", "1:127.0.0.1", "CLUSTER"),
    ],
)
def test_a_bad_option_is_named_and_init_may_follow(option, value, cause):
    engine = v2.LLMDataDist(PROMPT, 1)
    with fails(INVALID, cause):
        engine.init(ENABLED | {option: value})
    engine.init(ENABLED)


def test_init_names_what_the_system_refused(server):
    engine, taken = v2.LLMDataDist(PROMPT, 1), f"127.0.0.1:{server(2).port}"
    with fails(Code.LLM_FAILED, f"{taken}: Address already in use"):
        engine.init(ENABLED | {"llm.listenIpInfo": taken})
    with fails(Code.LLM_OUT_OF_MEMORY, "device pool"):
        engine.init(ENABLED | {"llm.MemPoolConfig": pool(2**52)})
    with pytest.raises(TypeError):
        engine.init({"llm.EnableCacheManager": 1})


@pytest.mark.parametrize(("setting", "code"), [(None, Code.LLM_NOT_YET_LINK), ("0", INVALID)])
def test_local_comm_res_turns_on_direct_mode_unless_that_is_set(setting, code):
    engine = v2.LLMDataDist(PROMPT, 1)
    with fails(INVALID):
        engine.init({"llm.LocalCommRes": "", "llm.EnableCacheManager": "0"})
    options = {"llm.LocalCommRes": "", "llm.MemPoolConfig": pool(2)}
    engine.init(options | ({"llm.EnableRemoteCacheAccessible": setting} if setting else {}))
    cache = engine.cache_manager.allocate_cache(describe((2, 1, 8)))
    with fails(code):
        engine.cache_manager.push_cache(v2.CacheKeyByIdAndIndex(2, 1), cache)


def test_finalize_drops_links_caches_and_the_port(here, remote, free_port):
    port = free_port()
    first, peer = here(1, listen_ip_info=f"127.0.0.1:{port}"), remote(Host, 2)
    old = first.caches[first.allocate_blocks((2, 4, 96), v2.BlocksCacheKey(1)).id]
    target = peer.register_blocks((2, 4, 96))
    assert peer.link_clusters([cluster_info(1, port)]) == LINKED
    first.finalize()
    peer.unlink_clusters([cluster_info(1)], force=True)

    second = here(1, listen_ip_info=f"127.0.0.1:{port}")
    assert peer.link_clusters([cluster_info(1, port)]) == LINKED
    with fails(MISSING):
        peer.pull_blocks(v2.BlocksCacheKey(1), target, [0], [0])
    assert second.allocate_blocks((2, 4, 96)).id == old.cache_id
    with fails(MISSING, "finalize"):
        second.cache_manager.copy_blocks(old, {0: [1]})
    with fails(Code.LLM_ENGINE_FINALIZED):
        first.allocate((2, 4, 96))


def test_finalize_returns_a_pool_to_the_system_though_handles_remain(here):
    size, host = 32 << 20, here(1, mem_pool_cfg=pool(32 << 10))
    handle = host.allocate((1, 1, size))
    held = psutil.Process().memory_info().rss
    host.finalize()
    assert handle.id in host.caches
    assert held - psutil.Process().memory_info().rss > size // 2


BUSY_AT_EXIT = """
import sys, threading
from datadist import v2
from tests.datadist.cann.hosts import Computed, Host, cluster_info, spread

host = Host(2)
host.link_clusters([cluster_info(1, int(sys.argv[1]))])
host.link("pending", {3: 0, 2: 1}, spread())
busy, source = threading.Event(), host.register_blocks((4, 1, 8))
stuck = Computed(lambda layer: layer == 0 or busy.set() or threading.Event().wait())
config = v2.TransferWithCacheKeyConfig(v2.BlocksCacheKey(1))
host.transfer_cache_async(source, stuck, [config], [0], [0])
busy.wait()
"""


def test_a_program_may_exit_while_a_link_and_a_layer_are_awaited(server, pytestconfig):
    peer = server(1)
    peer.register_blocks((4, 1, 8), v2.BlocksCacheKey(1))
    command = [sys.executable, "-c", BUSY_AT_EXIT, str(peer.port)]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert b"Traceback" not in done.stderr


def test_switch_role_needs_zero_links(linked):
    peer, own = linked()
    for host in (peer, own):
        with fails(Code.LLM_EXIST_LINK):
            host.switch_role(PROMPT)
    assert own.unlink_clusters([peer.info]) == LINKED
    peer.switch_role(v2.LLMRole.MIX)
    pending = own.link("comm", {1: 0, 2: 1}, spread())
    with fails(Code.LLM_EXIST_LINK):
        own.switch_role(PROMPT)
    own.unlink(pending)
    own.switch_role(PROMPT)


def test_switch_role_starts_moves_and_stops_the_listener(here, server, free_port):
    own, peer, ports = here(1), server(2), [free_port(), free_port()]

    def listen(port):
        own.switch_role(PROMPT, port and {"llm.listenIpInfo": f"127.0.0.1:{port}"})

    def reachable():
        for info in (cluster_info(1, port) for port in ports):
            if peer.link_clusters([info]) == LINKED:
                check_pull(peer, own, 1)
                assert peer.unlink_clusters([info]) == LINKED
                yield info.remote_ip_info_list[0][1]

    for port in (ports[0], ports[0], ports[1]):
        listen(port)
        assert list(reachable()) == [port]
    with fails(Code.LLM_FAILED, "in use"):
        listen(peer.port)
    assert list(reachable()) == [ports[1]]
    listen(None)
    assert list(reachable()) == []


def test_the_hixl_backend(here, server, free_port):
    peer = server(1, False, transfer_backend="hixl")
    own = here(2, False, transfer_backend="hixl", listen_ip_info=f"127.0.0.1:{free_port()}")
    for method, args in (
        (own.link, ("comm", {1: 0, 2: 1}, spread())),
        (own.unlink, (1,)),
        (own.query_register_mem_status, (1,)),
    ):
        with fails(Code.LLM_FEATURE_NOT_ENABLED):
            method(*args)
    assert own.link_clusters([peer.info]) == LINKED
    own.switch_role(PROMPT)
    with fails(INVALID):
        own.switch_role(PROMPT, {"llm.listenIpInfo": f"127.0.0.1:{free_port()}"})
    check_pull(own, peer, 1)
    with pytest.raises(TypeError):  # As only direct mode does.
        own.pull_cache(v2.CacheKey(1, 1), own.register((2, 1, 8)))
