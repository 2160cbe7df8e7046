"""Optimisers, with PyTorch's arguments and arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kiln import _core, _creation, _files, _parameters
from kiln._dtypes import float32, float64, int32
from kiln._errors import ArgumentError, DTypeError, ShapeError
from kiln._tensor import Tensor
from kiln._typing import TensorLike
from kiln.nn import Module

__all__ = ["SGD", "AdamW", "Optimizer", "clip_grad_norm"]

Exemption = Callable[[str, Tensor], bool]


def _tensors_in(operation: str, nest: Any) -> dict[str, Tensor]:
    named = _parameters.named_parameters(nest)
    for name, value in named.items():
        if not isinstance(value, Tensor):
            raise DTypeError(f"{operation}: {name!r} must be a Tensor, not {type(value).__name__}")
    if not named:
        raise ArgumentError(f"{operation}: there are no tensors in {type(nest).__name__}")
    return named


class Optimizer:
    """What the optimisers share. `parameters` is a module, or any nest of tensors. A step writes
    to those tensors in place, and may be inside `kiln.jit`."""

    def __init__(
        self,
        parameters: Any,
        lr: float,
        weight_decay: float,
        no_decay: Exemption | None,
        states: tuple[str, ...],
    ) -> None:
        self._model = list(parameters) if isinstance(parameters, Iterator) else parameters
        own = _parameters.unique(_tensors_in(type(self).__name__, self._model))
        self._states = {
            kind: {n: _core.optimizer_state(p) for n, p in own.items()} for kind in states
        }
        self._exempt = {name: bool(no_decay and no_decay(name, p)) for name, p in own.items()}
        first = next(iter(own.values()))
        self._lr = _creation.zeros(
            (), float64 if first.dtype == float64 else float32, device=first.device
        )
        self.steps = _creation.zeros((), int32, device=first.device)
        self.lr, self.weight_decay = lr, weight_decay

    @property
    def lr(self) -> Tensor:
        """The learning rate. Setting it, to a number or a tensor, needs no new capture."""
        return self._lr

    @lr.setter
    def lr(self, value: TensorLike) -> None:
        if isinstance(value, int | float) and not 0 <= value < float("inf"):
            raise ArgumentError(f"{type(self).__name__}: lr must be at least 0, not {value}")
        self._lr[...] = value

    def _operands(self, gradients: Any) -> tuple[Any, ...]:
        """The first arguments of a step in C. The gradients of a tensor that is in two places of a
        nest are added, unless they are one tensor, as a module's are."""
        operation = type(self).__name__
        named, given = _tensors_in(operation, self._model), _tensors_in(operation, gradients)
        own = _parameters.unique(named)
        if isinstance(self._model, list | tuple) and given.keys() != named.keys():
            listed = _parameters.unique(given).values()
            given = dict(zip(named, listed, strict=True)) if len(listed) == len(named) else given
        if odd := (own.keys() - given.keys()):
            raise ShapeError(f"{operation}: there is no gradient for {min(odd)!r}")
        if odd := (given.keys() - named.keys()) | (own.keys() - self._exempt.keys()):
            raise ShapeError(f"{operation}: {min(odd)!r} is not among its parameters")
        shares: dict[int, dict[int, Tensor]] = {id(p): {} for p in own.values()}
        for name, gradient in given.items():
            shares[id(named[name])][id(gradient)] = gradient
        sums = [sum(rest, first) for first, *rest in map(dict.values, shares.values())]
        states = [state[name] for state in self._states.values() for name in own]
        exempt = bytes(self._exempt[name] for name in own)
        return (*own.values(), *sums, *states), self._lr, self.weight_decay, exempt

    def _tensors(self) -> dict[str, Tensor]:
        states = {
            f"{k}.{name}": t for k, state in self._states.items() for name, t in state.items()
        }
        named = {"lr": self._lr, "steps": self.steps} | states
        return {f"optimizer.{name}": tensor for name, tensor in named.items()}

    def state_dict(self) -> dict[str, Tensor]:
        """Its own state, and where the random numbers stand. Each name starts with "optimizer."."""
        position = Tensor(np.array(_core.random_position(), np.int64), device="cpu")
        return {name: t.copy() for name, t in self._tensors().items()} | {
            "optimizer.random": position
        }

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Writes its state in place, so captures stay valid. Other names are ignored."""
        self._load(self._tensors(), state)

    def _load(self, targets: dict[str, Tensor], state: Mapping[str, TensorLike]) -> None:
        position = Tensor(np.zeros(2, np.int64), device="cpu")
        _parameters.load_tensors("load_state_dict", targets | {"optimizer.random": position}, state)
        _core.random_resume(*position.tolist())

    def _model_tensors(self) -> dict[str, Tensor]:
        model = self._model
        return _parameters.unique(
            model._tensors() if isinstance(model, Module) else _tensors_in("save", model)
        )

    def save(self, path: _files.Path, /) -> None:
        """Writes the model and this state as one safetensors file, to go on from with `load`."""
        _files.save(path, self._model_tensors() | self.state_dict())

    def load(self, path: _files.Path, /) -> None:
        """Reads the model and this state from a file that `save` wrote."""
        self._load(self._model_tensors() | self._tensors(), _parameters.read_checkpoint(path))


class SGD(Optimizer):
    """Stochastic gradient descent. `no_decay(name, tensor)` exempts parameters from the decay."""

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        no_decay: Exemption | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, no_decay, ("velocity",) if momentum else ())
        self._momentum, self._nesterov = momentum, nesterov

    def step(self, gradients: Any) -> None:
        """Updates the parameters, by gradients that nest as they do."""
        _core.sgd_step(*self._operands(gradients), self._momentum, self._nesterov)
        self.steps += 1


class AdamW(Optimizer):
    """Adam with decoupled weight decay. `no_decay(name, tensor)` exempts parameters from that."""

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        no_decay: Exemption | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, no_decay, ("mean", "square"))
        self.betas, self.eps = betas, eps

    def step(self, gradients: Any) -> None:
        """Updates the parameters, by gradients that nest as they do."""
        _core.adamw_step(*self._operands(gradients), self.steps, *self.betas, self.eps)


def clip_grad_norm(gradients: Any, max_norm: float) -> tuple[Any, Tensor]:
    """The gradients, scaled so that the norm of all together is at most `max_norm`; and that norm
    as it was."""
    named = _tensors_in("clip_grad_norm", gradients)
    copies = {id(gradient): gradient.copy() for gradient in named.values()}
    norm = _core.clip_grad_norm(tuple(copies.values()), max_norm)
    return _parameters.tree_map(lambda gradient: copies[id(gradient)], gradients), norm
