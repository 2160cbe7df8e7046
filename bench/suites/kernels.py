"""Tile kernels: against the built-in matmul, and on a GPU against cuBLAS and Triton."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import kiln
from bench import method
from bench.method import Clock
from bench.session import MODES, Session, WrongResult

Array: TypeAlias = np.ndarray[Any, Any]
Sides: TypeAlias = tuple[Clock, dict[str, Clock]]

_ROOT = Path(__file__).parents[2]
_ORIGINAL = _ROOT.parent / "shared" / "originals" / "matmul_2019.tc"
_TILES = "(M + #TM - 1) / #TM, (N + #TN - 1) / #TN"
_COLUMNS = {
    "Kiln (us)": ".1f",
    "spread": ".0%",
    "peer (us)": ".1f",
    "ratio": ".2f",
    "target": ".2f",
    "peer": "s",
}
_SEARCH_SECONDS = 15


def _example(name: str, **defines: Any) -> kiln.Kernel:
    return kiln.Kernel((_ROOT / "examples" / "kernels" / f"{name}.tc").read_text(), defines)


def _draw(session: Session, dtype: str, *shapes: tuple[int, ...]) -> list[Array]:
    random = np.random.default_rng(session.options.seed)
    return [(random.random(shape, np.float32) - 0.5).astype(dtype) for shape in shapes]


def _check(side: str, found: Array, wanted: Array) -> None:
    """Against the first rows of the right answer."""
    error = np.abs(found[: len(wanted)] - wanted).max() / np.abs(wanted).max()
    if not (error < (4e-3 if found.dtype == np.float16 else 2e-5) and np.isfinite(found).all()):
        raise WrongResult(f"{side} is off by {error:.3g} of the largest value")


def _ours(
    session: Session,
    kernel: kiln.Kernel,
    arrays: list[Array],
    wanted: Array,
    *numbers: float,
    grid: str,
) -> Clock:
    """Tunes it, and checks the last of `arrays`, which is its output."""
    tensors = [kiln.Tensor(array, device=session.device) for array in arrays]
    with kiln.tuning.searching(_SEARCH_SECONDS):
        kernel(*tensors, *numbers, grid=grid)
    replay = kiln.jit(lambda: kernel(*tensors, *numbers, grid=grid))
    tensors[-1][...] = np.nan
    replay()
    _check("Kiln", tensors[-1].numpy(), wanted)
    return method.kiln_clock(session.device, replay)


def _triton(
    session: Session,
    arrays: list[Array],
    wanted: Array,
    launches: Callable[..., Mapping[str, Callable[[], object]]],
) -> dict[str, Clock]:
    from bench import pytorch, triton_peers

    tensors, peers = [pytorch.tensor(session, array, array.dtype.name) for array in arrays], {}
    for setting, launch in launches(triton_peers, *tensors).items():
        tensors[-1].fill_(np.nan)
        launch()
        _check(f"Triton with {setting}", tensors[-1].cpu().numpy(), wanted)
        peers[f"{triton_peers.VERSION}, {setting}"] = pytorch.clock(session, launch)
    return peers


def _matmul(session: Session) -> Sides:
    size, dtype = (4096, "float16") if session.on_gpu else (1024, "float32")
    arrays = _draw(session, dtype, (size, size), (size, size), (size,), (size, size))
    wanted = np.maximum(
        arrays[0][:64].astype(np.float32) @ arrays[1].astype(np.float32) + arrays[2], 0
    )
    a, b, bias = (kiln.Tensor(array, device=session.device) for array in arrays[:3])
    built_in = method.Captured(session.device, lambda: kiln.relu(a @ b + bias))
    _check("the built-in matmul", built_in.output.numpy(), wanted)
    kernel = _example("matmul", TYPE=np.dtype(dtype))
    return _ours(session, kernel, arrays, wanted, size, size, size, grid=_TILES), {
        f"the built-in, {size} in {dtype}": built_in.clock
    }


def _original(session: Session) -> Sides:
    from bench import pytorch

    with warnings.catch_warnings(action="ignore", category=kiln.KernelWarning):
        kernel = kiln.Kernel(_ORIGINAL.read_text())
    arrays = _draw(session, "float16", *[(4096, 4096)] * 3)
    wanted = arrays[1].T[:64].astype(np.float32) @ arrays[0].astype(np.float32)
    name = f"cuBLAS of {pytorch.configure(session, MODES['f16']).split(',')[0]}"
    a, b = (pytorch.tensor(session, array, "float16") for array in arrays[:2])
    _check(name, (b.T @ a).cpu().numpy(), wanted)
    return _ours(session, kernel, arrays, wanted, *[4096] * 6, grid=_TILES), {
        name: pytorch.clock(session, lambda: b.T @ a)
    }


def _weights(scores: Array) -> Array:
    weights: Array = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def _softmax(session: Session) -> Sides:
    arrays = _draw(session, "float32", *[(16384, 4096)] * 2)
    wanted = _weights(arrays[0][:64].astype(np.float64))
    kernel = _example("softmax", WIDTH=4096, NUM_WARPS=(4, 8, 16))
    peers = _triton(
        session, arrays, wanted, lambda peer, *tensors: peer.by_rows("softmax", *tensors)
    )
    return _ours(session, kernel, arrays, wanted, 4096, grid="16384"), peers


def _layer_norm(session: Session) -> Sides:
    arrays = _draw(session, "float32", (16384, 4096), (4096,), (4096,), (16384, 4096))
    centred = arrays[0][:64] - arrays[0][:64].mean(1, np.float64, keepdims=True)
    wanted = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * arrays[1] + arrays[2]
    kernel = _example("layer_norm", WIDTH=4096, NUM_WARPS=(4, 8, 16))
    peers = _triton(
        session, arrays, wanted, lambda peer, *tensors: peer.by_rows("layer_norm", *tensors)
    )
    return _ours(session, kernel, arrays, wanted, 4096, 1e-5, grid="16384"), peers


def _attention(session: Session) -> Sides:
    arrays = _draw(session, "float16", *[(32, 4096, 128)] * 4)
    q, k, v = (array[:1].astype(np.float32) for array in arrays[:3])
    wanted = _weights(q @ k.transpose(0, 2, 1)) @ v
    peers = _triton(session, arrays, wanted, lambda peer, *tensors: peer.attention(1.0, *tensors))
    return _ours(
        session, _example("attention"), arrays, wanted, 4096, 1.0, grid="tokens / #TM, 32"
    ), peers


def _first_launch(session: Session) -> Sides:
    def seconds(side: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(("KILN_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
            line = [sys.executable, "-m", "bench.first_launch", side, session.device]
            return float(subprocess.check_output(line, cwd=_ROOT, env={**os.environ, **caches}))

    return lambda _: seconds("kiln"), {
        "Triton, both with empty caches": lambda _: seconds("triton")
    }


def run(session: Session) -> None:
    cases = [("matmul.tc", _matmul, 0.9 if session.on_gpu else 0.8)]
    if session.on_gpu:
        cases += [("matmul_2019.tc", _original, 0.6)] * _ORIGINAL.exists()
        cases += [("softmax.tc", _softmax, 0.95), ("layer_norm.tc", _layer_norm, 0.95)]
        cases += [("attention.tc", _attention, 0.7), ("first launch", _first_launch, 3)]
    table = session.table(f"tile kernels on {session.device}", _COLUMNS)
    for name, prepare, target in cases:
        if not session.wants(name):
            continue
        with session.case(name):
            clock, peers = prepare(session)
            result = method.race({"Kiln": clock}, peers, session.options.seconds)
            ours, peer = result.ours["Kiln"], result.peers[result.best_peer]
            row = (
                ours.seconds * 1e6,
                ours.spread,
                peer.seconds * 1e6,
                peer.seconds / ours.seconds,
                target,
                result.best_peer,
            )
            table.add(name, dict(zip(_COLUMNS, row, strict=True)))
