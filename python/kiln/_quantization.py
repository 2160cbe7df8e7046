"""Making quantised tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kiln import _core
from kiln._errors import DTypeError
from kiln._typing import Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor

Bytes: TypeAlias = "bytes | bytearray | memoryview | np.ndarray[Any, Any]"


def quantize(weights: TensorLike, /, format: str) -> Tensor:
    """Rounds float weights to "q8_0", "q4_0" or "q4_k", in blocks along the last axis.

    The result has the type float32, and stays packed: kernels decode it as they read it. A product
    such as `x @ q.T` may round `x` to int8 in each block.
    `q.astype(float32)` is an ordinary tensor.
    """
    return _core.quantize(weights, format)


def _bytes_of(operation: str, data: Bytes) -> np.ndarray[Any, Any]:
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        raise DTypeError(f"{operation}: expected bytes or an array, not {type(data).__name__}")
    array = np.ascontiguousarray(memoryview(data) if isinstance(data, bytes) else data)
    if array.dtype.hasobject:
        raise DTypeError(f"{operation}: expected bytes, not an array of objects")
    return array.reshape(-1).view(np.uint8)


def from_blocks(data: Bytes, /, format: str, shape: Shape, *, device: str | None = None) -> Tensor:
    """A quantised tensor from blocks as a GGUF file holds them. `shape` counts weights."""
    return _core.from_blocks(device, format, shape, _bytes_of("from_blocks", data))


def from_groups(
    codes: Bytes,
    scales: np.ndarray[Any, Any],
    zero_points: Bytes | None = None,
    /,
    *,
    shape: Shape,
    bits: int = 4,
    group_size: int = 32,
    device: str | None = None,
) -> Tensor:
    """A quantised tensor of `(code - zero point) * scale`, from the inputs of ONNX's MatMulNBits.

    Codes and zero points fill each byte from its low bits up, and each row starts a new byte.
    """
    scales = np.asarray(scales)
    parts = [
        None if part is None else _bytes_of("from_groups", part)
        for part in (codes, scales, zero_points)
    ]
    return _core.from_groups(device, shape, bits, group_size, scales.dtype, *parts)
