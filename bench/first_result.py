"""What a new process spends up to a first result. Each function loads only what it measures."""

import time
from collections.abc import Callable

from bench import fresh, models
from bench.environment import ROOT

SIZE = 512
SHAPES = (SIZE, SIZE), (SIZE, SIZE), (SIZE,), (SIZE, SIZE)


def _cost(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the process's peak megabytes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, fresh.kilobytes("VmHWM") / 1e3


def of_model(name: str, path: str) -> tuple[float, float]:
    import kiln

    inputs = models.inputs_for(name, 1)
    return _cost(lambda: kiln.load_onnx(path, "cpu")(inputs))


def of_onnx_runtime(name: str, path: str, threads: int) -> tuple[float, float]:
    from bench import onnx_runtime

    inputs = models.inputs_for(name, 1)
    return _cost(lambda: onnx_runtime.load(path, threads).run(None, inputs))


def of_tile_kernel(device: str) -> float:
    """The seconds from a matmul's source to its result, in a process that has its GPU."""
    import numpy as np

    import kiln

    source = (ROOT / "examples" / "kernels" / "matmul.tc").read_text()
    tensors = [kiln.Tensor(np.ones(shape, np.float16), device=device) for shape in SHAPES]
    kiln.synchronize()
    start = time.perf_counter()
    kiln.Kernel(source, {"TYPE": "half"})(*tensors, SIZE, SIZE, SIZE, grid=(SIZE // 128,) * 2)
    kiln.synchronize()
    seconds = time.perf_counter() - start
    assert (tensors[-1].numpy() == SIZE + 1).all()
    return seconds


def of_triton(device: str) -> float:
    import torch

    from bench import triton_peers

    tensors = [torch.ones(shape, dtype=torch.float16, device=device) for shape in SHAPES]
    torch.cuda.synchronize()
    start = time.perf_counter()
    triton_peers.matmul(SIZE, *tensors)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    assert (tensors[-1] == SIZE + 1).all()
    return seconds
