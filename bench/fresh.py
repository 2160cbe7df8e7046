"""Calls a function in a new process, for what belongs to one: its threads, caches and memory."""

import importlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from bench.environment import BUILD, ROOT

Result = TypeVar("Result")


def call(function: Callable[..., Result], *arguments: Any, **variables: str) -> Result:
    """With these environment variables. The arguments and the result travel as JSON."""
    request = json.dumps([function.__module__, function.__name__, arguments])
    line, environment = [sys.executable, "-m", __name__, request], {**os.environ, **variables}
    done = subprocess.run(line, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(f"exit status {done.returncode}: {done.stderr[-300:].strip()}")
    return cast(Result, json.loads(done.stdout.splitlines()[-1]))


def kilobytes(field: str) -> int:
    """This process's memory: "VmRSS" now, or "VmHWM" at its peak.

    getrusage() would start from the peak of the parent process.
    """
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    sys.path.append(str(BUILD / "python"))
    module, name, given = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*given)))
