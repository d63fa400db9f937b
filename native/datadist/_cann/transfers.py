"""Pulls and pushes: turns rows, blocks and tensors into the core's selections."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from datadist._cann.caches import Cache, Caches
from datadist._cann.comms import Comms
from datadist._cann.options import MAX_SECONDS, Options, seconds
from datadist._cann.remote import (
    MAX_REMEMBERED,
    PERHAPS_STALE,
    RemoteCache,
    RemoteCaches,
    time_left,
)
from datadist._cann.values import HOST, Key, endpoint_name
from datadist._convert import indices, invalid
from datadist.endpoint import Endpoint, Region
from datadist.status import DataDistError, Status
from datadist.values import Blocks, Selection, Share


class Part(NamedTuple):
    """One side of a transfer: `blocks`, or with none, `row`; of `tensors`, or with none, of all."""

    row: int = 0
    blocks: Blocks = ()
    tensors: Sequence[int] = ()


class Transfers:
    def __init__(self, endpoint: Endpoint, caches: Caches, comms: Comms, options: Options) -> None:
        self._endpoint, self._caches, self._comms = endpoint, caches, comms
        self._name, self._remote = endpoint.name, RemoteCaches(endpoint)
        self._direct, self._timeout = options.direct, seconds(options.timeout_ms)
        self._proven: dict[tuple[Key, int], tuple[Share, Region]] = {}

    def pull_again(self, key: Key, blocks: Blocks, cache_id: int, slots: Blocks) -> bool:
        """Pull whole blocks between two caches that have passed `pull`'s checks before.

        Those checks are a third of a small pull's time. False leaves it to `pull`, which looks the
        cache up again or names the mistake.
        """
        proven = self._proven.get((key, cache_id))
        if proven is None:
            return False
        theirs: Any = (blocks, (), 0, 0)  # Selections, at a tenth of the constructor's cost.
        ours: Any = (slots, (), 0, 0)
        try:
            self._endpoint.read(proven[0], theirs, proven[1], ours, timeout=self._timeout)
        except DataDistError as error:
            self._proven.pop((key, cache_id), None)
            if error.status in (*PERHAPS_STALE, Status.LLM_NOT_YET_LINK):
                return False
            raise _pull_failure(key, error) from None
        return True

    def pull(self, key: Key, source: Part, cache_id: int, target: Part, size: int = -1) -> None:
        """`size` is the bytes per tensor of a row, or -1 for all that fit."""
        peer = endpoint_name(key.cluster_id)
        if peer == self._name:
            raise invalid(f"{peer} is this process; copy within it with copy_cache or copy_blocks")
        cache, name = self._caches[cache_id], key.pulled_name()
        by_block = _check_parts(source, target)
        if key.is_blocks != by_block:
            raise invalid("source blocks need a blocks key, and a blocks key needs source blocks")
        if size != -1 and ((room := max(len(target.blocks), 1) * cache.stride) < size or size < 1):
            raise invalid(f"size must be -1 or between 1 and {room}, not {size}")
        self._check_local(cache, target)

        def read(remote: RemoteCache, timeout: float) -> None:
            self._check_readable(cache, remote)
            if by_block:
                theirs, ours = (
                    Selection(source.blocks, source.tensors),
                    Selection(target.blocks, target.tensors),
                )
            else:
                row = self._source_row(key, remote)
                theirs, ours = _from_row(
                    row, remote.share.block_bytes, source, cache.stride, target, size
                )
            take = not (self._direct or by_block) and bool(remote.traits.allocated)
            self._endpoint.read(
                remote.share,
                theirs,
                cache.region,
                ours,
                timeout=timeout,
                take=take,
                block_for_block=by_block,
            )
            if by_block:
                if len(self._proven) >= MAX_REMEMBERED:
                    self._proven.clear()
                self._proven[key, cache_id] = remote.share, cache.region

        try:
            self._comms.check_ready(peer)
            self._remote.use(peer, name, self._timeout, read)
        except DataDistError as error:
            _check_blocks(cache, target.blocks)  # A bad argument comes before a missing link.
            raise _pull_failure(key, error) from None

    def push(
        self,
        cache_id: int,
        source: Part,
        cluster_id: int,
        name: str,
        target: Part,
        block_bytes: int = 0,
        layers: int = 1,
    ) -> None:
        """Into the cache that the peer shares as `name`. A row cut into blocks needs their size."""
        peer, cache = self._prepare_push(cache_id, source, cluster_id, target, block_bytes)

        def write(remote: RemoteCache, timeout: float) -> None:
            self._write(cache, source, remote, target, block_bytes, 0, timeout)

        try:
            self._remote.use(peer, name, min(self._timeout * layers, MAX_SECONDS), write)
        except DataDistError as error:
            raise DataDistError(
                error.status, f"cannot push to {name} on {peer}: {error.message}"
            ) from None

    def push_to_addresses(
        self,
        cache_id: int,
        source: Part,
        cluster_id: int,
        addresses: Sequence[int],
        blocks: Sequence[int],
        block_bytes: int,
    ) -> None:
        """Each of `source.tensors` to an address, which must lie in a cache of the peer."""
        peer, cache = self._prepare_push(
            cache_id, source, cluster_id, Part(blocks=blocks), block_bytes
        )
        if len(addresses) != len(source.tensors):
            raise invalid(
                f"{len(source.tensors)} tensors need as many addresses, not {len(addresses)}"
            )
        deadline = time.monotonic() + self._timeout
        wanted = (block_bytes or cache.stride) if len(blocks) else None
        places = [self._place(peer, each, cache.stride, wanted, deadline) for each in addresses]
        for tensor, (remote, plane, offset) in zip(source.tensors, places, strict=True):
            first, skip = divmod(offset, remote.share.block_bytes)
            target = Part(first, [first + block for block in blocks], (plane,))
            one = source._replace(tensors=(tensor,))
            self._write(cache, one, remote, target, block_bytes, skip, time_left(deadline))

    def _check_local(self, cache: Cache, part: Part) -> None:
        if self._direct and not cache.traits.remote_accessible:
            raise invalid(f"cache {cache.id} was not registered with remote_accessible=True")
        if part.tensors and max(part.tensors) >= len(cache.addresses):
            raise invalid(
                f"tensor {max(part.tensors)} is outside the {len(cache.addresses)} of the cache"
            )
        if not len(part.blocks):
            cache.check_row(part.row)

    def _check_readable(self, cache: Cache, remote: RemoteCache) -> None:
        if self._direct:
            if not remote.traits.remote_accessible:
                raise invalid("it was not registered with remote_accessible=True")
        elif cache.traits.placement == remote.traits.placement == HOST:
            message = "a pull from host to host needs enable_remote_cache_accessible"
            raise DataDistError(Status.LLM_FEATURE_NOT_ENABLED, message)

    def _source_row(self, key: Key, remote: RemoteCache) -> int:
        row = key.batch_index if remote.share.block is None else remote.share.block
        if row >= remote.share.num_blocks:
            status = Status.LLM_PARAM_INVALID if self._direct else Status.LLM_KV_CACHE_NOT_EXIST
            raise DataDistError(
                status, f"batch index {row} is outside its {remote.share.num_blocks} rows"
            )
        return row

    def _prepare_push(
        self, cache_id: int, source: Part, cluster_id: int, target: Part, block_bytes: int
    ) -> tuple[str, Cache]:
        peer, cache = endpoint_name(cluster_id), self._caches[cache_id]
        if not _check_parts(source, target) and len(target.blocks) and not block_bytes:
            raise invalid("cutting a row into blocks needs the size of the destination's blocks")
        self._check_local(cache, source)
        self._comms.check_ready(peer)
        return peer, cache

    def _place(
        self, peer: str, address: int, row_bytes: int, block_bytes: int | None, deadline: float
    ) -> tuple[RemoteCache, int, int]:
        """One pool may be registered under several shapes, so take a shape that fits."""
        sizes = set()
        for place in self._endpoint.locate(peer, address, timeout=time_left(deadline)):
            remote = self._remote.find(peer, place.name, deadline)
            stride = remote.share.block_bytes
            skip = place.offset % stride
            if (stride, skip) == (block_bytes, 0) if block_bytes else skip + row_bytes <= stride:
                return remote, place.plane, place.offset
            sizes.add(stride)
        if not sizes:
            raise invalid(f"address {address:#x} is in no remote-accessible cache of {peer}")
        need = f"a block of {block_bytes} bytes" if block_bytes else f"room for {row_bytes} bytes"
        raise invalid(
            f"address {address:#x} does not start {need}: the strides there are {sorted(sizes)}"
        )

    def _write(
        self,
        cache: Cache,
        source: Part,
        remote: RemoteCache,
        target: Part,
        block_bytes: int,
        skip: int,
        timeout: float,
    ) -> None:
        stride, by_block = remote.share.block_bytes, len(source.blocks) > 0
        if not remote.traits.remote_accessible:
            raise invalid("it was not registered with remote_accessible=True")
        if len(target.blocks) and block_bytes not in (0, stride):
            raise invalid(f"its blocks have {stride} bytes, not {block_bytes}")
        if by_block:
            ours, theirs = (
                Selection(source.blocks, source.tensors),
                Selection(target.blocks, target.tensors),
            )
        else:
            size = -1 if len(target.blocks) else cache.stride
            ours, theirs = _from_row(source.row, cache.stride, source, stride, target, size)
        self._endpoint.write(
            remote.share,
            theirs._replace(skip=skip),
            cache.region,
            ours,
            timeout=timeout,
            block_for_block=by_block,
        )


def _pull_failure(key: Key, error: DataDistError) -> DataDistError:
    what = f"{key.pulled_name()} from {endpoint_name(key.cluster_id)}"
    return DataDistError(error.status, f"cannot pull {what}: {error.message}")


def _check_parts(source: Part, target: Part) -> bool:
    """Whether the transfer goes block by block."""
    count = len(source.blocks)
    if count and count != len(target.blocks):
        raise invalid(
            f"{count} source blocks need as many destination blocks, not {len(target.blocks)}"
        )
    if source.tensors and target.tensors and len(source.tensors) != len(target.tensors):
        raise invalid(f"{len(source.tensors)} source tensors cannot fill {len(target.tensors)}")
    return count > 0


def _check_blocks(cache: Cache, blocks: Blocks) -> None:
    listed = np.sort(indices(blocks, "block").view(np.uint64))
    if listed.size and listed[-1] >= cache.rows:
        raise invalid(f"block {listed[-1]} is outside the {cache.rows} blocks of cache {cache.id}")
    if (twins := listed[1:][listed[1:] == listed[:-1]]).size:
        raise invalid(f"destination block {twins[0]} is listed twice")


def _from_row(
    row: int, source_stride: int, source: Part, target_stride: int, target: Part, size: int
) -> tuple[Selection, Selection]:
    """A row goes into a row, or piece by piece into blocks. The last may stay part empty."""
    count = len(target.blocks)
    room = max(count, 1) * target_stride
    if size == -1:
        size = min(room, source_stride) if count else room
    if size > min(room, source_stride):
        raise invalid(
            f"{size} bytes do not fit both a source of {source_stride} and a destination of {room}"
        )
    if count and size <= room - target_stride:
        raise invalid(
            f"{size} bytes of a row do not reach the last of {count} blocks of {target_stride}"
        )
    blocks = target.blocks if count else (target.row,)
    return Selection((row,), source.tensors, 0, size), Selection(blocks, target.tensors, 0, size)
