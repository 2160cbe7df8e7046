"""The ways in which PyTorch can compute a problem. The fastest of them is the peer.

Whatever is only a matter of layout happens beforehand, untimed: permuting, flipping and unblocking
operands, and padding that is uneven.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.nn import functional

from bench.problem import Convolution, Formula, Linear, Problem, Sum

Operands: TypeAlias = dict[str, Any]
"""Tensors, but numbers for the inputs that have one element."""
Forms: TypeAlias = dict[str, Callable[[], Any]]


def _elu_with_floors(y: Any, given: Operands) -> Any:
    below = y.exp().sub_(1).clamp_max_(-given["floor_neg"])
    return y.clamp_min_(given["floor_pos"]).add_(below)


_EPILOGUES: dict[str, Callable[[Any, Operands], Any]] = {
    "relu": lambda y, _: y.relu_(),
    "elu": lambda y, _: functional.elu_(y),
    "floor": lambda y, given: y.clamp_min_(given["floor"]),
    "elu with floors": _elu_with_floors,
    "residual": lambda y, given: y.add_(given["residual"]),
}


def _convolution(operation: Convolution, given: Operands, layout: Any) -> Callable[[], Any]:
    x, ((top, bottom), (left, right)) = given["x"], operation.padding
    padding = [top, left]
    if (top, left) != (bottom, right):
        x, padding = functional.pad(x, (left, right, top, bottom)), [0, 0]
    x = x.clone(memory_format=layout)
    geometry = operation.stride, padding, operation.dilation
    if "w" in given:
        w = given["w"].clone(memory_format=layout)
        return functools.partial(torch.conv2d, x, w, given.get("bias"), *geometry, operation.groups)
    dy = given["dy"].clone(memory_format=layout)
    w = x.new_empty(dy.shape[1], x.shape[1] // operation.groups, *operation.window)
    arguments = (dy, x, w.clone(memory_format=layout), None, *geometry, False, [0, 0])
    backward, only_weights = torch.ops.aten.convolution_backward.default, [False, True, False]
    return lambda: backward(*arguments, operation.groups, only_weights)[1]


def _linear_forms(given: Operands) -> Forms:
    x, bias = given["x"], given.get("bias")
    forms: Forms = {}
    for layout, w in ("NK", given["w"].T), ("KN", given["w"].T.contiguous()):
        if bias is None:
            forms[f"mm {layout}"] = functools.partial(torch.mm, x, w)
        else:
            forms[f"addmm {layout}"] = functools.partial(torch.addmm, bias, x, w)
        if len(x) == 1 and bias is None:
            forms[f"mv {layout}"] = functools.partial(torch.mv, w.T, x[0])
        elif len(x) == 1:
            forms[f"addmv {layout}"] = functools.partial(torch.addmv, bias, w.T, x[0])
    if len(x) > 1 and not x.is_cuda:  # this is how a product reaches oneDNN
        image = x[None, :, None].permute(0, 3, 1, 2)
        filters = given["w"][:, :, None, None].contiguous(memory_format=torch.channels_last)
        forms["1x1 NHWC"] = lambda: torch.conv2d(image, filters, bias)[0, :, :, 0].T
    return forms


def _sum_forms(operation: Sum, given: Operands) -> Forms:
    axes = list(range(given["x"].ndim))
    kept = [axis for axis in axes if axis not in operation.axes]
    forms: Forms = {}
    for layout, order in ("last", [*kept, *operation.axes]), ("first", [*operation.axes, *kept]):
        laid_out = {name: operand.permute(order).contiguous() for name, operand in given.items()}
        x, w = laid_out["x"], laid_out.get("w")
        summed = [order.index(axis) for axis in operation.axes]
        if w is None:
            forms[f"sum {layout}"] = functools.partial(torch.sum, x, summed)
            continue
        forms[f"mul, sum {layout}"] = functools.partial(_sum_of_product, x, w, summed)
        forms[f"einsum {layout}"] = functools.partial(torch.einsum, x, order, w, order, kept)
    return forms


def _sum_of_product(x: Any, w: Any, axes: list[int]) -> Any:
    return (x * w).sum(axes)


def _bare_forms(problem: Problem, given: Operands) -> Forms:
    match problem.operation:
        case Convolution() as operation:
            layouts = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
            return {name: _convolution(operation, given, way) for name, way in layouts.items()}
        case Linear():
            return _linear_forms(given)
        case Sum() as operation:
            return _sum_forms(operation, given)
        case Formula(function):
            return {"plain": functools.partial(function, given)}


def forms(problem: Problem, given: Operands) -> Forms:
    bare = _bare_forms(problem, given)
    if problem.epilogue == "none":
        return bare
    epilogue = _EPILOGUES[problem.epilogue]

    def finished(call: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: epilogue(call(), given)

    whole = {name: finished(call) for name, call in bare.items()}
    if isinstance(problem.operation, Linear) and problem.epilogue == "relu" and "bias" in given:
        operands = given["bias"], given["x"], given["w"].T
        whole["fused addmm"] = functools.partial(torch._addmm_activation, *operands)
    return whole
