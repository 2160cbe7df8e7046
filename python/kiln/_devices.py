"""Devices."""

from __future__ import annotations

import functools
from typing import NamedTuple

from kiln import _arguments, _core
from kiln._errors import ArgumentError
from kiln._typing import Shape


class Limits(NamedTuple):
    """What a device allows. A CPU has no work groups, and 0 for their limits."""

    max_threads: int
    """In one work group."""
    max_local_size: tuple[int, int, int]
    max_groups: tuple[int, int, int]
    subgroup_size: int
    shared_bytes: int
    push_constant_bytes: int
    max_buffers: int
    """Of one kernel."""
    max_buffer_bytes: int
    features: frozenset[str]


class Device(str):
    """A device. It is also its name, such as "cpu" or "cuda:1", in which index 0 is left out."""

    __slots__ = ()

    @property
    def description(self) -> str:
        """One line for people: the model, and what Kiln uses of it."""
        return _core.device(self)[1]

    @property
    def limits(self) -> Limits:
        """Its work group sizes and counts, shared memory and features."""
        limits = Limits._make(_core.device_limits(self))
        return limits._replace(features=frozenset(limits.features))

    def set_local_size(self, size: Shape | None) -> None:
        """On OpenCL and Vulkan, the work group of the kernels that Kiln generates from now on."""
        sizes = (0, 0, 0) if size is None else _arguments.integers("set_local_size", size)
        if not 1 <= len(sizes) <= 3:
            raise ArgumentError(f"set_local_size: expected 1 to 3 sizes, not {len(sizes)}")
        _core.set_local_size(self, *(*sizes, 1, 1)[:3])

    def set_images(self, enabled: bool = True) -> None:
        """On OpenCL, whether those kernels read operands that group by four as images."""
        _core.set_images(self, enabled)

    def synchronize(self) -> None:
        """Waits for all work queued on this device."""
        _core.synchronize(self)


named = functools.cache(Device)


def device(name: str | None = None, /) -> Device:
    """Opens a device by name. The default is $KILN_DEVICE, or else the fastest that works."""
    return named(_core.device(name)[0])


def devices() -> list[Device]:
    """The devices that work on this machine, fastest first."""
    return [named(name) for name, _ in _core.devices()]


def synchronize(device: str | None = None) -> None:
    """Waits for the work queued on a device, or on all of them, and raises any late failure."""
    if device is None:
        _core.synchronize_all()
    else:
        _core.synchronize(device)
