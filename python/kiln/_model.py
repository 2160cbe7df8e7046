"""Trained models in ONNX files."""

from __future__ import annotations

import itertools
import os
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kiln import _core, _devices, _dtypes
from kiln._devices import Device
from kiln._dlpack import from_dlpack
from kiln._dtypes import DType, DTypeLike
from kiln._errors import DTypeError
from kiln._files import Path, encode_path
from kiln._tensor import Tensor

_FEWEST_LENT_BYTES = 1 << 16  # copying less is quicker


class ModelPort(NamedTuple):
    """An input or output of a model. A size that may vary is its name, or None."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: DType | None


class _Type(NamedTuple):
    """What else the file declares of a port. `narrow` is a type that Kiln holds in a wider one."""

    narrow: str | None
    is_sequence: bool
    is_optional: bool


class _NarrowArray(np.ndarray[Any, Any]):
    """An output of a type that Kiln lacks. It has `numpy()`, so that all outputs read alike."""

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.asarray(self)


def _ports(described: list[Any]) -> tuple[ModelPort, ...]:
    return tuple(
        ModelPort(name, None if shape is None else tuple(shape), _dtypes.BY_NAME.get(dtype))
        for name, shape, dtype, *_ in described
    )


def _narrow_type(name: str) -> Any:
    import ml_dtypes  # slow, and few models need it

    return getattr(ml_dtypes, name)


def _output(value: Any, narrow: str | None) -> Any:
    if isinstance(value, tuple):
        return [_output(item, narrow) for item in value]
    if narrow is None or value is None:
        return value
    return value.numpy().astype(np.float32).astype(_narrow_type(narrow)).view(_NarrowArray)


def _can_lend(value: Any, device: Device) -> bool:
    """Whether a call can read an array where it is. A trace would keep it beyond the call."""
    return (
        type(value) is np.ndarray
        and value.nbytes >= _FEWEST_LENT_BYTES
        and value.dtype.isbuiltin == 1
        and value.dtype.kind in "iuf"
        and value.flags.c_contiguous
        and value.flags.aligned
        and device == "cpu"
        and not _core.capturing()
        and not _core.differentiating()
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
        required, optional, outputs = described = _core.model_describe(handle)
        self.inputs, self.optional_inputs, self.outputs = map(_ports, described)
        self._ports = {port.name: port for port in self.inputs + self.optional_inputs}
        self._types = {each[0]: _Type(*each[3:]) for each in required + optional}
        self._narrow_outputs = [each[3] for each in outputs]
        self._nones = {p.name: None for p in self.inputs if self._types[p.name].is_optional}
        self._required = {port.name for port in self.inputs}
        self._encoded = {name: os.fsencode(name) for name in self._ports}

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The outputs by name. Arrays and tensors must have the declared type; lists take it.

        An output is a tensor, a list of them for a sequence, or None for an empty optional.
        """
        if not isinstance(inputs, Mapping | None):
            raise DTypeError(f"a model takes its inputs by name: {self!r}")
        given = {**self._nones, **(inputs or {}), **named}
        if not self._required <= given.keys() <= self._ports.keys():
            names = str([port.name for port in self.inputs])
            if self.optional_inputs:
                names += f" and optionally {reprlib.repr([p.name for p in self.optional_inputs])}"
            raise DTypeError(f"the model's inputs are {names}, not {list(given)}")
        values = tuple([self._input(name, value) for name, value in given.items()])
        results = _core.model_run(self._handle, tuple(map(self._encoded.get, given)), values)
        return {
            port.name: _output(result, narrow)
            for port, result, narrow in zip(
                self.outputs, results, self._narrow_outputs, strict=True
            )
        }

    def _input(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if self._types[name].is_sequence and isinstance(value, list | tuple):
            return tuple([self._tensor(name, item) for item in value])
        return self._tensor(name, value)

    def _tensor(self, name: str, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value if value.device == self.device else value.to(self.device)
        dtype, narrow = self._ports[name].dtype, self._types[name].narrow
        if narrow and hasattr(value, "dtype") and str(value.dtype) != narrow:
            raise DTypeError(f"the input '{name}' should be {narrow}, not {value.dtype}")
        if narrow:
            wide = np.asarray(value, _narrow_type(narrow)).astype(np.float32)
            value = wide.astype(str(dtype))
        if _can_lend(value, self.device):
            return from_dlpack(value)
        return Tensor(value, None if hasattr(value, "dtype") else dtype, device=self.device)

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
