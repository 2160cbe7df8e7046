"""What a suite is given: the device, the options, and somewhere to report."""

import argparse
import contextlib
import functools
import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import kiln
from bench.environment import kiln_command
from bench.table import Table


class WrongResult(Exception):
    """One side failed its check, so the case is not timed."""


class Mode(NamedTuple):
    """A data type and how it is multiplied. `rounding` is the relative error of one rounding."""

    name: str
    dtype: str
    precision: Literal["tf32", "split"] | None
    rounding: float


MODES = {
    "f32": Mode("f32", "float32", None, 2.0**-24),
    "tf32": Mode("tf32", "float32", "tf32", 5e-4),
    "split": Mode("split", "float32", "split", 2.0**-24),
    "f16": Mode("f16", "float16", None, 5e-4),
    "bf16": Mode("bf16", "bfloat16", None, 4e-3),
}


@functools.cache
def _peak_flops(device: str, mode: Mode) -> float:
    return kiln.peak_flops(device, mode.dtype, mode.precision)


_peak_bandwidth = functools.cache(kiln.peak_bandwidth)


class Session:
    """The run on one device. `options` holds the command line."""

    def __init__(self, device: kiln.Device, options: argparse.Namespace) -> None:
        self.device, self.options = device, options
        self.on_gpu = device.startswith("cuda")
        self.tables: list[Table] = []
        self.failures: dict[str, str] = {}
        self.cases = 0

    def wants(self, name: str) -> bool:
        return re.search(self.options.pattern, name) is not None

    def modes(self, default: str) -> list[Mode]:
        return [MODES[name] for name in (self.options.dtype or default).split(",")]

    def table(self, title: str, columns: Mapping[str, str]) -> Table:
        self.tables.append(Table(title, columns))
        return self.tables[-1]

    @contextlib.contextmanager
    def case(self, name: str) -> Iterator[None]:
        """Starts a case without stored winners. If it fails, the run goes on and exits with 1."""
        self.cases += 1
        kiln.tuning.clear()
        try:
            yield
        except (kiln.Error, WrongResult) as problem:
            self.failures[name] = str(problem)
            print(f"{name}: FAILED: {problem}", flush=True)

    def peak_flops(self, mode: Mode) -> float:
        return _peak_flops(self.device, mode)

    def least_seconds(self, mode: Mode, flops: float, size: float) -> float:
        """The roofline: the time of this arithmetic or of moving `size` bytes, if that is more."""
        return max(flops / self.peak_flops(mode), size / _peak_bandwidth(self.device))

    def command(self, *words: object, environment: Mapping[str, str]) -> dict[str, Any]:
        """Runs the `kiln` program on this device, and returns its report."""
        line = [kiln_command(), *map(str, words), "--device", self.device, "--json"]
        done = subprocess.run(line, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise WrongResult(f"exit status {done.returncode}: {done.stderr or done.stdout[:300]}")
        return dict(json.loads(done.stdout))

    @staticmethod
    def save(sessions: Sequence["Session"], path: Path) -> None:
        devices = [
            {
                "device": session.device,
                "description": session.device.description,
                "threads": session.options.threads,
                "seed": session.options.seed,
                "failures": session.failures,
                "tables": [
                    {"title": table.title, "rows": table.rows, "summary": table.summary}
                    for table in session.tables
                    if table.rows
                ],
            }
            for session in sessions
        ]
        report = {"format": 1, "kiln": kiln.__version__, "devices": devices}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(report, indent=1) + "\n")
