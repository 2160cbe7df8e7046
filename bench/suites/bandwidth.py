"""Kernels that memory limits, as a share of the bandwidth of a copy."""

import functools
from collections.abc import Callable

import numpy as np

import kiln
from bench import method
from bench.session import Session, WrongResult

_COLUMNS = {"GB/s": ".1f", "spread": ".0%", "copy GB/s": ".1f", "share": ".2f"}
# Each with the whole matrices that it reads and writes. They work on NumPy's arrays too.
_CASES: dict[str, tuple[int, Callable[..., kiln.Tensor]]] = {
    "add": (3, lambda x, y: x + y),
    "scale and shift": (2, lambda x, y: x * 3 + y[0]),
    "transpose": (2, lambda x, _: x.T * 2),
    "sum": (1, lambda x, _: x.sum()),
    "sum of rows": (1, lambda x, _: x.sum(1)),
    "sum of columns": (1, lambda x, _: x.sum(0)),
    "max of rows": (1, lambda x, _: x.max(1)),
}


def _copy_clock(session: Session, moved: int) -> method.Clock:
    return lambda _: moved / kiln.peak_bandwidth(session.device)


def run(session: Session) -> None:
    if not (names := [name for name in _CASES if session.wants(name)]):
        return
    arrays = np.random.default_rng(session.options.seed).random((2, 8192, 8192), np.float32)
    x, y = (kiln.Tensor(array, device=session.device) for array in arrays)
    table = session.table(f"bandwidth on {session.device}", _COLUMNS)
    for name in names:
        with session.case(name):
            matrices, function = _CASES[name]
            form = method.Captured(session.device, functools.partial(function, x, y))
            if not np.allclose(form.output.numpy(), function(*arrays), rtol=1e-3):
                raise WrongResult("the result differs from NumPy's")
            moved = matrices * x.nbytes
            peers = {"copy": _copy_clock(session, moved)}
            result = method.race({name: form.clock}, peers, session.options.seconds)
            timing = result.ours[name]
            rate, copy = moved / timing.seconds, moved / result.peers["copy"].seconds
            table.add(
                name,
                dict(
                    zip(_COLUMNS, (rate / 1e9, timing.spread, copy / 1e9, rate / copy), strict=True)
                ),
            )
    if table.rows:
        table.conclude("lowest share", min(row["share"] for row in table.rows), 0.85)
