"""Both sides of Python's DLPack protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kiln import _arguments, _core, _devices, _dtypes
from kiln._errors import ArgumentError, ExchangeError

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_VERSION = (1, 1)
CPU = (1, 0)
_CUDA_TYPES = (2, 13)  # device memory and managed memory
_LEGACY_STREAM, _NO_STREAM = 1, -1


def export(
    tensor: Tensor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """The capsule that Tensor.__dlpack__ returns."""
    own = tensor.__dlpack_device__()
    wanted = own if dl_device is None else _arguments.integers("__dlpack__", dl_device)
    if wanted != own:
        if wanted != CPU or copy is False:
            raise ExchangeError(f"a tensor on {tensor.device} is not on DLPack device {wanted}")
        tensor, own, copy = tensor.to("cpu"), CPU, True
    if stream is not None:
        stream = _arguments.integer("__dlpack__", stream)
        if stream != _NO_STREAM and (own == CPU or stream <= 0):
            raise ArgumentError(f"__dlpack__: {stream} is not a stream of {tensor.device}")
    versioned = max_version is not None and _arguments.integers("__dlpack__", max_version) >= (1,)
    try:
        capsule = _core.to_dlpack(tensor, versioned, copy)
    except ArgumentError as problem:
        raise ExchangeError(str(problem)) from None
    if own != CPU and stream != _NO_STREAM:
        _core.stream_wait(tensor.device, _LEGACY_STREAM if stream is None else stream)
    return capsule


def _borrow(source: Any, target: str | None, copy: bool | None) -> Tensor:
    """The producer's memory, or with `copy` a copy. It may not be on `target` yet."""
    if isinstance(source, np.ndarray) and source.dtype.name in _dtypes.OF_ML_DTYPES:
        # NumPy does not export the types of ml_dtypes.
        bits = _borrow(source.view(f"u{source.itemsize}"), target, copy)
        return _core.bitcast(bits, _dtypes.BY_NAME[source.dtype.name])
    if hasattr(source, "__dlpack__"):
        own = source.__dlpack_device__()
        # Producers need only support moves to the CPU, so Kiln makes any other move itself.
        stays = target is None or (own[0] in _CUDA_TYPES and target.startswith("cuda"))
        wanted = own if stays else CPU
        stream = _core.dlpack_stream(*wanted) or None
        options = {"dl_device": None if target is None else wanted, "copy": copy}
        try:
            capsule = source.__dlpack__(stream=stream, max_version=_VERSION, **options)
        except TypeError:  # a producer from before version 1
            source = source.__dlpack__(stream=_core.dlpack_stream(*own) or None)
        else:
            return _core.from_dlpack(capsule, copy)
    tensor = _core.from_dlpack(source, False)
    return _core.from_dlpack(_core.to_dlpack(tensor, True, True), True) if copy else tensor


def from_dlpack(source: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a NumPy array, a PyTorch tensor, or any DLPack producer.

    Nothing is copied, so Kiln sees what the owner writes until it computes from the tensor. With
    `copy=True`, or for another `device`, the values are copied at once. `copy=False` forbids that.
    """
    target = None if device is None else _devices.device(device)
    try:
        tensor = _borrow(source, target, None if copy is None else bool(copy))
    except BufferError as problem:
        raise ExchangeError(f"from_dlpack: {problem}") from problem
    if target in (None, tensor.device):
        return tensor
    if copy is False:
        raise ExchangeError(f"from_dlpack: moving from {tensor.device} to {target} is a copy")
    return _core.copy(tensor.to(str(target)).realize())
