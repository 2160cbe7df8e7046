"""Matmul: against OpenBLAS and BLIS on the CPU, and against cuBLAS on a GPU."""

import functools
from typing import Any, NamedTuple

import numpy as np

import kiln
from bench import blas, method
from bench.blas import Matrix
from bench.method import Clock
from bench.session import Mode, Session, WrongResult

_CPU_SIZES = "256,512,1024,2048,1023x1021x1025"
_GPU_SIZES = "256,512,1024,4096,8192,4095x4093x4097"
_FORMS = "nn", "nt", "tn", "tt"  # t: that operand is stored transposed
_CPU_TARGET, _GPU_TARGET, _GPU_TARGET_SIZE = 0.9, 0.75, "4096"
_COLUMNS = {
    "Kiln GFLOPS": ".0f",
    "spread": ".0%",
    "roofline": ".0%",
    "peer GFLOPS": ".0f",
    "peer spread": ".0%",
    "ratio": ".2f",
    "tuned ratio": ".2f",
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
    if session.on_gpu or session.options.tune:
        forms = method.capture_forms(session, build, repeats)
        results = {name: (form.output, form.clock) for name, form in forms.items()}
    else:
        clock = method.kiln_clock(session.device, lambda: build().realize())
        results = {"untuned": (build().realize(), clock)}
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
    if "tuned" in ours:
        row["tuned ratio"] = peer.seconds / result.ours["tuned"].seconds
    return row


def _cases(session: Session) -> list[tuple[str, str]]:
    sizes = session.options.size or (_GPU_SIZES if session.on_gpu else _CPU_SIZES)
    every_form = not session.on_gpu or session.options.size
    return [
        (size, form)
        for size in sizes.split(",")
        for form in (_FORMS if every_form or size == _GPU_TARGET_SIZE else _FORMS[:1])
        if session.wants(f"{size} {form}")
    ]


def run(session: Session) -> None:
    for mode in session.modes("f32,tf32,f16,bf16"):
        if mode.name != "f32" and not session.on_gpu:
            continue  # BLAS has no such product
        table = session.table(f"matmul in {mode.name} on {session.device}", _COLUMNS)
        judged = []
        for size, form in _cases(session):
            with session.case(f"matmul {size} {form} {mode.name}"):
                table.add(f"{size} {form}", _measure(session, size, form, mode))
                if not session.on_gpu or size == _GPU_TARGET_SIZE:
                    judged.append(table.rows[-1]["ratio"])
        if judged and session.on_gpu:
            table.conclude(f"lowest ratio at {_GPU_TARGET_SIZE}", min(judged), _GPU_TARGET)
        elif judged:
            table.conclude("lowest ratio", min(judged), _CPU_TARGET)
