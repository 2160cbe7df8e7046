"""Trained models in ONNX files."""

from __future__ import annotations

import itertools
import os
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from kiln import _core, _devices, _dtypes
from kiln._devices import Device
from kiln._dtypes import DType, DTypeLike
from kiln._errors import DTypeError
from kiln._files import Path, encode_path
from kiln._tensor import Tensor
from kiln._typing import TensorLike


class ModelPort(NamedTuple):
    """An input or output of a model. A size that may vary is its name, or None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None


def _ports(described: list[Any]) -> tuple[ModelPort, ...]:
    return tuple(
        ModelPort(name, None if shape is None else tuple(shape), _dtypes.BY_NAME.get(dtype))
        for name, shape, dtype in described
    )


class Model:
    """What `load_onnx` gives. Call it with its inputs by name.

    A call must give all of `inputs`. The `optional_inputs` have defaults in the file.
    """

    __module__ = "kiln"

    device: Device
    inputs: tuple[ModelPort, ...]
    optional_inputs: tuple[ModelPort, ...]
    outputs: tuple[ModelPort, ...]

    def __init__(self, handle: object, device: Device) -> None:
        self._handle, self.device = handle, device
        self.inputs, self.optional_inputs, self.outputs = map(_ports, _core.model_describe(handle))
        self._required = {port.name for port in self.inputs}
        self._ports = {port.name: port for port in self.inputs + self.optional_inputs}
        self._encoded = {name: os.fsencode(name) for name in self._ports}

    def __call__(
        self, inputs: Mapping[str, TensorLike] | None = None, /, **named: TensorLike
    ) -> dict[str, Tensor]:
        """The outputs by name. Arrays and tensors must have the declared type; lists take it."""
        if not isinstance(inputs, Mapping | None):
            raise DTypeError(f"a model takes its inputs by name: {self!r}")
        given = {**(inputs or {}), **named}
        if not self._required <= given.keys() <= self._ports.keys():
            names = str([port.name for port in self.inputs])
            if self.optional_inputs:
                names += f" and optionally {reprlib.repr([p.name for p in self.optional_inputs])}"
            raise DTypeError(f"the model's inputs are {names}, not {list(given)}")
        tensors = tuple([self._tensor(value, self._ports[name]) for name, value in given.items()])
        results = _core.model_run(self._handle, tuple(map(self._encoded.get, given)), tensors)
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def _tensor(self, value: Any, port: ModelPort) -> Tensor:
        if isinstance(value, Tensor):
            return value if value.device == self.device else value.to(self.device)
        return Tensor(value, None if hasattr(value, "dtype") else port.dtype, device=self.device)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(p.name for p in ports) for ports in (self.inputs, self.outputs)
        )
        return f"<kiln.Model ({inputs}) -> {outputs}>"


def load_onnx(path: Path, /, device: str | None = None, *, dtype: DTypeLike | None = None) -> Model:
    """Reads a model onto a device. With `dtype`, it computes in that type in place of float32."""
    home = _devices.device(device)
    return Model(_core.model_load(home, encode_path("load_onnx", path), dtype), home)


def onnx_operators() -> list[str]:
    """The names of the operators that `load_onnx` supports."""
    names = itertools.takewhile(bool, map(_core.model_operator, itertools.count()))
    return sorted(map(str, names))
