"""Layers of neural networks, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from kiln import _arguments, _core
from kiln._errors import ArgumentError, DTypeError, ShapeError
from kiln._typing import Axes, Precision, Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor

Margins: TypeAlias = int | Sequence[int | Sequence[int]]
Padding: TypeAlias = Margins | Literal["valid", "same"]


def leaky_relu(x: TensorLike, /, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, and x * negative_slope elsewhere."""
    return _core.leaky_relu(x, negative_slope)


def elu(x: TensorLike, /, alpha: float = 1.0) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return _core.elu(x, alpha)


def gelu(x: TensorLike, /, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """x times the normal distribution function at x, or the tanh approximation of that."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return _core.gelu_tanh(x) if approximate == "tanh" else _core.gelu(x)


def softmax(x: TensorLike, /, axis: Axes = -1) -> Tensor:
    """exp(x) over its sum along `axis`, without overflow."""
    return _core.softmax(x, axis)


def log_softmax(x: TensorLike, /, axis: Axes = -1) -> Tensor:
    """log(softmax(x)), without overflow or underflow."""
    return _core.log_softmax(x, axis)


def layer_norm(
    x: TensorLike,
    /,
    normalized_shape: Shape | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
    *,
    axis: Axes = -1,
) -> Tensor:
    """Zero mean and unit variance, times `weight`, plus `bias`.

    It works over the last axes, whose sizes are `normalized_shape`, or else over `axis`.
    """
    if normalized_shape is not None:
        x = _core.copy(x)
        sizes = _arguments.integers("layer_norm", normalized_shape)
        if not sizes or x.shape[-len(sizes) :] != sizes:
            raise ShapeError(f"layer_norm: {list(x.shape)} does not end in {list(sizes)}")
        axis = range(-len(sizes), 0)
    return _core.layer_norm(x, axis, 1 if weight is None else weight, _or_zero(bias), eps)


def rms_norm(x: TensorLike, /, weight: TensorLike | None = None, eps: float = 1e-6) -> Tensor:
    """x over the root of its mean square along the last axis, times `weight`."""
    return _core.rms_norm(x, 1 if weight is None else weight, eps)


def batch_norm(
    x: TensorLike,
    /,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel, along axis 1: by the running statistics, or in `training` by the
    batch's own, towards which it then moves the running ones, in place."""
    if not training and (running_mean is None or running_var is None):
        raise ArgumentError("batch_norm: outside training it needs the running mean and variance")
    for running in running_mean, running_var:
        if training and not isinstance(running, _core.TensorBase | None):
            raise DTypeError("batch_norm: training writes to the running statistics: pass tensors")
    statistics = _or_zero(running_mean), _or_zero(running_var)
    scale = 1 if weight is None else weight
    return _core.batch_norm(x, *statistics, scale, _or_zero(bias), training, momentum, eps)


def linear(x: TensorLike, /, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """x @ weight.T + bias."""
    product = _core.matmul(x, _core.permute(weight, None), None, None)
    return product if bias is None else _core.add(product, bias)


def dropout(x: TensorLike, /, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with probability `p`, and divides the others by 1 - p."""
    return _core.dropout(x, p if training else 0)


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    /,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Tensor:
    """The mean of -log(softmax(logits))[label], without storing the softmax.

    Labels are integers, or probabilities of the logits' shape. The classes are along `axis`: by
    default the last, or axis 1, as in PyTorch, where only that fits integer labels.
    """
    reductions = "mean", "sum", "none"
    if not isinstance(reduction, str) or reduction not in reductions:
        raise ArgumentError(f"cross_entropy: reduction is one of {reductions}, not {reduction!r}")
    x, y = _core.tensors((logits, labels))
    if axis is None:
        axis = 1 if x.shape[:-1] != y.shape == x.shape[:1] + x.shape[2:] else -1
    return _core.cross_entropy(
        x, y, axis, ignore_index, label_smoothing, reductions.index(reduction)
    )


def rotary(
    x: TensorLike, /, positions: TensorLike, base: float = 10000.0, interleaved: bool = False
) -> Tensor:
    """Rotary position embedding: rotates pair i of the last axis by position * base^(-2i / width).

    A pair is elements i and i + width / 2, or 2i and 2i + 1 if `interleaved`. `positions`
    broadcasts to the other axes, or is [batch, tokens] beside [batch, heads, tokens, width].
    """
    return _core.rotary(x, positions, base, interleaved)


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    length: TensorLike | None = None,
) -> Tensor:
    """softmax(q @ k.mT * scale + mask) @ v, without storing the scores.

    Each is [..., heads, tokens, width], and k and v may have fewer heads. `mask` is added, or is
    boolean and true where a key counts. Only the first `length` keys count: a number, or a tensor
    for the axes before the heads. With `causal`, the last query is at the last key that counts.
    A query that sees no key gives zeros.
    """
    every_key = -(2**63)
    return _core.attention(
        q,
        k,
        v,
        _or_zero(mask),
        causal,
        float("nan") if scale is None else scale,
        every_key if length is None else length,
    )


def _or_zero(bias: TensorLike | None) -> TensorLike:
    return 0 if bias is None else bias


def _per_axis(operation: str, name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    found = _arguments.integers(operation, value)
    if len(found) not in (1, rank) or min(found) < least:
        wanted = "an integer" if rank == 1 else f"1 or {rank} integers"
        raise ArgumentError(f"{operation}: {name} takes {wanted} of at least {least}, not {value}")
    return found * (rank // len(found))


class _Window:
    """How a window moves along each of `rank` spatial axes."""

    def __init__(self, operation: str, rank: int, stride: Shape, dilation: Shape) -> None:
        self.operation, self.rank = operation, rank
        self.stride = _per_axis(operation, "stride", stride, rank, 1)
        self.dilation = _per_axis(operation, "dilation", dilation, rank, 1)
        self.before, self.after = [0] * rank, [0] * rank

    def pad(self, padding: Any) -> None:
        """By one number, or by a number or a (before, after) pair for each axis."""
        entries = list(padding) if isinstance(padding, list | tuple) else [padding]
        if len(entries) not in (1, self.rank):
            raise ArgumentError(f"{self.operation}: padding {padding} is not for {self.rank} axes")
        for axis in range(self.rank):
            pair = _per_axis(self.operation, "padding", entries[axis % len(entries)], 2, 0)
            self.before[axis], self.after[axis] = pair

    def pad_as_named(self, name: str, weight: TensorLike) -> None:
        if name == "valid":
            return
        if name != "same" or max(self.stride) > 1:
            raise ArgumentError(
                f"{self.operation}: padding by name is 'valid', or 'same' with a stride of 1"
            )
        for axis, size in enumerate(_core.copy(weight).shape[2 : 2 + self.rank]):
            total = max(size - 1, 0) * self.dilation[axis]
            self.before[axis], self.after[axis] = total // 2, total - total // 2

    def integers(self) -> list[int]:
        """The fields of the C API's kiln_window."""
        fields = self.stride, self.dilation, self.before, self.after
        return [value for field in fields for value in (*field, 0)[:2]]


def _convolution_window(window: _Window, padding: Padding, weight: TensorLike) -> list[int]:
    if isinstance(padding, str):
        window.pad_as_named(padding, weight)
    else:
        window.pad(padding)
    return window.integers()


def _groups(operation: str, groups: int) -> int:
    return _per_axis(operation, "groups", groups, 1, 1)[0]


def conv1d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Shape = 1,
    padding: Padding = 0,
    dilation: Shape = 1,
    groups: int = 1,
    *,
    precision: Precision = None,
) -> Tensor:
    """As `conv2d`, for x of [N, C, L] and weight of [out, C / groups, K]."""
    window = _convolution_window(_Window("conv1d", 1, stride, dilation), padding, weight)
    return _core.conv1d(x, weight, _or_zero(bias), window, _groups("conv1d", groups), precision)


def conv2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Shape = 1,
    padding: Padding = 0,
    dilation: Shape = 1,
    groups: int = 1,
    *,
    precision: Precision = None,
) -> Tensor:
    """Convolves x of [N, C, H, W] with weight of [out, C / groups, KH, KW], plus bias of [out].

    `padding` is a number, one for each axis, a (before, after) pair for each axis, "valid" or
    "same". `precision` is that of `matmul`.
    """
    window = _convolution_window(_Window("conv2d", 2, stride, dilation), padding, weight)
    return _core.conv2d(x, weight, _or_zero(bias), window, _groups("conv2d", groups), precision)


def conv_transpose2d(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Shape = 1,
    padding: Margins = 0,
    output_padding: Shape = 0,
    groups: int = 1,
    dilation: Shape = 1,
    *,
    precision: Precision = None,
) -> Tensor:
    """The transpose of `conv2d`, with weight of [C, out / groups, KH, KW]."""
    name = "conv_transpose2d"
    window = _Window(name, 2, stride, dilation)
    window.pad(padding)
    for axis, extra in enumerate(_per_axis(name, "output_padding", output_padding, 2, 0)):
        if extra >= max(window.stride[axis], window.dilation[axis]):
            raise ArgumentError(f"{name}: output_padding must be less than stride or dilation")
        window.after[axis] -= extra
    return _core.conv_transpose2d(
        x, weight, _or_zero(bias), window.integers(), _groups(name, groups), precision
    )


class _Pooling(_Window):
    """A window over the last axes, which by default abuts the next."""

    def __init__(
        self, operation: str, rank: int, size: Shape, stride: Shape | None, dilation: Shape = 1
    ) -> None:
        self.sizes = _per_axis(operation, "kernel_size", size, rank, 1)
        super().__init__(operation, rank, self.sizes if stride is None else stride, dilation)

    def overhang(self, x: Tensor) -> list[int]:
        """How far a last, partial window reaches beyond the padding. It must start before that."""
        found = [0] * self.rank
        for axis, length in enumerate(x.shape[-self.rank :]):
            span = (self.sizes[axis] - 1) * self.dilation[axis] + 1
            slack = self.before[axis] + length + self.after[axis] - span
            extra = -slack % self.stride[axis]
            if slack + extra < self.before[axis] + length:
                found[axis] = extra
        return found

    def extend(self, overhang: list[int]) -> None:
        self.after = [after + extra for after, extra in zip(self.after, overhang, strict=True)]

    def maximum(self, x: TensorLike, padding: Margins, ceil_mode: bool) -> Tensor:
        self.pad(padding)
        if ceil_mode:
            self.extend(self.overhang(_core.copy(x)))
        pool = _core.max_pool1d if self.rank == 1 else _core.max_pool2d
        return pool(x, *self.sizes, self.integers())

    def mean(self, x: TensorLike, padding: Margins, ceil_mode: bool, count_padding: bool) -> Tensor:
        self.pad(padding)
        x = _core.copy(x)
        if ceil_mode and any(overhang := self.overhang(x)):
            if count_padding and x.ndim >= self.rank:  # the overhang never counts
                others = [0] * (x.ndim - self.rank)
                x, count_padding = _core.pad(x, others + self.before, others + self.after, 0), False
                self.pad(0)
            self.extend(overhang)
        pool = _core.avg_pool1d if self.rank == 1 else _core.avg_pool2d
        return pool(x, *self.sizes, self.integers(), count_padding)


def max_pool1d(
    x: TensorLike,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Margins = 0,
    dilation: Shape = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window over the last axis. Windows abut by default."""
    return _Pooling("max_pool1d", 1, kernel_size, stride, dilation).maximum(x, padding, ceil_mode)


def avg_pool1d(
    x: TensorLike,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Margins = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over the last axis. Windows abut by default."""
    window = _Pooling("avg_pool1d", 1, kernel_size, stride)
    return window.mean(x, padding, ceil_mode, count_include_pad)


def max_pool2d(
    x: TensorLike,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Margins = 0,
    dilation: Shape = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window over the last two axes. Windows abut by default."""
    return _Pooling("max_pool2d", 2, kernel_size, stride, dilation).maximum(x, padding, ceil_mode)


def avg_pool2d(
    x: TensorLike,
    kernel_size: Shape,
    stride: Shape | None = None,
    padding: Margins = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over the last two axes. Windows abut by default."""
    window = _Pooling("avg_pool2d", 2, kernel_size, stride)
    return window.mean(x, padding, ceil_mode, count_include_pad)
