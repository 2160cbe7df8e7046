"""OpenCL and Vulkan: the generated matmul beside its peers, and the cost of a replay."""

import functools
import importlib.util
import subprocess
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import kiln
from bench import clblast, method
from bench.method import Clock, Entrant
from bench.report import Table, race_columns
from bench.session import Case, Row, Session, WrongResult
from examples import vulkan_benchmark

Array: TypeAlias = np.ndarray[Any, Any]

_COUNTER = """#version 450
layout(local_size_x = 1) in;
layout(set = 0, binding = 0) buffer Count { float count[]; };
void main() { count[0] += 1; }
"""


def _check(a: Array, b: Array, found: Array) -> None:
    rows = slice(None, None, max(1, len(a) // 64))
    wanted = a[rows].astype(np.float64) @ b
    error = np.abs(found[rows] - wanted).max() / np.abs(wanted).max()
    if not error < (2e-3 if a.dtype == np.float16 else 2e-5):
        raise WrongResult(f"the product is off by {error:.3g} of the largest value")


def _generated(device: str, a: Array, b: Array) -> Clock:
    x, y = kiln.Tensor(a, device=device), kiln.Tensor(b, device=device)
    replay = kiln.jit(lambda: x @ y)
    _check(a, b, replay().numpy())
    return method.finishing_clock(replay, kiln.device(device).synchronize)


def _cuda(device: kiln.Device, a: Array, b: Array) -> dict[str, Entrant]:
    return {"Kiln on CUDA": lambda: _generated("cuda", a, b)}


def _clblast(device: kiln.Device, a: Array, b: Array) -> dict[str, Entrant]:
    product = clblast.Product(device.description, a, b)
    return {
        "CLBlast": method.host_entrant(
            product, lambda _: _check(a, b, product.result()), product.wait
        )
    }


def _shaders(device: kiln.Device, a: Array, b: Array) -> dict[str, Entrant]:
    shaders = vulkan_benchmark.contenders(*(kiln.Tensor(m, device=device) for m in (a, b)))
    return {
        name: method.host_entrant(call, lambda c: _check(a, b, c.numpy()), device.synchronize)
        for name, call in shaders
        if name != "kiln"
    }


def _cublas(device: kiln.Device, a: Array, b: Array) -> dict[str, Entrant]:
    import torch

    x, y = (torch.from_numpy(m).cuda() for m in (a, b))
    peer = method.host_entrant(
        lambda: x @ y, lambda c: _check(a, b, c.cpu().numpy()), torch.cuda.synchronize
    )
    return {"cuBLAS": peer}


def _product(
    session: Session, size: int, dtype: str, peers: Callable[..., dict[str, Entrant]], target: float
) -> Row:
    random = np.random.default_rng(session.options.seed)
    a, b = (random.random((2, size, size), np.float32) - 0.5).astype(dtype)
    ours = {"untuned": _generated(session.device, a, b)}
    if session.options.tune:
        with kiln.tuning.searching(session.options.tune):
            ours["tuned"] = _generated(session.device, a, b)
    return method.race(session, ours, peers(session.device, a, b)) | {"target": target}


def _replays(session: Session, dispatches: int) -> Row:
    import kp

    device = session.device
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
    peers = {"Kompute": lambda: method.host_clock(replay)}
    return method.race(session, method.host_clock(sequence.run), peers) | {"target": 1}


def tables(session: Session) -> Iterator[Table]:
    device, has_cuda = session.device, "cuda" in kiln.devices()
    is_vulkan = device.startswith("vulkan")
    size = int(
        (session.options.size or ("4096" if has_cuda else "512")).split(",")[0].split("x")[0]
    )
    races = [
        (has_cuda, "float32", "CUDA", _cuda, 0.75),
        (not is_vulkan and clblast.is_installed(), "float32", "CLBlast", _clblast, 1),
        (is_vulkan, "float32", "shaders", _shaders, 2),
        (is_vulkan and has_cuda, "float16", "cuBLAS", _cublas, 0.6),
    ]
    cases = [
        Case(f"{dtype} {size}, {name}", _product, (size, dtype, peers, target))
        for is_possible, dtype, name, peers, target in races
        if is_possible
    ]
    if is_vulkan and importlib.util.find_spec("kp"):
        cases += [Case(f"replay of {count}", _replays, (count,)) for count in (1, 100)]
    yield Table("matmul and sequences", cases, (), race_columns("target"))
