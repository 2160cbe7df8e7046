"""What the Python package costs: importing it, its wheel, one small call, and a fused chain."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import fresh, method
from bench.environment import ROOT
from bench.method import Timing
from bench.modes import MODES
from bench.report import Table, race_columns
from bench.session import Case, Row, Session, WrongResult

_IMPORT = """
import time, numpy
start = time.perf_counter()
import kiln
print(time.perf_counter() - start)
"""


def _import_milliseconds(session: Session) -> float:
    environment = {**os.environ, "PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", _IMPORT]
    runs = [float(subprocess.check_output(command, env=environment)) for _ in range(8)]
    return Timing.of(runs[1:]).seconds * 1e3


def _wheel_megabytes(session: Session) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder]
        subprocess.run([*command, ROOT], check=True)
        return sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6


def _growth_kilobytes(session: Session) -> float:
    a = kiln.rand(32, 32, device=session.device).realize()
    clock = method.finishing_clock(lambda: (a @ a).realize(), kiln.synchronize)
    clock(10_000)
    before = fresh.kilobytes("VmRSS")
    clock(1_000_000)
    return fresh.kilobytes("VmRSS") - before


def _check(found: Any, wanted: Any) -> None:
    if not np.allclose(found, wanted, rtol=1e-4, atol=1e-4):
        raise WrongResult("the result differs from NumPy's")


def _eager_matmul(session: Session) -> Row:
    import torch

    from bench import pytorch

    pytorch.configure(session, MODES["f32"])
    arrays = np.random.default_rng(session.options.seed).random((2, 32, 32), np.float32)
    a, b = (kiln.Tensor(array, device=session.device) for array in arrays)
    c, d = (torch.tensor(array, device=pytorch.place(session)) for array in arrays)
    _check((a @ b).numpy(), wanted := arrays[0] @ arrays[1])
    wait = torch.cuda.synchronize if session.on_gpu else None
    peer = method.host_entrant(
        lambda: c @ d, lambda found: _check(found.cpu().numpy(), wanted), wait
    )
    ours = method.finishing_clock(lambda: (a @ b).realize(), kiln.synchronize)
    return method.race(session, ours, {"PyTorch": peer}) | {"target": 1 if session.on_gpu else 0.5}


def _ten_operations(library: Any, x: Any) -> Any:
    y = library.sqrt(library.abs(x * 1.5 - 0.25) + 1)
    return library.maximum(library.exp(y / 3) * x + 2, 0.5)


def _chain(session: Session) -> Row:
    array = np.random.default_rng(session.options.seed).standard_normal(16_000_000, np.float32)
    x = kiln.Tensor(array, device=session.device)
    kiln.reset_counters()
    _check(_ten_operations(kiln, x).numpy(), _ten_operations(np, array))
    if kiln.counters().kernels != 1:
        raise WrongResult(f"the chain took {kiln.counters().kernels} kernels")
    ours = method.finishing_clock(lambda: _ten_operations(kiln, x).realize(), kiln.synchronize)
    peer = method.host_clock(lambda: _ten_operations(np, array))
    return method.race(session, ours, {"NumPy": lambda: peer}) | {"target": 4}


def _cost(session: Session, measure: Callable[[Session], float], limit: float) -> Row:
    return {"measured": measure(session), "limit": limit}


def tables(session: Session) -> Iterator[Table]:
    cases = [Case("eager 32x32 matmul", _eager_matmul), Case("ten ops on 16M floats", _chain)]
    yield Table(
        "eager calls from Python", cases, (), {**race_columns("target"), "Kiln (us)": ".2f"}
    )
    cases = [Case("kB grown in 1M calls", _cost, (_growth_kilobytes, 100))]
    if not session.on_gpu:
        cases.append(Case("ms to import", _cost, (_import_milliseconds, 20)))
        cases.append(Case("MB of wheel", _cost, (_wheel_megabytes, 3)))
    yield Table("the package", cases, (), {"measured": ".2f", "limit": ".0f"}, "measured")
