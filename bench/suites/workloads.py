"""The graphs in workloads/, against PyTorch and torch.compile."""

from collections.abc import Iterator

from bench import graph_suite, vision
from bench.modes import Mode
from bench.report import Mean, Table
from bench.session import Case, Finish, Session


def mean(target: float | None, lowest: float | None, heading: str = "ratio") -> Mean:
    label = "without those that time only a call"
    return Mean(target, lowest, heading, label, lambda name: name not in vision.CALL_ONLY)


def _prepare(session: Session, name: str, mode: Mode) -> Finish:
    return graph_suite.prepare(session, vision.problem(name), mode)


def tables(session: Session) -> Iterator[Table]:
    for mode in graph_suite.modes(session):
        cases = [Case(p.name, _prepare, (p.name, mode)) for p in vision.problems()]
        title = f"workloads in {mode.name}"
        yield Table(title, cases, [mean(1.5, 0.7)], graph_suite.COLUMNS, parallel=True)
