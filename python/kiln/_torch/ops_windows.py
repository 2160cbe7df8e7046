"""Pooling, over one to three axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kiln
from kiln import Tensor
from kiln._torch.table import Op, clipped, gradients, is_float, lowers, widened


def windows_of(
    x: Tensor, sizes: Any, strides: Any, margins: Any, dilations: Any, fill: Any
) -> Tensor:
    """Over the last axes. The axes within a window come after all others."""
    first = x.ndim - len(sizes)
    x = kiln.pad(x, [(0, 0)] * first + list(margins), fill)
    for i, size in enumerate(sizes):
        x = kiln.windows(x, size, first + i, stride=strides[i], dilation=dilations[i])
    return x


class _Pool:
    """PyTorch's arguments, with a number for each axis."""

    def __init__(
        self, rank: int, size: Any, stride: Any, padding: Any, dilation: Any, rounds_up: bool
    ) -> None:
        self.size, self.stride, self.padding, self.dilation = (
            [n] * rank if isinstance(n, int) else list(n) * (rank // len(n))
            for n in (size, stride or size, padding, dilation)
        )
        self.rank, self.rounds_up, self.taps = rank, rounds_up, tuple(range(-rank, 0))

    def margins(self, x: Tensor) -> list[tuple[int, int]]:
        """A last, partial window overhangs the padding, but must start before that."""
        found = []
        for i, length in enumerate(x.shape[-self.rank :]):
            margin = self.padding[i]
            slack = length + 2 * margin - (self.size[i] - 1) * self.dilation[i] - 1
            extra = -slack % self.stride[i] if self.rounds_up else 0
            found.append((margin, margin + (extra if slack + extra < length + margin else 0)))
        return found

    def windows(self, x: Tensor, fill: Any) -> Tensor:
        return windows_of(x, self.size, self.stride, self.margins(x), self.dilation, fill)

    def maximum(self, x: Tensor) -> Tensor:
        if self.rank == 2:
            return kiln.max_pool2d(x, self.size, self.stride, self.margins(x), self.dilation)
        return self.windows(x, _lowest(x)).max(self.taps)

    def positions(self, op: Op, x: Tensor) -> Tensor:
        return _first_maxima(op, x, self.rank, self.windows, self.taps)

    def mean(self, op: Op, x: Tensor, counts_padding: bool, divisor: int | None) -> Tensor:
        if self.rank == 2 and divisor is None and is_float(x.dtype):
            return kiln.avg_pool2d(
                x, self.size, self.stride, self.padding, self.rounds_up, counts_padding
            )
        sums = self.windows(widened(x), 0).sum(self.taps)
        return (kiln.divide if is_float(x.dtype) else kiln.trunc_divide)(
            sums, divisor or self._counts(op, x, counts_padding).astype(sums.dtype)
        )

    def _counts(self, op: Op, x: Tensor, counts_padding: bool) -> Tensor:
        margins, ones = self.margins(x), op.full(x.shape[-self.rank :], 1, kiln.int32)
        ones = kiln.pad(ones, [(before, before) for before, _ in margins], int(counts_padding))
        overhang = [(0, after - before) for before, after in margins]
        return windows_of(ones, self.size, self.stride, overhang, self.dilation, 0).sum(self.taps)


def _lowest(x: Tensor) -> Any:
    return -math.inf if is_float(x.dtype) else int(np.iinfo(x.dtype.name).min)


def _first_maxima(
    op: Op, x: Tensor, rank: int, windows: Callable[..., Tensor], taps: Sequence[int]
) -> Tensor:
    """The position of each window's first maximum, counted through the pooled axes."""
    count, values = math.prod(x.shape[-rank:]), windows(x, _lowest(x))
    places = windows(op.positions([count], 0).reshape(x.shape[-rank:]), count)
    is_best = (values == values.max(taps, keepdims=True)) | (values != values)
    return kiln.where(is_best, places, count).min(taps)


def _max_pool(
    rank: int,
    op: Op,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    rounds_up: bool = False,
) -> tuple[Tensor, Tensor]:
    pool = _Pool(rank, size, stride, padding, dilation, rounds_up)
    return pool.maximum(x), pool.positions(op, x)


def _to_positions(rank: int, op: Op, g: Tensor, x: Tensor, positions: Tensor) -> Tensor:
    planes, count = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
    shape = planes, math.prod(g.shape[-rank:])
    key = op.positions(shape, 0), clipped(positions.reshape(shape), 0, count)
    return op.full((planes, count), 0).at[key].add(g.reshape(shape)).reshape(x.shape)


def _max_pool_backward(rank: int, op: Op, g: Tensor, x: Tensor, *options: Any) -> Any:
    if options[-1] is not None:
        return _to_positions(rank, op, g, x, options[-1])
    return gradients(_Pool(rank, *options[:-1]).maximum, g, x)[0]


def _average_pool(
    rank: int,
    op: Op,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    return _Pool(rank, size, stride, padding, 1, rounds_up).mean(op, x, counts_padding, divisor)


def _average_pool_backward(rank: int, op: Op, g: Tensor, x: Tensor, *options: Any) -> Any:
    return gradients(lambda x: _average_pool(rank, op, x, *options), g, x)[0]


def _adaptive_bounds(length: int, count: int) -> tuple[Any, Any]:
    steps = np.arange(count + 1) * length
    return steps[:-1] // max(count, 1), -(-steps[1:] // max(count, 1))


def _adaptive_windows(sizes: Sequence[int], x: Tensor, fill: Any) -> Tensor:
    """Each pooled axis becomes two: the windows, and their taps, filled up to the longest."""
    for i, count in enumerate(sizes):
        axis = x.ndim - len(sizes) + i
        length, after = x.shape[axis], x.shape[axis + 1 :]
        if count and length % count == 0:
            x = x.reshape(*x.shape[:axis], count, length // count, *after)
            continue
        starts, ends = _adaptive_bounds(length, count)
        places = starts[:, None] + np.arange((ends - starts).max(initial=1))
        is_inside = (places < ends[:, None]).reshape(*places.shape, *[1] * len(after))
        x = kiln.where(is_inside, kiln.take(x, np.minimum(places, length - 1), axis), fill)
    return x


def _adaptive_taps(sizes: Sequence[int]) -> Sequence[int]:
    return range(1 - 2 * len(sizes), 0, 2)


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(op: Op, x: Tensor, sizes: Sequence[int]) -> Tensor:
    sums = _adaptive_windows(sizes, widened(x), 0).sum(_adaptive_taps(sizes))
    bounds = map(_adaptive_bounds, x.shape[-len(sizes) :], sizes)
    counts = functools.reduce(np.multiply.outer, [ends - starts for starts, ends in bounds])
    return sums / kiln.Tensor(counts, sums.dtype, x.device)


@lowers("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(op: Op, x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    windows, taps = functools.partial(_adaptive_windows, sizes), _adaptive_taps(sizes)
    return windows(x, _lowest(x)).max(taps), _first_maxima(op, x, len(sizes), windows, taps)


def _adaptive_pool_backward(rank: int, op: Op, g: Tensor, x: Tensor) -> Any:
    return gradients(lambda x: _adaptive_pool(op, x, g.shape[-rank:]), widened(g), widened(x))[0]


def _fill_table() -> None:
    rows: dict[str, Callable[..., Any]] = {
        "max_pool{}d_with_indices": _max_pool,
        "max_pool{}d_with_indices_backward": _max_pool_backward,
        "adaptive_max_pool{}d_backward": _to_positions,
        "avg_pool{}d": _average_pool,
        "avg_pool{}d_backward": _average_pool_backward,
        "_adaptive_avg_pool{}d_backward": _adaptive_pool_backward,
    }
    for name, lower in rows.items():
        for rank in (2, 3):
            lowers(name.format(rank))(functools.partial(lower, rank))


_fill_table()
