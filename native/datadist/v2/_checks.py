"""A wrong type is a TypeError, an int past its C width a ValueError, all else LLM_PARAM_INVALID."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from datadist.v2.status import invalid

_T = TypeVar("_T")


def instance(name: str, value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return value


def one_of(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def integer(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be int, not {type(value).__name__}")
    return int(value)


def _integer(low: int, high: int) -> Callable[[str, object], int]:
    def check(name: str, value: object) -> int:
        if not low <= (number := integer(name, value)) <= high:
            raise ValueError(f"{name} must be between {low} and {high}, not {value}")
        return number

    return check


u16 = _integer(0, (1 << 16) - 1)
u32 = _integer(0, (1 << 32) - 1)
u64 = _integer(0, (1 << 64) - 1)
i32 = _integer(-(1 << 31), (1 << 31) - 1)
i64 = _integer(-(1 << 63), (1 << 63) - 1)


def each(name: str, values: Iterable[object], check: Callable[[str, Any], _T]) -> list[_T]:
    one_of(name, values, list, tuple, np.ndarray, range)
    return [check(f"an item of {name}", value) for value in values]


def instances(name: str, values: Iterable[object], kind: type[_T]) -> list[_T]:
    return each(name, values, lambda item, value: instance(item, value, kind))


def text_options(name: str, options: dict[str, str]) -> dict[str, str]:
    for key, value in instance(name, options, dict).items():
        instance(f"a key of {name}", key, str)
        instance(f"{name}[{key!r}]", value, str)
    return dict(options)


def layer_range(name: str, layers: range) -> range:
    if instance(name, layers, range).step != 1 or layers.start < 0 or layers.stop < layers.start:
        raise invalid(f"{name} must go up in steps of 1 from 0 or above, not {layers}")
    return layers


def rule(holds: object, message: str) -> None:
    if not holds:
        raise invalid(message)
