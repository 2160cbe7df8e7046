"""The paths to tensor cores, on the emulator and on a GPU."""

import os
import re
import subprocess
import sys

import pytest
import tensor_core_cases
from tensor_core_cases import CASES, MMA

from bench.environment import BUILD


def kernels_of(names, *launcher, **variables):
    """Runs the cases, and gives the bodies of each one's kernels."""
    line = [*launcher, sys.executable, tensor_core_cases.__file__, *names]
    variables |= {"KILN_DEBUG": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)
    sections = done.stderr.split("\ncase ")
    assert done.returncode == 0, sections[-1][:40] + sections[-1][-1500:]
    return {
        section.split("\n")[0]: "".join(re.findall(r"(?s)__global__.*?\n}\n", section))
        for section in sections[1:]
    }


def test_hopper_on_the_emulator():
    sources = kernels_of(CASES, BUILD / "emulator" / "emulate")
    assert [name for name, (_, call) in CASES.items() if call not in sources[name].lower()] == []


def test_ampere_on_the_emulator():
    names = "int8", "3x3/2 in TF32", "filter gradient", "causal"
    sources = kernels_of(names, BUILD / "emulator" / "emulate", KILN_CUDA_ARCH="sm_80")
    assert [name for name in names if MMA not in sources[name].lower()] == []


@pytest.mark.parametrize("architecture", ["", "sm_80"])
def test_on_a_gpu(present, architecture):
    present("cuda")
    assert list(kernels_of(CASES, KILN_CUDA_ARCH=architecture)) == list(CASES)
