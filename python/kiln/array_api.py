"""The namespace of the Python array API standard, which `Tensor.__array_namespace__` gives.

Most of it is `kiln`'s own functions. Those defined here follow the standard where `kiln` does not.
"""

from __future__ import annotations

import builtins
from typing import Any

from kiln import (
    _core,
    _creation,
    _devices,
    _math,
    abs,
    acos,
    acosh,
    add,
    all,
    any,
    arange,
    argmax,
    argmin,
    argsort,
    asin,
    asinh,
    astype,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    bool,
    broadcast_arrays,
    broadcast_to,
    can_cast,
    ceil,
    complex64,
    complex128,
    concat,
    conj,
    copysign,
    cos,
    cosh,
    count_nonzero,
    cumulative_prod,
    cumulative_sum,
    diff,
    divide,
    e,
    empty,
    empty_like,
    equal,
    exp,
    expand_dims,
    expm1,
    eye,
    fft,
    finfo,
    flip,
    float32,
    float64,
    floor,
    from_dlpack,
    full,
    full_like,
    greater,
    greater_equal,
    hypot,
    iinfo,
    imag,
    inf,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    linalg,
    linspace,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    matmul,
    matrix_transpose,
    max,
    maximum,
    mean,
    meshgrid,
    min,
    minimum,
    moveaxis,
    multiply,
    nan,
    negative,
    newaxis,
    nextafter,
    nonzero,
    not_equal,
    ones,
    ones_like,
    permute_dims,
    pi,
    positive,
    pow,
    prod,
    real,
    reciprocal,
    remainder,
    repeat,
    reshape,
    result_type,
    roll,
    round,
    searchsorted,
    sign,
    signbit,
    sin,
    sinh,
    sort,
    sqrt,
    square,
    squeeze,
    stack,
    std,
    subtract,
    sum,
    take,
    take_along_axis,
    tan,
    tanh,
    tensordot,
    tile,
    tril,
    triu,
    trunc,
    uint8,
    uint16,
    uint32,
    uint64,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    unstack,
    var,
    vecdot,
    where,
    zeros,
    zeros_like,
)  # fmt: skip
from kiln._devices import Device
from kiln._dtypes import DType, DTypeLike
from kiln._tensor import API_VERSIONS, Tensor
from kiln._typing import TensorLike

__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "arange", "argmax", "argmin", "argsort", "asarray",
    "asin", "asinh", "astype", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool",
    "broadcast_arrays", "broadcast_to", "can_cast", "ceil", "clip", "complex128", "complex64",
    "concat", "conj", "copysign", "cos", "cosh", "count_nonzero", "cumulative_prod",
    "cumulative_sum", "diff", "divide", "e", "empty", "empty_like", "equal", "exp", "expand_dims",
    "expm1", "eye", "fft", "finfo", "flip", "float32", "float64", "floor", "floor_divide",
    "from_dlpack", "full", "full_like", "greater", "greater_equal", "hypot", "iinfo", "imag", "inf",
    "int16", "int32", "int64", "int8", "isdtype", "isfinite", "isinf", "isnan", "less",
    "less_equal", "linalg", "linspace", "log", "log10", "log1p", "log2", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis",
    "nextafter", "nonzero", "not_equal", "ones", "ones_like", "permute_dims", "pi", "positive",
    "pow", "prod", "real", "reciprocal", "remainder", "repeat", "reshape", "result_type", "roll",
    "round", "searchsorted", "sign", "signbit", "sin", "sinh", "sort", "sqrt", "square", "squeeze",
    "stack", "std", "subtract", "sum", "take", "take_along_axis", "tan", "tanh", "tensordot",
    "tile", "tril", "triu", "trunc", "uint16", "uint32", "uint64", "uint8", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "var", "vecdot", "where",
    "zeros", "zeros_like",
]  # fmt: skip

__array_api_version__ = API_VERSIONS[-1]

_MAX_RANK = 31  # of a complex tensor; the others may have 32 axes
_TYPES = (
    bool,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
    float32,
    float64,
    complex64,
    complex128,
)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    copy: builtins.bool | None = None,
) -> Tensor:
    """As `kiln.asarray`, but by default it shares the memory of an array if it can."""
    shared = (
        _creation.shared(obj, dtype, _devices.device(device))
        if copy is None and not isinstance(obj, Tensor)
        else None
    )
    return _creation.asarray(obj, dtype, device=device, copy=copy) if shared is None else shared


def clip(x: Tensor, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """As `kiln.clip`, but the result has the type of x, whatever those of the bounds."""
    return _core.astype(_math.clip(x, min, max), x.dtype)


def floor_divide(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """As `kiln.floor_divide`, but beside an infinity it is the quotient itself."""
    floored = _core.floor_divide(x1, x2)
    if floored.dtype.kind != "f":
        return floored
    a, b = (_creation.asarray(x, floored.dtype, device=floored.device) for x in (x1, x2))
    return _core.where(isinf(a) | isinf(b), a / b, floored)


class __array_namespace_info__:
    """What the namespace can do, and on which devices."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": _MAX_RANK,
        }

    def default_device(self) -> Device:
        return _devices.device()

    def devices(self) -> list[Device]:
        found, default = _devices.devices(), _devices.device()
        return found if default in found else [default, *found]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        _devices.device(device)
        return {
            "real floating": float64,
            "complex floating": complex128,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's types, without those that the device lacks."""
        has_doubles = "float64" in _devices.device(device).limits.features
        return {
            dtype.name: dtype
            for dtype in _TYPES
            if (kind is None or isdtype(dtype, kind))
            and (has_doubles or dtype not in (float64, complex128))
        }
