"""The methods that users of PyTorch and tinygrad chain, as in `x.relu().softmax()`."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kiln import _arguments, _core, _dtypes, _math, _nn, _reductions, _views, linalg
from kiln._dtypes import DType
from kiln._errors import ArgumentError
from kiln._typing import Axes, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor


def _method(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function of the extension does not bind to an object as it is."""

    @functools.wraps(function)
    def method(*arguments: Any) -> Tensor:
        return function(*arguments)

    return method


def _cast(dtype: DType) -> Callable[..., Tensor]:
    def method(self: Tensor) -> Tensor:
        return _core.astype(self, dtype)

    method.__doc__ = f"The values as {dtype}."
    return method


class Chained(_core.TensorBase):
    __slots__ = ()

    abs = _method(_core.abs)
    neg = _method(_core.negative)
    sign = _method(_core.sign)
    square = _method(_core.square)
    reciprocal = _method(_core.reciprocal)
    conj = conjugate = _method(_core.conj)
    angle = _method(_core.angle)
    floor = _method(_core.floor)
    ceil = _method(_core.ceil)
    trunc = _method(_core.trunc)
    round = _method(_core.round)
    sqrt = _method(_core.sqrt)
    rsqrt = _method(_core.rsqrt)
    exp = _method(_core.exp)
    exp2 = _method(_core.exp2)
    expm1 = _method(_core.expm1)
    log = _method(_core.log)
    log2 = _method(_core.log2)
    log10 = _method(_core.log10)
    log1p = _method(_core.log1p)
    erf = _method(_core.erf)
    sin = _method(_core.sin)
    cos = _method(_core.cos)
    tan = _method(_core.tan)
    asin = _method(_core.asin)
    acos = _method(_core.acos)
    atan = _method(_core.atan)
    sinh = _method(_core.sinh)
    cosh = _method(_core.cosh)
    tanh = _method(_core.tanh)
    asinh = _method(_core.asinh)
    acosh = _method(_core.acosh)
    atanh = _method(_core.atanh)
    isnan = _method(_core.isnan)
    isinf = _method(_core.isinf)
    isfinite = _method(_core.isfinite)
    logical_not = _method(_core.logical_not)
    relu = _method(_core.relu)
    sigmoid = _method(_core.sigmoid)
    silu = _method(_core.silu)
    softplus = _method(_core.softplus)
    add = _method(_core.add)
    pow = _method(_core.pow)
    maximum = _method(_core.maximum)
    minimum = _method(_core.minimum)
    atan2 = _method(_core.atan2)
    sub = _method(_core.subtract)
    mul = _method(_core.multiply)
    div = _method(_core.divide)
    detach = _method(_core.stop_gradient)

    clamp = _math.clip
    matmul = _math.matmul
    norm = linalg.norm
    elu = _nn.elu
    gelu = _nn.gelu
    leaky_relu = _nn.leaky_relu
    dropout = _nn.dropout
    logsumexp = _reductions.logsumexp
    roll = _views.roll
    tile = _views.tile
    tril = _views.tril
    triu = _views.triu

    def softmax(self: Any, axis: Axes = -1, *, dim: Axes = None) -> Tensor:
        """exp(x) over its sum along `axis`, which PyTorch calls `dim`."""
        return _core.softmax(self, axis if dim is None else dim)

    def log_softmax(self: Any, axis: Axes = -1, *, dim: Axes = None) -> Tensor:
        """log(softmax(x)), without overflow or underflow."""
        return _core.log_softmax(self, axis if dim is None else dim)

    def masked_fill(self: Any, mask: TensorLike, value: TensorLike) -> Tensor:
        """`value` where the mask is true, and x elsewhere."""
        return _core.where(mask, value, self)

    def gather(self: Any, dim: builtins.int, index: TensorLike) -> Tensor:
        """`take_along_axis`, as in PyTorch: along the other axes, x is cut to the index."""
        x, index = _core.tensors((self, index))
        (axis,) = _arguments.axes("gather", dim, x.ndim)
        key = [slice(None if i == axis else size) for i, size in enumerate(index.shape[: x.ndim])]
        return _core.take_along_axis(x[tuple(key)], index, axis)

    def chunk(self: Any, chunks: builtins.int, dim: builtins.int = 0) -> list[Tensor]:
        """Cuts x into at most so many parts, all of one size but the last."""
        length = self.shape[_arguments.axes("chunk", dim, self.ndim)[0]]
        if _arguments.integer("chunk", chunks) < 1:
            raise ArgumentError(f"chunk: cannot cut {list(self.shape)} into {chunks} parts")
        size = -(-length // chunks) or 1
        return _core.split(self, tuple(range(size, length, size)), dim)

    def contiguous(self: Any) -> Tensor:
        """The same values. Kiln chooses the layout itself."""
        return _core.copy(self)

    def numel(self) -> builtins.int:
        """The number of elements."""
        return self.size

    clone = contiguous
    bfloat16 = _cast(_dtypes.bfloat16)
    half = _cast(_dtypes.float16)
    float = _cast(_dtypes.float32)
    double = _cast(_dtypes.float64)
    int = _cast(_dtypes.int32)
    long = _cast(_dtypes.int64)
    bool = _cast(_dtypes.bool)
