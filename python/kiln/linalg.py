"""Products and norms, as in `numpy.linalg`. There are no factorisations, and so no inverse.

Matrices lie along the last two axes. A norm is real, and that of integers is float64.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

from kiln import _arguments, _core, _reductions
from kiln._dtypes import DTypeLike
from kiln._errors import ArgumentError, ShapeError
from kiln._math import cross, matmul, tensordot, vecdot
from kiln._typing import Axes, TensorLike
from kiln._views import matrix_transpose

if TYPE_CHECKING:
    from kiln._tensor import Tensor

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "norm",
    "outer", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip

Order: TypeAlias = float | Literal["fro", "nuc"]


def outer(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Every element of the vector a times every element of the vector b."""
    a, b = _core.tensors((a, b))
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer: expected two vectors, not {list(a.shape)} and {list(b.shape)}")
    return _core.outer(a, b)


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix, or the one `offset` above it."""
    return _core.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum along that diagonal."""
    return _reductions.sum(diagonal(x, offset=offset), -1, dtype)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """The product of n copies of each square matrix. n is not negative."""
    return _core.matrix_power(x, n)


def vector_norm(
    x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord), over the given axes or all of them.

    Order 0 counts what is not zero. inf and -inf give the largest and the smallest abs(x).
    """
    if isinstance(ord, str):
        raise ArgumentError(f"vector_norm: the order is a number, not {ord!r}")
    return _core.vector_norm(x, axis, keepdims, ord)


def _matrix_norm(x: TensorLike, axes: tuple[int, ...], keepdims: bool, order: Order) -> Tensor:
    if not isinstance(order, str):
        return _core.matrix_norm(x, *axes, keepdims, order)
    if order not in ("fro", "nuc"):
        raise ArgumentError(f"matrix_norm: the order is a number, 'fro' or 'nuc', not {order!r}")
    return (
        _core.vector_norm(x, axes, keepdims, 2)
        if order == "fro"
        else _core.nuclear_norm(x, *axes, keepdims)
    )


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    """The norm of each matrix: Frobenius's, or with "nuc" the sum of the singular values.

    Order 1 is the largest sum of abs(x) in a column, inf that in a row, and 2 the largest singular
    value. Their negatives give the smallest.
    """
    x = _core.copy(x)
    if x.ndim < 2:
        raise ShapeError(f"matrix_norm: {list(x.shape)} is not the shape of a matrix")
    return _matrix_norm(x, (-2, -1), keepdims, ord)


def norm(
    x: TensorLike, /, ord: Order | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """`vector_norm` over one axis, or `matrix_norm` over two. With no order, the 2-norm of all."""
    if ord is None:
        return _core.vector_norm(x, axis, keepdims, 2)
    x = _core.copy(x)
    axes = _arguments.integers("norm", range(x.ndim) if axis is None else axis)
    if len(axes) == 2:
        return _matrix_norm(x, axes, keepdims, ord)
    if len(axes) != 1 or isinstance(ord, str):
        raise ArgumentError(
            f"norm: {list(x.shape)} has no norm of order {ord!r} over the axes {axes}"
        )
    return _core.vector_norm(x, axes, keepdims, ord)
