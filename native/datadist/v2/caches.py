"""Descriptions of caches, and handles on them."""

from collections.abc import Sequence
from enum import IntEnum

from datadist._cann.values import Desc
from datadist.v2 import _checks
from datadist.v2.data_type import DataType
from datadist.v2.status import translated


class Placement(IntEnum):
    HOST = 0
    DEVICE = 1


class Memtype(IntEnum):
    MEM_TYPE_DEVICE = 0
    MEM_TYPE_HOST = 1


class MemInfo:
    def __init__(self, mem_type: Memtype, addr: int, size: int) -> None:
        self.mem_type, self.addr, self.size = mem_type, addr, size

    def __repr__(self) -> str:
        return f"MemInfo({self.mem_type!r}, {self.addr!r}, {self.size!r})"


class CacheDesc:
    """`num_tensors` tensors of one shape. Transfers split each on its first dimension."""

    def __init__(
        self,
        num_tensors: int,
        shape: Sequence[int],
        data_type: DataType,
        placement: Placement = Placement.DEVICE,
        batch_dim_index: int = 0,
        seq_len_dim_index: int = -1,
        kv_tensor_format: str | None = None,
    ) -> None:
        self.num_tensors = _checks.u32("num_tensors", num_tensors)
        self.shape = _checks.each("shape", shape, _checks.i64)
        self.data_type = _checks.instance("data_type", data_type, DataType)
        self.placement = _checks.instance("placement", placement, Placement)
        self.batch_dim = self._dimension("batch_dim_index", batch_dim_index, lowest=0)
        self.seq_len_dim_index = self._dimension("seq_len_dim_index", seq_len_dim_index, lowest=-1)
        if kv_tensor_format is not None:
            _checks.instance("kv_tensor_format", kv_tensor_format, str)
        self.kv_tensor_format = kv_tensor_format

    @property
    def batch_size(self) -> int:
        return self.shape[self.batch_dim]

    @property
    def size(self) -> int:
        """The bytes of one tensor."""
        with translated:
            return self._desc(is_blocks=False).checked_tensor_bytes()

    def update_dim(self, dim_index: int, dim_value: int) -> None:
        index = self._dimension("dim_index", dim_index, lowest=0)
        _checks.rule(
            _checks.i64("dim_value", dim_value) > 0, f"dim_value must be above 0, not {dim_value}"
        )
        self.shape[index] = dim_value

    def __repr__(self) -> str:
        kind = f"{self.data_type.name}, {self.placement.name}"
        return f"CacheDesc({self.num_tensors}, {self.shape}, {kind})"

    def _dimension(self, name: str, index: int, lowest: int) -> int:
        fits = lowest <= _checks.i32(name, index) < len(self.shape)
        _checks.rule(fits, f"{name} {index} is outside shape {self.shape}")
        return index

    def _desc(self, is_blocks: bool) -> Desc:
        return Desc(
            self.num_tensors,
            self.data_type,
            self.seq_len_dim_index,
            tuple(self.shape),
            self.placement,
            is_blocks,
        )


class Cache:
    """A handle. Dropping it frees nothing."""

    def __init__(
        self, cache_id: int, cache_desc: CacheDesc, tensor_addrs: list[int], is_blocks_cache: bool
    ) -> None:
        self.cache_id, self.cache_desc = cache_id, cache_desc
        self.tensor_addrs, self.is_blocks_cache = tensor_addrs, is_blocks_cache
        self._desc = cache_desc._desc(is_blocks_cache)  # The caller may change or reuse theirs.
        self._manager: object = None

    @classmethod
    def create_cpu_cache(cls, cache_desc: CacheDesc, addrs: Sequence[int]) -> "Cache":
        """A blocks cache in host memory that is not registered, for `swap_blocks`."""
        _checks.instance("cache_desc", cache_desc, CacheDesc)
        addresses = _checks.each("addrs", addrs, _checks.u64)
        _checks.rule(cache_desc.placement is Placement.HOST, "a CPU cache needs Placement.HOST")
        count = cache_desc.num_tensors
        _checks.rule(
            len(addresses) == count, f"{count} tensors need as many addresses, not {len(addresses)}"
        )
        return cls(-1, cache_desc, addresses, is_blocks_cache=True)

    def __repr__(self) -> str:
        return f"Cache({self.cache_id}, {self.cache_desc}, is_blocks_cache={self.is_blocks_cache})"


# Programs import the first interface's handle for their annotations, though they never make one.
KvCache = Cache
