"""The 15 workloads in ordinary terms, as workloads/README.md gives them."""

import json
from typing import Any

from bench.environment import ROOT
from bench.problem import Arrays, Convolution, Formula, Json, Linear, Problem

CALL_ONLY = "conv_zeroview_ast", "full_reduce_op"
"""So small that they time only a call."""
_NHWC, _INPUT_CHANNEL_FIRST = (0, 2, 3, 1), (1, 0, 2, 3)
_EFFICIENTNET_STEM = Convolution(stride=(2, 2), padding=((0, 1), (0, 1)))


def _graph(name: str) -> Json:
    return dict(json.loads((ROOT / "workloads" / f"{name}.json").read_text()))


def _as_declared(_: Arrays) -> Arrays:
    return {}


def _linear(name: str, k: int, n: int, epilogue: str = "none") -> Problem:
    def operands(stored: Arrays) -> Arrays:
        w = stored["w"].reshape(n // 4, k // 4, 4, 4).transpose(0, 2, 1, 3).reshape(n, k)
        residual = {"residual": stored["residual"].reshape(-1, n)} if "residual" in stored else {}
        return {"x": stored["x"].reshape(-1, k), "w": w, **residual}

    return Problem(_graph(name), Linear(), operands, epilogue)


def _first_operands(stored: Arrays) -> Arrays:
    x = stored["x"].reshape(1, 128, 256, 12).transpose(0, 3, 1, 2)
    w = stored["w"].reshape(8, 3, 3, 3, 4, 4).transpose(0, 4, 2, 5, 1, 3)
    return {"x": x, "w": w.reshape(32, 12, 3, 3)}


def _second_operands(stored: Arrays) -> Arrays:
    x = stored["x"].reshape(1, 64, 128, 32).transpose(0, 3, 1, 2)
    return {"x": x, "w": stored["w"].transpose(0, 2, 1).reshape(32, 1, 3, 3)}


def _stem_gradient_operands(stored: Arrays) -> Arrays:
    return {"dy": stored["dy"].reshape(32, 32, 112, 112).transpose(1, 0, 2, 3)}


def _zero_view_operands(stored: Arrays) -> Arrays:
    return {"x": stored["x"].ravel()[:2].reshape(1, 2), "scale": stored["scale"].ravel()[:1]}


def _zero_view(given: dict[str, Any]) -> Any:
    import torch

    return torch.constant_pad_nd(given["x"], (1, 1, 1, 1)).mul_(given["scale"]).relu_()


def _inverse_norm(given: dict[str, Any]) -> Any:
    import torch

    norm = torch.linalg.vector_norm(given["x"] + given["bias"])
    return norm.clamp_(1e-12, min(3.4e38, torch.finfo(norm.dtype).max)).reciprocal_()


def problems() -> list[Problem]:
    first, second = Convolution(stride=(2, 2)), Convolution(groups=32)
    return [
        Problem(_graph("conv_zeroview_ast"), Formula(_zero_view), _zero_view_operands),
        Problem(_graph("full_reduce_op"), Formula(_inverse_norm), lambda s: {"x": s["x"].ravel()}),
        _linear("reduce_op", 2048, 512, "relu"),
        _linear("alt_reduce_op", 2048, 512, "floor"),
        _linear("1239_reduce", 256, 4956),
        _linear("third_op_conv", 32, 16),
        _linear("1x1_36_6", 24, 144, "elu with floors"),
        _linear("1x1_6_36", 144, 24, "residual"),
        _linear("1x1_6_24", 96, 24),
        Problem(_graph("first_op_conv"), first, _first_operands, "elu", _NHWC),
        Problem(_graph("second_op_conv"), second, _second_operands, "elu", _NHWC),
        Problem(_graph("enet_first_conv_bs32"), _EFFICIENTNET_STEM, _as_declared),
        Problem(
            _graph("enet_reduce_bs32"),
            _EFFICIENTNET_STEM,
            _stem_gradient_operands,
            output_order=_INPUT_CHANNEL_FIRST,
        ),
        Problem(_graph("cifar_conv"), Convolution(), _as_declared),
        Problem(
            _graph("cifar_conv_backward"),
            Convolution(),
            _as_declared,
            output_order=_INPUT_CHANNEL_FIRST,
        ),
    ]


def problem(name: str) -> Problem:
    return next(problem for problem in problems() if problem.name == name)
