"""The graphs in workloads/, against compilers that search: max-autotune, and tinygrad's BEAM."""

from collections.abc import Iterator

import torch

from bench import graph_suite, pytorch, vision
from bench.method import Clock
from bench.modes import Mode
from bench.report import Table, race_columns
from bench.session import Case, Row, Session
from bench.suites.workloads import mean
from workloads import oracle

_PEERS = {"torch.compile": "compiled", "tinygrad": "tinygrad"}  # with how their forms' names start
_MOST_SEARCHED_FLOPS = 1e10  # on a CPU, beyond which tinygrad's search takes hours


def _measure(session: Session, name: str, mode: Mode) -> Row:
    problem = vision.problem(name)
    stored = oracle.make_inputs(problem.graph, session.options.seed)
    contest = graph_suite.contest(session, problem, stored, mode, "max-autotune-no-cudagraphs")

    def tinygrad() -> Clock:
        from bench import tinygrad_forms

        # Its replay is Python, whose cost would hide a short kernel's on a CPU too.
        repeats = max(1, min(20, int(2e9 // contest.flops)))
        output, clock = tinygrad_forms.prepare(session, problem, stored, mode, repeats)
        contest.check(torch.tensor(output, device=pytorch.place(session)), True)
        return clock

    if session.on_gpu or contest.flops <= _MOST_SEARCHED_FLOPS:
        contest = contest._replace(rivals={"tinygrad": tinygrad})
    row = contest.prepare(session)()
    for peer, start in _PEERS.items():
        if times := [
            t for form, t in row.get("all peers (us)", {}).items() if form.startswith(start)
        ]:
            row[peer] = min(times) / row["Kiln (us)"]
    return row


def tables(session: Session) -> Iterator[Table]:
    for mode in session.modes("f32", "tf32", "f16", "bf16"):
        cases = [Case(p.name, _measure, (p.name, mode)) for p in vision.problems()]
        means = [mean(1.0, None, heading) for heading in ("ratio", *_PEERS)]
        yield Table(f"searching compilers in {mode.name}", cases, means, race_columns(*_PEERS))
