"""From the start of a process to its end, for one 256x256 matmul: cold, then from the cache."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.method import Timing
from bench.report import Table
from bench.session import Case, Row, Session, WrongResult

_RUNS = {"cold": 3, "warm": 9}


def _run_once(session: Session, folder: Path, cache: Path) -> tuple[float, int]:
    files = [folder / name for name in ("a.npy", "b.npy", "c.npy")]
    environment = {**os.environ, "KILN_CACHE": str(cache), "CUDA_CACHE_DISABLE": "1"}
    start = time.perf_counter()
    report = session.command(
        "einsum", "mk,kn->mn", *files[:2], "-o", files[2], environment=environment
    )
    seconds = time.perf_counter() - start
    a, b, c = map(np.load, files)
    if not np.allclose(c, a.astype(np.float64) @ b, rtol=1e-5):
        raise WrongResult("the product differs from NumPy's")
    return seconds, report["compiles"]


def _measure(session: Session, name: str) -> Row:
    random = np.random.default_rng(session.options.seed)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for operand in "a", "b":
            np.save(folder / operand, random.random((256, 256), np.float32))
        caches = [folder / str(i if name == "cold" else 0) for i in range(_RUNS[name])]
        if name == "warm":
            _run_once(session, folder, caches[0])
        runs = [_run_once(session, folder, cache) for cache in caches]
    seconds, spread = Timing.of([seconds for seconds, _ in runs])
    return {"ms": seconds * 1e3, "spread": spread, "compiles": runs[-1][1]}


def tables(session: Session) -> Iterator[Table]:
    cases = [Case(name, _measure, (name,)) for name in _RUNS]
    columns = {"ms": ".1f", "spread": ".0%", "compiles": "d"}
    yield Table("a process that does one 256x256 matmul", cases, (), columns, "ms")
