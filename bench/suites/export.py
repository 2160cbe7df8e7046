"""Exported C against the library on one thread, and a launch through PyTorch against Triton's."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import kiln
from bench import method
from bench.environment import ROOT
from bench.session import Session, WrongResult

_COLUMNS = {"Kiln us": ".2f", "spread": ".0%", "peer us": ".2f", "ratio": ".2f"}


def _row(ours: method.Clock, peer: method.Clock, seconds: float) -> dict[str, float]:
    result = method.race({"ours": ours}, {"peer": peer}, seconds)
    own, other = result.ours["ours"], result.peers["peer"]
    figures = own.seconds * 1e6, own.spread, other.seconds * 1e6, other.seconds / own.seconds
    return dict(zip(_COLUMNS, figures, strict=True))


def _exported_workload(path: str, seconds: float) -> dict[str, float]:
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
    ours, peer = (lambda: function(*pointers)), (lambda: replay(*inputs))
    return _row(method.host_clock(ours), method.host_clock(peer), seconds)


def _launch_through_torch(session: Session) -> dict[str, float]:
    import torch

    from bench import triton_peers

    source = (ROOT / "examples" / "kernels" / "vector_add.tc").read_text()
    op = kiln.torch.op(source, [2], "(n + #TILE - 1) / #TILE")
    x, y, z = (torch.rand(1000, device="cuda") for _ in range(3))
    calls = (lambda: op(x, y, z, 1000)), triton_peers.vector_add(x, y, z)
    for call in calls:
        z.zero_()
        call()
        if not torch.equal(z, x + y):
            raise WrongResult("the sum differs from PyTorch's")
    ours, peer = (method.finishing_clock(call, torch.cuda.synchronize) for call in calls)
    return _row(ours, peer, session.options.seconds)


def run(session: Session) -> None:
    if session.on_gpu:
        table = session.table("a launch of kiln.torch.op, against one of Triton", _COLUMNS)
        if session.wants("torch op"):
            with session.case("torch op"):
                table.add("torch op", _launch_through_torch(session))
                table.conclude("ratio", table.rows[0]["ratio"], 1.0)
        return
    table = session.table("exported C, against the library on one thread", _COLUMNS)
    for path in sorted((ROOT / "workloads").glob("*.json")):
        if not session.wants(f"exported {path.stem}"):
            continue
        with session.case(f"exported {path.stem}"):
            line = [sys.executable, "-m", __name__, str(path), str(session.options.seconds)]
            environment = {**os.environ, "KILN_THREADS": "1"}
            done = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise WrongResult(done.stderr)
            table.add(path.stem, json.loads(done.stdout))
    if table.rows:
        table.conclude("lowest ratio", min(row["ratio"] for row in table.rows), 0.9)


if __name__ == "__main__":  # the number of threads is fixed for a process
    print(json.dumps(_exported_workload(sys.argv[1], float(sys.argv[2]))))
