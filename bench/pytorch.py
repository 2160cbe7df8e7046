"""PyTorch as a peer: its settings, its tensors and its clock."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bench.method import Clock, host_clock
from bench.session import Mode, Session


def configure(session: Session, mode: Mode) -> str:
    """Gives PyTorch the same precision and threads as Kiln, and returns its versions."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(session.options.threads)
    if not session.on_gpu:
        return f"PyTorch {torch.__version__}"
    torch.cuda.set_device(torch.device(session.device).index or 0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = mode.precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = mode.precision == "tf32"
    cudnn = torch.backends.cudnn.version()
    return f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {cudnn}"


def tensor(session: Session, array: np.ndarray[Any, Any], dtype: str) -> torch.Tensor:
    """A row-major copy of a float32 array, in PyTorch's own aligned memory."""
    flipped = min(array.strides, default=0) < 0
    source = torch.from_numpy(array.copy() if flipped else np.ascontiguousarray(array))
    return source.to(str(session.device), copy=True).to(getattr(torch, dtype))


class _Replays:
    """Device events around replays of a graph. It keeps the operands and results alive."""

    def __init__(self, call: Callable[[], object], repeats: int) -> None:
        self._call, self._graph = call, torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            call()  # searches and workspaces stay out of the graph
            torch.cuda.synchronize()
            self._graph.capture_begin()
            self._outputs = [call() for _ in range(repeats)]
            self._graph.capture_end()
        self._graph.replay()
        torch.cuda.synchronize()

    def __call__(self, calls: int) -> float:
        count = math.ceil(calls / len(self._outputs))
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / (count * len(self._outputs))


def clock(session: Session, call: Callable[[], object], repeats: int = 1) -> Clock:
    """Times plain calls on a CPU, and on a GPU a graph that holds `repeats` of them."""
    return _Replays(call, repeats) if session.on_gpu else host_clock(call)
