"""The elementwise functions that take options, and products of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kiln import _arguments, _core
from kiln._dtypes import DTypeLike, as_dtype
from kiln._errors import ArgumentError
from kiln._typing import Precision, Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor


def astype(
    x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Tensor:
    """The values as another type. Integers wrap, and floats truncate to integers.

    With `copy=False`, a tensor that already has the type and the device is itself the result.
    """
    result = _core.astype(x, as_dtype(dtype))
    result = result if device is None else _core.to(result, device)
    if (
        not copy
        and isinstance(x, type(result))
        and (x.dtype, x.device) == (result.dtype, result.device)
    ):
        return x
    return result


def bitcast(x: TensorLike, dtype: DTypeLike, /) -> Tensor:
    """The same bits as another type of the same size."""
    return _core.bitcast(x, as_dtype(dtype))


def positive(x: TensorLike, /) -> Tensor:
    """+x."""
    return _core.copy(x)


def real(x: TensorLike, /) -> Tensor:
    """The real part."""
    return _core.real(x)


def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part."""
    return _core.imag(x)


def where(condition: TensorLike, a: TensorLike, b: TensorLike, /) -> Tensor:
    """a where the condition is nonzero, and b elsewhere."""
    return _core.where(condition, a, b)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """x held between the bounds that are given. NaN stays NaN."""
    if min is None and max is None:
        return _core.copy(x)
    # A bound that changes nothing stands in for one that is missing.
    low = x if min is None else min
    if max is None:
        max = {"b": True, "f": float("inf")}.get(_core.clip(x, low, x).dtype.kind, 2**64 - 1)
    return _core.clip(x, low, max)


def isclose(
    a: TensorLike, b: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether abs(a - b) <= atol + rtol * abs(b). An infinity is close only to itself."""
    return _core.isclose(a, b, rtol, atol, equal_nan)


def allclose(
    a: TensorLike, b: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds throughout."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: TensorLike, b: TensorLike, /) -> bool:
    """Whether both have the same shape and equal elements."""
    a, b = _core.tensors((a, b))
    return a.shape == b.shape and bool((a == b).all())


def matmul(
    a: TensorLike, b: TensorLike, /, *, acc: DTypeLike | None = None, precision: Precision = None
) -> Tensor:
    """a @ b: [..., M, K] by [..., K, N] gives [..., M, N], and the leading axes broadcast.

    `acc` is the type of the result, and the least precision that its sums are kept in.
    `precision="tf32"` lets tensor cores round float32 operands to 10 bits of mantissa.
    With `"split"` they may build the product from parts, and it stays as accurate as float32.
    """
    return _core.matmul(a, b, acc, precision)


def einsum(
    equation: str,
    /,
    *operands: TensorLike,
    acc: DTypeLike | None = None,
    precision: Precision = None,
) -> Tensor:
    """NumPy's einsum, with ellipses and implicit output. The options are those of `matmul`."""
    return _core.einsum(equation, operands, acc, precision)


def tensordot(a: TensorLike, b: TensorLike, /, axes: int | Sequence[Shape] = 2) -> Tensor:
    """Sums products over the last `axes` axes of a and the first of b, or over two lists."""
    if isinstance(axes, Sequence) and len(axes) == 2:
        return _core.tensordot(a, b, *axes)
    count = _arguments.integer("tensordot", axes)
    if not 0 <= count <= 64:
        raise ArgumentError(f"tensordot: cannot sum over {count} axes")
    return _core.tensordot(a, b, range(-count, 0), range(count))


def dot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """NumPy's dot: sums products over the last axis of a and the last but one of b."""
    a, b = _core.tensors((a, b))
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return _core.tensordot(a, b, -1, max(b.ndim - 2, 0))


def outer(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Every element of a times every element of b, as a matrix."""
    return _core.outer(a, b)


def vecdot(a: TensorLike, b: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The sum of conj(a) * b along an axis of each. The other axes broadcast."""
    return _core.vecdot(a, b, axis)


def cross(a: TensorLike, b: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of the vectors of 3 elements along an axis of each."""
    return _core.cross(a, b, axis)
