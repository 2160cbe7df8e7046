"""Making tensors. Types default as in NumPy, except that random floats are float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from kiln import _arguments, _core, _devices, _dlpack, _dtypes
from kiln._dtypes import DTypeLike
from kiln._errors import ArgumentError
from kiln._tensor import Tensor
from kiln._typing import Shape, TensorLike


def _or(dtype: DTypeLike | None, default: DTypeLike) -> DTypeLike:
    return default if dtype is None else dtype


def shared(data: Any, dtype: DTypeLike | None, device: str | None) -> Tensor | None:
    """A tensor over the memory of an array or a buffer, if that has the type and the device."""
    if isinstance(data, np.generic):
        return None
    try:
        source = data if hasattr(data, "__dlpack__") else np.asarray(memoryview(data))
        tensor = _dlpack.from_dlpack(source, device=device, copy=False)
    except (TypeError, ValueError, BufferError):
        return None
    return tensor if dtype is None or tensor.dtype == dtype else None


def asarray(
    data: TensorLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`data` itself if it is a tensor of that type and device, or else `Tensor(data)`.

    `copy=True` always gives a new tensor. `copy=False` shares the memory of an array, as
    `from_dlpack` does, and raises ValueError if the values would have to be copied.
    """
    if (
        isinstance(data, Tensor)
        and not copy
        and (dtype is None or data.dtype == dtype)
        and (device is None or data.device == _devices.device(device))
    ):
        return data
    if copy is None or copy:
        return Tensor(data, dtype, device)
    tensor = None if isinstance(data, Tensor) else shared(data, dtype, device)
    if tensor is None:
        raise ArgumentError(
            f"asarray: this {type(data).__name__} cannot become the tensor asked for without a copy"
        )
    return tensor


def zeros(shape: Shape, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """Zeros, float64 by default. They take no memory until they are realized."""
    return _core.zeros(device, _or(dtype, _dtypes.float64), shape)


def ones(shape: Shape, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """Ones, float64 by default."""
    return _core.ones(device, _or(dtype, _dtypes.float64), shape)


def empty(shape: Shape, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor whose values are not specified, such as the output of a `Kernel`."""
    return zeros(shape, dtype, device=device)


def full(
    shape: Shape,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """`fill_value` throughout: a number, or anything that broadcasts to `shape`."""
    if dtype is None or type(fill_value) not in (bool, int, float, complex):
        fill_value = asarray(fill_value, dtype, device=device)
        dtype, device = fill_value.dtype, fill_value.device
    return _core.full(device, dtype, shape, fill_value)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """As `full`, with the shape of x, and by default its type and device."""
    x = asarray(x)
    place = x.device if device is None else device
    return full(x.shape, fill_value, _or(dtype, x.dtype), device=place)


def zeros_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Zeros with the shape of x, and by default its type and device."""
    return full_like(x, 0, dtype, device=device)


def ones_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Ones with the shape of x, and by default its type and device."""
    return full_like(x, 1, dtype, device=device)


def empty_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """As `empty`, with the shape of x, and by default its type and device."""
    return zeros_like(x, dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """start, start + step, ... up to but not including stop; one argument is the stop.

    The default type is int64 if all three are integers, and else float64.
    """
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if all(isinstance(bound, int | np.integer) for bound in bounds):
        return _core.arange_int(device, _or(dtype, _dtypes.int64), *bounds)
    return _core.arange(device, _or(dtype, _dtypes.float64), *bounds)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`num` evenly spaced numbers from start to stop: float64 by default, or complex128."""
    if isinstance(start, complex | np.complexfloating) or isinstance(
        stop, complex | np.complexfloating
    ):
        whole = _dtypes.as_dtype(_or(dtype, _dtypes.complex128))
        part = _dtypes.float32 if whole is _dtypes.complex64 else _dtypes.float64
        ends = (start.real, stop.real), (start.imag, stop.imag)
        parts = (_core.linspace(device, part, *pair, num, endpoint) for pair in ends)
        return _core.astype(_core.complex(*parts), whole)
    return _core.linspace(device, _or(dtype, _dtypes.float64), start, stop, num, endpoint)


def eye(
    rows: int,
    columns: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Ones on diagonal `k` and zeros elsewhere, float64 and square by default."""
    columns = rows if columns is None else columns
    return _core.eye(
        device, _or(dtype, _dtypes.float64), rows, columns, _arguments.diagonal("eye", k)
    )


def seed(value: int, /) -> None:
    """Restarts the random sequence. A seed gives the same numbers on every device.

    Without one, each process draws its own numbers.
    """
    value = _arguments.integer("seed", value)
    if not 0 <= value < 2**64:
        raise ArgumentError("seed: expected an integer from 0 to 2**64 - 1")
    _core.seed(value - 2**64 if value >= 2**63 else value)


def rand(*shape: Shape, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Uniform in [0, 1), float32 by default."""
    return _core.rand(device, _or(dtype, _dtypes.float32), _arguments.spread(shape))


def randn(*shape: Shape, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Standard normal, float32 by default."""
    return _core.randn(device, _or(dtype, _dtypes.float32), _arguments.spread(shape))


def randint(
    low: int,
    high: int,
    /,
    shape: Shape = (),
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Uniform integers in [low, high), int64 by default."""
    low, high = _arguments.integer("randint", low), _arguments.integer("randint", high)
    if low >= high:
        raise ArgumentError(f"randint: the range [{low}, {high}) is empty")
    return _core.randint_inclusive(device, _or(dtype, _dtypes.int64), shape, low, high - 1)


def kaiming_uniform(
    *shape: Shape, a: float = 0.0, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """Uniform within +-sqrt(6 / ((1 + a**2) * fan_in)), float32 by default.

    fan_in is the product of all sizes but the first. `a` is the slope of the leaky ReLU that
    follows the layer.
    """
    return _core.kaiming_uniform(device, _or(dtype, _dtypes.float32), _arguments.spread(shape), a)


def randperm(n: int, /, *, device: str | None = None) -> Tensor:
    """0 to n - 1 as int64, in a random order."""
    return _core.randperm(device, n)
