"""The graphs in workloads/, against two other compilers: torch.compile, and tinygrad's search."""

import statistics
from typing import Any

from bench import graph_suite, method, vision
from bench.problem import Arrays, Problem
from bench.session import Mode, Session
from workloads import oracle

_PEERS = "torch.compile", "tinygrad"
_MOST_SEARCHED_FLOPS = 1e10  # on a CPU, beyond which tinygrad's search takes hours
_COLUMNS = {"Kiln (us)": ".1f", "spread": ".0%"} | {
    heading: ".2f" for peer in _PEERS for heading in (peer, f"{peer}, tuned")
}


def _compiled_by_pytorch(
    session: Session, problem: Problem, stored: Arrays, mode: Mode
) -> tuple[Any, method.Clock]:
    """Compiles the form that is fastest without the compiler."""
    import torch

    from bench import pytorch, pytorch_forms

    repeats = graph_suite.repeats_for(session, problem, mode)
    forms = pytorch_forms.forms(problem, graph_suite.peer_operands(session, problem, stored, mode))
    clocks = {name: pytorch.clock(session, call, repeats) for name, call in forms.items()}
    best = forms[method.race({}, clocks, session.options.seconds).best_peer]
    torch.compiler.reset()
    call = torch.compile(lambda: best(), fullgraph=True, mode="max-autotune-no-cudagraphs")
    output = call().permute(problem.output_order) if problem.output_order else call()
    return output, pytorch.clock(session, call, repeats)


def _searched_by_tinygrad(
    session: Session, problem: Problem, stored: Arrays, mode: Mode
) -> tuple[Any, method.Clock]:
    from bench import pytorch, tinygrad_forms

    # Its replay is Python, whose cost would hide a short kernel's on a CPU too.
    repeats = max(1, min(20, int(2e9 // problem.work()[0])))
    output, clock = tinygrad_forms.prepare(session, problem, stored, mode, repeats)
    return pytorch.tensor(session, output, "float32"), clock


def _measure(session: Session, problem: Problem, mode: Mode) -> dict[str, float]:
    stored = oracle.make_inputs(problem.graph, session.options.seed)
    judge = graph_suite.Judge(problem, stored, mode)
    forms = graph_suite.checked_forms(session, problem, stored, mode, judge)
    clocks = {name: form.clock for name, form in forms.items()}
    for peer, prepare in zip(_PEERS, (_compiled_by_pytorch, _searched_by_tinygrad), strict=True):
        if peer == "tinygrad" and not session.on_gpu and problem.work()[0] > _MOST_SEARCHED_FLOPS:
            continue
        output, clocks[peer] = prepare(session, problem, stored, mode)
        judge.check(peer, output, graph_suite.PEER_SLACK)
    timings = method.race(clocks, {}, session.options.seconds).ours
    row = {"Kiln (us)": timings["untuned"].seconds * 1e6, "spread": timings["untuned"].spread}
    for peer in timings.keys() & _PEERS:
        for name in forms:
            heading = peer if name == "untuned" else f"{peer}, tuned"
            row[heading] = timings[peer].seconds / timings[name].seconds
    return row


def run(session: Session) -> None:
    problems = [problem for problem in vision.problems() if session.wants(problem.name)]
    for mode in session.modes("f32") if problems else []:
        from bench import pytorch

        title = f"ratios to other compilers in {mode.name}, {pytorch.configure(session, mode)}"
        table = session.table(title, _COLUMNS)
        for problem in problems:
            with session.case(f"{problem.name} {mode.name}, beside compilers"):
                table.add(problem.name, _measure(session, problem, mode))
        for peer in _PEERS:
            if ratios := [row[peer] for row in table.rows if peer in row]:
                label = f"{peer}: geometric mean of {len(ratios)}, untuned"
                table.conclude(label, statistics.geometric_mean(ratios), 1.0)
