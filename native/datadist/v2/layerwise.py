"""Pushing a cache layer by layer while it is being computed."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from datadist.status import DataDistError
from datadist.v2 import _checks
from datadist.v2._fields import checked, optional
from datadist.v2.keys import BlocksCacheKey, CacheKeyByIdAndIndex
from datadist.v2.status import LLMException, LLMStatusCode, as_llm_exception, invalid

log = logging.getLogger("datadist")


class LayerSynchronizer(ABC):
    @abstractmethod
    def synchronize_layer(self, layer_index: int, timeout_in_millis: int | None) -> bool:
        """Wait until the layer has been computed. False ends the transfer."""


def _layers(name: str, layers: range) -> range:
    _checks.rule(_checks.layer_range(name, layers), f"{name} is empty")
    return layers


def _addresses(name: str, addresses: Sequence[int]) -> Sequence[int]:
    return _checks.each(name, addresses, _checks.u64)


def _target_key(name: str, key: Any) -> BlocksCacheKey | CacheKeyByIdAndIndex:
    _checks.one_of(name, key, BlocksCacheKey, CacheKeyByIdAndIndex)
    return key  # type: ignore[no-any-return]


class TransferConfig:
    """A destination by address: two for each layer in the range, K then V."""

    dst_cluster_id = checked(_checks.u64)
    dst_addrs = checked(_addresses)
    src_layer_range = checked(optional(_layers))
    src_batch_index = checked(_checks.u32)

    def __init__(
        self,
        dst_cluster_id: int,
        dst_addrs: Sequence[int],
        src_layer_range: range | None = None,
        src_batch_index: int = 0,
    ) -> None:
        self.dst_cluster_id, self.dst_addrs = dst_cluster_id, dst_addrs
        self.src_layer_range, self.src_batch_index = src_layer_range, src_batch_index


class TransferWithCacheKeyConfig:
    """A destination by key. A range that is None means all layers of the source."""

    cache_key = checked(_target_key)
    src_layer_range = checked(optional(_layers))
    dst_layer_range = checked(optional(_layers))
    src_batch_index = checked(_checks.u32)

    def __init__(
        self,
        cache_key: BlocksCacheKey | CacheKeyByIdAndIndex,
        src_layer_range: range | None = None,
        dst_layer_range: range | None = None,
        src_batch_index: int = 0,
    ) -> None:
        self.cache_key, self.src_batch_index = cache_key, src_batch_index
        self.src_layer_range, self.dst_layer_range = src_layer_range, dst_layer_range
        self._check()

    def _check(self) -> None:
        source, target = self.src_layer_range, self.dst_layer_range
        if source and target and len(source) != len(target):
            raise invalid(f"the layer ranges {source} and {target} differ in length")
        if isinstance(self.cache_key, BlocksCacheKey) and self.src_batch_index != 0:
            raise invalid("src_batch_index must be 0 with a BlocksCacheKey")


class Destination(NamedTuple):
    layers: range
    push: Callable[[int], None]  # Takes a layer of the source.


class CacheTask:
    """A transfer under way. After a failure, `error` has the cause."""

    def __init__(
        self, synchronizer: LayerSynchronizer, destinations: Sequence[Destination]
    ) -> None:
        self.error: LLMException | None = None
        self._synchronizer, self._destinations = synchronizer, destinations
        self._results: list[LLMStatusCode | None] = [None] * len(destinations)
        # Not the thread's own state: Ctrl-C during a join marks a running thread as ended.
        self._done = threading.Event()
        threading.Thread(target=self._run, name="dd-layers", daemon=True).start()

    def synchronize(self, timeout_in_millis: int | None = None) -> LLMStatusCode:
        """The first failure, or success. LLM_TIMEOUT after the time given cancels nothing."""
        if not self._ended(timeout_in_millis):
            return LLMStatusCode.LLM_TIMEOUT
        return self.error.status_code if self.error else LLMStatusCode.LLM_SUCCESS

    def get_results(self, timeout_in_millis: int | None = None) -> list[LLMStatusCode | None]:
        """A code for each config, or None for one that was given up after another's failure."""
        pending = None if self._ended(timeout_in_millis) else LLMStatusCode.LLM_TIMEOUT
        return [pending if result is None else result for result in self._results]

    def _ended(self, milliseconds: int | None) -> bool:
        seconds = (
            None if milliseconds is None else _checks.u32("timeout_in_millis", milliseconds) / 1000
        )
        return self._done.wait(seconds)

    def _run(self) -> None:
        at_work: list[int] = []
        try:
            for layer in sorted({layer for each in self._destinations for layer in each.layers}):
                at_work = [i for i, each in enumerate(self._destinations) if layer in each.layers]
                if not self._synchronizer.synchronize_layer(layer, None):
                    raise invalid(f"synchronize_layer({layer}) returned false")
                for index in tuple(at_work):
                    at_work = [index]
                    self._destinations[index].push(layer)
                    if layer == self._destinations[index].layers[-1]:
                        self._results[index] = LLMStatusCode.LLM_SUCCESS
        except BaseException as cause:  # Also SystemExit: a task must never pass for a success.
            self.error = _as_failure(cause)
            log.warning("a layer-wise transfer failed: %s", self.error)
            for index in at_work:
                self._results[index] = self.error.status_code
        finally:
            self._done.set()


def _as_failure(cause: BaseException) -> LLMException:
    if isinstance(cause, DataDistError):
        return as_llm_exception(cause)
    if isinstance(cause, LLMException) and cause.status_code:
        return cause
    failure = LLMException(f"LLM_FAILED: {cause!r}", status_code=LLMStatusCode.LLM_FAILED)
    failure.__cause__ = cause
    return failure
