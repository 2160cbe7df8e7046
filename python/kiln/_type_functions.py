"""Questions about data types: their kinds, their limits, and what they promote to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kiln import _core
from kiln._dtypes import DType, DTypeLike, as_dtype, promote_types
from kiln._errors import ArgumentError
from kiln._tensor import Tensor

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _type_of(value: Tensor | DTypeLike) -> DType:
    return as_dtype(value.dtype if isinstance(value, Tensor | np.ndarray | np.generic) else value)


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """`bits`, `eps`, `max`, `min` and `smallest_normal` of a float or a complex type."""
    dtype = _type_of(type)
    if dtype.kind not in "fc":
        raise ArgumentError(f"finfo: {dtype} is not a float type")
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.dtype)
    limits = info.eps, info.max, info.min, info.smallest_normal
    eps, largest, lowest, tiny = map(float, limits)
    return FloatInfo(info.bits, eps, largest, lowest, tiny, as_dtype(info.dtype))


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """`bits`, `max` and `min` of an integer type."""
    dtype = _type_of(type)
    if dtype.kind not in "iu":
        raise ArgumentError(f"iinfo: {dtype} is not an integer type")
    info = np.iinfo(dtype.dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether the type is `kind`, or is of that kind, or of any in a tuple.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" and "numeric".
    """
    dtype = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtype is as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: the kinds are {', '.join(_KINDS)}; not {kind!r}")
    return dtype.kind in _KINDS[kind]


def result_type(*operands: Any) -> DType:
    """The type that an operation on these tensors, types and Python numbers gives."""
    if not operands:
        raise ArgumentError("result_type: needs a tensor or a type")
    kinds = bool, int, float, complex  # exactly these: NumPy's scalars have a type of their own
    numbers = [type(x)() for x in operands if type(x) in kinds]
    types = [_type_of(x) for x in operands if type(x) not in kinds]
    joined = _core.concat(tuple(_core.zeros("interp", dtype, 0) for dtype in (*types, "bool")), 0)
    for number in numbers:
        joined = _core.where(joined, joined, number)
    return joined.dtype


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether the first type promotes to the second, which is NumPy's safe casting."""
    return promote_types(_type_of(from_), to) is as_dtype(to)
