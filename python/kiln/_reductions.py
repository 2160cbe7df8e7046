"""Reductions, running totals and differences. Most are also methods of `Tensor`.

`axis` is one axis, several, or None for all. Half types accumulate in float32 and round once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from kiln import _arguments, _core, _views
from kiln._dtypes import DTypeLike
from kiln._errors import ArgumentError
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


def _cumulative(
    name: str, x: TensorLike, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    x = _core.copy(x)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{name}: a tensor of shape {list(x.shape)} needs an axis")
    is_sum = name == "cumulative_sum"
    totals = (cumsum if is_sum else cumprod)(x, axis, dtype)
    if not include_initial:
        return totals
    before = [0] * totals.ndim
    before[axis or 0] = 1
    return _core.pad(totals, before, [0] * totals.ndim, not is_sum)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """As `cumsum`, but only a vector needs no axis. `include_initial` puts a 0 in front."""
    return _cumulative("cumulative_sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """As `cumprod`, but only a vector needs no axis. `include_initial` puts a 1 in front."""
    return _cumulative("cumulative_prod", x, axis, dtype, include_initial)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element less the one before it, n times over. `prepend` and `append` join x first."""
    if prepend is None and append is None:
        return _core.diff(x, axis, n)
    whole, *ends = _core.tensors((x, *(end for end in (prepend, append) if end is not None)))
    shape = list(whole.shape)
    shape[_arguments.axes("diff", axis, whole.ndim)[0]] = 1
    parts = [end if end.ndim else _core.expand(end, shape) for end in ends]
    parts.insert(prepend is not None, whole)
    return _core.diff(_views.concat(parts, axis), axis, n)
