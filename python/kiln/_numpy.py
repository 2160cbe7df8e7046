"""Tensors among NumPy's arrays: reading them out, printing them, and NumPy's functions on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from kiln import _core, _dtypes, _locations, _math, _views
from kiln._errors import ArgumentError, DTypeError, Error, OutOfMemoryError

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_NO_WRITES = (
    "NumPy cannot write into a tensor. Assign instead, as in `x[...] = np.add(a, b)` or"
    " `x[index] = values`; or change the array `a = x.numpy()`, and then `x[...] = a`"
)

# NumPy's names for elementwise functions, where the array API standard has another.
_RENAMED = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
}


def to_array(tensor: Tensor) -> np.ndarray[Any, Any]:
    try:
        array = np.empty(tensor.shape, tensor.dtype.dtype)
    except MemoryError as problem:
        raise OutOfMemoryError(f"numpy: {problem}") from None
    try:
        _core.read(tensor, array.reshape(-1).view(np.uint8))
    except ArgumentError as problem:
        if str(problem).startswith("grad:"):
            raise _locations.refused_read() from None
        raise
    return array


def to_plain_array(tensor: Tensor) -> np.ndarray[Any, Any]:
    """The values in one of NumPy's own types, which holds them exactly."""
    if tensor.dtype.name.startswith("float8"):
        return to_array(_core.astype(tensor, _dtypes.float32))
    if tensor.dtype is not _dtypes.bfloat16:
        return to_array(tensor)
    bits = to_array(_core.bitcast(tensor, _dtypes.uint16))
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


def values_text(tensor: Tensor, prefix: str, separator: str) -> str | None:
    """The values as NumPy prints them, or None if they cannot be had, as inside `jit`."""
    options = np.get_printoptions()
    shorten, edge = tensor.size > options["threshold"], options["edgeitems"]
    try:
        if shorten:  # only the corners are computed and read, with a row to stand for the rest
            for axis, size in enumerate(tensor.shape):
                if size > 2 * edge + 1:
                    head, _, tail = _views.split(tensor, (edge + 1, size - edge), axis)
                    tensor = _views.concat((head, tail), axis)
        array = to_plain_array(tensor)
    except Error:
        if _core.capturing() or _core.differentiating():
            return None
        raise
    threshold = 0 if shorten else options["threshold"]
    return np.array2string(array, separator=separator, prefix=prefix, threshold=threshold)


def _with_arrays(value: Any) -> Any:
    if isinstance(value, _core.TensorBase):
        return np.asarray(value)
    if type(value) in (list, tuple):
        return type(value)(_with_arrays(item) for item in value)
    return value


def call_with_arrays(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Runs one of NumPy's functions on the values of any tensors."""
    outputs = options.get("out")
    for output in outputs if isinstance(outputs, tuple) else (outputs,):
        if isinstance(output, _core.TensorBase):
            raise DTypeError(f"{function.__name__}: {_NO_WRITES}")
    converted = {name: _with_arrays(value) for name, value in options.items()}
    try:
        return function(*_with_arrays(arguments), **converted)
    except ValueError as problem:
        if "read-only" not in str(problem):
            raise
        raise ArgumentError(f"{function.__name__}: {problem}. {_NO_WRITES}") from None


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """A plain call of a function that Kiln has, such as `array + tensor`, gives a lazy tensor."""
    name = _RENAMED.get(ufunc.__name__, ufunc.__name__)
    own = _math.matmul if name == "matmul" else getattr(_core, name, None)
    if own and method == "__call__" and not options and getattr(np, ufunc.__name__, None) is ufunc:
        return own(*inputs)
    if method == "at" and isinstance(inputs[0], _core.TensorBase):
        raise DTypeError(f"{name}.at: {_NO_WRITES}")
    return call_with_arrays(getattr(ufunc, method), inputs, options)
