"""Elementwise operators, with PyTorch's promotion of types, and their `_foreach_` forms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

import kiln
from kiln import Tensor
from kiln._torch.table import (
    DTYPES,
    TORCH_DTYPES,
    Op,
    cast,
    gradients,
    is_float,
    lowers,
    number_as,
    wide,
)


def _converted(op: Op, operands: Any, dtype: kiln.DType) -> list[Any]:
    """One at least becomes a tensor."""
    found = [
        cast(x, dtype) if isinstance(x, Tensor) else None if x is None else number_as(x, dtype)
        for x in operands
    ]
    if not any(isinstance(x, Tensor) for x in found):
        found[0] = op.full((), found[0], dtype)
    return found


def _each(lower: Callable[..., Tensor], op: Op, *arguments: Any, **options: Any) -> list[Tensor]:
    return [
        lower(
            op._replace(fake=fake),
            *(x[i] if isinstance(x, list | tuple) else x for x in arguments),
            **options,
        )
        for i, fake in enumerate(op.fake)
    ]


def _add_rows(names: str, lower: Callable[..., Tensor]) -> None:
    def has_no_tensor_of_scalars(node: Any, *arguments: Any, **options: Any) -> bool:
        return not any(isinstance(x, torch.Tensor) and x.ndim for x in arguments)

    lowers(names)(lower)
    lists = " ".join(f"_foreach_{name}" for name in names.split() if "::" not in name)
    lowers(lists, has_no_tensor_of_scalars)(functools.partial(_each, lower))


def _formula(
    names: str, count: int, function: Callable[..., Any], rounds_once: bool = False
) -> None:
    """The first `count` arguments are operands, in the result's type. Half types are widened unless
    Kiln's function itself rounds only once, and no number would be rounded first."""

    def lower(op: Op, *arguments: Any, **options: Any) -> Any:
        operands, rest = arguments[:count], arguments[count:]
        is_exact = rounds_once and not rest and not options
        is_exact = is_exact and all(isinstance(x, Tensor) and x.dtype is op.dtype for x in operands)
        dtype = op.dtype if is_exact else wide(op.dtype)
        return function(*_converted(op, operands, dtype), *rest, **options)

    _add_rows(names, lower)


def _promoted(operands: Any) -> kiln.DType:
    stand_ins = [
        torch.empty((0,) * min(x.ndim, 1), dtype=TORCH_DTYPES[x.dtype.name], device="meta")
        if isinstance(x, Tensor)
        else x
        for x in operands
    ]
    return DTYPES[torch.result_type(*stand_ins)]


def _comparison(function: Callable[..., Tensor], op: Op, a: Any, b: Any) -> Tensor:
    return function(*_converted(op, (a, b), _promoted((a, b))))


def _predicate(function: Callable[..., Tensor], op: Op, *operands: Tensor) -> Tensor:
    return function(*operands)


def _scaled(x: Any, factor: Any) -> Any:
    if factor == 1:
        return x
    return x * (number_as(factor, x.dtype) if isinstance(x, Tensor) else factor)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    functions = {None: kiln.divide, "trunc": kiln.trunc_divide, "floor": kiln.floor_divide}
    return functions[rounding_mode](a, b)


def _power(a: Any, b: Any) -> Tensor:
    """PyTorch has the same special cases."""
    if isinstance(b, Tensor) or not is_float(a.dtype):
        return kiln.pow(a, b)
    special: dict[Any, Callable[[Tensor], Tensor]] = {
        1: kiln.positive,
        2: kiln.square,
        3: lambda x: x * x * x,
        0.5: kiln.sqrt,
        -0.5: kiln.rsqrt,
        -1: kiln.reciprocal,
        -2: lambda x: 1 / (x * x),
    }
    return special[b](a) if b in special else kiln.pow(a, b)


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else kiln.maximum(x, low)
    return x if high is None else kiln.minimum(x, high)


def _sign(x: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return x if x.dtype is kiln.bool else kiln.sign(x)
    return kiln.where(kiln.isnan(x), 0, kiln.sign(x))


def _round(x: Tensor, decimals: int = 0) -> Tensor:
    if not decimals:
        return kiln.round(x)
    scale = 10.0 ** abs(decimals)
    return kiln.round(x * scale) / scale if decimals > 0 else kiln.round(x / scale) * scale


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Any:
    near, far = start + weight * (end - start), end - (end - start) * (1 - weight)
    if isinstance(weight, Tensor):
        return kiln.where(abs(weight) < 0.5, near, far)
    return near if abs(weight) < 0.5 else far


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return _scaled(kiln.where(x > 0, x, _scaled(kiln.expm1(_scaled(x, input_scale)), alpha)), scale)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = _scaled(x, beta)
    return kiln.where(scaled > threshold, x, _scaled(kiln.softplus(scaled), 1 / beta))


def _hard_sigmoid(x: Tensor) -> Tensor:
    return _clamp(x + 3, 0, 6) * (1 / 6)


def _gelu_backward(g: Tensor, x: Tensor, approximate: Any = "none") -> Any:
    return gradients(lambda x: kiln.gelu(x, approximate), *_spread(g, x))[0]


def _spread(a: Tensor, b: Tensor) -> list[Tensor]:
    return [kiln.broadcast_to(x, torch.broadcast_shapes(a.shape, b.shape)) for x in (a, b)]


def _fill_table() -> None:
    same_names = """acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor log
        log10 log1p log2 reciprocal relu rsqrt sigmoid silu sin sinh sqrt tan tanh trunc"""
    for name in same_names.split():
        _formula(name, 1, getattr(kiln, name), True)
    for name in """atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        copysign floor_divide fmod hypot logaddexp maximum minimum remainder""".split():
        _formula(name, 2, getattr(kiln, name), True)
    comparisons = "eq equal ne not_equal lt less le less_equal gt greater ge greater_equal".split()
    for name, own in zip(comparisons[::2], comparisons[1::2], strict=True):
        lowers(name)(functools.partial(_comparison, getattr(kiln, own)))
    for name in "isinf isnan logical_and logical_not logical_or logical_xor signbit".split():
        lowers(name)(functools.partial(_predicate, getattr(kiln, name)))


_fill_table()
_add_rows("abs", lambda op, x: abs(x))
_formula("neg", 1, kiln.negative, True)
_formula("bitwise_not", 1, kiln.bitwise_invert, True)
_formula("__lshift__", 2, kiln.bitwise_left_shift, True)
_formula("__rshift__", 2, kiln.bitwise_right_shift, True)
_formula("add", 2, lambda a, b, alpha=1: a + _scaled(b, alpha), True)
_formula("sub", 2, lambda a, b, alpha=1: a - _scaled(b, alpha), True)
_formula("rsub", 2, lambda a, b, alpha=1: b - _scaled(a, alpha), True)
_formula("mul", 2, kiln.multiply, True)
_formula("div", 2, _divide, True)
_formula("pow", 2, _power, True)
_formula("sign sgn", 1, _sign, True)
_formula("round", 1, _round, True)
_formula("clamp clamp_min", 3, _clamp, True)
_formula("clamp_max", 2, kiln.minimum, True)
_formula("fmax", 2, lambda a, b: kiln.where(kiln.isnan(b) | (a > b), a, b), True)
_formula("fmin", 2, lambda a, b: kiln.where(kiln.isnan(b) | (a < b), a, b), True)
_formula("lerp", 3, _lerp)
_formula("addcmul", 3, lambda x, a, b, value=1: x + _scaled(a, value) * b)
_formula("addcdiv", 3, lambda x, a, b, value=1: x + _scaled(a, value) / b)
_formula("prims::fma", 3, lambda a, b, c: a * b + c)

_formula("gelu", 1, kiln.gelu, True)
_formula("elu", 1, _elu)
_formula("softplus", 1, _softplus)
_formula("leaky_relu", 1, lambda x, slope=0.01: kiln.where(x > 0, x, x * slope))
_formula("hardtanh", 3, lambda x, low=-1, high=1: _clamp(x, low, high))
_formula("hardsigmoid", 1, _hard_sigmoid)
_formula("hardswish", 1, lambda x: x * _hard_sigmoid(x))

_formula("gelu_backward", 2, _gelu_backward)
_formula("silu_backward", 2, lambda g, x: gradients(kiln.silu, *_spread(g, x))[0])
_formula("sigmoid_backward", 2, lambda g, y: g * ((1 - y) * y))
_formula("tanh_backward", 2, lambda g, y: g * (1 - y * y))
_formula("hardsigmoid_backward", 2, lambda g, x: kiln.where(abs(x) < 3, g * (1 / 6), 0))
_formula(
    "hardswish_backward",
    2,
    lambda g, x: kiln.where(x <= -3, 0, kiln.where(x < 3, g * (x * (1 / 3) + 0.5), g)),
)
_formula("hardtanh_backward", 2, lambda g, x, low, high: kiln.where((x <= low) | (x >= high), 0, g))


@lowers("threshold_backward")
def _threshold_backward(op: Op, g: Tensor, x: Tensor, threshold: float) -> Tensor:
    return kiln.where(x <= threshold, op.full((), 0, g.dtype), g)


@lowers("where.self prims::where")
def _where(op: Op, condition: Tensor, a: Any, b: Any) -> Tensor:
    return kiln.where(cast(condition, kiln.bool), *_converted(op, (a, b), op.dtype))


@lowers("masked_fill")
def _masked_fill(op: Op, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(op, mask, value, x)


@lowers("nan_to_num")
def _nan_to_num(op: Op, x: Tensor, nan: Any = None, high: Any = None, low: Any = None) -> Tensor:
    if not is_float(x.dtype):
        return x
    largest = torch.finfo(op.fake.dtype).max
    finite = kiln.where(x == math.inf, largest if high is None else high, x)
    finite = kiln.where(x == -math.inf, -largest if low is None else low, finite)
    return kiln.where(kiln.isnan(x), nan or 0, finite)


@lowers("copy copy_.default")
def _copy(op: Op, x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """The segment writes a `copy_` to its input."""
    return op.full(x.shape, source)


lowers("_foreach_copy")(functools.partial(_each, _copy))


@lowers("_assert_async")
def _assert(op: Op, condition: Tensor, message: str = "an assertion failed") -> None:
    op.trace.require(condition, message)


@lowers("_assert_tensor_metadata")
def _assert_metadata(op: Op, *arguments: Any, **options: Any) -> None:
    """Tracing has checked that."""
