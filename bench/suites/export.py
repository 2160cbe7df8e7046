"""Exported C against the library on one thread, and a launch through PyTorch against Triton's."""

import argparse
import ctypes
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import fresh, method, vision
from bench.environment import ROOT
from bench.report import Mean, Table, race_columns
from bench.session import Case, Row, Session, WrongResult

_OF_LIBRARY = "of the library"


def _exported_workload(path: str, seconds: float) -> Row:
    graph = kiln.load_graph(path)
    made = graph.make_inputs("cpu")
    names = [entry.name for entry in graph.inputs if not entry.constant]
    inputs = [made[name].realize() for name in names]
    replay = kiln.jit(lambda *tensors: graph(dict(zip(names, tensors, strict=True))))
    expected = replay(*inputs).numpy()
    with tempfile.TemporaryDirectory() as folder:
        kiln.export(replay, tuple(inputs), folder, name="case")
        subprocess.run("cc -O2 -shared -fPIC case.c -o case.so -lm".split(), cwd=folder, check=True)
        function = ctypes.CDLL(f"{folder}/case.so").case_run
        room = re.findall(r"WORKSPACE_BYTES (\d+)", Path(folder, "case.h").read_text())[0]
        stored = Path(folder, "case.weights")
        weights = np.frombuffer(stored.read_bytes() if stored.exists() else b"", np.uint8).copy()
    output = np.from_dlpack(kiln.zeros(expected.shape, expected.dtype, device="cpu"))
    arrays = [*map(np.from_dlpack, inputs), output, weights, np.zeros(int(room), np.uint8)]
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    if function(*pointers) or not np.array_equal(output, expected):
        raise WrongResult("the exported function differs from the library")
    ours, library = map(method.host_clock, (lambda: function(*pointers), lambda: replay(*inputs)))
    session = Session(kiln.device("cpu"), argparse.Namespace(seconds=seconds, alone=True))
    return method.race(session, ours, {}, {_OF_LIBRARY: library})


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
