"""Convolutions and reductions drawn from a seed, against PyTorch."""

from bench import generator, graph_suite
from bench.session import Session


def run(session: Session) -> None:
    seed, count = session.options.seed, session.options.count
    graph_suite.run(session, f"graphs of seed {seed}", generator.problems(seed, count))
