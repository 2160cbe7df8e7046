"""Views, and the operators that copy, join and pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

import kiln
from kiln import Tensor
from kiln._torch import strides
from kiln._torch.table import DTYPES, Op, along, cast, gradients, lowers, number_as

_aten = torch.ops.aten


@lowers("alias detach lift lift_fresh lift_fresh_copy clone")
@lowers("prims::convert_element_type prims::device_put")
@lowers("_to_copy", when=lambda node, x, **options: not options.get("pin_memory"))
def _same(op: Op, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """The segment deals with types, devices and strides."""
    return x


@lowers("view.default _unsafe_view _reshape_alias view_copy.default _reshape_copy")
def _reshape(op: Op, x: Tensor, shape: Sequence[int], *alias_strides: Any) -> Tensor:
    return x.reshape(shape)


@lowers("view.dtype", when=lambda node, x, dtype: x.itemsize == dtype.itemsize)
def _bitcast(op: Op, x: Tensor, dtype: Any) -> Tensor:
    return kiln.bitcast(x, DTYPES[dtype])


@lowers("permute")
def _permute(op: Op, x: Tensor, order: Sequence[int]) -> Tensor:
    source = op.node.args[0]
    is_at_hand = all(part in op.trace.values for part in source.all_input_nodes)
    if source.target is _aten.stack.default and len(source.users) == 1 and is_at_hand:
        return _stacked_in_order(op, source, [axis % x.ndim for axis in order])
    return x.permute(order) if x.ndim else x


def _stacked_in_order(op: Op, stack: Any, order: list[int]) -> Tensor:
    """Kiln joins tensors row-major, so the parts are permuted instead. The gradients of a packed
    attention's queries, keys and values are then written as the projection reads them."""
    axis = (*stack.args, 0)[1] % len(order)
    within = [i - (i > axis) for i in order if i != axis]
    parts = [strides.permuted(op.trace.values[part], within) for part in stack.args[0]]
    return _stack(op, parts, order.index(axis))


@lowers("t")
def _reverse_axes(op: Op, x: Tensor) -> Tensor:
    return x.T


@lowers("transpose.int")
def _transpose(op: Op, x: Tensor, a: int, b: int) -> Tensor:
    return x.swapaxes(a, b) if x.ndim else x


@lowers("expand")
def _expand(op: Op, x: Tensor, shape: Sequence[int], implicit: bool = False) -> Tensor:
    return x.expand(shape)


@lowers("prims::broadcast_in_dim")
def _broadcast_in_dim(op: Op, x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]).expand(shape)


@lowers("squeeze.default squeeze.dim squeeze.dims")
def _squeeze(op: Op, x: Tensor, axes: Any = None) -> Tensor:
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return x.squeeze([axis for axis in axes if x.ndim and x.shape[axis] == 1])


@lowers("unsqueeze")
def _unsqueeze(op: Op, x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@lowers("slice.Tensor")
def _slice(
    op: Op, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return x[along(axis, slice(start, end, step), x.ndim)]


@lowers("select.int")
def _select(op: Op, x: Tensor, axis: int, index: int) -> Tensor:
    return x[along(axis, index, x.ndim)]


@lowers("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(op: Op, x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    return kiln.split(x, list(itertools.accumulate(sizes))[:-1], axis) if len(sizes) > 1 else [x]


@lowers("split.Tensor unsafe_split.Tensor")
def _split(op: Op, x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    return _split_with_sizes(op, x, [size] * len(op.fake), axis)


@lowers("unbind.int")
def _unbind(op: Op, x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return kiln.unstack(x, axis=axis)


@lowers("diagonal.default")
def _diagonal(op: Op, x: Tensor, offset: int = 0, a: int = 0, b: int = 1) -> Tensor:
    return kiln.diagonal(x, offset, a, b)


@lowers("unfold")
def _unfold(op: Op, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x.reshape(1)[:size]
    if not size:
        shape = list(x.shape)
        shape[axis] = shape[axis] // step + 1
        return op.full([*shape, 0], 0)
    return kiln.windows(x, size, axis, stride=step)


@lowers("unfold_backward")
def _unfold_backward(op: Op, g: Tensor, shape: Sequence[int], *window: int) -> Any:
    zeros = op.full(shape, 0)
    g = kiln.broadcast_to(g, _unfold(op, zeros, *window).shape)
    return gradients(lambda x: _unfold(op, x, *window), g, zeros)[0] if g.size else zeros


def _storage(op: Op, offset: int | None) -> tuple[Tensor, int]:
    """The elements of the first argument's storage, and where a view of it starts."""
    source = op.node.args[0]
    base = strides.base_of(source)
    flat = strides.permuted(op.trace.values[base], strides.order_of(base.meta["val"].stride()))
    start = source.meta["val"].storage_offset() if offset is None else offset
    return flat.reshape(flat.size), start


def _has_known_offset(node: Any, x: Any, *arguments: Any) -> bool:
    base = strides.base_of(node.args[0]).meta["val"]
    return isinstance(x.storage_offset(), int) and x.dtype is base.dtype


@lowers("as_strided as_strided_copy", when=_has_known_offset)
def _as_strided(op: Op, x: Tensor, shape: Any, steps: Any, offset: int | None = None) -> Tensor:
    storage, start = _storage(op, offset)
    return kiln.as_strided(storage, shape, steps, start)


@lowers("as_strided_scatter", when=lambda node, *rest: not strides.is_view(node.args[0]))
def _as_strided_scatter(
    op: Op, x: Tensor, values: Tensor, shape: Any, steps: Any, offset: int | None = None
) -> Tensor:
    storage, start = _storage(op, offset or 0)
    places = op.full(shape, start, kiln.int64)
    for axis, step in enumerate(steps):
        places = places + op.positions(shape, axis) * step
    order = strides.order_of(op.node.args[0].meta["val"].stride())
    written = storage.at[kiln.clip(places, 0, max(x.size - 1, 0))].set(values)
    return strides.permuted(
        written.reshape([x.shape[axis] for axis in order]), strides.inverse(order)
    )


@lowers("sym_size.int")
def _size(op: Op, x: Tensor, axis: int) -> int:
    return x.shape[axis]


@lowers("sym_numel")
def _count(op: Op, x: Tensor) -> int:
    return x.size


@lowers("flip prims::rev")
def _flip(op: Op, x: Tensor, axes: Sequence[int]) -> Tensor:
    return kiln.flip(x, axes) if x.ndim else x


@lowers("roll")
def _roll(op: Op, x: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    return kiln.roll(x, shifts, axes or None) if x.ndim else x


@lowers("repeat")
def _repeat(op: Op, x: Tensor, counts: Sequence[int]) -> Tensor:
    return kiln.tile(x, counts)


@lowers("tril")
def _tril(op: Op, x: Tensor, diagonal: int = 0) -> Tensor:
    return kiln.tril(x, diagonal)


@lowers("triu")
def _triu(op: Op, x: Tensor, diagonal: int = 0) -> Tensor:
    return kiln.triu(x, diagonal)


@lowers("cat.default")
def _cat(op: Op, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    """PyTorch skips an empty vector, whatever the shape of the others. Kiln joins tensors
    row-major, so images between convolutions are joined with their channels last."""
    kept = [cast(x, op.dtype) for x in parts if x.shape != (0,)]
    if not kept:
        return parts[0]
    joins_channels = kept[0].ndim == 4 and axis % 4 == 1
    if joins_channels and op.node.graph.find_nodes(
        op="call_function", target=_aten.convolution.default
    ):
        return kiln.concat([x.permute(0, 2, 3, 1) for x in kept], 3).permute(0, 3, 1, 2)
    return kiln.concat(kept, axis)


@lowers("stack")
def _stack(op: Op, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return kiln.stack([cast(x, op.dtype) for x in parts], axis)


@lowers("slice_scatter")
def _slice_scatter(
    op: Op,
    x: Tensor,
    values: Tensor,
    axis: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Tensor:
    return x.at[along(axis, slice(start, end, step), x.ndim)].set(cast(values, x.dtype))


@lowers("select_scatter")
def _select_scatter(op: Op, x: Tensor, values: Tensor, axis: int, index: int) -> Tensor:
    return x.at[along(axis, index, x.ndim)].set(cast(values, x.dtype))


@lowers("diagonal_scatter")
def _diagonal_scatter(
    op: Op, x: Tensor, values: Tensor, offset: int = 0, a: int = 0, b: int = 1
) -> Tensor:
    steps = op.positions(values.shape, -1)
    matrices = kiln.moveaxis(x, (a, b), (-2, -1))
    written = matrices.at[..., steps + max(-offset, 0), steps + max(offset, 0)].set(
        cast(values, x.dtype)
    )
    return kiln.moveaxis(written, (-2, -1), (a, b))


@lowers("slice_backward")
def _slice_backward(op: Op, g: Tensor, shape: Sequence[int], axis: int, *bounds: int) -> Tensor:
    """Padding fuses into the sum of the gradients of several slices, which a write would not."""
    start, _, step = slice(*bounds).indices(shape[axis])
    if step > 1 or not g.size:
        return _slice_scatter(op, op.full(shape, 0), g, axis, *bounds)
    widths = [(0, 0)] * g.ndim
    widths[axis] = start, shape[axis] - start - g.shape[axis]
    return kiln.pad(g, widths)


@lowers("select_backward")
def _select_backward(op: Op, g: Tensor, shape: Sequence[int], axis: int, index: int) -> Tensor:
    index %= shape[axis]
    return _slice_backward(op, g.unsqueeze(axis), shape, axis, index, index + 1, 1)


def _padded(x: Tensor, widths: Sequence[int], value: Any) -> Tensor:
    """PyTorch lists the widths from the last axis, and crops by negative ones."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2)
    pairs += reversed(list(zip(widths[::2], widths[1::2], strict=True)))
    x = kiln.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], value) if x.ndim else x
    if min(widths, default=0) >= 0:
        return x
    return x[
        tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(pairs, x.shape, strict=True))
    ]


@lowers("constant_pad_nd")
def _constant_pad(op: Op, x: Tensor, widths: Sequence[int], value: Any = 0) -> Tensor:
    return _padded(x, widths, number_as(value, x.dtype))


def _add_padding(name: str, mode: str) -> None:
    def forward(op: Op, x: Tensor, widths: Sequence[int]) -> Tensor:
        return _padded(x, widths, mode)

    def backward(op: Op, g: Tensor, x: Tensor, widths: Sequence[int]) -> Any:
        return gradients(lambda x: _padded(x, widths, mode), g, x)[0]

    for rank in (1, 2, 3):
        lowers(f"{name}_pad{rank}d")(forward)
        lowers(f"{name}_pad{rank}d_backward")(backward)


_add_padding("reflection", "reflect")
_add_padding("replication", "edge")
