"""Convolutions and reductions drawn from a seed as graph files, raced as the workloads are."""

from collections.abc import Iterator

from bench import generator, graph_suite
from bench.modes import Mode
from bench.report import Mean, Table
from bench.session import Case, Finish, Session


def _prepare(session: Session, position: int, mode: Mode) -> Finish:
    return graph_suite.prepare(session, generator.draw(session.options.seed, position), mode)


def tables(session: Session) -> Iterator[Table]:
    problems = generator.problems(session.options.seed, session.options.count or 18)
    for mode in graph_suite.modes(session):
        cases = [Case(p.name, _prepare, (position, mode)) for position, p in enumerate(problems)]
        title = f"graphs of seed {session.options.seed} in {mode.name}"
        yield Table(title, cases, [Mean(1.2, 0.7)], graph_suite.COLUMNS, parallel=True)
