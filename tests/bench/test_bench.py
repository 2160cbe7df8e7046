"""The benchmark's own parts: its method, its peers and its report."""

import argparse
import json
import subprocess
import sys

import numpy as np
import pytest

from bench import generator, graph_suite, method, pytorch, vision
from bench.environment import ROOT
from bench.session import MODES, Session, WrongResult
from workloads import oracle

SESSION = Session("cpu", argparse.Namespace(tune=0))
QUICK_WORKLOADS = [problem for problem in vision.problems() if "cifar" not in problem.name]


def test_sides_take_turns_and_a_hopeless_peer_drops_out():
    turns = []

    def clock(name, seconds):
        return lambda _: turns.append(name) or seconds

    peers = {"slow": clock("s", 9.0), "fast": clock("f", 3.0)}
    result = method.race({"ours": clock("o", 2.0)}, peers, seconds=0)
    assert "".join(turns) == "osf" + "osf" + "of"
    assert (result.best_peer, result.ours["ours"]) == ("fast", (2.0, 0))


def test_a_seed_fixes_the_graphs():
    first, again, other = ([p.graph for p in generator.problems(seed, 6)] for seed in (1, 1, 2))
    assert first == again != other


def test_operations_are_counted_as_the_workloads_page_does():
    flops = {problem.name: problem.work()[0] for problem in vision.problems()}
    assert flops.keys() == {path.stem for path in (ROOT / "workloads").glob("*.json")}
    assert (flops["full_reduce_op"], round(flops["first_op_conv"], -4)) == (1544, 58.46e6)


@pytest.mark.parametrize(
    "problem", QUICK_WORKLOADS + generator.problems(2, 36, small=True), ids=lambda p: p.name
)
def test_kiln_and_every_form_of_the_peer_compute_the_graph(problem):
    stored = oracle.make_inputs(problem.graph, 0)
    judge = graph_suite.Judge(problem, stored, MODES["f32"])
    assert graph_suite.checked_forms(SESSION, problem, stored, MODES["f32"], judge)
    assert graph_suite.checked_peers(SESSION, problem, stored, MODES["f32"], judge, 1)
    with pytest.raises(WrongResult):
        size = np.prod(problem.graph["nodes"][-1]["shape"])
        judge.check("a wrong side", pytorch.tensor(SESSION, np.full(size, 0.5), "float32"))


def test_a_run_prints_tables_and_writes_json(tmp_path):
    suites = "matmul", "workloads", "start"
    options = "--size=65x64x63", "-k", "63 tn|^reduce_op|warm", "--seconds=0.01", "--device=cpu"
    line = [sys.executable, "-m", "bench", *suites, *options, "--json", tmp_path / "bench.json"]
    text = subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    tables = json.loads((tmp_path / "bench.json").read_text())["devices"][0]["tables"]
    (matmul,), (workload,), (start,) = (table["rows"] for table in tables)
    assert matmul["ratio"] == pytest.approx(matmul["Kiln GFLOPS"] / matmul["peer GFLOPS"])
    assert workload["peer (us)"] == min(workload["all peers (us)"].values())
    assert (workload["kernels"], start["compiles"]) == (2, 0)
    assert all(f"\n{row['case']} " in text for row in (matmul, workload, start))
