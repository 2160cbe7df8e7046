"""Matmul: against OpenBLAS, BLIS and MKL on the CPU, and against cuBLAS on a GPU."""

import functools
import statistics
from typing import Any, NamedTuple

import numpy as np

import kiln
from bench import blas, method
from bench.blas import Matrix
from bench.method import Clock
from bench.session import Mode, Session, WrongResult
from bench.table import Table

_CPU_SIZES = "8,16,32,64,128,256,512,1024,2048,4096,1023x1021x1025"
_ODD_SIZE, _LARGE_SIZES = "4095x4093x4097", ("4096", "8192")
_GPU_SIZES = f"256,512,1024,2048,4096,8192,1x4096x4096,16x4096x4096,128x4096x4096,{_ODD_SIZE}"
_FORMS = "nn", "nt", "tn", "tt"  # t: that operand is stored transposed
_LARGE_TARGETS = {"f32": 0.9, "tf32": 0.75, "split": 1.5, "f16": 0.95, "bf16": 0.95}
_COLUMNS = {
    "Kiln GFLOPS": ".0f",
    "spread": ".0%",
    "roofline": ".0%",
    "peer GFLOPS": ".0f",
    "peer spread": ".0%",
    "ratio": ".2f",
    "tuned ratio": ".2f",
    "eager ratio": ".2f",
    "peer": "s",
}


class Operands(NamedTuple):
    """Two matrices as they are stored, and the form that says which are transposed."""

    stored: list[Matrix]
    form: str

    def logical(self, stored: list[Any]) -> list[Any]:
        return [m.T if way == "t" else m for m, way in zip(stored, self.form, strict=True)]


def _draw(m: int, n: int, k: int, form: str, seed: int) -> Operands:
    random = np.random.default_rng(seed)
    stored = []
    for shape, way in zip([(m, k), (k, n)], form, strict=True):
        matrix = blas.aligned(*(shape if way == "n" else shape[::-1]))
        random.random(dtype=np.float32, out=matrix)
        matrix -= 0.5
        stored.append(matrix)
    return Operands(stored, form)


def _check(side: str, product: Matrix, operands: Operands, mode: Mode) -> None:
    """Freivalds's check, in which every element counts: (a @ b) @ v against a @ (b @ v)."""
    a, b = operands.logical(operands.stored)
    probe = np.random.default_rng(1).choice(np.array([-1, 1], np.float32), b.shape[1])
    wanted = a @ (b @ probe)
    typical = np.sqrt(a.shape[1] * b.shape[1]) / 12
    bound = 16 * typical * (mode.rounding + 2.0**-24 * np.sqrt(max(b.shape)))
    error = np.abs(product @ probe - wanted).max()
    if not error <= bound:
        raise WrongResult(f"{side}'s product is off by {error:.3g}, and {bound:.3g} is allowed")


def _blas_peers(operands: Operands, mode: Mode) -> dict[str, Clock]:
    a, b = operands.logical(operands.stored)
    peers = {}
    for name, prepare in blas.libraries().items():
        out = blas.aligned(a.shape[0], b.shape[1])
        call = prepare(a, b, out)
        call()
        _check(name, out, operands, mode)
        peers[name] = method.host_clock(call)
    return peers


def _cublas_peer(
    session: Session, operands: Operands, mode: Mode, repeats: int
) -> dict[str, Clock]:
    from bench import pytorch

    name = f"cuBLAS of {pytorch.configure(session, mode).split(',')[0]}"
    a, b = operands.logical([pytorch.tensor(session, m, mode.dtype) for m in operands.stored])
    _check(name, (a @ b).float().cpu().numpy(), operands, mode)
    return {name: pytorch.clock(session, lambda: a @ b, repeats)}


def _kiln_forms(session: Session, operands: Operands, mode: Mode, repeats: int) -> dict[str, Clock]:
    stored = [kiln.Tensor(m, device=session.device).astype(mode.dtype) for m in operands.stored]
    kiln.realize(*stored)
    a, b = operands.logical(stored)
    build = functools.partial(kiln.matmul, a, b, precision=mode.precision)
    forms = method.capture_forms(session, build, repeats)
    results = {name: (form.output, form.clock) for name, form in forms.items()}
    if not session.on_gpu:
        eager = method.kiln_clock(session.device, lambda: build().realize())
        results["eager"] = build().realize(), eager
    for name, (output, _) in results.items():
        _check(f"{name} Kiln", output.astype(kiln.float32).numpy(), operands, mode)
    return {name: clock for name, (_, clock) in results.items()}


def _measure(session: Session, size: str, form: str, mode: Mode) -> dict[str, Any]:
    m, n, k = (list(map(int, size.split("x"))) * 3)[:3]
    flops, element = 2 * m * n * k, 4 if mode.dtype == "float32" else 2
    least = session.least_seconds(mode, flops, element * (m * k + k * n + m * n))
    repeats = method.graph_repeats(session, least)
    operands = _draw(m, n, k, form, session.options.seed)
    ours = _kiln_forms(session, operands, mode, repeats)
    if session.on_gpu:
        peers = _cublas_peer(session, operands, mode, repeats)
    else:
        peers = _blas_peers(operands, mode)
    result = method.race(ours, peers, session.options.seconds)
    untuned, peer = result.ours["untuned"], result.peers[result.best_peer]
    row = {
        "Kiln GFLOPS": flops / untuned.seconds / 1e9,
        "spread": untuned.spread,
        "roofline": least / untuned.seconds,
        "peer GFLOPS": flops / peer.seconds / 1e9,
        "peer spread": peer.spread,
        "ratio": peer.seconds / untuned.seconds,
        "peer": result.best_peer,
        "all peers' GFLOPS": {name: flops / t.seconds / 1e9 for name, t in result.peers.items()},
    }
    for name in ours.keys() - {"untuned"}:
        row[f"{name} ratio"] = peer.seconds / result.ours[name].seconds
    return row


def _cases(session: Session) -> list[tuple[str, str]]:
    sizes = session.options.size or (_GPU_SIZES if session.on_gpu else _CPU_SIZES)
    in_every_form = (
        sizes.split(",") if session.options.size else ["4096" if session.on_gpu else "1024"]
    )
    return [
        (size, form)
        for size in sizes.split(",")
        for form in (_FORMS if size in in_every_form else _FORMS[:1])
        if session.wants(f"{size} {form}")
    ]


def _conclude(table: Table, mode: Mode, on_gpu: bool) -> None:
    ratios = {row["case"]: row.get("tuned ratio", row["ratio"]) for row in table.rows}
    if not on_gpu:
        table.conclude("geometric mean", statistics.geometric_mean(ratios.values()), 1.0)
        table.conclude("lowest ratio", min(ratios.values()), 0.85)
        return
    if large := [ratio for case, ratio in ratios.items() if case.split()[0] in _LARGE_SIZES]:
        table.conclude("lowest ratio from 4096", min(large), _LARGE_TARGETS[mode.name])
    if mode.dtype == "float32":
        return
    if odd := ratios.pop(f"{_ODD_SIZE} nn", None):
        table.conclude("ratio at odd sizes", odd, 2.0)
    if even := [ratio for case, ratio in ratios.items() if case.endswith("nn")]:
        table.conclude("geometric mean of the others", statistics.geometric_mean(even), 1.0)


def run(session: Session) -> None:
    for mode in session.modes("f32,tf32,split,f16,bf16"):
        if mode.name != "f32" and not session.on_gpu:
            continue  # BLAS has no such product
        table = session.table(f"matmul in {mode.name} on {session.device}", _COLUMNS)
        for size, form in _cases(session):
            with session.case(f"matmul {size} {form} {mode.name}"):
                table.add(f"{size} {form}", _measure(session, size, form, mode))
        if table.rows:
            _conclude(table, mode, session.on_gpu)
