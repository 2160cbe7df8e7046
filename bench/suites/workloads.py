"""The graphs in workloads/, against PyTorch."""

from bench import graph_suite, vision
from bench.session import Session


def run(session: Session) -> None:
    graph_suite.run(session, "workloads", vision.problems(), 1.5)
