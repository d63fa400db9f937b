"""The three ways to name a peer's cache."""

from typing import Any

from datadist._cann.values import NO_ID, Key
from datadist.v2 import _checks


def _bind(
    kind: str, names: tuple[str, ...], required: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Binds as Python does, but a mistake is LLM_PARAM_INVALID, and cluster_id has an alias."""
    _checks.rule(len(args) <= len(names), f"{kind} takes at most {len(names)} arguments")
    bound = dict(zip(names, args, strict=False))
    for given, value in kwargs.items():
        name = "cluster_id" if given == "prompt_cluster_id" else given
        _checks.rule(name in names, f"{kind} has no argument {given!r}")
        _checks.rule(name not in bound, f"{kind} got {name} twice")
        bound[name] = value
    for name in names[:required]:
        _checks.rule(name in bound, f"{kind} needs {name}")
    return {name: _checks.integer(name, value) for name, value in bound.items()}


class _AnyKey:
    _key: Key

    @property
    def cluster_id(self) -> int:
        return self._key.cluster_id

    @property
    def prompt_cluster_id(self) -> int:
        return self._key.cluster_id


class CacheKey(_AnyKey):
    """`CacheKey(cluster_id, req_id, model_id=0, prefix_id=2**64 - 1)` names one row."""

    def __init__(self, *args: int, **kwargs: int) -> None:
        given = _bind(
            "CacheKey", ("cluster_id", "req_id", "model_id", "prefix_id"), 2, args, kwargs
        )
        for name, value in given.items():
            _checks.u64(name, value)
        prefix_id, model_id = given.get("prefix_id", NO_ID), given.get("model_id", 0)
        self._key = Key(given["cluster_id"], -1, 0, given["req_id"], prefix_id, model_id, False)

    @property
    def req_id(self) -> int:
        return self._key.req_id

    @property
    def model_id(self) -> int:
        return self._key.model_id

    @property
    def prefix_id(self) -> int:
        return self._key.prefix_id

    def __repr__(self) -> str:
        return f"CacheKey({self.cluster_id}, {self.req_id}, {self.model_id}, {self.prefix_id})"


class BlocksCacheKey(_AnyKey):
    """`BlocksCacheKey(cluster_id, model_id=0)` names a blocks cache."""

    def __init__(self, *args: int, **kwargs: int) -> None:
        given = _bind("BlocksCacheKey", ("cluster_id", "model_id"), 1, args, kwargs)
        self._key = Key(given["cluster_id"], -1, 0, NO_ID, NO_ID, given.get("model_id", 0), True)

    @property
    def model_id(self) -> int:
        return self._key.model_id

    def __repr__(self) -> str:
        return f"BlocksCacheKey({self.cluster_id}, {self.model_id})"


class CacheKeyByIdAndIndex(_AnyKey):
    """Names a row by the id that its cache has on the peer."""

    def __init__(self, cluster_id: int, cache_id: int, batch_index: int = 0) -> None:
        self._key = Key(
            _checks.u64("cluster_id", cluster_id),
            _checks.i64("cache_id", cache_id),
            _checks.u32("batch_index", batch_index),
            NO_ID,
            NO_ID,
            0,
            False,
        )

    @property
    def cache_id(self) -> int:
        return self._key.cache_id

    @property
    def batch_index(self) -> int:
        return self._key.batch_index

    def __repr__(self) -> str:
        return f"CacheKeyByIdAndIndex({self.cluster_id}, {self.cache_id}, {self.batch_index})"
