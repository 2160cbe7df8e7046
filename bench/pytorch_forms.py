"""The ways in which PyTorch can compute a problem. The fastest of them is the peer.

Whatever is only a matter of layout happens beforehand, untimed: permuting, flipping and unblocking
operands, and padding that is uneven.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.nn import functional

from bench import blas
from bench.problem import Convolution, Formula, Linear, Problem, Sum
from bench.pytorch import Forms, compiled

Operands: TypeAlias = dict[str, Any]
"""Tensors, but numbers for the inputs that have one element."""

_LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}


def _elu_with_floors(y: Any, given: Operands) -> Any:
    below = y.exp().sub_(1).clamp_max_(-given["floor_neg"])
    return y.clamp_min_(given["floor_pos"]).add_(below)


# The forms of each, of which the first is the one to compile.
_EPILOGUES: dict[str, dict[str, Callable[[Any, Operands], Any]]] = {
    "none": {"": lambda y, _: y},
    "relu": {"": lambda y, _: y.relu_()},
    "elu": {  # elu_ takes expm1, which on a CPU is many times slower than exp
        ", exp": lambda y, _: y.clamp_max(0).exp_().sub_(1).clamp_min_(y),
        ", elu_": lambda y, _: functional.elu_(y),
    },
    "floor": {"": lambda y, given: y.clamp_min_(given["floor"])},
    "elu with floors": {"": _elu_with_floors},
    "residual": {"": lambda y, given: y.add_(given["residual"])},
}


def _forward(x: Any, w: Any, bias: Any, geometry: tuple[Any, ...], layout: str) -> Forms:
    forms: Forms = {layout: lambda: torch.conv2d(x, w, bias, *geometry)}
    stride, padding, dilation, groups = geometry
    reordered = padding, stride, dilation, groups
    if x.is_cuda and layout == "NCHW" and groups == x.shape[1] and bias is None:
        cudnn = torch.backends.cudnn  # conv2d may prefer PyTorch's own depthwise kernel
        forms[f"{layout} cuDNN"] = lambda: torch.cudnn_convolution(
            x, w, *reordered, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32
        )
    if not x.is_cuda:  # conv2d packs the weights in each call, and this works in NHWC throughout
        onednn = torch.ops.mkldnn
        packed = functools.cache(lambda: onednn._reorder_convolution_weight(w, *reordered, x.shape))
        forms[f"{layout} packed"] = lambda: onednn._convolution_pointwise(
            x, packed(), bias, *reordered, "none", [], ""
        ).contiguous(memory_format=_LAYOUTS[layout])
    return forms


def convolutions(operation: Convolution, given: Operands, layout: str) -> Forms:
    """The forms in "NCHW" or "NHWC". The first is the plainest."""

    def laid_out(x: Any) -> Any:
        return x.clone(memory_format=_LAYOUTS[layout])

    x, w, dy = (given.get(name) for name in ("x", "w", "dy"))
    ((top, bottom), (left, right)), groups = operation.padding, operation.groups
    padding = [top, left]
    if (top, left) != (bottom, right):
        x, padding = functional.pad(x, (left, right, top, bottom)), [0, 0]
    stride, dilation = list(operation.stride), list(operation.dilation)
    if dy is None:
        geometry = stride, padding, dilation, groups
        return _forward(laid_out(x), laid_out(w), given.get("bias"), geometry, layout)
    wanted = [x is None, w is None, False]
    if x is None:
        x = dy.new_empty(len(dy), given["w"].shape[1] * groups, *operation.image)
    else:
        w = dy.new_empty(dy.shape[1], x.shape[1] // groups, *operation.window)
    dy, x, w = map(laid_out, (dy, x, w))
    arguments = dy, x, w, None, stride, padding, dilation, False, [0, 0], groups, wanted
    backward, which = torch.ops.aten.convolution_backward.default, wanted.index(True)
    forms: Forms = {layout: lambda: backward(*arguments)[which]}
    if wanted[0]:
        unread = [
            (x.shape[2 + i] + 2 * padding[i] - dilation[i] * (w.shape[2 + i] - 1) - 1) % stride[i]
            for i in range(2)
        ]
        forms[f"{layout} transposed"] = lambda: torch.conv_transpose2d(
            dy, w, None, stride, padding, unread, groups, dilation
        )
    return forms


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
        if not x.is_cuda and x.dtype == torch.float32:  # MKL is slow on some processors
            for name, prepare in blas.libraries().items():
                forms[f"{name} {layout}"] = functools.partial(_plus_bias, prepare(x, w), bias)
    if not x.is_cuda:  # this is how a product reaches oneDNN
        image = x[None, :, None].permute(0, 3, 1, 2)
        filters = given["w"][:, :, None, None]
        window = Convolution((1, 1), padding=((0, 0), (0, 0)))
        for name, call in convolutions(window, {**given, "x": image, "w": filters}, "NHWC").items():
            forms[f"1x1 {name}"] = functools.partial(_as_matrix, call)
    return forms


def _plus_bias(multiply: Callable[[], Any], bias: Any) -> Any:
    product = torch.as_tensor(multiply())
    return product if bias is None else product.add_(bias)


def _as_matrix(convolve: Callable[[], Any]) -> Any:
    return convolve()[0, :, :, 0].T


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
            return convolutions(operation, given, "NCHW") | convolutions(operation, given, "NHWC")
        case Linear():
            return _linear_forms(given)
        case Sum() as operation:
            return _sum_forms(operation, given)
        case Formula(function):
            return {"plain": functools.partial(function, given)}


def _finished(call: Callable[[], Any], epilogue: Any, given: Operands) -> Callable[[], Any]:
    return lambda: epilogue(call(), given)


def eager_forms(problem: Problem, given: Operands) -> Forms:
    bare = _bare_forms(problem, given)
    if problem.epilogue == "none":
        return bare
    forms = {
        name + ending: _finished(call, epilogue, given)
        for name, call in bare.items()
        for ending, epilogue in _EPILOGUES[problem.epilogue].items()
    }
    if isinstance(problem.operation, Linear) and problem.epilogue == "relu" and "bias" in given:
        operands = given["bias"], given["x"], given["w"].T
        forms["fused addmm"] = functools.partial(torch._addmm_activation, *operands)
    return forms


def _worth_compiling(problem: Problem, given: Operands, searching: bool) -> Forms:
    """Without a search, a lone convolution or product would compile to the same library call."""
    bare, bias = _bare_forms(problem, given), given.get("bias")
    if isinstance(problem.operation, Formula | Sum):
        return {name: call for name, call in bare.items() if not name.startswith("einsum")}
    if isinstance(problem.operation, Linear) and len(given["x"]) == 1:  # this becomes one kernel
        x, w = given["x"], given["w"]
        return {"mul, sum": lambda: (x * w).sum(1) if bias is None else (x * w).sum(1) + bias}
    if searching or bias is not None or problem.epilogue != "none":
        plain = "NCHW", "NHWC", "mm NK", "mm KN", "addmm NK", "addmm KN"
        return {name: call for name, call in bare.items() if name in plain}
    return {}


def compiled_forms(problem: Problem, given: Operands, mode: str) -> Forms:
    """Under torch.compile, in that mode of its own."""
    torch.compiler.reset()  # it compiles one piece of code only a few times
    epilogue, *_ = _EPILOGUES[problem.epilogue].values()
    return {
        f"compiled {name}": compiled(_finished(call, epilogue, given), mode)
        for name, call in _worth_compiling(problem, given, mode != "default").items()
    }
