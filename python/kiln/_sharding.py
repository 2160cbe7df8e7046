"""One tensor over many devices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from kiln import _core
from kiln._errors import ArgumentError, DTypeError
from kiln._typing import Shape, TensorLike

if TYPE_CHECKING:
    from kiln._tensor import Tensor

Devices: TypeAlias = str | Iterable[str]


def mesh_name(devices: Devices) -> str:
    if isinstance(devices, str):
        return devices
    names = list(devices) if isinstance(devices, Iterable) else [None]
    if not names:
        raise ArgumentError("shard: the list of devices is empty")
    if not all(isinstance(name, str) for name in names):
        raise DTypeError(f"shard: expected a list of devices' names, not {devices!r}")
    return ",".join(map(str, names))


def shard(x: TensorLike, /, devices: Devices, axis: int | None = None) -> Tensor:
    """x over these devices: cut evenly along `axis`, or replicated if that is None.

    Operations work on the result as on any tensor. Sharding it again rearranges it, and `to`
    brings it to one device.
    """
    mesh = mesh_name(devices)
    return _core.replicate(x, mesh) if axis is None else _core.shard(x, mesh, axis)


def from_shards(shards: Iterable[Tensor], /, devices: Devices, shape: Shape, axis: int) -> Tensor:
    """The tensor of `shape` that `shard` would cut into these, of this process's devices."""
    if not isinstance(shards, Iterable):
        raise DTypeError(f"from_shards: expected a list of tensors, not {type(shards).__name__}")
    return _core.from_shards(tuple(shards), mesh_name(devices), shape, axis)
