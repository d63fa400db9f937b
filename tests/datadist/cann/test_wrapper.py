"""datadist.wrapper, driven with plain tuples."""

import ctypes
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from datadist import v2, wrapper
from tests.datadist.cann.hosts import MAX, PAGE, Code, Host, check, noise, pool, spread
from tests.support.waiting import eventually

OK, FAILED, INVALID = 0, 0xFFFFFFFF, 0x5010B005
MISSING, NO_LINK, NOT_ENABLED, FULL = 0x5010B002, 0x5010B007, 0x5010B019, 0x5010B01C
LOOPBACK = 0x0100007F
SHAPE = (4, 3, 96)

CONSTANTS = [
    ("kSuccess", "SUCCESS", 0),
    ("kFailed", "FAILED", 0xFFFFFFFF),
    ("kLLMWaitProcessTimeOut", "WAIT_PROCESS_TIMEOUT", 0x5010B001),
    ("kLLMKVCacheNotExist", "KV_CACHE_NOT_EXIST", 0x5010B002),
    ("kLLMRepeatRequest", "REPEAT_REQUEST", 0x5010B003),
    ("kLLMRequestAlreadyCompleted", "REQUEST_ALREADY_COMPLETED", 0x5010B004),
    ("kParamInvalid", "PARAM_INVALID", 0x5010B005),
    ("kLLMEngineFinalized", "ENGINE_FINALIZED", 0x5010B006),
    ("kLLMNotYetLink", "NOT_YET_LINK", 0x5010B007),
    ("kAlreadyLink", "ALREADY_LINK", 0x5010B008),
    ("kLinKFailed", "LINK_FAILED", 0x5010B009),
    ("kUnlinkFailed", "UNLINK_FAILED", 0x5010B00A),
    ("kNotifyPromptUnlinkFailed", "NOTIFY_PROMPT_UNLINK_FAILED", 0x5010B00B),
    ("kLLMClusterNumExceedLimit", "CLUSTER_NUM_EXCEED_LIMIT", 0x5010B00C),
    ("kProcessingLink", "PROCESSING_LINK", 0x5010B00D),
    ("kDeviceOutOfMemory", "DEVICE_OUT_OF_MEMORY", 0x5010B00E),
    ("kPrefixAlreadyExist", "PREFIX_ALREADY_EXIST", 0x5010B00F),
    ("kPrefixNotExist", "PREFIX_NOT_EXIST", 0x5010B010),
    ("kLLMSeqLenOverLimit", "SEQ_LENOVERLIMIT", 0x5010B011),
    ("kLLMNoFreeBlock", "NO_FREE_BLOCK", 0x5010B012),
    ("kLLMBlocksOutOfMemory", "BLOCKS_OUT_OF_MEMORY", 0x5010B013),
    ("kLLMExistLink", "EXIST_LINK", 0x5010B018),
    ("kLLMFeatureNotEnabled", "FEATURE_NOT_ENABLED", 0x5010B019),
    ("kLLMTimeout", "TIMEOUT", 0x5010B01A),
    ("kLLMLinkBusy", "LINK_BUSY", 0x5010B01B),
    ("kLLMOutOfMemory", "OUT_OF_MEMORY", 0x5010B01C),
    ("kLLMDeviceMemError", "DEVICE_MEM_ERROR", 507053),
    ("kLLMSuspectRemoteError", "SUSPECT_REMOTE_ERROR", 507057),
]


def desc(shape=SHAPE, placement=1, is_blocks=False):
    return shape[0], 4, -1, list(shape[1:]), placement, is_blocks


def request_key(number):
    return 1, -1, 0, number, MAX, 0, False


def id_key(cache_id, row):
    return 1, cache_id, row, MAX, MAX, 0, False


def blocks_key(model):
    return 1, -1, 0, MAX, MAX, model, True


def pull(size=-1, row=0, blocks=([], []), tensors=([], [])):
    return size, row, *blocks, *tensors, -1, -1, 2


def cluster(port):
    return 1, 0, [(LOOPBACK, 0)], [(LOOPBACK, port)]


# Well-formed arguments for each function, and its status while there is no engine.
CALLS = {
    "calc_tensor_size": (([2], 0), None),
    "dict_to_vector": (({1: 2},), None),
    "initialize_v2": ((1, {"llm.Role": "Mix"}), None),
    "finalize_v2": ((), None),
    "link": (("comm", {1: 0, 2: 1}, "{}"), FAILED),
    "unlink": ((1,), FAILED),
    "query_register_mem_status": ((1,), FAILED),
    "link_clusters_v2": (([cluster(0)], 1), FAILED),
    "unlink_clusters_v2": (([cluster(0)], 1, True), FAILED),
    "switch_role_v2": (("Mix", {"a": "b"}), FAILED),
    "register_cache": ((desc(), [8], [request_key(1)], True), FAILED),
    "unregister_cache": ((1,), FAILED),
    "allocate_cache_v2": ((desc(), [request_key(1)]), FAILED),
    "deallocate_cache_v2": ((1,), INVALID),
    "remove_cache_key_v2": ((request_key(1),), INVALID),
    "remap_registered_memory": (([(0, 8, 8)],), INVALID),
    "pull_cache_v2": ((1, request_key(1), pull(-1, 0, ([0], [0]), ([0], [0]))), INVALID),
    "copy_cache_v2": (((1, 2, 0, 0, 0, -1, MAX, [(0, 1)]),), INVALID),
    "swap_blocks_v2": (((-1, [[8]]), (-1, [[16]]), 8, 0, [(0, 0)]), INVALID),
    "check_capacity_v2": ((1,), INVALID),
    "transfer_cache_v2": ((0, (1, 0, 0, [8], 1, 0, 0, 0, 0, 2), (0, [0], [0])), INVALID),
}


def spoiled(value):
    """Copies of `value`, each with one part of the wrong type, width or length."""
    yield None
    if isinstance(value, int):
        yield from (1.0, "1", 2**64, -(2**63) - 1)
    elif isinstance(value, str):
        yield from (1, value.encode())
    elif isinstance(value, dict):
        key, item = next(iter(value.items()))
        yield from ({each: item} for each in spoiled(key))
        yield from ({key: each} for each in spoiled(item))
    else:
        yield from (1, "", b"\0" * 8, {}, set())
        if isinstance(value, tuple):
            yield from (value[:-1], (*value, 0))
        for i, item in enumerate(value):
            yield from ((*value[:i], each, *value[i + 1 :]) for each in spoiled(item))


@pytest.fixture
def start():
    def make(**pools):
        options = {"llm.Role": "Decoder", "llm.SyncKvCacheWaitTime": "20000"}
        named = {f"llm.{name}": pool(pages) for name, pages in pools.items()}
        assert wrapper.initialize_v2(2, options | named) == OK

    return make


@pytest.fixture
def peer(start, server):
    start()
    made = server(1, False)
    assert wrapper.link_clusters_v2([cluster(made.port)], 20_000) == (OK, [OK])
    return made


@pytest.fixture
def register():
    kept = []

    def make(shape=SHAPE, **kwargs):
        kept.append(memory := noise(shape, len(kept)))
        addresses = [tensor.ctypes.data for tensor in memory]
        status, (cache_id, listed) = wrapper.register_cache(
            desc(shape, **kwargs), addresses, [], True
        )
        assert (status, listed) == (OK, [addresses])
        return cache_id, memory

    return make


def test_it_has_exactly_the_functions_and_constants():
    exported = {}
    exec("from datadist.wrapper import *", exported)
    del exported["__builtins__"]
    assert (len(CALLS), len(CONSTANTS)) == (21, 28)
    assert {name for name, value in exported.items() if inspect.isfunction(value)} == set(CALLS)
    assert len(exported) == 21 + 28
    assert len(Code) == 29
    for name, code, value in CONSTANTS:
        assert type(exported[name]) is int
        assert exported[name] == Code[f"LLM_{code}"] == value


@pytest.mark.parametrize("name", [name for name, (_, status) in CALLS.items() if status])
def test_without_an_engine(name, caplog):
    arguments, status = CALLS[name]
    result = getattr(wrapper, name)(*arguments)
    assert (result[0] if isinstance(result, tuple) else result) == status
    assert "initialize_v2" in caplog.text


@pytest.mark.parametrize("name", CALLS)
def test_wrong_arguments_are_type_errors(name):
    function, arguments = getattr(wrapper, name), CALLS[name][0]
    wrong = [each for each in spoiled(arguments) if isinstance(each, tuple) and each != arguments]
    accepted = []
    for each in wrong:
        try:
            function(*each)
            accepted.append(each)
        except TypeError:
            pass
    assert accepted == []
    if arguments:
        with pytest.raises(TypeError):
            function(**dict(zip(inspect.signature(function).parameters, arguments, strict=True)))


def test_the_two_helpers():
    assert wrapper.calc_tensor_size([2, 3], 1) == wrapper.calc_tensor_size((np.int64(3),), 0) == 12
    for shape, dtype in (([2, 0], 1), ([-2, -3], 1), ([2**62, 2], 1), ([2], 5), ([2], -1)):
        assert wrapper.calc_tensor_size(shape, dtype) == -1
    with ThreadPoolExecutor(4) as threads:
        pairs = list(threads.map(wrapper.dict_to_vector, [{5: -1, 2**63 - 1: 0, 1: 2}] * 200))
    assert pairs == [[(5, -1), (2**63 - 1, 0), (1, 2)]] * 200


def test_initialize_listen_switch_and_finalize(remote, free_port, caplog):
    ports, client = [free_port(), free_port()], remote(Host, 2)
    first, second = ({"llm.ListenIp": "127.0.0.1", "llm.ListenPort": str(each)} for each in ports)

    def links(port):
        info = v2.LLMClusterInfo()
        info.remote_cluster_id = 1
        info.append_local_ip_info(LOOPBACK, 0)
        info.append_remote_ip_info(LOOPBACK, port)
        return client.link_clusters([info])[0] == OK

    assert wrapper.initialize_v2(1, first) == INVALID
    assert "llm.Role" in caplog.text
    assert wrapper.initialize_v2(1, first | {"llm.Role": "Prompt"}) == OK
    assert wrapper.initialize_v2(1, {"llm.Role": "Prompt"}) == FAILED
    assert links(ports[0])
    assert wrapper.switch_role_v2("Decoder", second) == wrapper.kLLMExistLink
    assert wrapper.unlink_clusters_v2([(2, 0, [], [])], 1000, True) == (OK, [OK])
    assert wrapper.switch_role_v2("Decoder", second) == OK
    eventually(lambda: links(ports[1]))
    assert wrapper.finalize_v2() is None
    assert wrapper.finalize_v2() is None
    assert wrapper.initialize_v2(1, first | {"llm.Role": "Mix"}) == OK


def test_link_by_rank_table(start, remote, register):
    start()
    assert wrapper.link("comm", {1: 0, 3: 1}, spread())[0] == INVALID
    assert wrapper.link("comm", {1: 0, 2: 1}, spread()) == (OK, 1)
    assert wrapper.query_register_mem_status(1) == (OK, 1)
    owner = remote(Host, 1)
    source, (cache_id, memory) = owner.register(SHAPE), register()
    owner.link("comm", {1: 0, 2: 1}, spread())
    eventually(lambda: wrapper.query_register_mem_status(1) == (OK, 0))
    assert wrapper.pull_cache_v2(cache_id, id_key(source.id, 0), pull()) == OK
    np.testing.assert_array_equal(memory[:, 0], source.before[:, 0])
    assert wrapper.unlink(1) == OK
    assert wrapper.unlink(1) == wrapper.query_register_mem_status(1)[0] == NO_LINK


def test_link_by_cluster(peer):
    linked, no_address = cluster(peer.port), (3, 0, [], [])
    already = wrapper.kAlreadyLink
    assert wrapper.link_clusters_v2((no_address, linked), 1000) == (already, [INVALID, already])
    assert wrapper.link_clusters_v2([], 1000) == (INVALID, [])
    assert wrapper.unlink_clusters_v2([], 1000, False) == (INVALID, [])
    assert wrapper.unlink_clusters_v2([(1, 0, [], linked[3])], 20_000, False) == (OK, [OK])
    assert wrapper.link_clusters_v2([linked], 20_000) == (OK, [OK])


def test_without_a_pool(start, register):
    start()
    cache_id, _ = register()
    assert wrapper.allocate_cache_v2(desc(), [])[0] == NOT_ENABLED
    assert wrapper.deallocate_cache_v2(cache_id) == NOT_ENABLED
    assert wrapper.remove_cache_key_v2(request_key(1)) == NOT_ENABLED
    assert wrapper.check_capacity_v2(1) == NOT_ENABLED
    assert wrapper.unregister_cache(cache_id) == wrapper.unregister_cache(99) == OK


def test_allocate_and_capacity(start, register):
    start(MemPoolConfig=8)
    registered, memory = register()
    assert [wrapper.check_capacity_v2(size) for size in (8 * PAGE, 8 * PAGE + 1)] == [OK, FULL]
    assert wrapper.check_capacity_v2(MAX) == FULL
    status, (cache_id, [addresses]) = wrapper.allocate_cache_v2(desc(), [request_key(7)])
    assert (status, registered, cache_id, len(addresses)) == (OK, 1, 2, 4)
    assert wrapper.deallocate_cache_v2(registered) == wrapper.deallocate_cache_v2(99) == OK
    assert wrapper.copy_cache_v2((cache_id, registered, 0, 1, 0, -1, MAX, [])) == OK
    assert [ctypes.string_at(at, 96) for at in addresses] == [t[1].tobytes() for t in memory]
    for bad, keys in (
        (desc(), [request_key(7)]),
        (desc(placement=0), []),
        (desc(placement=2), []),
        ((4, 5, -1, [3], 1, False), []),
        ((4, 4, -1, [], 1, False), []),
    ):
        assert wrapper.allocate_cache_v2(bad, keys) == (INVALID, (-1, []))
    assert wrapper.deallocate_cache_v2(cache_id) == OK
    assert wrapper.check_capacity_v2(5 * PAGE) == FULL
    assert wrapper.remove_cache_key_v2(request_key(7)) == OK
    assert wrapper.check_capacity_v2(8 * PAGE) == OK


def test_pull(peer, register, caplog):
    rows = peer.allocate(SHAPE, [v2.CacheKey(1, 7), v2.CacheKey(1, MAX, 3, 8)])
    blocks = peer.register_blocks(SHAPE, v2.BlocksCacheKey(1, 5))
    cache_id, memory = register((4, 6, 96), is_blocks=True)
    wanted = memory.copy()
    for key, given in (
        (request_key(7), pull(10, 1)),
        ((1, -1, 0, MAX, 8, 3, False), pull(blocks=([], [2]))),
        (id_key(rows.id, 2), pull(tensors=([3, 0], [1, 2]))),
        (blocks_key(5), pull(blocks=((2, 0), np.array([4, 5])))),
    ):
        assert wrapper.pull_cache_v2(cache_id, key, given) == OK
    wanted[:, 1, :10], wanted[:, 2] = rows.before[:, 0, :10], rows.before[:, 1]
    wanted[[1, 2], 0], wanted[:, [4, 5]] = rows.before[[3, 0], 2], blocks.before[:, [2, 0]]

    assert wrapper.pull_cache_v2(cache_id, request_key(7), pull()) == MISSING
    assert "request 7" in caplog.text
    assert wrapper.pull_cache_v2(99, id_key(rows.id, 0), pull()) == MISSING
    for bad in (pull(tensors=([4], [0])), pull(tensors=([0], [MAX])), (*pull()[:6], 0, 0, 2)):
        assert wrapper.pull_cache_v2(cache_id, id_key(rows.id, 0), bad) == INVALID
    np.testing.assert_array_equal(memory, wanted)
    assert wrapper.remap_registered_memory([(0, memory.ctypes.data, memory.size)]) == OK
    assert wrapper.remap_registered_memory([]) == INVALID


def test_transfer_pushes_one_layer(peer, register):
    rows, blocks = peer.register(SHAPE), peer.register_blocks((4, 6, 48), v2.BlocksCacheKey(1, 5))
    (row_id, row_data), (block_id, block_data) = register(), register((4, 2, 48), is_blocks=True)
    whole = (0, [], [])
    for transfer, lists, status in (
        ((row_id, 1, 1, rows.addrs[:2], 1, 0, 0, 0, 0, 2), whole, OK),
        ((row_id, 2, 3, [], 1, rows.id, 1, 2, 2, 1), whole, OK),
        ((row_id, 0, 0, [], 1, 5, 0, 1, 1, 2), (48, [], [5, 0]), OK),
        ((block_id, 0, 1, [], 1, 5, 0, 1, 0, 2), (0, [1], [3]), OK),
        ((row_id, 0, 0, [], 1, 5, 0, 1, 1, 2), (0, [], [1, 2]), INVALID),
        ((row_id, 0, 0, [], 1, rows.id, 0, 3, 0, 2), whole, INVALID),
        ((row_id, 0, 2, [], 1, rows.id, 0, 2, 0, 2), whole, INVALID),
        ((row_id, 0, 0, [], 1, rows.id, 0, 2, MAX, 2), whole, INVALID),
        ((row_id, 0, 0, [], 1, rows.id, 0, 2, 0, 0), whole, INVALID),
        ((row_id, 0, 0, [], 3, rows.id, 0, 2, 0, 2), whole, NO_LINK),
        ((99, 0, 0, [], 1, rows.id, 0, 2, 0, 2), whole, MISSING),
    ):
        assert wrapper.transfer_cache_v2(0, transfer, lists) == status, transfer
    check(peer, rows, (np.s_[:2, 0], row_data[2:, 1]), (np.s_[2, 1], row_data[3, 2]))
    cut = row_data[:2, 0].reshape(2, 2, 48)
    check(peer, blocks, (np.s_[2:, [5, 0]], cut), (np.s_[:2, 3], block_data[2:, 1]))


def test_copy_and_swap(start, register):
    start()
    (target_id, target), (source_id, source) = register(is_blocks=True), register(placement=0)
    wanted, loose = target.copy(), noise(SHAPE, 9)
    assert wrapper.copy_cache_v2((target_id, source_id, 0, 0, 0, -1, 5, [(0, 2)])) == OK
    assert wrapper.copy_cache_v2((target_id, source_id, 1, 2, 8, 4, 5, [])) == OK
    wanted[:, 2], wanted[:, 1, 8:12] = source[:, 0], source[:, 2, 8:12]
    for shape, pair, status in (
        ((4, 3, 48), (0, 0), FAILED),
        ((2, 3, 96), (0, 0), INVALID),
        (SHAPE, (3, 0), INVALID),
    ):
        assert (
            wrapper.copy_cache_v2((target_id, register(shape)[0], 0, 0, 0, -1, 5, [pair])) == status
        )

    device, host = ((-1, [[t.ctypes.data for t in each]]) for each in (target, loose))
    assert wrapper.swap_blocks_v2(host, device, 96, 0, [(1, 0)]) == OK
    wanted[:, 0] = loose[:, 1]
    assert wrapper.swap_blocks_v2(device, host, 96, 1, [(2, 2)]) == OK
    np.testing.assert_array_equal(loose[:, 2], source[:, 0])
    for size, direction, pair in (
        (96, 2, (0, 0)),
        (96, 0, (0, 3)),
        (96, 0, (-1, 0)),
        (0, 0, (0, 0)),
    ):
        assert wrapper.swap_blocks_v2(host, device, size, direction, [pair]) == INVALID
    np.testing.assert_array_equal(target, wanted)
