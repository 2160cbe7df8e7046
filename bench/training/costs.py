"""What training costs a new process: the time to its first step, and its memory."""

import ctypes
import time

import kiln
from bench import fresh
from bench.training import networks
from bench.training.networks import Job


def _used_bytes(device: str) -> int:
    """On a GPU, of all processes, by the driver's count."""
    kiln.synchronize(device)
    if not device.startswith("cuda"):
        return 1024 * fresh.kilobytes("VmRSS")
    free, total, context = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p()
    driver = ctypes.CDLL("libcuda.so.1")
    if (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(device.partition(":")[2] or 0))
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    ):
        raise RuntimeError("the driver does not tell its free memory")
    return total.value - free.value


def of_first_steps(fields: tuple[str, int, int, str], device: str) -> tuple[float, float]:
    """The seconds of the first step, and the gigabytes that are held after three."""
    job, before = Job(*fields), _used_bytes(device)
    step = networks.step_for(job, networks.model_for(job, device), device)
    start = time.perf_counter()
    step().item()
    seconds = time.perf_counter() - start
    step(), step()
    return seconds, (_used_bytes(device) - before) / 1e9


def of_many_steps(count: int, device: str) -> float:
    """The kilobytes by which the process grows, after the first tenth of the steps."""
    job = Job("small", 8, 8, "float32")
    layers = kiln.nn.Conv2d(3, 8, 3), kiln.nn.BatchNorm2d(8), kiln.relu, kiln.nn.Dropout(0.1)
    head = lambda x: x.mean((2, 3)), kiln.nn.Linear(8, networks.CLASSES)
    step = networks.step_for(job, kiln.nn.Sequential(*layers, *head).to(device), device)
    for done in range(count):
        if done == count // 10:
            early = fresh.kilobytes("VmRSS")
        step().item()
    return fresh.kilobytes("VmRSS") - early
