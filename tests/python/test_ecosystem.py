"""Other libraries take tensors. SciPy's array API mode needs a process of its own."""

import os
import sys
from pathlib import Path

import pytest

from against_numpy import BROAD, run, run_python


def test_einops_scikit_learn_and_scipy():
    cases = Path(__file__).with_name("ecosystem_cases.py")
    run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        cases,
        env=os.environ | {"SCIPY_ARRAY_API": "1", "KILN_DEVICE": BROAD},
    )


@pytest.mark.parametrize("imports", ["kiln, einops", "einops, kiln"])
def test_einops_may_be_imported_before_or_after(imports):
    program = f"import {imports}; print(einops.reduce(kiln.arange(4), '(a 2) -> a', 'sum'))"
    assert run_python(program, KILN_DEVICE=BROAD) == "[1 5]\n"
