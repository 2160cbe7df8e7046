"""The 15 workloads and generated graphs, through `kiln run`, against workloads/oracle.py.

For a longer search: GENERATED_GRAPHS=600 pytest tests/cli/test_workloads.py -k generated
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bench import generator
from bench.environment import ROOT
from workloads import oracle

WORKLOADS = sorted((ROOT / "workloads").glob("*.json"))
GENERATED = generator.problems(1, int(os.environ.get("GENERATED_GRAPHS", "18")), small=True)
MOST_EXTRA_BYTES = 64e6


def resident_bytes(program, line):
    """The most memory that the program has held by the time it writes its result."""
    with subprocess.Popen([program.path, *line, "-o", "-"], stdout=subprocess.PIPE) as process:
        process.stdout.read(1 << 17)
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


def run_and_judge(program, graph, device, *options, tolerance=oracle.FLOAT32):
    inputs = oracle.make_inputs(graph, 0)
    for name, array in inputs.items():
        np.save(name, array)
    Path("graph.json").write_text(json.dumps(graph))
    line = "run", "graph.json", "--inputs=.", "-o", "out.npy", "--device", device, *options
    report = program.report(*line)
    oracle.check(graph, Path(), Path("out.npy"), tolerance, terms=2_000_000, seed=0)
    for file in Path().glob("*.npy"):
        file.unlink()
    return report


def test_there_are_15():
    assert len(WORKLOADS) == 15


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_workload(program, fast_device, path):
    report = run_and_judge(program, oracle.load_case(str(path)), fast_device)
    assert 1 <= report["kernels"] <= 3
    assert report["bytes_allocated"] - 4 * np.prod(report["shape"]) < MOST_EXTRA_BYTES


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
@pytest.mark.parametrize("device", ["opencl"])
def test_workload_with_images(program, path, device):
    run_and_judge(program, oracle.load_case(str(path)), device, "--images")


@pytest.mark.parametrize("name", ["cifar_conv", "cifar_conv_backward"])
def test_the_process_holds_little_beyond_inputs_and_output(program, name):
    graph = oracle.load_case(name)
    needed = sum(4 * np.prod(node["shape"]) for node in [*graph["inputs"], graph["nodes"][-1]])
    line = "run", ROOT / "workloads" / f"{name}.json", "--random", "--device=cpu"
    assert 0 < resident_bytes(program, line) - needed < MOST_EXTRA_BYTES


@pytest.mark.parametrize("problem", GENERATED, ids=lambda problem: problem.name)
def test_generated(program, fast_device, problem):
    assert run_and_judge(program, problem.graph, fast_device)["kernels"] <= 3


@pytest.mark.parametrize("option", ["--dtype=f16", "--precision=tf32"])
@pytest.mark.parametrize("name", ["first_op_conv", "reduce_op"])
def test_lower_precision(program, fast_device, name, option):
    run_and_judge(program, oracle.load_case(name), fast_device, option, tolerance=5e-4)
