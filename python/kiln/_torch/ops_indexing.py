"""Gathers and scatters, with the embeddings that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import kiln
from kiln import Tensor
from kiln._torch.table import (
    Op,
    along,
    at_least_1d,
    cast,
    clipped,
    is_float,
    lowers,
    wide,
    widened,
)

_UPDATES = {
    "sum": "add",
    "add": "add",
    "mean": "add",
    "prod": "multiply",
    "multiply": "multiply",
    "amax": "max",
    "amin": "min",
}


def _has_no_mask(node: Any, x: Any, indices: Sequence[Any], *rest: Any) -> bool:
    """What a mask selects has a size that depends on its values."""
    return all(i is None or i.dtype in (torch.int32, torch.int64) for i in indices)


def _can_put(node: Any, x: Any, indices: Sequence[Any], values: Any, *rest: Any) -> bool:
    given = [i for i in indices if i is not None]
    fills_mask = (
        len(given) == 1 and given[0].dtype is torch.bool and given[0].ndim and values.ndim == 0
    )
    return fills_mask or _has_no_mask(node, x, indices)


def _subscripts(op: Op, x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    if any(i is not None and i.dtype is kiln.bool for i in indices):
        return tuple(slice(None) if i is None else i for i in indices)
    return tuple(
        slice(None) if i is None else op.checked(i, size, wraps=True)
        for i, size in zip(indices, x.shape, strict=False)
    )


@lowers("index.Tensor _unsafe_index.Tensor", when=_has_no_mask)
def _index(op: Op, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_subscripts(op, x, indices)]


@lowers("index_put _unsafe_index_put", when=_can_put)
def _index_put(
    op: Op, x: Tensor, indices: Any, values: Tensor, accumulates: bool = False
) -> Tensor:
    selected, values = x.at[_subscripts(op, x, indices)], cast(values, x.dtype)
    return selected.add(values) if accumulates else selected.set(values)


def _rows(op: Op, x: Tensor, axis: int, indices: Tensor) -> tuple[Any, ...]:
    return along(axis, op.checked(at_least_1d(indices), x.shape[axis]), x.ndim)


@lowers("index_select.default")
def _index_select(op: Op, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    lines = at_least_1d(x)
    picked = lines[_rows(op, lines, axis, indices)]
    return picked if x.ndim else picked.reshape(())


@lowers("index_add.default")
def _index_add(
    op: Op, x: Tensor, axis: int, indices: Tensor, values: Tensor, alpha: Any = 1
) -> Tensor:
    lines = at_least_1d(x)
    values = (
        values if alpha == 1 else cast(widened(values) * op.full((), alpha, wide(x.dtype)), x.dtype)
    )
    return lines.at[_rows(op, lines, axis, indices)].add(values).reshape(x.shape)


@lowers("index_copy.default")
def _index_copy(op: Op, x: Tensor, axis: int, indices: Tensor, values: Tensor) -> Tensor:
    lines = at_least_1d(x)
    return lines.at[_rows(op, lines, axis, indices)].set(values).reshape(x.shape)


@lowers("gather.default")
def _gather(op: Op, x: Tensor, axis: int, indices: Tensor, **options: Any) -> Tensor:
    if not indices.size:
        return op.full(indices.shape, 0)
    x, places = at_least_1d(x), at_least_1d(indices)
    x = x[tuple(slice(None if i == axis % x.ndim else n) for i, n in enumerate(places.shape))]
    return kiln.take_along_axis(x, op.checked(places, x.shape[axis]), axis).reshape(indices.shape)


def _identity(kind: str, dtype: kiln.DType) -> Any:
    if kind in ("add", "multiply"):
        return kind == "multiply"
    if dtype is kiln.bool:
        return kind == "min"
    if is_float(dtype):
        return math.inf if kind == "min" else -math.inf
    return np.iinfo(dtype.name).max if kind == "min" else np.iinfo(dtype.name).min


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    op: Op,
    x: Tensor,
    axis: int,
    indices: Tensor,
    values: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if not indices.size:
        return x
    base, indices = at_least_1d(x), at_least_1d(indices)
    if isinstance(values, Tensor):
        values = at_least_1d(values)[tuple(map(slice, indices.shape))]
    key = [op.positions(indices.shape, i) for i in range(base.ndim)]
    key[axis] = op.checked(indices, base.shape[axis])
    places, kind = tuple(key), _UPDATES[reduce] if reduce else "set"
    if not include_self:
        base = base.at[places].set(op.full((), _identity(kind, x.dtype)))
    result: Tensor = getattr(base.at[places], kind)(op.full(indices.shape, values))
    if reduce == "mean":
        counts = op.full(base.shape, include_self, kiln.int32).at[places].add(1)
        counts = cast(kiln.maximum(counts, 1), wide(x.dtype))
        result = widened(result) / counts if is_float(x.dtype) else result // counts
    return result.reshape(x.shape)


@lowers("scatter_add.default")
def _scatter_add(op: Op, x: Tensor, axis: int, indices: Tensor, values: Tensor) -> Tensor:
    return _scatter(op, x, axis, indices, values, "sum")


@lowers("masked_scatter")
def _masked_scatter(op: Op, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = torch.broadcast_shapes(x.shape, mask.shape)
    mask = kiln.broadcast_to(mask, shape)
    op.trace.require(mask.sum() <= source.size, "masked_scatter: the source has too few elements")
    if not source.size:
        return kiln.broadcast_to(x, shape)
    places = clipped(kiln.cumsum(mask.reshape(mask.size)) - 1, 0, source.size)
    return kiln.where(mask, source.reshape(-1)[places].reshape(shape), x)


@lowers("masked_scatter_backward")
def _masked_scatter_backward(op: Op, g: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    """What the mask leaves out goes to one more element, which is dropped."""
    size, mask = math.prod(shape), kiln.broadcast_to(mask, g.shape).reshape(g.size)
    places = clipped(kiln.where(mask, kiln.cumsum(mask) - 1, size), 0, size + 1)
    return op.full([size + 1], 0).at[places].set(g.reshape(g.size))[:size].reshape(shape)


@lowers("embedding")
def _embedding(op: Op, weight: Tensor, indices: Tensor, *for_backward: Any) -> Tensor:
    return weight[op.checked(indices, len(weight))]


@lowers("embedding_dense_backward")
def _embedding_backward(
    op: Op, g: Tensor, indices: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    g, rows = widened(g), op.checked(indices, count)
    if by_frequency:
        g = g / op.full([count], 0, g.dtype).at[rows].add(1)[rows].unsqueeze(-1)
    if padding >= 0:
        g = kiln.where((indices == padding).unsqueeze(-1), 0, g)
    return op.full((count, g.shape[-1]), 0, g.dtype).at[rows].add(g)


def _wants_only_the_bags(node: Any, *arguments: Any) -> bool:
    return all(user.args[1] == 0 or not user.users for user in node.users)


@lowers("_embedding_bag _embedding_bag_forward_only", when=_wants_only_the_bags)
def _embedding_bag(
    op: Op,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    scales: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """The modes are the sum, the mean and the maximum. What is in no bag goes to one more."""
    count, rows = len(offsets) - has_last_offset, widened(_embedding(op, weight, indices))
    bags = kiln.searchsorted(offsets, op.positions(indices.shape, 0), "right") - 1
    bags = clipped(kiln.where(indices == padding, count, bags), 0, count + 1)
    sizes = op.full([count + 1], 0, rows.dtype).at[bags].add(1).unsqueeze(1)
    if scales is not None:
        rows = rows * widened(scales).unsqueeze(1)
    totals = op.full((count + 1, weight.shape[1]), -math.inf if mode == 2 else 0, rows.dtype).at[
        bags
    ]
    found = kiln.where(sizes > 0, totals.max(rows), 0) if mode == 2 else totals.add(rows)
    return (found / kiln.maximum(sizes, 1) if mode == 1 else found)[:count], None, None, None
