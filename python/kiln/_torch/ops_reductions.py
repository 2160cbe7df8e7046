"""Reductions, scans, sorts and distances."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.fx.experimental.symbolic_shapes import statically_known_true

import kiln
from kiln import Tensor
from kiln._torch.table import Op, at_least_1d, cast, clipped, is_float, lowers, wide, widened


def _axes(x: Tensor, axes: Any) -> tuple[int, ...]:
    """To PyTorch, none means all."""
    if not x.ndim:
        return ()
    return (axes,) if isinstance(axes, int) else tuple(axes or range(x.ndim))


def _add_reduction(names: str, function: Callable[..., Tensor]) -> None:
    @lowers(names)
    def reduce(op: Op, x: Tensor, axes: Any = None, keeps: bool = False, **options: Any) -> Tensor:
        return function(cast(x, op.dtype), _axes(x, axes), keepdims=keeps)


_add_reduction("sum.default sum.dim_IntList", kiln.sum)
_add_reduction("mean.default mean.dim", kiln.mean)
_add_reduction("prod.default prod.dim_int", kiln.prod)
_add_reduction("amax max.default", kiln.max)
_add_reduction("amin min.default", kiln.min)
_add_reduction("logsumexp.default", kiln.logsumexp)


def _add_logical(name: str, function: Callable[..., Tensor]) -> None:
    @lowers(f"{name}.default {name}.dim {name}.dims")
    def reduce(op: Op, x: Tensor, axes: Any = None, keeps: bool = False) -> Tensor:
        return function(x, () if axes == [] else _axes(x, axes), keepdims=keeps)


_add_logical("any", kiln.any)
_add_logical("all", kiln.all)


def _add_extreme(name: str, function: Callable[..., Tensor], locate: Callable[..., Tensor]) -> None:
    @lowers(f"arg{name}")
    def position(op: Op, x: Tensor, axis: int | None = None, keeps: bool = False) -> Tensor:
        return locate(x, axis if x.ndim else None, keepdims=keeps)

    @lowers(f"{name}.dim")
    def both(op: Op, x: Tensor, axis: int, keeps: bool = False) -> tuple[Tensor, Tensor]:
        return function(x, _axes(x, axis), keepdims=keeps), position(op, x, axis, keeps)


_add_extreme("max", kiln.max, kiln.argmax)
_add_extreme("min", kiln.min, kiln.argmin)


@lowers("var_mean.correction")
def _var_mean(
    op: Op, x: Tensor, axes: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x, axes = widened(x), _axes(x, axes)
    mean = kiln.mean(x, axes, keepdims=True)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    variance = kiln.sum(kiln.square(x - mean), axes, keepdims=keepdim) / float(max(count, 0))
    return variance, mean.reshape(variance.shape)


@lowers("var.correction")
def _var(op: Op, *arguments: Any, **options: Any) -> Tensor:
    return _var_mean(op, *arguments, **options)[0]


@lowers("prims::var")
def _var_primitive(op: Op, x: Tensor, axes: Any, correction: Any = 1, **options: Any) -> Tensor:
    return _var(op, x, axes, correction=correction)


def _norm(x: Tensor, p: float, axes: Any, keeps: bool = False) -> Tensor:
    if p == 0:
        return kiln.sum(cast(x != 0, x.dtype), axes, keepdims=keeps)
    if math.isinf(p):
        return (kiln.max if p > 0 else kiln.min)(abs(x), axes, keepdims=keeps)
    if p == 1:
        return kiln.sum(abs(x), axes, keepdims=keeps)
    if p == 2:
        return kiln.sqrt(kiln.sum(x * x, axes, keepdims=keeps))
    return kiln.sum(abs(x) ** p, axes, keepdims=keeps) ** (1 / p)


@lowers("linalg_vector_norm")
def _vector_norm(
    op: Op, x: Tensor, p: float = 2, axes: Any = None, keeps: bool = False, **options: Any
) -> Tensor:
    return _norm(cast(x, wide(op.dtype)), p, _axes(x, axes), keeps)


@lowers("_foreach_norm")
def _norms(op: Op, tensors: list[Tensor], p: float = 2, dtype: Any = None) -> list[Tensor]:
    return [
        _vector_norm(op._replace(fake=fake), x, p) for x, fake in zip(tensors, op.fake, strict=True)
    ]


def _distances(op: Op, differences: Tensor, p: float) -> Tensor:
    if not differences.size:
        return op.full(differences.shape[:-1], 0)
    return _norm(differences, p, -1)


@lowers("_cdist_forward")
def _cdist(op: Op, a: Tensor, b: Tensor, p: float, mode: Any) -> Tensor:
    return _distances(op, widened(a).unsqueeze(-2) - widened(b).unsqueeze(-3), p)


@lowers("_cdist_backward")
def _cdist_backward(op: Op, g: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    """By the first operand. Points that coincide pass nothing on."""
    differences, distances = (
        widened(a).unsqueeze(-2) - widened(b).unsqueeze(-3),
        distances.unsqueeze(-1),
    )
    if not differences.size:  # PyTorch does not broadcast this one
        return op.full(a.shape, 0)
    ratios = abs(differences) / distances
    slopes = cast(ratios == 1, ratios.dtype) if math.isinf(p) else ratios ** (p - 1) * (p != 0)
    return kiln.where(differences == 0, 0, kiln.sign(differences) * slopes * g.unsqueeze(-1)).sum(
        -2
    )


@lowers("_pdist_forward")
def _pdist(op: Op, x: Tensor, p: float = 2) -> Tensor:
    first, second = np.triu_indices(len(x), 1)
    return _distances(op, widened(x[first]) - widened(x[second]), p)


@lowers("cumsum.default")
def _cumsum(op: Op, x: Tensor, axis: int, **options: Any) -> Tensor:
    return kiln.cumsum(at_least_1d(cast(x, op.dtype)), axis).reshape(x.shape)


@lowers("cumprod.default")
def _cumprod(op: Op, x: Tensor, axis: int, **options: Any) -> Tensor:
    return kiln.cumprod(at_least_1d(cast(x, op.dtype)), axis).reshape(x.shape)


@lowers("sort.default")
def _sort(op: Op, x: Tensor, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x, op.full((), 0, kiln.int64)
    positions = kiln.argsort(x, dim, descending)
    if any(user.args[1] == 1 and user.users for user in op.node.users):
        return kiln.take_along_axis(
            x, kiln.clip(positions, 0, max(x.shape[dim] - 1, 0)), dim
        ), positions
    return kiln.sort(x, dim, descending), positions


@lowers("sort.stable")
def _stable_sort(op: Op, x: Tensor, *, stable: Any, **options: Any) -> tuple[Tensor, Tensor]:
    return _sort(op, x, **options)


@lowers("topk")
def _topk(
    op: Op, x: Tensor, k: int, axis: int = -1, largest: bool = True, is_sorted: bool = True
) -> Any:
    return kiln.topk(x, k, axis, largest) if x.ndim else _sort(op, x)


@lowers("searchsorted", when=lambda node, *arguments, sorter=None, **options: sorter is None)
def _searchsorted(
    op: Op, a: Tensor, v: Any, *, right: bool = False, side: Any = None, **options: Any
) -> Tensor:
    return kiln.searchsorted(a, v, "right" if right or side == "right" else "left")


@lowers("bucketize")
def _bucketize(op: Op, v: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return _searchsorted(op, boundaries, v, **options)


@lowers("histc", when=lambda node, x, bins=100, low=0, high=0: statically_known_true(low < high))
def _histogram(op: Op, x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """What is out of range goes to one more bin, which is dropped."""
    x = cast(x, wide(x.dtype) if is_float(x.dtype) else kiln.float64).reshape(x.size)
    places = kiln.minimum(((x - low) * bins / (high - low)).astype(kiln.int64), bins - 1)
    places = clipped(kiln.where((x >= low) & (x <= high), places, bins), 0, bins + 1)
    return op.full([bins + 1], 0, kiln.int32).at[places].add(1)[:bins]
