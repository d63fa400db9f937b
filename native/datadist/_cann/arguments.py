"""The binding's argument types. As there, a wrong type or width is a TypeError."""

import functools
import ipaddress
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Annotated, ParamSpec, TypeVar

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    StrictStr,
    ValidationError,
    validate_call,
)

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _block_list(listed: Sequence[int]) -> list[int]:
    if not isinstance(listed, list | tuple | range | np.ndarray):
        raise TypeError("a block list must be a list of ints")
    try:
        return array("Q", listed).tolist()  # Far faster than a check of each in Python.
    except OverflowError:
        raise TypeError("block indices must fit 64 unsigned bits") from None


def _ip(given: int | str) -> int | str:
    """IPv4 is a number. IPv6, which does not fit one, is text."""
    if isinstance(given, str):
        return str(ipaddress.ip_address(given))
    if not 0 <= operator.index(given) < 1 << 32:
        raise TypeError("an IPv4 address must fit 32 unsigned bits")
    return operator.index(given)


_Index = BeforeValidator(operator.index)
U16 = Annotated[int, Field(ge=0, lt=1 << 16), _Index]
U32 = Annotated[int, Field(ge=0, lt=1 << 32), _Index]
U64 = Annotated[int, Field(ge=0, lt=1 << 64), _Index]
I32 = Annotated[int, Field(ge=-(1 << 31), lt=1 << 31), _Index]
I64 = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63), _Index]
Flag = Annotated[bool, _Index]
Text = StrictStr
BlockList = Annotated[Sequence[int], PlainValidator(_block_list)]

DescTuple = tuple[U32, I32, I32, Sequence[I64], U32, Flag]
KeyTuple = tuple[U64, I64, U64, U64, U64, U64, Flag]
CacheTuple = tuple[I64, Sequence[Sequence[U64]]]
PullTuple = tuple[I64, U32, BlockList, BlockList, Sequence[U64], Sequence[U64], I64, I64, U64]
CopyTuple = tuple[I64, I64, U32, U32, U64, I64, U64, Sequence[tuple[U64, U64]]]
TransferTuple = tuple[I64, U32, U64, Sequence[U64], U64, U64, U32, U32, U64, U64]
BlocksTuple = tuple[U64, BlockList, BlockList]
_Address = tuple[Annotated[int | str, PlainValidator(_ip)], U16]
ClusterTuple = tuple[U64, I32, Sequence[_Address], Sequence[_Address]]


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    validating = validate_call(function)

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return validating(*args, **kwargs)
        except ValidationError as error:
            flaw = error.errors()[0]
            place = "".join(f"[{step}]" for step in flaw["loc"])
            raise TypeError(f"{function.__name__}(): arguments{place}: {flaw['msg']}") from None

    return call
