"""Layers that hold their parameters, with PyTorch's arguments, names and initial values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from kiln import _arguments, _creation, _files, _nn, _parameters, _sharding
from kiln._dtypes import DTypeLike, float32, int64
from kiln._errors import ArgumentError, DTypeError, ShapeError
from kiln._tensor import Tensor
from kiln._typing import Shape, TensorLike

__all__ = [
    "BatchNorm2d", "Conv2d", "Dropout", "Embedding", "LayerNorm", "Linear", "Module", "RMSNorm",
    "Sequential",
]  # fmt: skip


class Module(_parameters.Container):
    """The base of a layer or a model, which defines `forward`.

    Its parameters are the float tensors among its attributes, and those of the modules, lists and
    dicts there. Its gradient is a module of the same class, with a gradient in each one's place.
    """

    training = True

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.forward(*arguments, **options)  # type: ignore[attr-defined]

    def register_buffer(self, name: str, tensor: Tensor) -> None:
        """Sets an attribute that is saved, but not trained."""
        self._buffers = self._buffers | {name}
        setattr(self, name, tensor)

    def modules(self) -> list[Module]:
        """This one, and all within it."""
        found = (value for _, value in _parameters.walk(self) if isinstance(value, Module))
        return list({id(module): module for module in found}.values())

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """With names such as "blocks.0.weight". One that is tied to another comes once."""
        return list(_parameters.unique(_parameters.named_parameters(self)).items())

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def train(self, mode: bool = True) -> Self:
        """Sets `training` throughout, which dropout and batch norm follow."""
        for module in self.modules():
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Makes its tensors constants, which gradients and optimisers leave out."""
        for module in self.modules():
            module._is_frozen = bool(frozen)
        return self

    def to(self, device: _sharding.Devices, /) -> Self:
        """Moves its tensors, or replicates them on several devices. Make optimisers afterwards."""
        name = _sharding.mesh_name(device)
        _parameters.replace_tensors(self, lambda tensor: tensor.to(name))
        return self

    def astype(self, dtype: DTypeLike, /) -> Self:
        """Converts its floats. Make optimisers afterwards."""
        _parameters.replace_tensors(self, lambda t: t if t.dtype.kind in "biu" else t.astype(dtype))
        return self

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in _parameters.walk(self) if isinstance(value, Tensor)}

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of all its tensors, by name. One that is tied comes once."""
        return {name: t.copy() for name, t in _parameters.unique(self._tensors()).items()}

    def load_state_dict(self, state: Mapping[str, TensorLike], strict: bool = True) -> None:
        """Writes its tensors in place, so captures and optimisers stay valid. If `strict`, each
        must be there, and nothing else but an optimiser's state."""
        own = self._tensors()
        unknown = [name for name in state if name not in own and not name.startswith("optimizer.")]
        if strict and unknown:
            raise ArgumentError(f"load_state_dict: the module has no tensor {unknown[0]!r}")
        targets = {name: tensor for name, tensor in own.items() if name in state}
        targets = _parameters.unique(targets | own if strict else targets)
        _parameters.load_tensors("load_state_dict", targets, state)

    def save(self, path: _files.Path, /) -> None:
        """Writes `state_dict()` as a safetensors file."""
        _files.save(path, self.state_dict())

    def load(self, path: _files.Path, /, strict: bool = True) -> Self:
        """Reads a file that this module or its optimiser saved."""
        self.load_state_dict(_parameters.read_checkpoint(path), strict)
        return self


def _sizes(layer: str, *sizes: Any) -> tuple[int, ...]:
    found = _arguments.integers(layer, sizes)
    if any(size < 0 for size in found):
        raise ShapeError(f"{layer}: a size cannot be negative: {list(found)}")
    return found


def _uniform(shape: Shape, fan_in: int, device: str | None, dtype: DTypeLike) -> Tensor:
    bound = 1 / math.sqrt(max(fan_in, 1))
    return (_creation.rand(shape, device=device) * (2 * bound) - bound).astype(dtype)


class Linear(Module):
    """x @ weight.T + bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        outputs, inputs = _sizes("Linear", out_features, in_features)
        self.weight = _uniform((outputs, inputs), inputs, device, dtype)
        self.bias = _uniform(outputs, inputs, device, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return _nn.linear(x, self.weight, self.bias)


class Conv2d(Module):
    """`kiln.conv2d`, on [N, C, H, W]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape = 1,
        padding: _nn.Padding = 0,
        dilation: Shape = 1,
        groups: int = 1,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        outputs, inputs, groups = _sizes("Conv2d", out_channels, in_channels, groups)
        if groups < 1 or inputs % groups or outputs % groups:
            raise ShapeError(f"Conv2d: {inputs} and {outputs} channels make no {groups} groups")
        window = _sizes("Conv2d", *_arguments.integers("Conv2d", kernel_size))
        shape = (outputs, inputs // groups, *(window * 2 if len(window) == 1 else window))
        self.weight = _uniform(shape, math.prod(shape[1:]), device, dtype)
        self.bias = _uniform(outputs, math.prod(shape[1:]), device, dtype) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: TensorLike) -> Tensor:
        return _nn.conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class Embedding(Module):
    """The rows of `weight` at integer ids."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        shape = _sizes("Embedding", num_embeddings, embedding_dim)
        self.weight = _creation.randn(shape, dtype=dtype, device=device)

    def forward(self, ids: TensorLike) -> Tensor:
        return self.weight.take(ids, axis=0)


class LayerNorm(Module):
    """`kiln.layer_norm`, over the last axes."""

    def __init__(
        self,
        normalized_shape: Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        shape = self.normalized_shape = _arguments.integers("LayerNorm", normalized_shape)
        self.eps, has_bias = eps, elementwise_affine and bias
        self.weight = (
            _creation.ones(shape, dtype=dtype, device=device) if elementwise_affine else None
        )
        self.bias = _creation.zeros(shape, dtype=dtype, device=device) if has_bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return _nn.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`kiln.rms_norm`, over the last axis."""

    def __init__(
        self,
        normalized_shape: Shape,
        eps: float = 1e-6,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        shape = _arguments.integers("RMSNorm", normalized_shape)
        if len(shape) != 1:
            raise ShapeError(f"RMSNorm: it works over one axis, not {list(shape)}")
        self.eps = eps
        self.weight = (
            _creation.ones(shape, dtype=dtype, device=device) if elementwise_affine else None
        )

    def forward(self, x: TensorLike) -> Tensor:
        return _nn.rms_norm(x, self.weight, self.eps)


class BatchNorm2d(Module):
    """`kiln.batch_norm`, with running statistics. A sharded batch counts as one."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        device: str | None = None,
        dtype: DTypeLike = float32,
    ) -> None:
        zeros = _creation.zeros(_sizes("BatchNorm2d", num_features), dtype=dtype, device=device)
        self.eps, self.momentum = eps, momentum
        self.weight = _creation.ones_like(zeros) if affine else None
        self.bias = zeros.copy() if affine else None
        self.running_mean, self.running_var = zeros, _creation.ones_like(zeros)
        self.num_batches_tracked = _creation.zeros((), dtype=int64, device=device)
        self._buffers = frozenset(("running_mean", "running_var"))

    def forward(self, x: TensorLike) -> Tensor:
        statistics = self.running_mean, self.running_var
        y = _nn.batch_norm(
            x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )
        if self.training:
            self.num_batches_tracked += 1
        return y


class Dropout(Module):
    """`kiln.dropout` in training, and otherwise nothing."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ArgumentError(f"Dropout: p must be from 0 to 1, not {p}")
        self.p = p

    def forward(self, x: TensorLike) -> Tensor:
        return _nn.dropout(x, self.p, self.training)


class Sequential(Module):
    """Modules or plain functions, such as `kiln.relu`, each applied to the result of the last."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer):
                raise DTypeError(f"Sequential: expected layers, not {type(layer).__name__}")
            setattr(self, str(position), layer)

    def __iter__(self) -> Iterator[Any]:
        return (layer for name, layer in vars(self).items() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Any:
        """A gradient has only the layers with parameters, at their own positions."""
        position = _arguments.integer("Sequential", position)
        if position >= 0 and str(position) in vars(self):
            return vars(self)[str(position)]
        return list(self)[position if position < 0 else len(self)]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
