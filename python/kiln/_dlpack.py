"""Both sides of Python's DLPack protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kiln import _arguments, _core, _devices, _dtypes
from kiln._errors import ArgumentError, ExchangeError

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_VERSION = (1, 0)
_CPU = (1, 0)
_LEGACY_STREAM, _NO_STREAM = 1, -1


def export(
    tensor: Tensor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """The capsule that Tensor.__dlpack__ returns."""
    place = tensor.__dlpack_device__()
    wanted = place if dl_device is None else _arguments.integers("__dlpack__", dl_device)
    if wanted != place:
        if wanted != _CPU or copy is False:
            raise ExchangeError(f"a tensor on {tensor.device} is not on DLPack device {wanted}")
        tensor, place, copy = tensor.to("cpu"), _CPU, True
    if stream is not None:
        stream = _arguments.integer("__dlpack__", stream)
        if stream != _NO_STREAM and (place == _CPU or stream <= 0):
            raise ArgumentError(f"__dlpack__: {stream} is not a stream of {tensor.device}")
    versioned = max_version is not None and _arguments.integers("__dlpack__", max_version) >= (1,)
    try:
        capsule = _core.to_dlpack(tensor, versioned, copy)
    except ArgumentError as problem:
        raise ExchangeError(str(problem)) from None
    if place != _CPU and stream != _NO_STREAM:
        _core.stream_wait(tensor.device, _LEGACY_STREAM if stream is None else stream)
    return capsule


def _borrow(source: Any) -> Tensor:
    if isinstance(source, np.ndarray) and source.dtype.name == "bfloat16":
        # NumPy does not export the types of ml_dtypes.
        return _core.bitcast(_borrow(source.view(np.uint16)), _dtypes.bfloat16)
    if not hasattr(source, "__dlpack__"):
        return _core.from_dlpack(source)
    kind, index = source.__dlpack_device__()
    stream = _core.dlpack_stream(kind, index) or None
    try:
        capsule = source.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # a producer from before version 1
        capsule = source.__dlpack__(stream=stream)
    return _core.from_dlpack(capsule)


def from_dlpack(source: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a NumPy array, a PyTorch tensor, or any DLPack producer.

    Nothing is copied, so Kiln sees what the owner writes until it computes from the tensor. With
    `copy=True`, or for another `device`, the values are copied at once.
    """
    tensor = _borrow(source)
    if device is not None and _devices.device(device) != tensor.device:
        if copy is False:
            raise ExchangeError(f"from_dlpack: moving from {tensor.device} to {device} is a copy")
        return tensor.to(device).realize()
    return _core.from_dlpack(_core.to_dlpack(tensor, True, True)) if copy else tensor
