"""Rearranging tensors. A view moves no data, and a write to it leaves its source alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kiln import _arguments, _core
from kiln._errors import ArgumentError, LimitError, ShapeError
from kiln._typing import Axes, Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_MAX_PARTS = 1 << 20
_PAD_MODES = ["reflect", "symmetric", "edge", "wrap"]  # in the order of kiln_pad_mode


def reshape(x: TensorLike, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, to be worked out from the rest.

    It moves no data and is a value of its own, so `copy` changes nothing.
    """
    return _core.reshape(x, shape)


def ravel(x: TensorLike, /) -> Tensor:
    """The elements along one axis, in row-major order."""
    return _core.reshape(x, -1)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """The last two axes exchanged."""
    return _core.swapaxes(x, -2, -1)


def transpose(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """Axis i of the result is axis `axes[i]` of x. By default the order is reversed."""
    return _core.permute(x, axes)


def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    return _core.swapaxes(x, axis1, axis2)


def moveaxis(x: TensorLike, /, source: Shape, destination: Shape) -> Tensor:
    """Moves axes to new places. The others keep their order."""
    x = _core.view(x)
    sources = _arguments.axes("moveaxis", source, x.ndim)
    places = _arguments.axes("moveaxis", destination, x.ndim)
    if not len(sources) == len(set(sources)) == len(places) == len(set(places)):
        raise ArgumentError(f"moveaxis: cannot move axes {source} to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return _core.permute(x, order)


def broadcast_to(x: TensorLike, /, shape: Shape) -> Tensor:
    """Repeats x to fill `shape`, in which -1 keeps a size."""
    return _core.expand(x, shape)


def broadcast_arrays(*tensors: TensorLike) -> list[Tensor]:
    """Each repeated to fill the shape that all of them broadcast to."""
    parts = _core.tensors(tensors) if tensors else ()
    try:
        shape = np.broadcast_shapes(*(x.shape for x in parts))
    except ValueError:
        shapes = ", ".join(str(list(x.shape)) for x in parts)
        raise ShapeError(f"broadcast_arrays: the shapes {shapes} do not broadcast") from None
    return [_core.expand(x, shape) for x in parts]


def meshgrid(*vectors: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Each vector's values over a grid with an axis for each. "xy" swaps the first two axes."""
    if not isinstance(indexing, str) or indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    parts = zip(_core.tensors(vectors) if vectors else (), axes, strict=True)
    return broadcast_arrays(
        *(
            _core.reshape(x, [x.size if i == axis else 1 for i in range(len(axes))])
            for x, axis in parts
        )
    )


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Removes the given axes of size 1, or all of them."""
    return _core.squeeze(x, axis)


def expand_dims(x: TensorLike, /, axis: Shape = 0) -> Tensor:
    """Adds axes of size 1, at the given places in the result."""
    x = _core.view(x)
    added = _arguments.integers("expand_dims", axis)
    places = _arguments.axes("expand_dims", added, x.ndim + len(added))
    if len(set(places)) < len(places):
        raise ArgumentError(f"expand_dims: the axes {axis} repeat")
    for place in sorted(places):
        x = _core.expand_dims(x, place)
    return x


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Reverses the order along the given axes, or along all of them."""
    return _core.flip(x, axis)


def pad(
    x: TensorLike,
    /,
    widths: int | Sequence[Any],
    value: TensorLike | str = 0,
    *,
    mode: str = "constant",
    constant_values: TensorLike | None = None,
) -> Tensor:
    """Surrounds x with the scalar `value`, or with its own elements.

    The modes for those are "reflect", "symmetric", "edge" and "wrap". NumPy's spellings work too: a
    mode in place of the value, and `constant_values`.

    As in NumPy, `widths` is one number, one (before, after) pair, or a pair for each axis. None
    in place of a pair leaves that axis alone.
    """
    x = _core.copy(x)
    if isinstance(widths, list | tuple):
        widths = [(0, 0) if pair is None else pair for pair in widths]
    try:
        pairs = np.broadcast_to(np.array(widths), (x.ndim, 2) if x.ndim else np.shape(widths))
    except ValueError:
        raise ShapeError(f"pad: widths {widths} do not fit the shape {list(x.shape)}") from None
    before, after = pairs.T.tolist() if x.ndim else ((), ())
    if isinstance(value, str):
        mode, value = value, 0
    if mode in _PAD_MODES:
        return _core.pad_with(x, before, after, _PAD_MODES.index(mode))
    if mode != "constant":
        raise ArgumentError(f"pad: the mode is constant, {', '.join(_PAD_MODES)}; not {mode!r}")
    return _core.pad(x, before, after, value if constant_values is None else constant_values)


def concat(tensors: Iterable[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis that they have. With None they are flattened first."""
    parts = _arguments.items("concat", tensors)
    if axis is None:
        return _core.concat(tuple(_core.reshape(part, -1) for part in _core.tensors(parts)), 0)
    return _core.concat(parts, axis)


def stack(tensors: Iterable[TensorLike], /, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return _core.stack(_arguments.items("stack", tensors), axis)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The inverse of `stack`: one tensor for each index along an axis."""
    return tuple(moveaxis(x, [axis], 0))


def _cut(x: Tensor, sections: Shape, axis: int, *, evenly: bool) -> list[Tensor]:
    if np.ndim(sections) > 0:  # type: ignore[arg-type]
        return _core.split(x, _arguments.integers("split", sections), axis)
    count = _arguments.integer("split", sections)
    length = x.shape[_arguments.axes("split", [axis], x.ndim)[0]]
    if count > _MAX_PARTS:
        raise LimitError(f"split: {count} parts, but the limit is {_MAX_PARTS}")
    if count <= 0 or (evenly and length % count):
        raise ShapeError(f"split: axis {axis} of {list(x.shape)} has no {count} equal parts")
    sizes = (length // count + (part < length % count) for part in range(count - 1))
    return _core.split(x, tuple(itertools.accumulate(sizes)), axis)


def split(x: TensorLike, /, indices_or_sections: Shape, axis: int = 0) -> list[Tensor]:
    """Cuts x into a number of equal parts, or before each of the given positions."""
    return _cut(_core.view(x), indices_or_sections, axis, evenly=True)


def array_split(x: TensorLike, /, indices_or_sections: Shape, axis: int = 0) -> list[Tensor]:
    """As `split`, but the first parts may be one longer than the rest."""
    return _cut(_core.view(x), indices_or_sections, axis, evenly=False)


def roll(x: TensorLike, /, shift: Shape, axis: Axes = None) -> Tensor:
    """Shifts toward the end of each axis, or of the flattened x. What falls off comes back in."""
    x = _core.copy(x)
    shifts = _arguments.integers("roll", shift)
    if axis is None:
        return _core.reshape(_core.roll(x.flatten(), sum(shifts), 0), x.shape)
    axes = _arguments.integers("roll", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"roll: the shifts {shift} do not match the axes {axis}")
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        x = _core.roll(x, shifts[i % len(shifts)], axes[i % len(axes)])
    return x


def repeat(x: TensorLike, /, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along an axis or in the flattened x.

    A vector gives a count for each position, and is computed at once.
    """
    if axis is None:
        x, axis = _core.reshape(x, -1), 0
    is_number = isinstance(repeats, int | float | np.generic)
    return (_core.repeat if is_number else _core.repeat_each)(x, repeats, axis)


def tile(x: TensorLike, /, reps: Shape) -> Tensor:
    """The whole of x, `reps[i]` times along each axis. The two line up at their last axes."""
    return _core.tile(x, reps)


def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Drops two axes, and adds a last one along which their indices differ by `offset`."""
    return _core.diagonal(x, offset, axis1, axis2)


def as_strided(x: TensorLike, /, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
    """result[i] = flat(x)[offset + dot(i, strides)], counted in elements. It must stay within x."""
    return _core.as_strided(x, shape, strides, offset)


def windows(
    x: TensorLike, /, size: int, axis: int = -1, *, stride: int = 1, dilation: int = 1
) -> Tensor:
    """Sliding windows along `axis`, which then counts them. A new last axis runs within one."""
    return _core.windows(x, axis, size, stride, dilation)


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zero above diagonal `k` of the last two axes."""
    return _core.tril(x, _arguments.diagonal("tril", k))


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zero below diagonal `k` of the last two axes."""
    return _core.triu(x, _arguments.diagonal("triu", k))


def take(x: TensorLike, /, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The entries at `indices` along an axis, or among all elements in row-major order."""
    if isinstance(indices, list | tuple) and not indices:
        indices = np.zeros(0, np.int64)
    x, indices = _core.tensors((x, indices))
    return _core.take(x.flatten(), indices, 0) if axis is None else _core.take(x, indices, axis)


def take_along_axis(x: TensorLike, /, indices: TensorLike, axis: int = -1) -> Tensor:
    """For each line along `axis`, its entries at the matching line of `indices`."""
    return _core.take_along_axis(x, indices, axis)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the int64 indices of the elements that are not zero. Computes x at once."""
    return tuple(_core.nonzero(x))
