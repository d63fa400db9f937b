"""Random operations on two processes, against plain arrays and dicts."""

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from datadist import v2
from tests.datadist.cann.hosts import (
    DEVICE,
    HOST,
    INVALID,
    LINKED,
    MAX,
    MISSING,
    Code,
    Handle,
    fails,
    pool,
)

STEPS, POOL_PAGES = 600, 2048
TENSORS, ROWS = 4, 4
STRIDES = (24, 24, 24, 40)


@dataclass(eq=False)
class Cache:
    handle: Handle
    data: np.ndarray
    blocks: bool
    allocated: bool
    placement: v2.Placement
    held: bool = True

    @property
    def stride(self):
        return self.data.shape[2]


@dataclass
class Binding:
    cache: Cache
    row: int
    unread: set[int]


class Side:
    def __init__(self, cluster_id, host):
        self.id, self.host = cluster_id, host
        self.caches, self.rows, self.blocks = [], {}, {}

    def held(self, blocks=None):
        return [each for each in self.caches if each.held and blocks in (None, each.blocks)]

    def forget_freed(self):
        keyed = {binding.cache for binding in self.rows.values()}
        self.caches = [each for each in self.caches if each.held or each in keyed]

    def key(self, name):
        kind, number = name
        return (
            v2.CacheKey(self.id, number)
            if kind == "request"
            else v2.CacheKey(self.id, MAX, 0, number)
        )


class Model:
    """Each operation returns its outcome, or None if the caches that it needs do not exist."""

    def __init__(self, seed, direct):
        self.random, self.direct = random.Random(seed), direct

    def pick(self, choices):
        return self.random.choice(choices) if choices else None

    def name(self):
        return self.pick(["request", "request", "prefix"]), self.random.randrange(5)

    def some_blocks(self):
        count = self.random.randint(1, ROWS)
        return self.random.choices(range(ROWS), k=count), self.random.sample(range(ROWS), count)

    def some_layers(self):
        if self.random.random() < 0.5:
            return {}, np.s_[:], np.s_[:]
        first, second = self.random.randrange(2), self.random.randrange(2)
        given = {
            "src_layer_range": range(first, first + 1),
            "dst_layer_range": range(second, second + 1),
        }
        return given, np.s_[2 * first : 2 * first + 2], np.s_[2 * second : 2 * second + 2]

    def expect(self, code, method, *args, **kwargs):
        if code is None:
            method(*args, **kwargs)
            return "done"
        with fails(code):
            method(*args, **kwargs)
        return "refused"

    def pull_refusal(self, source, target):
        if not self.direct and source.placement == target.placement == HOST:
            return Code.LLM_FEATURE_NOT_ENABLED
        return None

    def make(self, own, peer):
        if len(own.held()) >= 8:
            return None
        blocks, allocated = self.random.random() < 0.5, self.random.random() < 0.6
        shape, placement = (TENSORS, ROWS, self.pick(STRIDES)), self.pick([HOST, DEVICE])
        model, names = self.random.randrange(3), [self.name() for _ in range(self.pick([0, 1, 2]))]
        keys = v2.BlocksCacheKey(own.id, model) if blocks else [own.key(name) for name in names]
        method = getattr(own.host, ("allocate" if allocated else "register") + "_blocks" * blocks)
        taken = model in own.blocks if blocks else len(set(names) - set(own.rows)) < len(names)
        if allocated and taken:
            return self.expect(INVALID, method, shape, keys, placement)
        handle = method(
            shape, keys, placement, **({} if allocated else {"remote_accessible": True})
        )
        own.caches.append(
            cache := Cache(handle, handle.before.copy(), blocks, allocated, placement)
        )
        if blocks:
            own.blocks[model] = cache
        else:
            for row, name in enumerate(names):
                own.rows.setdefault(name, Binding(cache, row, set(range(TENSORS))))
        return "done"

    def drop(self, own, peer):
        return self.give_up(own, self.pick(own.held())) if len(own.held()) > 4 else None

    def give_up(self, own, cache):
        cache.held = False
        own.blocks = {model: each for model, each in own.blocks.items() if each is not cache}
        if not cache.allocated:
            own.host.unregister_cache(cache.handle.id)
            own.rows = {name: each for name, each in own.rows.items() if each.cache is not cache}
        elif cache.blocks:
            own.host.deallocate_blocks_cache(cache.handle)
        else:
            own.host.deallocate_cache(cache.handle)
        return "done"

    def remove_key(self, own, peer, name=None):
        name = name or self.name()
        own.host.remove_cache_key(own.key(name))
        if name in own.rows and own.rows[name].cache.allocated:
            del own.rows[name]
        return "done"

    def pull_row(self, own, peer):
        target, (layers, theirs, ours) = self.pick(own.held(False)), self.some_layers()
        if not target or not peer.caches:
            return None
        if self.direct or self.random.random() < 0.3:
            source, row = self.pick(peer.caches), self.random.randrange(ROWS)
            key = v2.CacheKeyByIdAndIndex(peer.id, source.handle.id, row)
        else:
            key = peer.key(name := self.name())
            if name not in peer.rows:
                return self.expect(MISSING, own.host.pull_cache, key, target.handle)
            source, row = peer.rows[name].cache, peer.rows[name].row
        into, size = self.random.randrange(ROWS), self.pick([-1, 5, 24, 30])
        moved = target.stride if size == -1 else size
        code = self.pull_refusal(source, target)
        if moved > min(source.stride, target.stride):
            if code:  # Either may be reported.
                return None
            code = INVALID
        if code is None:
            target.data[ours, into, :moved] = source.data[theirs, row, :moved]
            self.consume(peer, source, row, range(TENSORS)[theirs])
        return self.expect(code, own.host.pull_cache, key, target.handle, into, size, **layers)

    def consume(self, peer, source, row, tensors):
        for name, binding in list(peer.rows.items()):
            spends = source.allocated and name[0] == "request" and not self.direct
            if spends and (binding.cache, binding.row) == (source, row):
                binding.unread -= set(tensors)
                if not binding.unread:
                    del peer.rows[name]

    def move_blocks(self, own, peer):
        near, model = self.pick(own.held(True)), self.random.randrange(3)
        if not near:
            return None
        pushes, far = self.direct and self.random.random() < 0.5, peer.blocks.get(model)
        method = own.host.push_blocks if pushes else own.host.pull_blocks
        (sources, targets), (layers, out_of, into) = self.some_blocks(), self.some_layers()
        code = self.pull_refusal(far, near) if far else MISSING
        if code is None and far.stride != near.stride:
            code = INVALID
        if code is None:
            source, target = (near, far) if pushes else (far, near)
            target.data[into, targets] = source.data[out_of, sources]
        key = v2.BlocksCacheKey(peer.id, model)
        return self.expect(code, method, key, near.handle, sources, targets, **layers)

    def push_row(self, own, peer):
        sources = [each for each in own.held(False) if self.direct or each.placement == DEVICE]
        source, target = self.pick(sources), self.pick(peer.caches)
        if not source or not target or source.stride > target.stride:
            return None
        row, into = self.random.randrange(ROWS), self.random.randrange(ROWS)
        target.data[:, into, : source.stride] = source.data[:, row]
        if self.direct:
            key = v2.CacheKeyByIdAndIndex(peer.id, target.handle.id, into)
            return self.expect(None, own.host.push_cache, key, source.handle, row)
        addresses = [address + into * target.stride for address in target.handle.addrs]
        config = v2.TransferConfig(peer.id, addresses, None, row)
        assert own.host.send_layers(source.handle, [config]) == LINKED
        return "done"

    def copy_row(self, own, peer):
        source, target = self.pick(own.held(False)), self.pick(own.held(False))
        if not source:
            return None
        row, into = self.random.randrange(ROWS), self.random.randrange(ROWS)
        offset, size = self.random.randrange(20), self.random.randint(1, 16)
        fits, span = (
            offset + size <= min(source.stride, target.stride),
            np.s_[offset : offset + size],
        )
        if fits:
            target.data[:, into, span] = source.data[:, row, span]
        arguments = (target.handle, source.handle, into, row, offset, size)
        return self.expect(None if fits else INVALID, own.host.copy_cache, *arguments)

    def copy_blocks(self, own, peer):
        if not (cache := self.pick(own.held(True))):
            return None
        moves = {block: self.some_blocks()[0] for block in self.some_blocks()[1]}
        for block, targets in moves.items():
            for target in targets:
                cache.data[:, target] = cache.data[:, block]
        return self.expect(None, own.host.copy_blocks, cache.handle, moves)

    def swap(self, own, peer):
        source, target = self.pick(own.held(True)), self.pick(own.held(True))
        if not source:
            return None
        targets, sources = self.some_blocks()
        pairs = dict(zip(sources, targets, strict=True))
        fits = source.placement != target.placement and source.stride == target.stride
        for block, into in pairs.items() if fits else ():
            target.data[:, into] = source.data[:, block]
        arguments = (source.handle, target.handle, pairs)
        return self.expect(None if fits else INVALID, own.host.swap_blocks, *arguments)


OPERATIONS = {
    "make": 3, "drop": 1, "remove_key": 1, "pull_row": 4, "move_blocks": 3,
    "push_row": 2, "copy_row": 1, "copy_blocks": 1, "swap": 2,
}  # fmt: skip


@pytest.mark.parametrize("seed", range(2))
def test_memory_and_keys_follow_the_model(linked, direct, seed):
    hosts = linked(direct, mem_pool_cfg=pool(POOL_PAGES), host_mem_pool_cfg=pool(POOL_PAGES))
    sides, model, seen = [Side(1, hosts[0]), Side(2, hosts[1])], Model(seed, direct), Counter()
    for step in range(STEPS):
        [name] = model.random.choices(list(OPERATIONS), list(OPERATIONS.values()))
        seen[name, getattr(model, name)(*model.random.sample(sides, 2))] += 1
        for side in sides:
            side.forget_freed()
            handles = [cache.handle for cache in side.caches]
            found = side.host.read_all(handles)
            for cache, data in zip(side.caches, found, strict=True):
                assert data.tobytes() == cache.data.tobytes(), (
                    step,
                    name,
                    side.id,
                    cache.handle.id,
                )
    assert all(seen[name, "done"] for name in OPERATIONS), seen

    for side in sides:  # Nothing has leaked from the pools.
        for cache in side.held():
            model.give_up(side, cache)
        for name in list(side.rows):
            model.remove_key(side, None, name)
        for placement in (HOST, DEVICE):
            side.host.allocate((1, POOL_PAGES, 1024), [], placement)
