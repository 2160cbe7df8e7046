"""Machines with no C compiler, with Zig's alone, or with a broken one."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import kiln, sys
x = kiln.Tensor([[1.5, 2.0], [3.0, 4.0]], device="cpu")
for name in sys.argv[1:]:
    print(getattr(kiln, name)(x @ x).tolist())
print(kiln.counters().compiles > 0)
"""
FLOOR, NEGATIVE = "[[8.0, 11.0], [16.0, 22.0]]", "[[-8.25, -11.0], [-16.5, -22.0]]"


@pytest.fixture
def compute(tmp_path):
    """Gives the lines of its output and of its errors. By default there is no compiler."""

    def run(*names, **settings):
        kept = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
        environment = kept | {"KILN_CACHE": tmp_path / "cache", "PATH": tmp_path} | settings
        command = sys.executable, "-c", PROGRAM, *names
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout.splitlines(), done.stderr.splitlines()

    return run


def test_a_warm_cache_serves_and_only_the_rest_is_interpreted(compute):
    assert compute("floor", PATH=os.environ["PATH"]) == ([FLOOR, "True"], [])
    assert compute("floor") == ([FLOOR, "False"], [])
    lines, (warning,) = compute("floor", "negative", "floor", "square")
    assert lines[:3] == [FLOOR, NEGATIVE, FLOOR]
    assert "pip install 'kiln-tensor[cc]'" in warning
    assert "check KILN_CC" in compute("negative", KILN_CC="absent-cc")[1][-1]


@pytest.mark.parametrize("isa", [{}, {"KILN_CPU_ISA": "generic"}])
def test_zig_is_found_in_the_environment(compute, isa):
    zig = importlib.util.find_spec("ziglang") or pytest.skip("ziglang is not installed")
    environment = Path(zig.origin).parents[4]
    assert compute("floor", VIRTUAL_ENV=environment, **isa) == ([FLOOR, "True"], [])
    assert compute("floor", **isa) == ([FLOOR, "False"], [])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no assembler; exit 3", "failed (exit status 3):\nno assembler"),
        ("kill -SEGV $$", "failed (signal 11)"),
        ("exit 0", "failed (exit status 0)"),
        ('until [ "$1" = -o ]; do shift; done; echo text >"$2"', "wrote no shared library"),
    ],
)
def test_a_broken_compiler_is_named_and_leaves_nothing(compute, script, message, tmp_path):
    (tmp_path / "cc").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "cc").chmod(0o755)
    error = "\n".join(compute("floor")[1])
    assert f"CompileError: the C compiler 'cc' {message}" in error
    assert "KILN_CC names another" in error
    assert not list((tmp_path / "cache").glob("kernels*/*"))
