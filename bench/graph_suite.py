"""Checking and timing graph files beside PyTorch."""

import json
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from bench import method
from bench.method import Captured, Clock
from bench.problem import Arrays, Problem
from bench.session import Mode, Session, WrongResult
from bench.table import Table
from workloads import oracle

_CHECKED_TERMS, _LEAST_CHECKED, _MOST_CHECKED = 200_000, 2, 2000
PEER_SLACK = 16  # Winograd's method rounds more than a direct convolution does
_COLUMNS = {
    "Kiln (us)": ".1f",
    "spread": ".0%",
    "roofline": ".0%",
    "peer (us)": ".1f",
    "peer spread": ".0%",
    "ratio": ".2f",
    "tuned ratio": ".2f",
    "kernels": "d",
    "extra MB": ".1f",
    "peer": "14s",
    "about": "s",
}


class Judge:
    """Holds each result to the oracle: at a sample, and where it is furthest from the first."""

    def __init__(self, problem: Problem, stored: Arrays, mode: Mode) -> None:
        self._evaluator = oracle.Evaluator(problem.graph, stored, mode.rounding)
        self._output = problem.graph["output"]
        size = math.prod(self._evaluator.nodes[self._output]["shape"])
        affordable = _CHECKED_TERMS * size // max(1, problem.work()[0])
        count = min(max(affordable, _LEAST_CHECKED), _MOST_CHECKED)
        self._positions = np.append(np.random.default_rng(0).integers(size, size=count), size - 1)
        self._wanted, self._bound = self._evaluator.flat(self._output, self._positions)
        self._first: tuple[str, Any, float] | None = None

    def check(self, side: str, output: Any, slack: float = 1) -> None:
        """`output` is one of PyTorch's tensors, with its axes in the graph's order."""
        flat = output.reshape(-1).float()
        sample = flat[self._positions].cpu().numpy()
        if wrong := np.count_nonzero(~(abs(sample - self._wanted) <= slack * self._bound)):
            raise WrongResult(f"{side}: {wrong} of {sample.size} outputs fail the oracle")
        if self._first is None:
            self._first = side, flat, slack
            return
        furthest = int((flat - self._first[1]).abs_().argmax())
        wanted, bound = (x.item() for x in self._evaluator.flat(self._output, np.array([furthest])))
        for name, values, allowed in (self._first, (side, flat, slack)):
            if not abs((found := float(values[furthest])) - wanted) <= allowed * bound:
                raise WrongResult(f"{name}: output {furthest} is {found:.7g}, not {wanted:.7g}")


def _least_seconds(session: Session, problem: Problem, mode: Mode) -> float:
    flops, elements = problem.work()
    return session.least_seconds(mode, flops, elements * (4 if mode.dtype == "float32" else 2))


def repeats_for(session: Session, problem: Problem, mode: Mode) -> int:
    return method.graph_repeats(session, _least_seconds(session, problem, mode))


def checked_forms(
    session: Session, problem: Problem, stored: Arrays, mode: Mode, judge: Judge
) -> dict[str, Captured]:
    from bench import pytorch

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{problem.name}.json")
        path.write_text(json.dumps(problem.graph))
        graph = kiln.load_graph(path)
    inputs = {
        entry.name: kiln.Tensor(stored[entry.name], device=session.device).astype(mode.dtype)
        for entry in graph.inputs
        if not entry.constant
    }
    kiln.realize(*inputs.values())
    repeats = repeats_for(session, problem, mode)
    forms = method.capture_forms(session, lambda: graph(inputs, precision=mode.precision), repeats)
    for name, form in forms.items():
        output = form.output.astype(kiln.float32).numpy()
        judge.check(f"{name} Kiln", pytorch.tensor(session, output, "float32"))
    return forms


def peer_operands(session: Session, problem: Problem, stored: Arrays, mode: Mode) -> dict[str, Any]:
    from bench import pytorch

    return {
        name: array.item() if array.shape == (1,) else pytorch.tensor(session, array, mode.dtype)
        for name, array in {**stored, **problem.operands(stored)}.items()
    }


def checked_peers(
    session: Session, problem: Problem, stored: Arrays, mode: Mode, judge: Judge, repeats: int
) -> dict[str, Clock]:
    from bench import pytorch, pytorch_forms

    given = peer_operands(session, problem, stored, mode)
    peers = {}
    for name, call in pytorch_forms.forms(problem, given).items():
        output = call().permute(problem.output_order) if problem.output_order else call()
        judge.check(f"PyTorch's {name}", output, PEER_SLACK)
        peers[name] = pytorch.clock(session, call, repeats)
    return peers


def _measure(session: Session, problem: Problem, mode: Mode) -> dict[str, Any]:
    least, repeats = _least_seconds(session, problem, mode), repeats_for(session, problem, mode)
    stored = oracle.make_inputs(problem.graph, session.options.seed)
    judge = Judge(problem, stored, mode)
    forms = checked_forms(session, problem, stored, mode, judge)
    peers = checked_peers(session, problem, stored, mode, judge, repeats)
    ours = {name: form.clock for name, form in forms.items()}
    result = method.race(ours, peers, session.options.seconds)
    untuned, peer = result.ours["untuned"], result.peers[result.best_peer]
    # A peer that beats the peak does less arithmetic, so the peak stands in for it in the floor.
    direct_seconds = max(peer.seconds, problem.work()[0] / session.peak_flops(mode))
    row = {
        "Kiln (us)": untuned.seconds * 1e6,
        "spread": untuned.spread,
        "roofline": least / untuned.seconds,
        "peer (us)": peer.seconds * 1e6,
        "peer spread": peer.spread,
        "ratio": peer.seconds / untuned.seconds,
        "ratio within the peak": direct_seconds / untuned.seconds,
        "kernels": forms["untuned"].kernels,
        "extra MB": forms["untuned"].extra_bytes / 1e6,
        "first call (ms)": forms["untuned"].first_seconds * 1e3,
        "peer": result.best_peer,
        "all peers (us)": {name: timing.seconds * 1e6 for name, timing in result.peers.items()},
        "about": problem.graph.get("about", ""),
    }
    if "tuned" in forms:
        row["tuned ratio"] = peer.seconds / result.ours["tuned"].seconds
    return row


def _conclude(table: Table, target: float) -> None:
    rows, mean = table.rows, statistics.geometric_mean
    table.conclude("geometric mean", mean(row["ratio"] for row in rows), target)
    lowest = min(row["ratio within the peak"] for row in rows)
    table.conclude("lowest ratio to the peer, or to the peak if the peer beats that", lowest, 0.7)
    if "tuned ratio" in rows[0]:
        shares = (row["ratio"] / row["tuned ratio"] for row in rows)
        table.conclude("untuned over tuned, geometric mean", mean(shares), 0.8)


def run(session: Session, title: str, problems: list[Problem], target: float = 1.2) -> None:
    """`target` is that of the geometric mean."""
    problems = [problem for problem in problems if session.wants(problem.name)]
    if not problems:
        return
    from bench import pytorch  # it takes seconds to load, so only now

    for mode in session.modes("f32,tf32,f16" if session.on_gpu else "f32"):
        peer = pytorch.configure(session, mode)
        table = session.table(
            f"{title} in {mode.name} on {session.device}, beside {peer}", _COLUMNS
        )
        for problem in problems:
            with session.case(f"{problem.name} {mode.name}"):
                table.add(problem.name, _measure(session, problem, mode))
        if table.rows:
            _conclude(table, target)
