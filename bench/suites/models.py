"""Whole models: against ONNX Runtime on the CPU, and PyTorch's CUDA graphs on a GPU."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import method, models
from bench.environment import ROOT
from bench.session import Mode, Session, WrongResult

_COLUMNS = {"Kiln ms": ".3f", "spread": ".0%", "peer ms": ".3f", "ratio": ".2f", "error": ".0e"}
_COSTS = {"cold s": ".2f", "warm s": ".2f", "peak MB": ".0f", "peer MB": ".0f"}


def _runtime(path: Path | str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _pytorch_clock(session: Session, name: str, inputs: dict[str, Any], mode: Mode) -> method.Clock:
    """It needs no download: its weights are random, which does not change its speed."""
    import torch

    from bench import pytorch

    pytorch.configure(session, mode)
    dtype = getattr(torch, mode.dtype)
    with torch.device("cuda"):
        module = models.in_pytorch(name, pretrained=False).to(dtype)
    tensors = [torch.from_numpy(x).cuda() for x in inputs.values()]
    tensors = [x.to(dtype) if x.is_floating_point() else x for x in tensors]
    if name.startswith("resnet") and mode.name != "f32":
        module = module.to(memory_format=torch.channels_last)
        tensors = [tensors[0].contiguous(memory_format=torch.channels_last)]
    with torch.no_grad():
        return pytorch.clock(session, lambda: module(*tensors), 1)


def _measure(session: Session, name: str, batch: int, mode: Mode) -> dict[str, float]:
    path, inputs = models.path_of(name), models.inputs_for(name, batch)
    runtime = _runtime(path, session.options.threads)
    model = kiln.load_onnx(path, session.device, dtype=mode.dtype)
    tensors = {key: kiln.Tensor(x, device=session.device) for key, x in inputs.items()}
    expected, found = runtime.run(None, inputs)[0], next(iter(model(tensors).values())).numpy()
    error = float(np.abs(found - expected).max() / np.ptp(expected))
    if not error < (1e-4 if mode.name == "f32" else 2e-2):
        raise WrongResult(f"the output differs from ONNX Runtime's by {error:.1e} of its range")
    peer = method.host_clock(lambda: runtime.run(None, inputs))
    if session.on_gpu:
        peer = _pytorch_clock(session, name, inputs, mode)
    ours = method.kiln_clock(session.device, lambda: model(tensors))
    result = method.race({"Kiln": ours}, {"peer": peer}, session.options.seconds)
    own, other = result.ours["Kiln"], result.peers["peer"]
    row = own.seconds * 1e3, own.spread, other.seconds * 1e3, other.seconds / own.seconds, error
    return dict(zip(_COLUMNS, row, strict=True))


def _first_result(side: str, name: str, threads: int) -> list[float]:
    """Seconds from loading to the first result, and the process's peak megabytes."""
    path, inputs = models.path_of(name), models.inputs_for(name, 1)
    start = time.perf_counter()
    if side == "kiln":
        kiln.load_onnx(path, "cpu")(inputs)
    else:
        _runtime(path, threads).run(None, inputs)
    status = Path("/proc/self/status").read_text()
    return [time.perf_counter() - start, int(status.split("VmHWM:")[1].split()[0]) / 1e3]


def _costs(session: Session, name: str) -> dict[str, float]:
    def first(side: str, cache: str) -> Any:
        line = [sys.executable, "-m", __name__, side, name, str(session.options.threads)]
        environment = {**os.environ, "KILN_CACHE": cache}
        return json.loads(subprocess.check_output(line, cwd=ROOT, env=environment))

    with tempfile.TemporaryDirectory() as cache:
        cold, warm, peer = (first(side, cache) for side in ("kiln", "kiln", "peer"))
    return dict(zip(_COSTS, (cold[0], *warm, peer[1]), strict=True))


def run(session: Session) -> None:
    for mode in session.modes("f32,f16" if session.on_gpu else "f32"):
        table = session.table(f"models in {mode.name} on {session.device}", _COLUMNS)
        for name in models.REPOSITORIES:
            for batch in (1, 16):
                if session.wants(case := f"{name} batch {batch}"):
                    with session.case(f"{case} {mode.name}"):
                        table.add(case, _measure(session, name, batch, mode))
        if table.rows:
            mean = statistics.geometric_mean(row["ratio"] for row in table.rows)
            table.conclude("geometric mean", mean, 0.9)
    table = session.table("loading a model, up to its first result", _COSTS)
    for name in models.REPOSITORIES:
        if not session.on_gpu and session.wants(f"{name} first result"):
            with session.case(f"{name} first result"):
                table.add(name, _costs(session, name))


if __name__ == "__main__":
    print(json.dumps(_first_result(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
