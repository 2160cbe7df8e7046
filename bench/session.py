"""What a suite is given, and what it gives back."""

import argparse
import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import kiln
from bench.environment import kiln_command
from bench.modes import MODES, Mode

Row: TypeAlias = dict[str, Any]
Finish: TypeAlias = Callable[[], Row]
"""Times a case that is prepared."""


class WrongResult(Exception):
    """A result failed its check, so it is not timed."""


@dataclass(frozen=True)
class Session:
    """The run on one device. `options` holds the command line."""

    device: kiln.Device
    options: argparse.Namespace

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def seconds(self) -> float:
        """For timing one case. A GPU's times vary less than those of a shared CPU."""
        return float(self.options.seconds or (0.1 if self.on_gpu else 0.6))

    def modes(self, usual: str, *others: str) -> list[Mode]:
        """The `usual` ones, or those of --dtype that are among them or the `others`."""
        offered = [*usual.split(), *others]
        return [MODES[name] for name in self.options.dtype or usual.split() if name in offered]

    def command(self, *words: object, environment: Mapping[str, str]) -> dict[str, Any]:
        """Runs the `kiln` program on this device, and returns its report."""
        line = [kiln_command(), *map(str, words), "--device", self.device, "--json"]
        done = subprocess.run(line, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise WrongResult(f"exit status {done.returncode}: {done.stderr or done.stdout[:300]}")
        return dict(json.loads(done.stdout))


class Case(NamedTuple):
    """A row of a table, which `function(session, *arguments)` measures.

    In a `parallel` table that function only prepares, in any process and beside other cases, and
    returns a `Finish`, which has the machine to itself.
    """

    name: str
    function: Callable[..., Row | Finish]
    arguments: tuple[Any, ...] = ()
