"""The table of PyTorch's operators, and what a lowering is given.

A lowering takes an `Op`, and then the operator's arguments, with Kiln's tensors for PyTorch's and
numbers for symbols. Its results are cast to the types that PyTorch gives them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch.fx import Node

import kiln
from kiln import Tensor, _dtypes

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Precision = Literal["tf32"] | None

DTYPES: dict[torch.dtype, kiln.DType] = {
    getattr(torch, name): dtype for name, dtype in _dtypes.BY_NAME.items() if hasattr(torch, name)
}
TORCH_DTYPES = {dtype.name: own for own, dtype in DTYPES.items()}
_ALREADY_CHECKED = "_unsafe_", "_backward"  # in the names of operators that take indices
_MOST_AXES = 16  # leaves room for the axes of windows and products


class Settings(NamedTuple):
    host: str  # the device for PyTorch's CPU tensors
    allows_fallback: bool


class Row(NamedTuple):
    lower: Callable[..., Any]
    accepts: Callable[..., Any] | None  # given the arguments, with fake tensors


_ROWS: dict[str, Row] = {}
_OF_COMPLEX: set[str] = set()


def lowers(names: str, when: Callable[..., Any] | None = None) -> Callable[[Lowering], Lowering]:
    """Adds rows. "max.dim" is one overload of ATen's, "add" all that write to no argument, and
    "prims::iota" is in another namespace."""

    def add(function: Lowering) -> Lowering:
        for name in names.split():
            _ROWS[name if "::" in name else f"aten::{name}"] = Row(function, when)
        return function

    return add


def also_complex(names: str) -> None:
    """The lowerings of these operators of ATen's take complex numbers."""
    _OF_COMPLEX.update(f"aten::{name}" for name in names.split())


def takes_complex(operator: Any) -> bool:
    return operator._schema.name in _OF_COMPLEX


@functools.cache
def row_of(operator: Any) -> Row | None:
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    schema = operator._schema
    row = _ROWS.get(f"{schema.name}.{schema.overload_name or 'default'}")
    return row or (None if schema.is_mutable else _ROWS.get(schema.name))


def is_ordinary(fake: torch.Tensor) -> bool:
    return (
        fake.dtype in DTYPES
        and fake.layout is torch.strided
        and fake.device.type in ("cpu", "cuda")
        and fake.ndim <= _MOST_AXES
    )


def fake_arguments(node: Node) -> tuple[Any, Any]:
    pair: tuple[Any, Any] = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda source: source.meta.get("val")
    )
    return pair


@dataclasses.dataclass
class Trace:
    """What the lowerings of one capture share."""

    device: str
    matmul_precision: Precision
    convolution_precision: Precision
    values: dict[Node, Any] = dataclasses.field(default_factory=dict)
    conditions: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # by their messages
    draws: bool = False  # random numbers

    def require(self, condition: Tensor, message: str) -> None:
        """PyTorch asserts it after the replay, which on a GPU does not make the host wait."""
        holds, earlier = kiln.all(condition), self.conditions.get(message)
        self.conditions[message] = holds if earlier is None else earlier & holds


class Op(NamedTuple):
    trace: Trace
    node: Node
    fake: Any  # its result, as PyTorch inferred it

    @property
    def dtype(self) -> kiln.DType:
        """That of the result, or of the first."""
        results = self.fake if isinstance(self.fake, tuple | list) else [self.fake]
        return DTYPES[next(result for result in results if result is not None).dtype]

    def full(self, shape: Sequence[int], value: Any, dtype: kiln.DType | None = None) -> Tensor:
        dtype = dtype or self.dtype
        if isinstance(value, Tensor):
            return kiln.broadcast_to(cast(value, dtype), shape)
        return kiln.full(shape, number_as(value, dtype), dtype, device=self.trace.device)

    def positions(self, shape: Sequence[int], axis: int) -> Tensor:
        """Counts along one axis, and broadcasts along the others."""
        counts = kiln.arange(shape[axis], device=self.trace.device)
        return counts.reshape(
            [-1 if shape[axis] else 0] + [1] * (len(shape) - 1 - axis % len(shape))
        )

    def checked(self, indices: Tensor, size: int, wraps: bool = False) -> Tensor:
        """Indices for an axis, which may be negative if they wrap. Kiln checks them on the host, so
        a GPU clips them and asserts instead."""
        low = -size if wraps else 0
        indices = cast(indices, kiln.int64)
        if not indices.size or not size:
            return indices
        if not any(word in str(self.node.target) for word in _ALREADY_CHECKED):
            if not self.trace.device.startswith("cuda"):
                return indices if wraps else kiln.where(indices < 0, size, indices)
            self.trace.require(
                (indices >= low) & (indices < size), "kiln: an index is out of range"
            )
        return clipped(indices, low, size)


def clipped(indices: Tensor, low: int, size: int) -> Tensor:
    return kiln.minimum(kiln.maximum(indices, low), size - 1)


def is_float(dtype: kiln.DType) -> bool:
    return dtype.kind not in "biu"


def wide(dtype: kiln.DType) -> kiln.DType:
    """The type in which PyTorch computes with this one."""
    return kiln.float32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def cast(x: Tensor, dtype: kiln.DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x != 0 if dtype is kiln.bool else kiln.real(x)
    return x.astype(dtype)


def widened(x: Tensor) -> Tensor:
    return cast(x, wide(x.dtype))


def number_as(value: Any, dtype: kiln.DType) -> Any:
    """A Python number as PyTorch converts it: integers wrap."""
    if dtype.kind == "b":
        return bool(value)
    if is_float(dtype):
        return value if isinstance(value, complex) else float(value)
    bits = 8 * dtype.itemsize
    low = -(1 << bits - 1) if dtype.kind == "i" else 0
    return (int(value) - low) % (1 << bits) + low


def along(axis: int, key: Any, rank: int) -> tuple[Any, ...]:
    """The subscript that has `key` at one axis."""
    return (*[slice(None)] * (axis % rank), key)


def at_least_1d(x: Tensor) -> Tensor:
    """PyTorch lets a tensor without axes be indexed, sorted and scanned along axis 0."""
    return x if x.ndim else x.reshape(1)


def gradients(function: Callable[..., Tensor], cotangent: Tensor, *inputs: Tensor) -> Any:
    """By Kiln's own rules. What those do not need of the forward pass is never computed."""
    return kiln.vjp(function, *inputs)[1](cotangent)
