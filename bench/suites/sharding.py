"""A matmul cut over two logical devices, against the same on one that has all of the hardware."""

import functools
from collections.abc import Iterator

import numpy as np

import kiln
from bench import method
from bench.report import Mean, Table, race_columns
from bench.session import Case, Row, Session, WrongResult

_SIZE = 2048
_CUTS = {"rows": (0, None), "columns": (None, 1), "inner axis": (1, 0)}
_OF_ONE = "of one device"


def _multiply(a: kiln.Tensor, b: kiln.Tensor) -> kiln.Tensor:
    return (a @ b).realize()


def _measure(session: Session, axes: tuple[int | None, int | None]) -> Row:
    arrays = np.random.default_rng(session.options.seed).random((2, _SIZE, _SIZE), np.float32)
    whole = [kiln.Tensor(array, device="cpu") for array in arrays]
    cut = [x.shard("cpu:1,cpu:2", axis).realize() for x, axis in zip(whole, axes, strict=True)]
    calls = [functools.partial(_multiply, *operands) for operands in (cut, whole)]
    expected = arrays[0] @ arrays[1]
    if not all(np.allclose(call().numpy(), expected, rtol=1e-4) for call in calls):
        raise WrongResult("the product differs from NumPy's")
    two, one = map(method.host_clock, calls)
    return method.race(session, two, {}, {_OF_ONE: one})


def tables(session: Session) -> Iterator[Table]:
    if not session.on_gpu:
        cases = [Case(f"sharded {name}", _measure, (axes,)) for name, axes in _CUTS.items()]
        title, means = f"a matmul of {_SIZE} over cpu:1 and cpu:2", [Mean(None, 0.85, _OF_ONE)]
        yield Table(title, cases, means, race_columns(_OF_ONE))
