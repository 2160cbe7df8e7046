"""tinygrad as a peer: a problem in its own operations, searched by BEAM and replayed by TinyJit."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit

from bench import method
from bench.modes import Mode
from bench.problem import Arrays, Convolution, Linear, Problem
from bench.session import Session

BEAM_WIDTH = 2
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)

_EPILOGUES: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    "none": lambda y, _: y,
    "relu": lambda y, _: y.relu(),
    "elu": lambda y, _: y.elu(),
    "floor": lambda y, given: y.maximum(given["floor"]),
    "elu with floors": lambda y, given: (
        y.maximum(given["floor_pos"]) - (1 - y.exp()).maximum(given["floor_neg"])
    ),
    "residual": lambda y, given: y + given["residual"],
}
_FORMULAS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "conv_zeroview_ast": lambda given: (given["x"].pad((1, 1, 1, 1)) * given["scale"]).relu(),
    "full_reduce_op": lambda given: (
        (given["x"] + given["bias"]).square().sum().sqrt().maximum(1e-12).reciprocal()
    ),
}


def _convolution(operation: Convolution, given: dict[str, Any]) -> Any:
    rows, columns = operation.padding
    x, padding = given["x"], (*columns, *rows)
    stride, dilation = operation.stride, operation.dilation
    if "w" in given:
        return x.conv2d(given["w"], given.get("bias"), operation.groups, stride, dilation, padding)
    # The batch is summed as if it were the channels.
    whole = x.transpose(0, 1).conv2d(
        given["dy"].transpose(0, 1), None, 1, dilation, stride, padding
    )
    return whole[:, :, : operation.window[0], : operation.window[1]].transpose(0, 1)


def _result(problem: Problem, given: dict[str, Any]) -> Any:
    match problem.operation:
        case Convolution() as operation:
            bare = _convolution(operation, given)
        case Linear():
            bare = given["x"].linear(given["w"].T, given.get("bias"))
        case _:
            bare = _FORMULAS[problem.name](given)
    y = _EPILOGUES[problem.epilogue](bare, given)
    return y.permute(problem.output_order) if problem.output_order else y


@contextlib.contextmanager
def _in_its_own_context(device: str) -> Iterator[None]:
    """tinygrad leaves its CUDA context current, and in that PyTorch's streams are invalid."""
    if device != "CUDA":
        yield
        return
    driver, before = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(before))
    try:
        Device[device].synchronize()
        yield
    finally:
        driver.cuCtxSetCurrent(before)


def prepare(
    session: Session, problem: Problem, stored: Arrays, mode: Mode, repeats: int
) -> tuple[np.ndarray[Any, Any], method.Clock]:
    """The result in float32 with the operation's axes, and a clock. Layouts are the graph's."""
    device = "CUDA" if session.on_gpu else "CPU"

    def operand(name: str, array: np.ndarray[Any, Any]) -> Any:
        if array.shape == (1,):
            return array.item()
        is_last = name == "x" and problem.output_order == _CHANNELS_LAST
        laid_out = np.ascontiguousarray(array.transpose(_CHANNELS_LAST) if is_last else array)
        tensor = Tensor(laid_out, device=device).cast(mode.dtype).contiguous().realize()
        return tensor.permute(_CHANNELS_FIRST) if is_last else tensor

    with _in_its_own_context(device):
        arrays = {**stored, **problem.operands(stored)}
        given = {name: operand(name, array) for name, array in arrays.items()}
        output = _result(problem, given).empty_like().realize()

        # With outputs of their own the repeats would run side by side, unlike those of the others.
        def repeat() -> None:
            for _ in range(repeats):
                output.assign(_result(problem, given)).realize()

        replay = TinyJit(repeat)
        with Context(BEAM=BEAM_WIDTH, ALLOW_TF32=int(mode.precision == "tf32")):
            for _ in range(3):  # it runs, captures, and then replays
                replay()
        result = output.float().numpy()
    if problem.output_order:
        result = result.transpose(np.argsort(problem.output_order))
    whole = method.finishing_clock(replay, Device[device].synchronize)

    def clock(calls: int) -> float:
        with _in_its_own_context(device):
            return whole(-(-calls // repeats)) / repeats

    return result, clock
