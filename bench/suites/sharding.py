"""A matmul cut over two logical devices, against the same on one that has all of the hardware."""

import functools

import numpy as np

import kiln
from bench import method
from bench.session import Session, WrongResult

_SIZE, _TARGET = 2048, 0.85
_CUTS = {"rows": (0, None), "columns": (None, 1), "inner axis": (1, 0)}
_COLUMNS = {"two, ms": ".2f", "one, ms": ".2f", "spread": ".0%", "ratio": ".2f"}


def _multiply(a: kiln.Tensor, b: kiln.Tensor) -> kiln.Tensor:
    return (a @ b).realize()


def run(session: Session) -> None:
    if session.on_gpu:
        return
    table = session.table(f"a matmul of {_SIZE} over cpu:1 and cpu:2", _COLUMNS)
    arrays = np.random.default_rng(session.options.seed).random((2, _SIZE, _SIZE), np.float32)
    whole = [kiln.Tensor(array, device="cpu") for array in arrays]
    for name, axes in _CUTS.items():
        if not session.wants(f"sharded {name}"):
            continue
        with session.case(f"sharded {name}"):
            cut = [
                x.shard("cpu:1,cpu:2", axis).realize() for x, axis in zip(whole, axes, strict=True)
            ]
            calls = [functools.partial(_multiply, *operands) for operands in (cut, whole)]
            expected = arrays[0] @ arrays[1]
            if not all(np.allclose(call().numpy(), expected, rtol=1e-4) for call in calls):
                raise WrongResult("the product differs from NumPy's")
            ours, peer = map(method.host_clock, calls)
            result = method.race({"two": ours}, {"one": peer}, 3 * session.options.seconds)
            two, one = result.ours["two"], result.peers["one"]
            figures = (1e3 * two.seconds, 1e3 * one.seconds, two.spread, one.seconds / two.seconds)
            table.add(name, dict(zip(_COLUMNS, figures, strict=True)))
    if table.rows:
        table.conclude("lowest ratio", min(row["ratio"] for row in table.rows), _TARGET)
