"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import kiln
from kiln import Tensor
from kiln._torch.ops_windows import windows_of
from kiln._torch.table import Op, Precision, cast, gradients, lowers, number_as, wide


def _product(op: Op, a: Tensor, b: Tensor, dtype: kiln.DType) -> Tensor:
    precision = op.trace.matmul_precision if a.dtype is kiln.float32 else None
    return kiln.matmul(a, b, acc=dtype, precision=precision)


@lowers("mm bmm mv dot _int_mm")
def _matmul(op: Op, a: Tensor, b: Tensor, dtype: Any = None) -> Tensor:
    return _product(op, a, b, op.dtype)


@lowers("addmm.default baddbmm.default addmv")
def _add_product(op: Op, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """With a `beta` of 0, PyTorch does not read x."""
    dtype = wide(op.dtype)
    product, x = _product(op, a, b, dtype), cast(x, dtype)
    if alpha != 1:
        product = product * number_as(alpha, dtype)
    return product + (x if beta == 1 else x * number_as(beta, dtype)) if beta else product


@lowers("addbmm")
def _add_products(op: Op, x: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    depth = len(b) * b.shape[1]
    rows = a.swapaxes(0, 1).reshape(a.shape[1], depth)
    return _add_product(op, x, rows, b.reshape(depth, b.shape[2]), **factors)


class _Convolution(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    is_transposed: bool
    output_padding: Sequence[int]
    groups: int
    precision: Precision

    @classmethod
    def of(cls, op: Op, weight: Tensor, options: Sequence[Any]) -> _Convolution:
        """One number stands for all axes."""
        rank = weight.ndim - 2
        whole = [list(x) * (rank // len(x)) if isinstance(x, list | tuple) else x for x in options]
        precision = op.trace.convolution_precision if weight.dtype is kiln.float32 else None
        return cls._make([*whole, precision])

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        stride, padding, dilation, is_transposed, extra, groups, precision = self
        if x.ndim == 5:
            y = (
                self._spread_volume(x, weight)
                if is_transposed
                else self._convolve_volume(x, weight)
            )
            return y if bias is None else y + bias.reshape(-1, 1, 1, 1)
        if not is_transposed:
            convolve = kiln.conv1d if x.ndim == 3 else kiln.conv2d
            return convolve(x, weight, bias, stride, padding, dilation, groups, precision=precision)
        if x.ndim == 3:
            plane = _Convolution(
                [1, *stride], [0, *padding], [1, *dilation], True, [0, *extra], groups, precision
            )
            return plane.apply(x.unsqueeze(2), weight.unsqueeze(2), bias).squeeze(2)
        return kiln.conv_transpose2d(
            x, weight, bias, stride, padding, extra, groups, dilation, precision=precision
        )

    def _convolve_volume(self, x: Tensor, weight: Tensor) -> Tensor:
        margins = [(n, n) for n in self.padding]
        patches = windows_of(x, weight.shape[2:], self.stride, margins, self.dilation, 0)
        patches = patches.reshape(len(x), self.groups, weight.shape[1], *patches.shape[2:])
        filters = weight.reshape(self.groups, len(weight) // self.groups, *weight.shape[1:])
        y = kiln.einsum("ngcxyzijk,gocijk->ngoxyz", patches, filters, precision=self.precision)
        return y.reshape(len(x), len(weight), *y.shape[3:])

    def _spread_volume(self, x: Tensor, weight: Tensor) -> Tensor:
        """A transposed convolution is the gradient of a plain one."""
        axes = zip(x.shape[2:], weight.shape[2:], *self[:3], self.output_padding, strict=True)
        sizes = [(n - 1) * s - 2 * p + d * (k - 1) + 1 + extra for n, k, s, p, d, extra in axes]
        y = kiln.zeros((len(x), weight.shape[1] * self.groups, *sizes), x.dtype, device=x.device)
        inside = tuple(map(slice, x.shape))
        spread: Tensor = gradients(lambda y: self._convolve_volume(y, weight)[inside], x, y)[0]
        return spread


def _is_of_floats(node: Any, x: Any, *arguments: Any) -> bool:
    return bool(x.is_floating_point()) and x.ndim in (3, 4, 5)


@lowers("convolution _convolution.default", when=_is_of_floats)
def _convolution(op: Op, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
    return _Convolution.of(op, weight, options[:6]).apply(x, weight, bias)


@lowers("convolution_backward", when=_is_of_floats)
def _convolution_backward(
    op: Op, g: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *options: Any
) -> Any:
    found = (
        *gradients(_Convolution.of(op, weight, options[:6]).apply, g, x, weight),
        g.sum((0, *range(2, g.ndim))),
    )
    return [
        gradient if is_wanted else None
        for gradient, is_wanted in zip(found, options[6], strict=True)
    ]
