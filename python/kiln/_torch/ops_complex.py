"""Complex numbers and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import kiln
from kiln import Tensor
from kiln._torch.table import Op, also_complex, lowers

# By PyTorch's number for a scale of 1, of 1 / sqrt(n), and of 1 / n.
_FORWARD_NORMS: Any = "backward", "ortho", "forward"

also_complex("""
    view_as_real view_as_complex complex polar _conj _conj_physical _neg_view angle abs _fft_c2c
    _fft_r2c _fft_c2r add sub rsub mul div neg exp log sqrt reciprocal sin cos eq ne where sum mean
    mm mv dot bmm addmm alias detach clone lift_fresh lift_fresh_copy _to_copy copy copy_ view
    _unsafe_view permute t transpose expand squeeze unsqueeze slice select split split_with_sizes
    unbind flip roll repeat cat stack constant_pad_nd slice_scatter select_scatter slice_backward
    select_backward index index_select gather zeros zeros_like new_zeros empty ones ones_like full
    full_like diagonal diagonal_scatter reflection_pad1d scalar_tensor sym_size sym_numel
    _assert_tensor_metadata
""")


@lowers("view_as_real")
def _as_real(op: Op, z: Tensor) -> Tensor:
    return kiln.stack([kiln.real(z), kiln.imag(z)], -1)


@lowers("view_as_complex")
def _as_complex(op: Op, x: Tensor) -> Tensor:
    return kiln.complex(x[..., 0], x[..., 1])


@lowers("complex")
def _complex(op: Op, real: Tensor, imaginary: Tensor) -> Tensor:
    return kiln.complex(real, imaginary)


@lowers("polar")
def _polar(op: Op, radius: Tensor, angle: Tensor) -> Tensor:
    return kiln.complex(radius * kiln.cos(angle), radius * kiln.sin(angle))


@lowers("_conj _conj_physical")
def _conjugate(op: Op, z: Tensor) -> Tensor:
    return kiln.conj(z)


@lowers("_neg_view")
def _negative(op: Op, x: Tensor) -> Tensor:
    return -x


@lowers("angle", when=lambda node, z: z.is_complex())
def _angle(op: Op, z: Tensor) -> Tensor:
    return kiln.angle(z)


@lowers("_fft_c2c")
def _fft(op: Op, z: Tensor, axes: Sequence[int], scaling: int, is_forward: bool) -> Tensor:
    if not axes:
        return z
    if is_forward:
        return kiln.fft.fftn(z, None, axes, _FORWARD_NORMS[scaling])
    return kiln.fft.ifftn(z, None, axes, _FORWARD_NORMS[2 - scaling])


@lowers("_fft_r2c")
def _real_fft(op: Op, x: Tensor, axes: Sequence[int], scaling: int, is_half: bool) -> Tensor:
    return (kiln.fft.rfftn if is_half else kiln.fft.fftn)(x, None, axes, _FORWARD_NORMS[scaling])


@lowers("_fft_c2r")
def _inverse_real_fft(op: Op, z: Tensor, axes: Sequence[int], scaling: int, length: int) -> Tensor:
    lengths = [*(z.shape[axis] for axis in axes[:-1]), length]
    return kiln.fft.irfftn(z, lengths, axes, _FORWARD_NORMS[2 - scaling])
