"""Softmax and the norms. Each stays one operator in both passes, and saves only its statistics.

`log_softmax` is left to PyTorch's decomposition: then a loss saves its logits, and no second tensor
of their size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import kiln
from kiln import Tensor
from kiln._torch.table import Op, at_least_1d, cast, lowers, wide, widened


@lowers("_softmax")
def _softmax(op: Op, x: Tensor, axis: int, widens: bool) -> Tensor:
    if not x.size:
        return x
    return kiln.softmax(at_least_1d(cast(x, op.dtype)), axis).reshape(x.shape)


@lowers("_safe_softmax")
def _safe_softmax(op: Op, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    is_masked = kiln.all(x == -math.inf, axis if x.ndim else None, keepdims=True)
    return kiln.where(is_masked, 0, _softmax(op, x, axis, False))


@lowers("_softmax_backward_data")
def _softmax_backward(op: Op, g: Tensor, y: Tensor, axis: int, dtype: Any) -> Tensor:
    total = kiln.sum(widened(g) * widened(y), axis if g.ndim else None, keepdims=True)
    return widened(y) * (widened(g) - total)


class _Norm(NamedTuple):
    """All have the rank of x, or broadcast to it."""

    x: Tensor
    axes: tuple[int, ...]
    mean: Any  # None for an RMS norm
    scale: Tensor  # one over the deviation

    def standardized(self) -> Tensor:
        """Each use gets nodes of its own, which no kernel would be tempted to store."""
        x = widened(self.x)
        return (x if self.mean is None else x - self.mean) * self.scale

    def result(self, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        y = self.standardized()
        y = y if weight is None else y * cast(weight, y.dtype)
        return y if bias is None else y + cast(bias, y.dtype)

    def gradient(self, g: Tensor, weight: Tensor | None) -> Tensor:
        def weighted() -> Tensor:
            return widened(g) if weight is None else widened(g) * cast(weight, wide(g.dtype))

        h = weighted()
        if self.mean is not None:
            h = h - weighted().mean(self.axes, keepdims=True)
        moment = (weighted() * self.standardized()).mean(self.axes, keepdims=True)
        return (h - self.standardized() * moment) * self.scale

    def sums(self, g: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The gradients of the weight and the bias."""
        return (widened(g) * self.standardized()).sum(axes), widened(g).sum(axes)


def _measure(
    x: Tensor, axes: Sequence[int], eps: float, centres: bool = True
) -> tuple[_Norm, Tensor]:
    """Also gives the variance."""
    mean = widened(x).mean(axes, keepdims=True) if centres else None
    centred = widened(x) if mean is None else widened(x) - mean
    variance = (centred * centred).mean(axes, keepdims=True)
    return _Norm(x, tuple(axes), mean, 1 / kiln.sqrt(variance + eps)), variance


def _measure_once(x: Tensor, axes: Sequence[int], eps: float) -> tuple[_Norm, Tensor]:
    """For what is too large for the caches, both moments are summed in one pass. They are taken
    about one of the elements, which is near enough to the mean that they do not cancel."""
    if not x.size:
        return _measure(x, axes, eps)
    middle = (
        slice(n // 2, n // 2 + 1) if i in axes else slice(None) for i, n in enumerate(x.shape)
    )
    origin = widened(x[tuple(middle)])
    square = kiln.square(widened(x) - origin).mean(axes, keepdims=True)
    offset = (widened(x) - origin).mean(axes, keepdims=True)
    variance = kiln.maximum(square - offset * offset, 0)
    return _Norm(x, tuple(axes), origin + offset, 1 / kiln.sqrt(variance + eps)), variance


def _wanted(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [value if is_wanted else None for value, is_wanted in zip(values, mask, strict=True)]


def _last_axes(x: Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(range(x.ndim - len(shape), x.ndim))


@lowers("native_layer_norm")
def _layer_norm(op: Op, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    norm, _ = _measure(x, _last_axes(x, shape), eps)
    return norm.result(weight, bias), norm.mean, norm.scale


@lowers("native_layer_norm_backward")
def _layer_norm_backward(
    op: Op,
    g: Tensor,
    x: Tensor,
    shape: Any,
    mean: Any,
    scale: Tensor,
    weight: Any,
    bias: Any,
    mask: Any,
) -> Any:
    norm = _Norm(x, _last_axes(x, shape), None if mean is None else widened(mean), widened(scale))
    return _wanted([norm.gradient(g, weight), *norm.sums(g, range(x.ndim - len(shape)))], mask)


@lowers("_fused_rms_norm")
def _rms_norm(op: Op, x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Any:
    if eps is None:
        eps = 2.0**-52 if x.dtype is kiln.float64 else 2.0**-23
    norm, _ = _measure(x, _last_axes(x, shape), eps, centres=False)
    return norm.result(weight, None), norm.scale


@lowers("_fused_rms_norm_backward")
def _rms_norm_backward(
    op: Op, g: Tensor, x: Tensor, shape: Any, scale: Tensor, weight: Any, mask: Any
) -> Any:
    return _layer_norm_backward(op, g, x, shape, None, scale, weight, None, [*mask, False])[:2]


def _by_group(x: Any, groups: int) -> Any:
    """[N, C, ...] as [N, groups, C / groups, ...]."""
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _by_channel(parameter: Any, x: Tensor) -> Any:
    if parameter is None:
        return None
    return cast(parameter, wide(x.dtype)).reshape(1, x.shape[1], *[1] * (x.ndim - 2))


@lowers("native_group_norm")
def _group_norm(op: Op, x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Any:
    groups, eps = sizes[3:]
    norm, _ = _measure(_by_group(x, groups), range(2, x.ndim + 1), eps)
    parameters = (
        None if p is None else _by_group(_by_channel(p, x), groups) for p in (weight, bias)
    )
    statistics = (kiln.reshape(s, (len(x), groups)) for s in norm[2:])
    return norm.result(*parameters).reshape(x.shape), *statistics


@lowers("native_group_norm_backward")
def _group_norm_backward(
    op: Op, g: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *sizes: Any
) -> Any:
    """The sums over each image serve the means over its groups, and the parameters too."""
    groups, mask = sizes[3:]
    places, shape = tuple(range(3, x.ndim + 1)), (len(x), groups, *[1] * (x.ndim - 1))
    mean, scale = (widened(s).reshape(shape) for s in (mean, scale))
    norm, g = _Norm(_by_group(x, groups), places, mean, scale), _by_group(g, groups)
    moments, totals = (s.reshape(*s.shape, *[1] * len(places)) for s in norm.sums(g, places))
    weight = 1 if weight is None else _by_group(_by_channel(weight, x), groups)
    share = 1 / max(math.prod(g.shape[2:]), 1)
    moment, total = ((s * weight).sum(2, keepdims=True) * share for s in (moments, totals))
    of_x = (widened(g) * weight - total - norm.standardized() * moment) * scale
    return _wanted(
        [of_x.reshape(x.shape), *(s.sum(0).reshape(x.shape[1]) for s in (moments, totals))], mask
    )


def _batch_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@lowers("_native_batch_norm_legit_no_training")
def _by_running_statistics(
    op: Op,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Any:
    """One scale and one shift for each channel, which fold. A CPU saves no statistics."""
    inverse = 1 / kiln.sqrt(_by_channel(variance, x) + eps)
    scale = inverse if weight is None else inverse * _by_channel(weight, x)
    shift = (0 if bias is None else _by_channel(bias, x)) - _by_channel(mean, x) * scale
    count = 0 if isinstance(op.fake[1].numel(), int) and not op.fake[1].numel() else None
    return widened(x) * scale + shift, mean[:count], inverse.reshape(mean.shape)[:count]


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    op: Op,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not is_training:
        return *_by_running_statistics(op, x, weight, bias, mean, variance, 0, eps), mean, variance
    norm, own_variance = _measure_once(x, _batch_axes(x), eps)
    own_mean, scale, own_variance = (kiln.reshape(s, x.shape[1]) for s in (*norm[2:], own_variance))
    if mean is not None:
        count = math.prod(x.shape[axis] for axis in norm.axes)
        unbiased = momentum * count / (count - 1) if count > 1 else math.nan
        mean = widened(mean) * (1 - momentum) + own_mean * momentum
        variance = widened(variance) * (1 - momentum) + own_variance * unbiased
    return (
        norm.result(_by_channel(weight, x), _by_channel(bias, x)),
        own_mean,
        scale,
        mean,
        variance,
    )


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_alone(op: Op, x: Tensor, weight: Any, bias: Any, *options: Any) -> Any:
    return _batch_norm(op, x, weight, bias, None, None, *options)[:3]


@lowers("native_batch_norm_backward")
def _batch_norm_backward(op: Op, g: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    """The weight comes out of the means, whose sums then serve it and the bias too."""
    running_mean, running_variance, mean, scale, is_training, eps, mask = rest
    if not is_training:
        mean, scale = running_mean, 1 / kiln.sqrt(widened(running_variance) + eps)
    norm = _Norm(x, _batch_axes(x), _by_channel(mean, x), _by_channel(scale, x))
    moment, total = norm.sums(g, norm.axes)
    h = widened(g)
    if is_training:
        share = 1 / max(math.prod(x.shape[axis] for axis in norm.axes), 1)
        h = h - _by_channel(total * share, x) - norm.standardized() * _by_channel(moment * share, x)
    factor = norm.scale if weight is None else norm.scale * _by_channel(weight, x)
    return _wanted([h * factor, moment, total], mask)


@lowers("_weight_norm_interface_backward")
def _weight_norm_backward(
    op: Op, g: Tensor, v: Tensor, gain: Tensor, norms: Tensor, axis: int
) -> Any:
    others = [i for i in range(v.ndim) if i != axis % v.ndim]
    total = (widened(g) * widened(v)).sum(others, keepdims=True)
    inverse = 1 / widened(norms).reshape(total.shape)
    of_v = (widened(g) - widened(v) * (total * inverse * inverse)) * inverse
    return of_v * widened(gain).reshape(total.shape), (total * inverse).reshape(gain.shape)
