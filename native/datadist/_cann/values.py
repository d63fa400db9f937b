"""The engine's descriptions of caches and keys, in the binding's tuple layouts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from datadist._convert import invalid

NO_ID = (1 << 64) - 1
HOST, DEVICE = 0, 1
MAX_DIMS = 31
MAX_TENSORS = 4096

# By the numbers of CANN's ge::DataType.
ELEMENT_BYTES = {
    0: 4,
    1: 2,
    2: 1,
    3: 4,
    4: 1,
    6: 2,
    7: 2,
    8: 4,
    9: 8,
    10: 8,
    11: 8,
    12: 1,
    13: 16,
    27: 2,
}


def tensor_bytes(shape: Sequence[int], dtype: int) -> int:
    """-1 for a dimension below 1, an unknown type, or a size past 63 bits."""
    if dtype not in ELEMENT_BYTES or any(dim <= 0 for dim in shape):
        return -1
    size = math.prod(shape) * ELEMENT_BYTES[dtype]
    return size if size < 1 << 63 else -1


def tensors_of(layers: range, per_layer: int) -> list[int]:
    if per_layer <= 0:
        raise invalid(f"tensor_num_per_layer must be above 0, not {per_layer}")
    if layers.stop * per_layer > MAX_TENSORS:
        raise invalid(
            f"layer {layers.stop - 1} is outside any cache: one has at most {MAX_TENSORS} tensors"
        )
    return list(range(layers.start * per_layer, layers.stop * per_layer))


class Desc(NamedTuple):
    num_tensors: int
    dtype: int
    seq_len_dim_index: int
    shape: Sequence[int]
    placement: int
    is_blocks: bool

    def checked_tensor_bytes(self) -> int:
        if self.placement not in (HOST, DEVICE):
            raise invalid(f"placement {self.placement} is neither HOST (0) nor DEVICE (1)")
        if self.dtype not in ELEMENT_BYTES:
            raise invalid(f"{self.dtype} is not a DataType")
        if not 1 <= len(self.shape) <= MAX_DIMS:
            raise invalid(f"a shape needs 1 to {MAX_DIMS} dimensions, not {len(self.shape)}")
        size = tensor_bytes(self.shape, self.dtype)
        if size < 0:
            raise invalid(f"shape {list(self.shape)} must be positive and below 2^63 bytes")
        return size


class Key(NamedTuple):
    cluster_id: int
    cache_id: int
    batch_index: int
    req_id: int
    prefix_id: int
    model_id: int
    is_blocks: bool

    def bound_name(self) -> str | None:
        """The name under which an owner shares what this key names. None skips a row."""
        if self.prefix_id != NO_ID:
            return f"prefix {self.prefix_id} of model {self.model_id}"
        if self.req_id != NO_ID:
            return f"request {self.req_id} of model {self.model_id}"
        return blocks_name(self.model_id) if self.is_blocks else None

    def pulled_name(self) -> str:
        if self.cache_id != -1:
            return cache_name(self.cache_id)
        name = self.bound_name()
        if name is None or (self.req_id != NO_ID and self.prefix_id != NO_ID):
            raise invalid("a key must set a cache id, or exactly one of req_id and prefix_id")
        return name


def cache_name(cache_id: int) -> str:
    return f"cache {cache_id}"


def blocks_name(model_id: int) -> str:
    return f"blocks of model {model_id}"


def endpoint_name(cluster_id: int) -> str:
    return f"cluster {cluster_id}"


class Traits(NamedTuple):
    """What a peer must know of a cache. It travels as the note of each of its shares."""

    placement: int
    is_blocks: int
    remote_accessible: int
    allocated: int
