"""Sharding over the processes that mpiexec starts.

Every rank must do the same operations on sharded tensors, in the same order. Reading one that is
cut, as `numpy()` and `print` do, is such an operation.
"""

from __future__ import annotations

from kiln import _core, _devices

__all__ = ["backend", "barrier", "device", "devices", "init", "rank", "size"]


def init(device: str | None = None) -> None:
    """Joins the other ranks. Without an index, the ranks of a machine take its GPUs in turn."""
    _core.distributed_init("" if device is None else device)


def rank() -> int:
    """The number of this process, from 0."""
    return _core.distributed_world()[0]


def size() -> int:
    """How many processes there are."""
    return len(devices())


def devices() -> list[str]:
    """A name for each rank's device, to shard over."""
    return _core.distributed_world()[1].split(",")


def device() -> _devices.Device:
    """The device on which this rank computes."""
    return _devices.named(_core.distributed_world()[2])


def backend() -> str:
    """What carries the tensors: "nccl" if every rank has it and a GPU of its own, else "mpi"."""
    return _core.distributed_world()[3]


def barrier() -> None:
    """Waits until every rank has come here, with its queued work done."""
    _core.distributed_barrier()
