"""Discrete Fourier transforms of any length, with NumPy's arguments.

The input is first cut or padded with zeros to the length `n`, or the lengths `s`. `norm` says which
direction is divided by the length: "backward" by default, "forward", or with "ortho" both, by its
root. Float64 and integers give 64-bit parts, and other floats 32-bit ones.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

from kiln import _arguments, _core, _dtypes
from kiln._dtypes import DTypeLike
from kiln._errors import ArgumentError
from kiln._typing import Axes, Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor

__all__ = [
    "fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn", "fft2",
    "ifft2", "rfft2", "irfft2", "fftfreq", "rfftfreq", "fftshift", "ifftshift",
]  # fmt: skip

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None

# In the order of kiln_fft_kind and kiln_fft_norm.
_KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
_NORMS = ["backward", "ortho", "forward"]


def _one(length: int | None) -> Shape | None:
    if length is not None and _arguments.integer("fft", length) < 0:
        raise ArgumentError(f"fft: cannot transform {length} points")
    return None if length is None else (length,)


def _transform(kind: str, x: TensorLike, lengths: Shape | None, axes: Axes, norm: Norm) -> Tensor:
    name = "backward" if norm is None else norm
    if not isinstance(name, str) or name not in _NORMS:
        raise ArgumentError(f"{kind}: the norm is {', '.join(_NORMS)}; not {norm!r}")
    sizes = () if lengths is None else _arguments.integers(kind, lengths)
    if axes is None and lengths is not None:
        axes = range(-len(sizes), 0)
    return _core.fft(x, _KINDS.index(kind), axes, sizes, _NORMS.index(name))


def fft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The transform along one axis."""
    return _transform("fft", x, _one(n), (axis,), norm)


def ifft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", x, _one(n), (axis,), norm)


def rfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The first n // 2 + 1 terms of the transform of reals."""
    return _transform("rfft", x, _one(n), (axis,), norm)


def irfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `rfft`. By default n is 2 * (m - 1), for m terms."""
    return _transform("irfft", x, _one(n), (axis,), norm)


def hfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The transform of a Hermitian signal, from its first half. The result is real."""
    return _transform("hfft", x, _one(n), (axis,), norm)


def ihfft(x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
    """The inverse of `hfft`."""
    return _transform("ihfft", x, _one(n), (axis,), norm)


def fftn(x: TensorLike, /, s: Shape | None = None, axes: Axes = None, norm: Norm = None) -> Tensor:
    """`fft` along several axes, by default all, or the last len(s)."""
    return _transform("fft", x, s, axes, norm)


def ifftn(x: TensorLike, /, s: Shape | None = None, axes: Axes = None, norm: Norm = None) -> Tensor:
    """The inverse of `fftn`."""
    return _transform("ifft", x, s, axes, norm)


def rfftn(x: TensorLike, /, s: Shape | None = None, axes: Axes = None, norm: Norm = None) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _transform("rfft", x, s, axes, norm)


def irfftn(
    x: TensorLike, /, s: Shape | None = None, axes: Axes = None, norm: Norm = None
) -> Tensor:
    """The inverse of `rfftn`."""
    return _transform("irfft", x, s, axes, norm)


def fft2(
    x: TensorLike, /, s: Shape | None = None, axes: Axes = (-2, -1), norm: Norm = None
) -> Tensor:
    """`fft` along two axes."""
    return _transform("fft", x, s, axes, norm)


def ifft2(
    x: TensorLike, /, s: Shape | None = None, axes: Axes = (-2, -1), norm: Norm = None
) -> Tensor:
    """The inverse of `fft2`."""
    return _transform("ifft", x, s, axes, norm)


def rfft2(
    x: TensorLike, /, s: Shape | None = None, axes: Axes = (-2, -1), norm: Norm = None
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _transform("rfft", x, s, axes, norm)


def irfft2(
    x: TensorLike, /, s: Shape | None = None, axes: Axes = (-2, -1), norm: Norm = None
) -> Tensor:
    """The inverse of `rfft2`."""
    return _transform("irfft", x, s, axes, norm)


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The frequency of each term of `fft`, for n samples that are d apart. Float64 by default."""
    return _core.fft_frequencies(device, _dtypes.float64 if dtype is None else dtype, n, d, False)


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The same for `rfft`."""
    return _core.fft_frequencies(device, _dtypes.float64 if dtype is None else dtype, n, d, True)


def fftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """Moves frequency 0 to the middle of the axes."""
    return _core.fft_shift(x, axes, False)


def ifftshift(x: TensorLike, /, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _core.fft_shift(x, axes, True)
