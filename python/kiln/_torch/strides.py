"""Between PyTorch's strided tensors and Kiln's row-major memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import kiln
from kiln import Tensor

ALIGNMENT = 16  # KILN_FOREIGN_ALIGNMENT


def hints(sizes: Sequence[Any]) -> list[int] | None:
    """The values that symbols had when PyTorch traced, unless one depends on data."""
    found = [size if isinstance(size, int) else size.node.hint for size in sizes]
    return None if None in found else found


def order_of(strides: Sequence[Any]) -> list[int]:
    """The axes, from the outermost in memory."""
    known = hints(strides) or [0] * len(strides)
    return sorted(range(len(strides)), key=lambda axis: -known[axis])


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return strides


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether it is a permutation of a row-major tensor."""
    dense = dense_strides(shape, order_of(strides))
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)
    )


def fills_its_storage(fake: torch.Tensor) -> bool:
    shape, strides = hints(fake.shape), hints(fake.stride())
    if shape is None or strides is None:
        return False
    return is_dense(shape, strides) and hints([fake.storage_offset()]) == [0]


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else x.permute(order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_view(node: Node) -> bool:
    """Whether its result is in the memory of its first argument."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (
        target.is_view or target is torch.ops.aten._unsafe_view.default
    )


def needs_strides(node: Node) -> bool:
    """Whether it, or a view of it, depends on the strides of its first argument."""
    name = str(node.target)
    if "stride" in name or (is_view(node) and "view" in name):
        return True
    return is_view(node) and any(map(needs_strides, node.users))


def base_of(node: Any) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


class Layout(NamedTuple):
    """Where a tensor's elements are, counted from the aligned address at or before the first."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor, address: int) -> Layout:
        return cls(tuple(tensor.shape), tensor.stride(), address % ALIGNMENT // tensor.itemsize)

    @property
    def is_whole(self) -> bool:
        """Its memory has each of its elements once, and nothing else."""
        return not self.offset and is_dense(self.shape, self.strides)

    @property
    def order(self) -> list[int]:
        rows = list(range(len(self.shape)))
        is_row_major = all(
            n == 1 or a == b
            for n, a, b in zip(
                self.shape, self.strides, dense_strides(self.shape, rows), strict=True
            )
        )
        return rows if is_row_major else order_of(self.strides)

    @property
    def memory_shape(self) -> list[int]:
        if self.is_whole or not math.prod(self.shape):
            return [self.shape[axis] for axis in self.order]
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return [self.offset + reach + 1]

    def view(self, memory: Tensor) -> Tensor:
        if self.is_whole or not memory.size:
            return permuted(memory, inverse(self.order))
        return kiln.as_strided(memory, self.shape, self.strides, self.offset)
