"""Registered and allocated caches, and the lives of their keys."""

import gc
import mmap

import numpy as np
import pytest

from datadist import v2
from datadist.v2 import BlocksCacheKey, CacheKey, CacheKeyByIdAndIndex
from tests.datadist.cann.hosts import (
    HOST,
    INVALID,
    LINKED,
    MAX,
    MISSING,
    PAGE,
    Code,
    check,
    describe,
    fails,
    pool,
)

SHAPE = (4, 3, 96)
WHOLE_POOL = (4, 4, 4 * PAGE)
FULL = Code.LLM_OUT_OF_MEMORY
DEVICE_MEMORY = v2.Memtype.MEM_TYPE_DEVICE


def request(number, model=0):
    return CacheKey(1, number, model)


def prefix(number):
    return CacheKey(1, MAX, 0, number)


def check_row(own, key, source, row):
    """The key names that row. A blocks cache is the target that takes keys in both modes."""
    target = own.register_blocks(source.before.shape)
    own.pull_blocks(key, target, [], [1])
    check(own, target, (np.s_[:, 1], source.before[:, row]))


def check_gone(own, key, shape=SHAPE):
    with fails(MISSING):
        own.pull_blocks(key, own.register_blocks(shape), [0] * isinstance(key, BlocksCacheKey), [0])


def test_handles(here):
    own = here(1)
    manager, desc, memory = own.cache_manager, describe((2, 4, 8)), np.zeros((2, 32), np.uint8)
    addresses = [each.ctypes.data for each in memory]
    made = [
        manager.register_blocks_cache(desc, addresses),
        manager.register_cache(desc, addresses),
        manager.allocate_blocks_cache(desc),
        manager.allocate_cache(desc),
    ]
    # One description served all four, so a blocks call has not marked it.
    assert [cache.is_blocks_cache for cache in made] == [True, False, True, False]
    assert [cache.cache_id for cache in made] == [1, 2, 3, 4]
    assert all(cache.cache_desc is desc for cache in made)
    assert made[0].tensor_addrs == addresses
    with fails(INVALID):
        manager.deallocate_cache(made[2])
    with fails(INVALID):
        manager.deallocate_blocks_cache(made[3])
    manager.deallocate_blocks_cache(made[2])
    manager.deallocate_cache(made[3])
    assert made[2].tensor_addrs == made[3].tensor_addrs == []
    manager.unregister_cache(99)
    manager.unregister_cache(1)
    for gone in made[0], made[2]:
        with fails(MISSING):
            manager.copy_blocks(gone, {0: [1]})


def test_bad_registrations(here):
    manager, memory = here(1).cache_manager, np.zeros(64, np.uint8)
    at, desc, byte = memory.ctypes.data, describe((1, 2, 8)), v2.DataType.DT_UINT8
    for arguments in (
        (desc, []),
        (desc, [at, at + 16]),
        (desc, [0]),
        (desc, [8]),
        (describe((0, 2, 8)), []),
        (describe((1, 2, 0)), [at]),
        (describe((1, 2**62, 8)), [at]),
        (v2.CacheDesc(1, [1] * 32, byte), [at]),
        (desc, [at], [request(1), request(2), request(3)]),
    ):
        with fails(INVALID):
            manager.register_cache(*arguments)
    for arguments in (
        (None, [at]),
        (desc, at),
        (desc, ["1"]),
        (desc, [at], [BlocksCacheKey(1)]),
        (desc, [at], [], 1),
    ):
        with pytest.raises(TypeError):
            manager.register_cache(*arguments)
    with pytest.raises(TypeError):
        manager.register_blocks_cache(desc, [at], request(1))
    assert manager.register_cache(v2.CacheDesc(1, [1] * 31, byte), [at]).cache_id == 1


def test_allocating_needs_a_pool_for_the_placement():
    engine = v2.LLMDataDist(v2.LLMRole.MIX, 1)
    engine.init({"llm.EnableCacheManager": "1", "llm.HostMemPoolConfig": '{"memory_size": 131072}'})
    manager = engine.cache_manager
    with fails(INVALID, "mem_pool_cfg"):
        manager.allocate_cache(describe(SHAPE))
    with fails(INVALID):
        manager.allocate_cache(describe((0, 1, 1), HOST))
    manager.allocate_cache(describe((2, 1, 1), HOST))
    with fails(FULL):  # A page is 64 KiB unless the pool says otherwise.
        manager.allocate_cache(describe((1, 1, 1), HOST))


def test_a_pool_fills_and_empties(here):
    own = here(1, mem_pool_cfg=pool(8))
    quarters = [own.allocate((1, 1, PAGE + 1)) for _ in range(4)]
    with fails(FULL, "device pool"):
        own.allocate((1, 1, 1))
    own.allocate(WHOLE_POOL, placement=HOST)
    own.deallocate_cache(quarters[0])
    own.deallocate_cache(quarters[2])
    for too_much in ((1, 1, 3 * PAGE), (5, 1, 1)):
        with fails(FULL):
            own.allocate(too_much)
    own.deallocate_cache(own.allocate((4, 1, PAGE)))
    for kept in quarters[1::2]:
        check(own, kept)
        own.deallocate_cache(kept)
    own.cache_manager.allocate_cache(describe((1, 1, 8 * PAGE)))
    gc.collect()
    with fails(FULL):
        own.allocate((1, 1, 1))


def test_allocating_refuses_keys_that_are_taken(here):
    own = here(1)
    own.allocate(SHAPE, [request(1), prefix(1), request(1, model=1)])
    own.register(SHAPE, [request(2)])
    own.allocate_blocks(SHAPE, BlocksCacheKey(1))
    for keys in (
        [request(3), request(1)],
        [CacheKey(9, 2)],
        [prefix(1)],
        [request(3), request(3)],
        [request(number) for number in range(3, 7)],
    ):
        with fails(INVALID):
            own.allocate(SHAPE, keys)
    with fails(INVALID):
        own.allocate_blocks(SHAPE, BlocksCacheKey(9))
    assert own.allocate(SHAPE, [request(3)]).id == 4


def test_key_i_names_row_i_and_placeholders_skip_rows(linked, direct):
    peer, own = linked(direct)
    keys = [request(MAX), request(MAX), CacheKey(55, 7), request(7, model=1), prefix(7)]
    source = peer.allocate((4, 5, 96), keys)
    for key, row in ((request(7), 2), (request(7, model=1), 3), (prefix(7), 4)):
        check_row(own, key, source, row)
    check_gone(own, request(8))
    for ambiguous in (request(MAX), CacheKey(1, 7, 0, 7)):
        with fails(INVALID, "exactly one"):
            check_row(own, ambiguous, source, 0)


def test_a_request_mode_pull_consumes_its_key_only(linked):
    peer, own = linked(direct=False)
    source = peer.allocate(SHAPE, [request(0), request(1), request(2)])
    with fails(INVALID):  # A pull that fails consumes nothing.
        own.pull_cache(request(0), own.register((2, 1, 96)))
    check_row(own, request(0), source, 0)
    check_gone(own, request(0))
    for _ in range(2):
        check_row(own, CacheKeyByIdAndIndex(1, source.id, 1), source, 1)
    check_gone(own, request(1))
    check_row(own, request(2), source, 2)
    check_row(own, request(0), peer.allocate(SHAPE, [request(0)]), 0)


def test_layer_wise_pulls_count_towards_each_key_apart(linked):
    peer, own = linked(direct=False)
    source, target = peer.allocate(SHAPE, [request(0), request(1)]), own.register(SHAPE)

    def pull(row, layer):
        layers = range(layer, layer + 1)
        own.pull_cache(request(row), target, row, src_layer_range=layers, dst_layer_range=layers)

    for row, layer in ((0, 0), (0, 0), (1, 1), (0, 1)):
        pull(row, layer)
    check_gone(own, request(0))
    pull(1, 0)
    check_gone(own, request(1))
    check(own, target, (np.s_[:, :2], source.before[:, :2]))


def test_keys_that_are_never_consumed(linked, direct):
    peer, own = linked(direct)
    lasting = [(prefix(1), peer.allocate), (request(1), peer.register)]
    if direct:
        lasting.append((request(2), peer.allocate))
    for key, make in lasting:
        source = make(SHAPE, [key])
        for each in (key, CacheKeyByIdAndIndex(1, source.id), key):
            check_row(own, each, source, 0)
    source, target = peer.allocate_blocks(SHAPE, BlocksCacheKey(1)), own.register_blocks(SHAPE)
    for block in range(3):
        own.pull_blocks(BlocksCacheKey(1), target, [block], [block])
    check(own, target, (..., source.before))


def test_a_deallocated_cache_lives_until_its_keys_are_gone(linked):
    peer, own = linked(direct=False)
    source = peer.allocate(WHOLE_POOL, [request(0), prefix(0), request(2)])
    peer.deallocate_cache(source)
    check_row(own, request(0), source, 0)
    peer.remove_cache_key(prefix(0))
    check_gone(own, prefix(0))
    with fails(FULL):
        peer.allocate(SHAPE)
    check_row(own, request(2), source, 2)
    check_gone(own, CacheKeyByIdAndIndex(1, source.id), WHOLE_POOL)
    peer.allocate(WHOLE_POOL)


def test_a_cache_without_keys_lives_until_it_is_deallocated(linked):
    peer, own = linked(direct=False)
    source = peer.allocate(WHOLE_POOL, [request(0)])
    for _ in range(2):
        peer.remove_cache_key(request(0))
    check_gone(own, request(0))
    check_row(own, CacheKeyByIdAndIndex(1, source.id), source, 0)
    peer.deallocate_cache(source)
    blocks = peer.allocate_blocks(WHOLE_POOL, BlocksCacheKey(1))
    peer.deallocate_blocks_cache(blocks)
    check_gone(own, BlocksCacheKey(1))
    peer.allocate_blocks(WHOLE_POOL, BlocksCacheKey(1))


def test_a_row_key_stays_with_the_first_registered_cache(linked):
    peer, own = linked(direct=False)
    first = peer.register(SHAPE, [request(0)])
    second = peer.register(SHAPE, [request(0), request(1)])
    peer.remove_cache_key(request(0))
    check_row(own, request(1), second, 1)
    peer.unregister_cache(second.id)
    check_gone(own, request(1))
    check_row(own, request(0), first, 0)


def test_a_reader_sees_every_change_to_the_peers_caches(linked, direct):
    peer, own = linked(direct)
    key, sources = BlocksCacheKey(1), []
    check_gone(own, key)
    for shape in (SHAPE, SHAPE, (2, 5, 32)):  # A blocks key moves to the newest cache.
        sources.append(peer.register_blocks(shape, key))
        if len(sources) == 3:
            peer.unregister_cache(sources[0].id)
        target = own.register_blocks(shape)
        own.pull_blocks(key, target, [2], [0])
        check(own, target, (np.s_[:, 0], sources[-1].before[:, 2]))
    peer.unregister_cache(sources[-1].id)
    check_gone(own, key)


def test_remap_puts_pages_back(here, server):
    peer, own = server(1), here(2)
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    view, shape = np.frombuffer(memory, np.uint8), (1, 2, mmap.PAGESIZE)
    cache = own.cache_manager.register_blocks_cache(describe(shape), [view.ctypes.data])
    info = v2.MemInfo(DEVICE_MEMORY, view.ctypes.data, len(memory))
    with fails(Code.LLM_NOT_YET_LINK):
        own.remap_registered_memory(info)
    assert own.link_clusters([peer.info]) == LINKED
    memory.madvise(mmap.MADV_DONTNEED)
    own.remap_registered_memory(info)
    source = peer.register_blocks(shape, BlocksCacheKey(1))
    own.pull_blocks(BlocksCacheKey(1), cache, [0, 1], [0, 1])
    own.remap_registered_memory([info, info])
    assert view.tobytes() == source.before.tobytes()
    for bad in (
        [],
        "memory",
        [info, None],
        v2.MemInfo(v2.Memtype.MEM_TYPE_HOST, info.addr, 1),
        v2.MemInfo(DEVICE_MEMORY, 0, 1),
        v2.MemInfo(DEVICE_MEMORY, info.addr, 0),
        v2.MemInfo(DEVICE_MEMORY, 8, 8),
    ):
        with fails(INVALID):
            own.remap_registered_memory(bad)
