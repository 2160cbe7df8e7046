"""Every public function, over the common types, axes and layouts."""

import argparse
from collections.abc import Iterator

from bench.operations import operands
from bench.operations.cases import TABLES, Op, functions_without_a_case
from bench.report import Mean, Table
from bench.session import Case, Row, Session, WrongResult


def _compile(session: Session, op: Op, dtype: str, n: int) -> None:
    operands.kiln_call(op.expression, session.device, dtype, n)()


def measure(session: Session, op: Op, dtype: str, n: int) -> Row:
    from bench.operations import peers  # the processes that only compile do without PyTorch

    seconds = session.options.seconds or (0.004 if session.on_gpu else 0.05)
    options = argparse.Namespace(**vars(session.options) | {"seconds": seconds})
    return peers.race(Session(session.device, options), op, dtype, n)


def _missing(_: Session) -> Row:
    raise WrongResult("this function has no case; bench/README.md says how to add one")


def tables(session: Session) -> Iterator[Table]:
    n = 4096 if session.on_gpu else 1024
    for title, ops in TABLES.items():
        cases = [
            Case(f"{op.expression} in {dtype}", measure, (op, dtype, n))
            for op in ops
            for dtype in op.types.split()
            if dtype in (session.options.dtype or [dtype])
        ]
        yield Table(f"operations: {title}", cases, [Mean(lowest=0.5)], compile=_compile)
    yield Table("operations: missing", [Case(f, _missing) for f in functions_without_a_case()])
