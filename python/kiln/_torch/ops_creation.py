"""Operators that make tensors, random ones too."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import kiln
from kiln import Tensor
from kiln._torch.table import Op, is_float, lowers, wide, widened


def _is_plain(node: Any, *arguments: Any, **options: Any) -> bool:
    """A generator of the caller's, and pinned memory, are PyTorch's to use."""
    return options.get("generator") is None and not options.get("pin_memory")


makes = functools.partial(lowers, when=_is_plain)


def _shape(like: Tensor | Sequence[int]) -> Sequence[int]:
    return like.shape if isinstance(like, Tensor) else like


def _drawing(op: Op) -> str:
    """The device. Each replay will then be given a seed."""
    op.trace.draws = True
    return op.trace.device


@makes("zeros.default zeros_like zero empty.memory_format empty_like empty_strided empty_permuted")
@makes("_efficientzerotensor")
def _zeros(op: Op, like: Any, *layout: Any, **options: Any) -> Tensor:
    return op.full(_shape(like), 0)


@makes("ones.default ones_like")
def _ones(op: Op, like: Any, **options: Any) -> Tensor:
    return op.full(_shape(like), 1)


@makes("full.default full_like fill")
def _full(op: Op, like: Any, value: Any, **options: Any) -> Tensor:
    return op.full(_shape(like), value)


@makes("new_zeros new_empty new_empty_strided")
def _new_zeros(op: Op, x: Tensor, shape: Sequence[int], *layout: Any, **options: Any) -> Tensor:
    return op.full(shape, 0)


@makes("new_ones new_full")
def _new_full(op: Op, x: Tensor, shape: Sequence[int], value: Any = 1, **options: Any) -> Tensor:
    return op.full(shape, value)


@makes("scalar_tensor")
def _scalar(op: Op, value: Any, **options: Any) -> Tensor:
    return op.full((), value)


@makes("arange")
def _arange(op: Op, *bounds: Any, **options: Any) -> Tensor:
    start, stop, step = (*bounds, 1)[:3] if len(bounds) > 1 else (0, *bounds, 1)
    if is_float(op.dtype):
        return kiln.arange(start, stop, step, wide(op.dtype), device=op.trace.device)
    if all(isinstance(bound, int) for bound in bounds):
        return kiln.arange(start, stop, step, device=op.trace.device)
    # PyTorch truncates the start and the step, but not before it has counted the elements.
    length = op.fake.shape[0]
    length = length if isinstance(length, int) else math.ceil((stop - start) / step)
    return kiln.arange(length, device=op.trace.device) * int(step) + int(start)


@makes("prims::iota")
def _iota(op: Op, length: int, *, start: int, step: int, **options: Any) -> Tensor:
    return kiln.arange(start, start + length * step, step, device=op.trace.device)


@makes("rand.default rand_like.default")
def _rand(op: Op, like: Any, **options: Any) -> Tensor:
    return kiln.rand(_shape(like), dtype=op.dtype, device=_drawing(op))


@makes("randn.default randn_like.default")
def _randn(op: Op, like: Any, **options: Any) -> Tensor:
    return kiln.randn(_shape(like), dtype=op.dtype, device=_drawing(op))


@makes("uniform")
def _uniform(op: Op, x: Tensor, low: float = 0, high: float = 1, **options: Any) -> Tensor:
    return low + (high - low) * widened(_rand(op, x))


@makes("normal_functional")
def _normal(op: Op, x: Any, mean: float = 0, deviation: float = 1, **options: Any) -> Tensor:
    return mean + deviation * widened(_randn(op, x))


@makes("prims::normal")
def _normal_primitive(op: Op, shape: Any, *, mean: float, std: float, **options: Any) -> Tensor:
    return _normal(op, shape, mean, std)


@makes("randint.default randint.low")
def _randint(op: Op, *arguments: Any, **options: Any) -> Tensor:
    low, high, shape = (0, *arguments)[-3:]
    return kiln.randint(low, high, shape, device=_drawing(op))


@makes("randint_like.default randint_like.low_dtype")
def _randint_like(op: Op, x: Tensor, *bounds: int, **options: Any) -> Tensor:
    return _randint(op, *bounds, x.shape)


@makes("randperm.default")
def _randperm(op: Op, count: int, **options: Any) -> Tensor:
    return kiln.randperm(count, device=_drawing(op))


@makes("bernoulli")
def _bernoulli(op: Op, x: Tensor, p: Any = None, **options: Any) -> Tensor:
    return kiln.rand(x.shape, device=_drawing(op)) < (x if p is None else p)


@lowers("native_dropout")
def _dropout(op: Op, x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False or not p:
        return x, op.full(x.shape, True, kiln.bool)
    is_kept = _bernoulli(op, x, 1 - p)
    return _dropout_backward(op, x, is_kept, 1 / (1 - p) if p < 1 else 0), is_kept


@lowers("native_dropout_backward")
def _dropout_backward(op: Op, g: Tensor, is_kept: Tensor, scale: float) -> Tensor:
    return widened(g) * (is_kept.astype(wide(g.dtype)) * scale)
