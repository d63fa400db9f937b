"""An attribute that is checked each time it is set."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Checked(Generic[_T]):
    """It has no `__get__`, so reading it costs no more than reading a plain attribute."""

    def __init__(self, check: Callable[[str, Any], _T]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, value: _T) -> None:
        instance.__dict__[self.name] = self._check(self.name, value)


def checked(check: Callable[[str, Any], _T]) -> _T:
    field: Any = Checked(check)
    return field  # type: ignore[no-any-return]


def optional(check: Callable[[str, Any], _T]) -> Callable[[str, Any], _T | None]:
    return lambda name, value: None if value is None else check(name, value)
