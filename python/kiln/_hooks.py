"""What the extension calls back: for errors, and for arguments that need NumPy to read them."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kiln import _core, _devices, _dlpack, _dtypes, _errors, _locations, _writes
from kiln._dtypes import DTypeLike, as_dtype

if TYPE_CHECKING:
    from kiln._tensor import Tensor

error = _errors.from_status
is_local, is_unpacking = _writes.is_local, _writes.is_unpacking
is_unread_parameter = _writes.is_unread_parameter
refuse_write, refuse_store = _writes.refuse_write, _writes.refuse_store


def origin() -> bytes:
    return _locations.call_site()[1].encode(errors="replace")


def dtype_name(like: DTypeLike) -> str:
    return as_dtype(like).name


def numbers(dtype: str, data: bytes) -> Any:
    return np.frombuffer(data, dtype).tolist()


def refuse_buffer(reason: str) -> NoReturn:
    raise _errors.ExchangeError(reason)


def _host_array(data: Any, dtype: np.dtype[Any] | None, operation: str) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(data, dtype)
    except _errors.Error:
        raise
    except OverflowError as problem:
        raise _errors.RangeError(f"{operation}: {problem}") from None
    except ValueError as problem:
        raise _errors.ArgumentError(f"{operation}: {problem}") from None
    except TypeError as problem:
        raise _errors.DTypeError(f"{operation}: {problem}") from None
    if array.dtype.name not in _dtypes.BY_NAME:
        found = f"{type(data).__name__} of type {array.dtype}"
        if array.dtype == object and isinstance(data, int):
            raise _errors.RangeError(f"{operation}: an integer does not fit 64 bits")
        raise _errors.DTypeError(f"{operation}: cannot make a tensor from {found}")
    return array


def operand(
    data: Any, device: str | None, operation: str, dtype: DTypeLike | None = None
) -> Tensor:
    """A copy of `data`, which is another library's tensor or anything that makes an array."""
    if data is None or isinstance(data, str):
        raise _errors.DTypeError(f"{operation}: cannot make a tensor from {type(data).__name__}")
    wanted = None if dtype is None else as_dtype(dtype)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic):
        device = device or (None if data.__dlpack_device__() != _dlpack.CPU else _devices.device())
        tensor = _dlpack.from_dlpack(data, device=device, copy=True)
        return tensor if wanted is None else _core.astype(tensor, wanted)
    if wanted is not None and wanted.name in _dtypes.OF_ML_DTYPES:
        return _core.astype(operand(data, device, operation), wanted)
    array = _host_array(data, None if wanted is None else wanted.dtype, operation)
    found = _dtypes.BY_NAME[array.dtype.name]
    if array.ndim == 0 and array == array:  # a constant, unless a NaN's bits could be lost
        return _core.full(device, found, (), array.item())
    if found is _dtypes.bool:  # a view of other bytes may hold values beyond 0 and 1
        array = np.asarray(array.view(np.uint8) != 0)
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return _core.from_data(device, found, array.shape, native.reshape(-1).view(np.uint8))


def subscript(item: Any, device: str) -> int | Tensor:
    """An entry of x[...] that is not a plain integer, a slice, None or an ellipsis."""
    if isinstance(item, _core.TensorBase):
        return item  # type: ignore[return-value]
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    array = _host_array(item, None, "index") if isinstance(item, list | tuple) else np.asarray(item)
    if array.size == 0 and not isinstance(item, np.ndarray):
        array = array.astype(np.int64)
    if array.dtype.kind in "biu":
        return operand(array, device, "index")
    if array.dtype == object and hasattr(item, "__index__") and not isinstance(item, np.ndarray):
        return operator.index(item)
    raise _errors.IndexingError(
        "index: expected an integer, a slice, an ellipsis, None, or an array of integers or"
        f" booleans, not {type(item).__name__} of type {array.dtype}"
    )
