"""Sorting, searching, counting and sampling. NaN is above infinity, and positions are int64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from kiln import _arguments, _core
from kiln._errors import ArgumentError
from kiln._typing import TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _along(x: TensorLike, axis: int | None) -> tuple[TensorLike, int]:
    return (_core.reshape(x, -1), 0) if axis is None else (x, axis)


def sort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    descending: bool = False,
    *,
    stable: bool | None = True,
    kind: str | None = None,
) -> Tensor:
    """A sorted copy. None flattens x. Every sort is stable, whatever `stable` and `kind` say."""
    return _core.sort(*_along(x, axis), descending)


def argsort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    descending: bool = False,
    *,
    stable: bool | None = True,
    kind: str | None = None,
) -> Tensor:
    """The position that each element of `sort` came from."""
    return _core.argsort(*_along(x, axis), descending)


def topk(x: TensorLike, /, k: int, axis: int = -1, largest: bool = True) -> TopK:
    """The `values` and `indices` of the k largest, or smallest, in order. The first tie wins."""
    return TopK(*_core.topk(x, k, axis, largest))


def searchsorted(
    a: TensorLike,
    v: TensorLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each of v would go in the sorted vector a: to the left or right of its equals.

    `sorter` is the order that sorts a. If a has several axes, each of its rows serves that of v.
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: the side is 'left' or 'right', not {side!r}")
    if sorter is not None:
        a = _core.take_along_axis(a, sorter, -1)
    return _core.searchsorted(a, v, side == "right")


def isin(x: TensorLike, members: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x is among the members, or with `invert`, is not."""
    found = _core.isin(x, members)
    return ~found if invert else found


def unique(
    x: TensorLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, in order. Computes x at once.

    On request it also gives the first index of each, the indices that make x again, and the counts.
    """
    x = _core.copy(x)
    found = list(
        _core.unique(*_along(x, axis), equal_nan, return_index, return_inverse, return_counts)
    )
    if return_inverse and axis is None:
        inverse = 2 if return_index else 1
        found[inverse] = _core.reshape(found[inverse], x.shape)
    return tuple(found) if len(found) > 1 else found[0]


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements, in order. Here and in its three kin, no NaN equals another."""
    return _core.unique(*_along(x, None), False, False, False, False)[0]


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct `values`, and their `counts`."""
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct `values`, and the `inverse_indices` that make x from them."""
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct `values`, their first `indices`, the `inverse_indices` and the `counts`."""
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))


def bincount(
    x: TensorLike,
    /,
    weights: TensorLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> Tensor:
    """How often each of 0, 1, ... is in the vector x, or the float64 sum of its weights.

    It computes x at once, unless `length` fixes the number of counts, as `jit` needs. Values
    outside those are then left out.
    """
    is_exact = length is not None
    return _core.bincount(
        x, 1 if weights is None else weights, length if is_exact else minlength, is_exact
    )


def histogram(
    x: TensorLike,
    /,
    bins: int | TensorLike = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: TensorLike | None = None,
) -> tuple[Tensor, Tensor]:
    """The count or the weight in each bin, and the edges of the bins.

    `bins` is those edges, or a number of equal bins over `range`, which by default spans x. Only
    the last bin includes its upper edge. With `density` the result integrates to 1.
    """
    if isinstance(bins, int | np.integer):
        x, limits = (
            _core.copy(x),
            (math.nan, math.nan) if range is None else _arguments.items("histogram", range),
        )
        if len(limits) != 2:
            raise ArgumentError(f"histogram: the range is two numbers, not {range}")
        bins = _core.histogram_edges(x, bins, *limits)
    x, edges = _core.tensors((x, bins))
    return _core.histogram(x, edges, 1 if weights is None else weights, density), _core.copy(edges)


def multinomial(weights: TensorLike, /, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """For each row of weights, int64 positions drawn with probabilities in proportion to them."""
    return _core.multinomial(weights, num_samples, replacement)


def categorical(logits: TensorLike, /, axis: int = -1) -> Tensor:
    """One int64 position along the axis, drawn with the probabilities of `softmax(logits)`."""
    return _core.categorical(logits, axis)
