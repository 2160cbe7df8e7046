"""The whole of `kiln sweep`, from an empty cache."""

import os
import tempfile
from collections.abc import Iterator

from bench.modes import Mode
from bench.report import Table
from bench.session import Case, Row, Session

_COLUMNS = {"shapes": "d", "failures": "d", "compiles": "d", "seconds": ".1f"}


def _sweep(session: Session, mode: Mode) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        report = session.command(
            *("sweep", "--m", "1:32", "--n", "1:32", "--k", "1:32", "--dtype", mode.dtype),
            *("--precision", mode.precision or "full"),
            environment={**os.environ, "KILN_CACHE": cache},
        )
    return {heading: report[heading] for heading in _COLUMNS}


def tables(session: Session) -> Iterator[Table]:
    modes = session.modes("f32 f16 bf16", "tf32", "split")
    cases = [Case(f"sweep {mode.name}", _sweep, (mode,)) for mode in modes]
    yield Table("kiln sweep, from an empty cache", cases, (), _COLUMNS, "seconds")
