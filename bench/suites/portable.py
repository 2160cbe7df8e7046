"""OpenCL and Vulkan: the generated matmul beside its peers, and the cost of a replay."""

import functools
import importlib.util
import subprocess
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

import kiln
from bench import clblast, method
from bench.method import Clock
from bench.session import Session, WrongResult
from examples import vulkan_benchmark

Array: TypeAlias = np.ndarray[Any, Any]
Peers: TypeAlias = Iterator[tuple[str, float, dict[str, Clock]]]  # each kind with its target

_COLUMNS = {
    "Kiln (us)": ".1f",
    "spread": ".0%",
    "peer (us)": ".1f",
    "ratio": ".2f",
    "tuned ratio": ".2f",
    "target": ".2f",
    "peer": "s",
}
_COUNTER = """#version 450
layout(local_size_x = 1) in;
layout(set = 0, binding = 0) buffer Count { float count[]; };
void main() { count[0] += 1; }
"""


def _check(side: str, found: Array, a: Array, b: Array) -> None:
    rows = slice(None, None, max(1, len(a) // 64))
    wanted = a[rows].astype(np.float64) @ b
    error = np.abs(found[rows] - wanted).max() / np.abs(wanted).max()
    if not error < (2e-3 if a.dtype == np.float16 else 2e-5):
        raise WrongResult(f"{side} is off by {error:.3g} of the largest value")


def _generated(device: str, a: Array, b: Array) -> Clock:
    x, y = kiln.Tensor(a, device=device), kiln.Tensor(b, device=device)
    replay = kiln.jit(lambda: x @ y)
    _check(f"Kiln on {device}", replay().numpy(), a, b)
    return method.finishing_clock(replay, kiln.device(device).synchronize)


def _float32_peers(device: kiln.Device, a: Array, b: Array) -> Peers:
    if "cuda" in kiln.devices():
        yield "CUDA", 0.75, {"Kiln on CUDA": _generated("cuda", a, b)}
    if device.startswith("opencl") and clblast.is_installed():
        product = clblast.Product(device.description, a, b)
        product()
        _check("CLBlast", product.result(), a, b)
        yield "CLBlast", 1, {"CLBlast": method.finishing_clock(product, product.wait)}
    if device.startswith("vulkan"):
        shaders = dict(
            vulkan_benchmark.contenders(*(kiln.Tensor(m, device=device) for m in (a, b)))
        )
        del shaders["kiln"]
        for name, multiply in shaders.items():
            _check(name, multiply().numpy(), a, b)
        clocks = {n: method.finishing_clock(f, device.synchronize) for n, f in shaders.items()}
        yield "shaders", 2, clocks


def _float16_peers(device: kiln.Device, a: Array, b: Array) -> Peers:
    import torch

    x, y = (torch.from_numpy(m).cuda() for m in (a, b))
    _check("cuBLAS", (x @ y).cpu().numpy(), a, b)
    clock = method.finishing_clock(lambda: x @ y, torch.cuda.synchronize)
    yield "cuBLAS", 0.35, {f"cuBLAS of PyTorch {torch.__version__}": clock}


def _replays(device: kiln.Device, dispatches: int) -> tuple[dict[str, Clock], Peers]:
    import kp

    line = ["glslc", "-fshader-stage=compute", "-", "-o", "-"]
    spirv = subprocess.run(line, input=_COUNTER.encode(), capture_output=True, check=True).stdout
    names = [entry["device_name"] for entry in kp.Manager().list_devices()]
    manager = kp.Manager(next(i for i, name in enumerate(names) if name in device.description))
    theirs, ours = manager.tensor(np.zeros(1)), kiln.zeros(1, kiln.float32, device=device)
    manager.sequence().eval(kp.OpTensorSyncDevice([theirs]))
    algorithm, shader = manager.algorithm([theirs], spirv, (1, 1, 1)), kiln.Shader(spirv)
    recorded, sequence = manager.sequence(), kiln.Sequence(device)
    for _ in range(dispatches):
        recorded.record(kp.OpAlgoDispatch(algorithm))
        sequence.dispatch(shader, [ours], 1)
    recorded.eval()
    sequence.run()
    manager.sequence().eval(kp.OpTensorSyncLocal([theirs]))
    if ours.item() != dispatches or theirs.data()[0] == 0:
        raise WrongResult(f"Kiln counted {ours.item()}, and Kompute {theirs.data()[0]}")
    replay = functools.partial(lambda *_alive: recorded.eval(), manager, algorithm)
    peers = ("Kompute", 1.0, {f"Kompute {kp.__version__}": method.host_clock(replay)})
    return {"untuned": method.host_clock(sequence.run)}, iter([peers])


def _products(session: Session, size: int, dtype: str) -> tuple[dict[str, Clock], Peers]:
    random = np.random.default_rng(session.options.seed)
    a, b = (random.random((2, size, size), np.float32) - 0.5).astype(dtype)
    ours = {"untuned": _generated(session.device, a, b)}
    if session.options.tune:
        with kiln.tuning.searching(session.options.tune):
            ours["tuned"] = _generated(session.device, a, b)
    return ours, (_float16_peers if dtype == "float16" else _float32_peers)(session.device, a, b)


def run(session: Session) -> None:
    device = session.device
    size = int(
        (session.options.size or ("4096" if "cuda" in kiln.devices() else "512"))
        .split(",")[0]
        .split("x")[0]
    )
    cases = {f"f32 {size}": functools.partial(_products, session, size, "float32")}
    if "matrices" in device.limits.features and "cuda" in kiln.devices():
        cases[f"f16 {size}"] = functools.partial(_products, session, size, "float16")
    if device.startswith("vulkan") and importlib.util.find_spec("kp"):
        cases |= {f"replay of {n}": functools.partial(_replays, device, n) for n in (1, 100)}
    table = session.table(f"matmul and sequences on {device}", _COLUMNS)
    for name in filter(session.wants, cases):
        with session.case(name):
            ours, kinds = cases[name]()
            for kind, target, peers in kinds:
                result = method.race(ours, peers, session.options.seconds)
                untuned, peer = result.ours["untuned"], result.peers[result.best_peer].seconds
                row = {"Kiln (us)": untuned.seconds * 1e6, "spread": untuned.spread}
                row |= {"peer (us)": peer * 1e6, "ratio": peer / untuned.seconds, "target": target}
                if "tuned" in ours:
                    row["tuned ratio"] = peer / result.ours["tuned"].seconds
                table.add(f"{name}, {kind}", {**row, "peer": result.best_peer})
