"""What the Python package costs: importing it, its wheel, one small call, and a fused chain."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import method
from bench.method import Clock, Timing
from bench.session import MODES, Session, WrongResult

_IMPORT = """
import time, numpy
start = time.perf_counter()
import kiln
print(time.perf_counter() - start)
"""
_RACE_COLUMNS = {"Kiln us": ".2f", "spread": ".0%", "peer us": ".2f", "ratio": ".2f", "peer": "s"}


def _import_milliseconds(session: Session) -> float:
    environment = {**os.environ, "PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", _IMPORT]
    runs = [float(subprocess.check_output(command, env=environment)) for _ in range(8)]
    return Timing.of(runs[1:]).seconds * 1e3


def _wheel_megabytes(session: Session) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder]
        subprocess.run([*command, Path(__file__).parents[2]], check=True)
        return sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6


def _resident_kilobytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e3


def _growth_kilobytes(session: Session) -> float:
    a = kiln.rand(32, 32, device=session.device).realize()
    clock = method.finishing_clock(lambda: (a @ a).realize(), kiln.synchronize)
    clock(10_000)
    before = _resident_kilobytes()
    clock(1_000_000)
    return _resident_kilobytes() - before


def _check(found: Any, wanted: Any) -> None:
    if not np.allclose(found, wanted, rtol=1e-4, atol=1e-4):
        raise WrongResult("the result differs from NumPy's")


def _eager_matmul(session: Session) -> tuple[Clock, dict[str, Clock]]:
    import torch

    from bench import pytorch

    peer = pytorch.configure(session, MODES["f32"]).split(",")[0]
    arrays = np.random.default_rng(session.options.seed).random((2, 32, 32), np.float32)
    a, b = (kiln.Tensor(array, device=session.device) for array in arrays)
    c, d = (pytorch.tensor(session, array, "float32") for array in arrays)
    for product in (a @ b).numpy(), (c @ d).cpu().numpy():
        _check(product, arrays[0] @ arrays[1])
    wait = torch.cuda.synchronize if session.on_gpu else lambda: None
    ours = method.finishing_clock(lambda: (a @ b).realize(), kiln.synchronize)
    return ours, {peer: method.finishing_clock(lambda: c @ d, wait)}


def _ten_operations(library: Any, x: Any) -> Any:
    y = library.sqrt(library.abs(x * 1.5 - 0.25) + 1)
    return library.maximum(library.exp(y / 3) * x + 2, 0.5)


def _chain(session: Session) -> tuple[Clock, dict[str, Clock]]:
    array = np.random.default_rng(session.options.seed).standard_normal(16_000_000, np.float32)
    x = kiln.Tensor(array, device=session.device)
    kiln.reset_counters()
    _check(_ten_operations(kiln, x).numpy(), _ten_operations(np, array))
    if kiln.counters().kernels != 1:
        raise WrongResult(f"the chain took {kiln.counters().kernels} kernels")
    ours = method.finishing_clock(lambda: _ten_operations(kiln, x).realize(), kiln.synchronize)
    return ours, {f"NumPy {np.__version__}": method.host_clock(lambda: _ten_operations(np, array))}


def _report_races(session: Session) -> None:
    table = session.table(f"eager calls from Python on {session.device}", _RACE_COLUMNS)
    races = {
        "eager 32x32 matmul": (_eager_matmul, 1.0 if session.on_gpu else 0.5),
        "ten ops on 16M floats": (_chain, 4.0),
    }
    targets = []
    for name in filter(session.wants, races):
        prepare, target = races[name]
        with session.case(name):
            clock, peers = prepare(session)
            result = method.race({"Kiln": clock}, peers, session.options.seconds)
            ours, peer = result.ours["Kiln"], result.peers[result.best_peer]
            ratio = peer.seconds / ours.seconds
            values = ours.seconds * 1e6, ours.spread, peer.seconds * 1e6, ratio, result.best_peer
            table.add(name, dict(zip(_RACE_COLUMNS, values, strict=True)))
            targets.append((name, ratio, target))
    for conclusion in targets:
        table.conclude(*conclusion)


def _report_costs(session: Session) -> None:
    table = session.table(f"the package on {session.device}", {"measured": ".2f", "limit": ".0f"})
    costs = {"kB grown in 1M calls": (_growth_kilobytes, 100)}
    if not session.on_gpu:
        costs["ms to import"] = _import_milliseconds, 20
        costs["MB of wheel"] = _wheel_megabytes, 3
    for name in filter(session.wants, costs):
        measure, limit = costs[name]
        with session.case(name):
            table.add(name, {"measured": measure(session), "limit": limit})


def run(session: Session) -> None:
    _report_races(session)
    _report_costs(session)
