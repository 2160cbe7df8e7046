"""Counting and timing what runs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from kiln import _core, _devices
from kiln._devices import Device, synchronize
from kiln._dtypes import DTypeLike, as_dtype
from kiln._typing import Precision


class Counters(NamedTuple):
    """Totals for the whole process, since `reset_counters`."""

    kernels: int
    """Kernel launches."""
    compiles: int
    """Runs of a compiler. A hit in the kernel cache is none."""
    flops: int
    """Arithmetic of the launched kernels, two per multiply-add."""
    bytes_copied: int
    """Bytes moved between buffers, devices and the host."""
    bytes_allocated: int
    """Bytes asked for as tensor memory, whether or not the pool had them."""
    collectives: int
    """That operations on sharded tensors have inserted."""


def counters() -> Counters:
    """What has run since `reset_counters`."""
    return Counters(*_core.counters())


def reset_counters() -> None:
    """Sets every counter to zero."""
    _core.reset_counters()


class timing:
    """Times a `with` block, waiting for every device at both ends, and prints one line.

    Tensors are lazy, so realize the results inside the block. Without `flops`, the rate is that
    of the kernels launched in it.
    """

    seconds: float = 0.0
    """How long the block took, once it has ended."""

    def __init__(self, label: str = "time", flops: float | None = None) -> None:
        self._label, self._flops = label, flops

    def __enter__(self) -> Self:
        synchronize()
        self._flops_before = counters().flops
        self._start = time.perf_counter()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            return
        synchronize()
        self.seconds = time.perf_counter() - self._start
        flops = counters().flops - self._flops_before if self._flops is None else self._flops
        rate = f", {flops / self.seconds / 1e9:.2f} GFLOPS" if flops > 0 else ""
        print(f"{self._label}: {self.seconds * 1e3:.3f} ms{rate}")


class KernelRecord(NamedTuple):
    """One launch. `grid` counts instances along each axis; `seconds` is by the device's clock."""

    name: str
    device: Device
    grid: tuple[int, int, int]
    seconds: float
    flops: int
    bytes: int
    origin: str | None = None
    """The Python line or the ONNX node of its heaviest operation."""


def as_records(launches: list[Any]) -> list[KernelRecord]:
    return [KernelRecord(name, _devices.named(device), *rest) for name, device, *rest in launches]


def profile(function: Callable[[], object], /) -> list[KernelRecord]:
    """Calls the function and lists the kernels that it launched, each of which is waited for."""
    return as_records(_core.profile(function))


def elapsed(function: Callable[[], object], /, device: str | None = None) -> float:
    """Calls the function and gives the seconds that its work took, by the device's own clock."""
    return _core.elapsed(function, device)


def peak_flops(
    device: str | None = None, dtype: DTypeLike = "float32", precision: Precision = None
) -> float:
    """Measures operations a second in a matrix product whose operands never leave the chip."""
    return _core.peak_flops(device, as_dtype(dtype), precision)


def peak_bandwidth(device: str | None = None) -> float:
    """Measures bytes read plus bytes written a second, in a copy too large for the caches."""
    return _core.peak_bandwidth(device)
