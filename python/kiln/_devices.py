"""Devices."""

from __future__ import annotations

import functools

from kiln import _core


class Device(str):
    """A device. It is also its name, such as "cpu" or "cuda:1", in which index 0 is left out."""

    __slots__ = ()

    @property
    def description(self) -> str:
        """One line for people: the model, and what Kiln uses of it."""
        return _core.device(self)[1]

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
