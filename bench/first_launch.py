"""Prints the seconds from a matmul's source to its first result, in a process that has its GPU."""

import sys
import time
from pathlib import Path

SIZE = 512
SHAPES = (SIZE, SIZE), (SIZE, SIZE), (SIZE,), (SIZE, SIZE)


def with_kiln(device: str) -> float:
    import numpy as np

    import kiln

    source = (Path(__file__).parents[1] / "examples" / "kernels" / "matmul.tc").read_text()
    tensors = [kiln.Tensor(np.ones(shape, np.float16), device=device) for shape in SHAPES]
    kiln.synchronize()
    start = time.perf_counter()
    kiln.Kernel(source, {"TYPE": "half"})(*tensors, SIZE, SIZE, SIZE, grid=(SIZE // 128,) * 2)
    kiln.synchronize()
    seconds = time.perf_counter() - start
    assert (tensors[-1].numpy() == SIZE + 1).all()
    return seconds


def with_triton(device: str) -> float:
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


if __name__ == "__main__":
    print({"kiln": with_kiln, "triton": with_triton}[sys.argv[1]](sys.argv[2]))
