"""Tensors in .npy, .npz, safetensors and GGUF files, and computations in graph files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from kiln import _core, _dtypes, _sharding
from kiln._dtypes import DType, DTypeLike
from kiln._errors import ArgumentError, DTypeError
from kiln._tensor import Tensor
from kiln._typing import Precision, TensorLike

Path: TypeAlias = "str | bytes | os.PathLike[Any]"


def encode_path(operation: str, path: Path) -> bytes:
    try:
        return os.fsencode(path)
    except TypeError:
        raise DTypeError(f"{operation}: expected a path, not {type(path).__name__}") from None
    except UnicodeError as problem:
        raise ArgumentError(f"{operation}: {problem}") from None


def load(path: Path, /, *, device: str | None = None) -> Any:
    """Reads a .npy file as a tensor, or a .npz, safetensors or GGUF file as a dict of them.

    "model.safetensors:name" reads only that tensor. The content decides the format. Quantised
    tensors stay packed.
    """
    encoded = encode_path("load", path)
    if _core.is_checkpoint(encoded):
        return dict(_core.load_checkpoint(device, encoded))
    return _core.load(device, encoded)


def load_sharded(path: Path, name: str, /, devices: _sharding.Devices, axis: int) -> Tensor:
    """One tensor of a safetensors file, sharded. Each process reads only its own shards."""
    return _core.load_sharded(
        encode_path("load_sharded", path), name, _sharding.mesh_name(devices), axis
    )


def load_metadata(path: Path, /) -> dict[str, Any]:
    """The metadata of a safetensors or GGUF file. No tensor is read.

    Values are strings, and in GGUF also numbers, bools and lists.
    """
    return dict(_core.load_metadata(encode_path("load_metadata", path)))


def save(
    path: Path,
    data: TensorLike | Mapping[str, TensorLike],
    /,
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes a tensor as .npy, or a dict of them, with any `metadata`, as safetensors.

    The suffix .npz gives that format, which has no metadata. A single tensor goes into either if
    `path` has its suffix, with or without ":NAME" after it. It never replaces a checkpoint of other
    tensors; a dict replaces the whole file. The suffix of another format, such as .pt, is refused.
    """
    encoded = encode_path("save", path)
    if not isinstance(data, Mapping):
        if metadata is not None:
            raise ArgumentError("save: metadata goes with a dict of tensors")
        _core.save(encoded, data)
        return
    if not isinstance(metadata, Mapping | None):
        raise DTypeError(f"save: metadata is a dict of strings, not {type(metadata).__name__}")
    texts = tuple(text for pair in (metadata or {}).items() for text in pair)
    _core.save_checkpoint(encoded, tuple(data), tuple(data.values()), texts)


class GraphInput(NamedTuple):
    """An input that a graph file declares. The file holds the values of a `constant` one."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    constant: bool


class Graph:
    """A computation from a graph file. Call it with its inputs by name."""

    name: str
    inputs: tuple[GraphInput, ...]

    def __init__(self, path: Path, /) -> None:
        self._handle = _core.graph_open(encode_path("load_graph", path))
        self.name, inputs = _core.graph_describe(self._handle)
        self.inputs = tuple(
            GraphInput(name, shape, _dtypes.BY_NAME[dtype], constant)
            for name, shape, dtype, constant in inputs
        )

    def make_inputs(
        self, device: str | None = None, dtype: DTypeLike | None = None
    ) -> dict[str, Tensor]:
        """The file's constants, and random data in the declared range for the other inputs."""
        return {
            entry.name: _core.graph_input(self._handle, position, device, dtype)
            for position, entry in enumerate(self.inputs)
        }

    def __call__(
        self,
        inputs: Mapping[str, TensorLike] | None = None,
        /,
        *,
        precision: Precision = None,
        **named: TensorLike,
    ) -> Tensor:
        """The output, lazily. Constants may be left out. `precision` is that of `matmul`."""
        given = {**(inputs or {}), **named}
        names = [entry.name for entry in self.inputs]
        needed = {entry.name for entry in self.inputs if not entry.constant}
        if not needed <= given.keys() <= set(names):
            raise DTypeError(f"{self.name}: the inputs are {names}, not {list(given)}")
        first = next((value for value in given.values() if isinstance(value, Tensor)), None)
        device, dtype = (None, None) if first is None else (first.device, first.dtype)
        operands = tuple(
            given[name] if name in given else _core.graph_input(self._handle, place, device, dtype)
            for place, name in enumerate(names)
        )
        return _core.graph_apply(self._handle, operands, precision)

    def __repr__(self) -> str:
        return f"<kiln.Graph {self.name}({', '.join(entry.name for entry in self.inputs)})>"


def load_graph(path: Path, /) -> Graph:
    """Reads and checks a graph file. Nothing runs yet."""
    return Graph(path)
