"""Checks on the arguments that the Python layer looks at before C does."""

import operator
from collections.abc import Iterable
from typing import Any, TypeVar

from kiln._errors import AxisError, DTypeError

Item = TypeVar("Item")
_FAR = 1 << 57


def integer(operation: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{operation}: expected an integer, not {type(value).__name__}") from None


def diagonal(operation: str, value: Any) -> int:
    """The number of a diagonal, within 64 bits. Those that it changes are outside every matrix."""
    return max(-_FAR, min(integer(operation, value), _FAR))


def integers(operation: str, values: Any) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    several = isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0
    return tuple(integer(operation, value) for value in (values if several else (values,)))


def axes(operation: str, values: Any, ndim: int) -> tuple[int, ...]:
    """The axes, counted from the start."""
    found = integers(operation, values)
    for axis in found:
        if not -ndim <= axis < ndim:
            raise AxisError(f"{operation}: axis {axis} is out of range for {ndim} axes")
    return tuple(axis % ndim for axis in found)


def items(operation: str, values: Iterable[Item]) -> tuple[Item, ...]:
    if not isinstance(values, Iterable):
        raise DTypeError(f"{operation}: expected a sequence, not {type(values).__name__}")
    return tuple(values)


def spread(sizes: tuple[Any, ...]) -> Any:
    """The sizes of both f(2, 3) and f((2, 3))."""
    return sizes[0] if len(sizes) == 1 else sizes
