"""What the tests of the Python package share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np

import kiln

ROOT = Path(__file__).resolve().parents[2]

# Where the tests that try every operation and type run. The interpreter compiles nothing.
BROAD = os.environ.get("KILN_DEVICE") or "interp"

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
NUMPY_TYPES = ["bool", *INTEGERS, *FLOATS]
TYPES = [*NUMPY_TYPES, "bfloat16"]


def tensor(data, dtype=None, device=BROAD):
    """A tensor with a buffer of its own, which no constant folding can see through."""
    array = np.asarray(data, dtype)
    return kiln.Tensor(array.reshape(-1), device=device).reshape(array.shape).realize()


def is_float(dtype):
    return dtype.kind == "f" or dtype == BFLOAT16


def sample(shape, dtype="float32", seed=0):
    """Ordinary values: normal floats, or small integers."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape)).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
    return np.asarray(generator.integers(low, high, shape)).astype(dtype)


def edge_values(dtype):
    """The values of a type at which operations tend to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if is_float(dtype):
        info = ml_dtypes.finfo(dtype)
        sizes = [0, info.tiny, 1e-3, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 20, 100, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7, info.max - 1, info.max, info.min]
    return np.array([value for value in values if value >= info.min], dtype)


def assert_same(actual, expected, ulps=0, atol=0.0):
    """The tensor has the array's shape, type and values; floats within `ulps` and `atol`."""
    assert isinstance(actual, kiln.Tensor)
    found, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, found.dtype) == (expected.shape, expected.dtype)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    info = ml_dtypes.finfo(expected.dtype)
    rtol = ulps * float(info.eps)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            found.astype(np.float64),
            expected.astype(np.float64),
            rtol=rtol,
            atol=atol + rtol * float(info.tiny),
        )


def assert_close(actual, expected, tolerance=1e-5):
    """For sums, whose error is relative to the largest result."""
    assert_same(actual, expected, atol=tolerance * float(np.abs(expected).max(initial=1)))


def run(*command, timeout=600, **options):
    """What a program prints. It must end cleanly."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(program, **variables):
    """The same for a new interpreter, with more variables in its environment."""
    environment = {
        **os.environ,
        "PYTHONPATH": Path(kiln.__file__).resolve().parents[1],
        **variables,
    }
    environment = {name: str(value) for name, value in environment.items()}
    return run(sys.executable, "-c", textwrap.dedent(program), timeout=120, env=environment)


def public_c_functions(prefix):
    headers = "".join(path.read_text() for path in prefix.glob("include/kiln/*.h"))
    return set(re.findall(r"^KILN_API [^(]*?(kiln_\w+)\(", headers, re.MULTILINE))
