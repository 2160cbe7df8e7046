"""Work that memory limits: against PyTorch, and against a copy of as many bytes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

import kiln
from bench import pytorch
from bench.contest import Contest
from bench.modes import MODES
from bench.report import race_columns
from bench.session import Case, Finish, Session

OF_A_COPY = "of a copy"
COLUMNS = {"GB/s": ".1f", **race_columns(OF_A_COPY)}
_CHECKED = 1 << 20

# Each takes the library, the axis, and one or two tensors of a shape.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda _, __, x, y: x + y,
    "scale and shift": lambda _, __, x: x * 3 + x[0],
    "transpose": lambda _, __, x: x.T * 2,
    "sum": lambda _, axis, x: x.sum(axis),
    "max": lambda library, axis, x: (torch.amax if library is torch else kiln.max)(x, axis),
    "cumsum": lambda library, axis, x: library.cumsum(x, axis),
    "softmax": lambda library, axis, x: library.softmax(x, axis),
    "log_softmax": lambda library, axis, x: library.log_softmax(x, axis),
}
# Where the same words would cost PyTorch a second pass, or not rearrange memory at all.
_BEST_FORMS: dict[str, Callable[..., Any]] = {
    "scale and shift": lambda _, __, x: torch.add(x[0], x, alpha=3),
    "transpose": lambda _, __, x: torch.mul(x.T, 2, out=x.new_empty(x.T.shape)),
}


def _copy(session: Session, size: int) -> Callable[[], object]:
    """Reads and writes `size` bytes in all, by memcpy: on a CPU, that beats PyTorch's loop."""
    count = size // 8 // 1024 * 1024 or 1  # a GPU copies an odd size at two thirds of its speed
    source, target = (pytorch.normal(session, MODES["f32"], count) for _ in range(2))
    if session.on_gpu:
        return lambda: target.copy_(source)
    threads = ThreadPoolExecutor(session.options.threads)
    parts = [np.array_split(x.numpy(), session.options.threads) for x in (target, source)]
    return lambda: list(threads.map(np.copyto, *parts))


def prepare(
    session: Session, name: str, shape: tuple[int, ...], axis: int | None, dtype: str
) -> Finish:
    pytorch.configure(session, mode := MODES[dtype])
    function = _FUNCTIONS[name]
    operands = [pytorch.normal(session, mode, *shape, scale=2) for _ in range(1 + (name == "add"))]
    if name == "sum":  # a sum near zero would have no relative error to speak of
        operands[0].abs_()
    wanted = function(torch, axis, *(x.double() for x in operands))
    step, x = wanted.numel() // _CHECKED | 1, operands[0]

    def sample(result: Any) -> Any:
        return result.reshape(-1)[::step].clone()

    terms = x.numel() if axis is None else shape[axis]
    check = pytorch.close_to(sample(wanted), mode.tolerance + 2.0**-24 * terms**0.5, sample)
    size = len(operands) * x.nbytes + wanted.numel() * x.element_size()
    return Contest(
        lambda *tensors: function(kiln, axis, *tensors),
        [pytorch.to_kiln(session, x) for x in operands],
        {"PyTorch": lambda: _BEST_FORMS.get(name, function)(torch, axis, *operands)},
        check,
        flops=x.numel(),
        size=size,
        yardsticks={OF_A_COPY: _copy(session, size)},
    ).prepare(session)


def case(name: str, shape: tuple[int, ...], axis: int | None = None, dtype: str = "f32") -> Case:
    along = "" if axis is None else f" along {axis}"
    title = f"{name} of {'x'.join(map(str, shape))}{along} in {dtype}"
    return Case(title, prepare, (name, shape, axis, dtype))
