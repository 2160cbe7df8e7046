"""Exported C against the library, and a launch through PyTorch against Triton's."""

import argparse
import ctypes
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import fresh, method, models, published, vision
from bench.environment import ROOT
from bench.report import Mean, Table, race_columns
from bench.session import Case, Row, Session, WrongResult

_OF_LIBRARY = "of the library"
_MODELS: dict[str, Callable[[], Path]] = {
    "resnet18": lambda: models.random_path_of("resnet18"),
    "minilm": lambda: models.path_of("minilm"),
    "minilm 4-bit": published.MODELS["minilm 4-bit"].path,
}


def _aligned(array: Any) -> Any:
    """A copy at a multiple of 64, as the library's memory is."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _is_near(found: Any, wanted: Any) -> bool:
    return bool(np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(wanted))


def _race(
    function: Callable[..., kiln.Tensor],
    inputs: list[kiln.Tensor],
    seconds: float,
    is_exact: bool = True,
) -> Row:
    """Both sides have the threads of this process, and the export's are its own pool."""
    threads, replay = int(os.environ["KILN_THREADS"]), kiln.jit(function)
    expected = replay(*inputs).numpy()
    with tempfile.TemporaryDirectory() as folder:
        kiln.export(function, tuple(inputs), folder, name="case")
        command = "cc -O2 -pthread -shared -fPIC case.c -o case.so -lm"
        subprocess.run(command.split(), cwd=folder, check=True)
        code = ctypes.CDLL(f"{folder}/case.so")
        header, stored = Path(folder, "case.h").read_text(), Path(folder, "case.weights")
        weights = np.frombuffer(stored.read_bytes() if stored.exists() else b"", np.uint8)
    room = int(re.findall(r"WORKSPACE_BYTES (\d+)", header)[0])
    room += (threads - 1) * int(re.findall(r"- 1\) \* (\d+)", header)[0])
    output = _aligned(np.zeros_like(expected))
    arrays = [*map(np.from_dlpack, inputs), output, _aligned(weights), np.zeros(room, np.uint8)]
    code.case_threads_start.restype = ctypes.c_void_p
    addresses = [*(array.ctypes.data for array in arrays), code.case_threads_start(threads)]
    call = functools.partial(code.case_run_parallel, *map(ctypes.c_void_p, addresses))
    if call() or not (np.array_equal if is_exact else _is_near)(output, expected):
        raise WrongResult("the exported function differs from the library")
    ours, library = method.host_clock(call), method.host_clock(lambda: replay(*inputs))
    session = Session(kiln.device("cpu"), argparse.Namespace(seconds=seconds, alone=True))
    return method.race(session, ours, {}, {_OF_LIBRARY: library})


def _exported_workload(path: str, seconds: float) -> Row:
    graph = kiln.load_graph(path)
    made = graph.make_inputs("cpu")
    names = [entry.name for entry in graph.inputs if not entry.constant]
    inputs = [made[name].realize() for name in names]
    return _race(lambda *tensors: graph(dict(zip(names, tensors, strict=True))), inputs, seconds)


def _exported_model(name: str, path: str, seconds: float) -> Row:
    model, arrays = kiln.load_onnx(path, "cpu"), models.inputs_for(name.split()[0], 1)

    def run(*tensors: kiln.Tensor) -> kiln.Tensor:
        outputs: dict[str, kiln.Tensor] = model(dict(zip(arrays, tensors, strict=True)))
        return next(iter(outputs.values()))

    # With AMX the library rounds quantised products another way.
    is_exact = "4-bit" not in name or "matrices" not in kiln.device("cpu").limits.features
    return _race(run, [kiln.Tensor(x, device="cpu") for x in arrays.values()], seconds, is_exact)


def _on_two_threads(session: Session, name: str) -> Row:
    path = str(_MODELS[name]())
    return fresh.call(_exported_model, name, path, session.seconds, KILN_THREADS="2")


def _on_one_thread(session: Session, path: Path) -> Row:
    return fresh.call(_exported_workload, str(path), session.seconds, KILN_THREADS="1")


def _launch_through_torch(session: Session) -> Row:
    import torch

    from bench import triton_peers

    source = (ROOT / "examples" / "kernels" / "vector_add.tc").read_text()
    op = kiln.torch.op(source, [2], "(n + #TILE - 1) / #TILE")
    x, y, z = (torch.rand(1000, device="cuda") for _ in range(3))

    def check(_: Any) -> None:
        if not torch.equal(z, x + y):
            raise WrongResult("the sum differs from PyTorch's")
        z.zero_()

    check(op(x, y, z, 1000))
    ours = method.finishing_clock(lambda: op(x, y, z, 1000), torch.cuda.synchronize)
    peer = method.host_entrant(triton_peers.vector_add(x, y, z), check, torch.cuda.synchronize)
    return method.race(session, ours, {"Triton": peer})


def tables(session: Session) -> Iterator[Table]:
    if session.on_gpu:
        cases = [Case("torch op", _launch_through_torch)]
        yield Table("a launch of kiln.torch.op", cases, [Mean(1.0)])
        return
    paths = sorted((ROOT / "workloads").glob("*.json"))
    cases = [Case(path.stem, _on_one_thread, (path,)) for path in paths]
    label = "without those that time only a call"
    means = [Mean(None, 0.9, _OF_LIBRARY, label, lambda name: name not in vision.CALL_ONLY)]
    yield Table("exported C on one thread", cases, means, race_columns(_OF_LIBRARY))
    cases = [Case(name, _on_two_threads, (name,)) for name in _MODELS]
    means = [Mean(None, 0.95, _OF_LIBRARY)]
    yield Table("exported models on two threads", cases, means, race_columns(_OF_LIBRARY))
