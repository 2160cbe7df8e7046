"""Which of PyTorch's decompositions are applied while it traces."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from kiln._torch.table import row_of

_aten = torch.ops.aten
_MEAN = 1  # of the reductions of a loss
# These would end in primitives that Kiln lacks too, which PyTorch runs more slowly.
_LEFT_WHOLE = """
    digamma erfc erfinv frexp gcd i0 igamma igammac lcm lgamma mvlgamma nextafter item
    special_bessel_j0 special_bessel_j1 special_erfcx special_i0e special_i1 special_i1e
    special_log_ndtr special_ndtri special_spherical_bessel_j0 special_zeta
""".split()
_LEFT_WHOLE.append("_scaled_dot_product_flash_attention_for_cpu")  # its log-sum-exp would be lost


def _nll_loss_backward(
    g: Any, x: Any, labels: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    """Without PyTorch's scatter, so that it fuses into the gradient of `log_softmax`."""
    axis = min(1, x.ndim - 1)
    labels = labels.unsqueeze(axis) if x.ndim > 1 else labels.reshape(1)
    counts = labels != ignored
    g = g / total if reduction == _MEAN else g.reshape(labels.shape) if g.ndim else g
    if weight is not None:
        g = g * weight[labels.where(counts, 0).long()]
    classes = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - 1 - axis))
    return torch.where(classes == labels, torch.where(counts, -g, 0), 0)


def _linspace(*arguments: Any, **options: Any) -> Any:
    """The decomposition rounds integers otherwise than the kernel does."""
    dtype = options.get("dtype")
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    return decomposition_table[_aten.linspace.default](*arguments, **options)


def _grid_sample(x: Any, grid: Any, *options: Any) -> Any:
    """A half type is too coarse for the coordinates."""
    wide = torch.promote_types(x.dtype, torch.float32)
    sample = decomposition_table[_aten.grid_sampler_2d.default]
    return sample(x.to(wide), grid.to(wide), *options).to(x.dtype)


_OWN: dict[str, Callable[..., Any]] = {
    "aten::nll_loss_backward": _nll_loss_backward,
    "aten::nll_loss2d_backward": _nll_loss_backward,
    "aten::linspace": _linspace,
    "aten::grid_sampler_2d": _grid_sample,
}


def _is_wanted(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload) or operator.namespace != "aten":
        return False
    name = operator.overloadpacket.__name__
    return not (row_of(operator) or name in _LEFT_WHOLE or name.startswith(("fft_", "sym_")))


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    """All that PyTorch has for operators that Kiln's table lacks."""
    return {
        op: rule if op._schema.is_mutable else _OWN.get(op._schema.name, rule)
        for op, rule in decomposition_table.items()
        if _is_wanted(op)
    }
