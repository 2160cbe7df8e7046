"""Reductions and running totals. Each is also a method of `Tensor`.

`axis` is one axis, several, or None for all. Half types accumulate in float32 and round once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kiln import _core
from kiln._dtypes import DTypeLike
from kiln._typing import Axes, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor


def _cast(x: TensorLike, dtype: DTypeLike | None) -> TensorLike:
    return x if dtype is None else _core.astype(x, dtype)


def _result(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x if dtype is None else _core.astype(x, dtype)


def sum(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The sum. Booleans and small integers widen to 64 bits, unless `dtype` is given."""
    return _result(_core.sum(_cast(x, dtype), axis, keepdims), dtype)


def prod(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The product. Booleans and small integers widen to 64 bits, unless `dtype` is given."""
    return _result(_core.prod(_cast(x, dtype), axis, keepdims), dtype)


def mean(
    x: TensorLike, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The arithmetic mean. That of integers is float64, unless `dtype` is given."""
    return _result(_core.mean(_cast(x, dtype), axis, keepdims), dtype)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    ddof: float = 0,
    correction: float = 0,
) -> Tensor:
    """The variance: squared deviations over their count less `ddof`, also called `correction`."""
    return _core.var(x, axis, keepdims, ddof or correction)


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    ddof: float = 0,
    correction: float = 0,
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return _core.std(x, axis, keepdims, ddof or correction)


def max(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest element. NaN wins, and an empty axis is an error."""
    return _core.max(x, axis, keepdims)


def min(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element. NaN wins, and an empty axis is an error."""
    return _core.min(x, axis, keepdims)


def argmax(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first largest element, or of the first NaN."""
    return _core.argmax(x, axis, keepdims)


def argmin(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first smallest element, or of the first NaN."""
    return _core.argmin(x, axis, keepdims)


def any(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return _core.any(x, axis, keepdims)


def all(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _core.all(x, axis, keepdims)


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero, as int64."""
    return _core.sum(_core.astype(x, "bool"), axis, keepdims)


def trace(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum along a `diagonal`."""
    return _core.sum(_core.diagonal(x, offset, axis1, axis2), -1, False)


def logsumexp(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    return _core.logsumexp(x, axis, keepdims)


def _line(x: TensorLike, axis: int | None, dtype: DTypeLike | None) -> tuple[TensorLike, int]:
    x = _cast(x, dtype)
    return (_core.reshape(x, -1), 0) if axis is None else (x, axis)


def cumsum(x: TensorLike, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running sum along an axis, or over all elements in row-major order."""
    return _result(_core.cumsum(*_line(x, axis, dtype)), dtype)


def cumprod(x: TensorLike, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The running product along an axis, or over all elements in row-major order."""
    return _result(_core.cumprod(*_line(x, axis, dtype)), dtype)
