"""The whole of `kiln sweep`, from an empty cache."""

import os
import tempfile

from bench.session import Session


def run(session: Session) -> None:
    columns = {"shapes": "d", "failures": "d", "compiles": "d", "seconds": ".1f"}
    table = session.table(f"kiln sweep on {session.device}, from an empty cache", columns)
    for mode in session.modes("f32,f16,bf16"):
        if not session.wants(name := f"sweep {mode.name}"):
            continue
        with session.case(name), tempfile.TemporaryDirectory() as cache:
            report = session.command(
                *("sweep", "--m", "1:32", "--n", "1:32", "--k", "1:32", "--dtype", mode.dtype),
                *("--precision", mode.precision or "full"),
                environment={**os.environ, "KILN_CACHE": cache},
            )
            table.add(name, {heading: report[heading] for heading in columns})
