"""The CPU's vector functions over their whole range, against NumPy in a wider type."""

import math

import mpmath
import numpy as np
import pytest

import kiln
from against_numpy import tensor

WIDER = {"float32": np.float64, "float64": np.longdouble}
# The bounds of docs/cpu.md, in units in the last place.
ULPS = {
    **dict.fromkeys(
        ("exp", "exp2", "log", "log1p", "pow", "sin", "cos", "acos", "erf", "hypot"), 1.5
    ),
    **dict.fromkeys(("expm1", "log2", "log10", "cosh", "asinh", "atanh", "atan", "atan2"), 2),
    **dict.fromkeys(("tan", "asin", "sinh", "tanh", "acosh"), 3),
    "fmod": 0,
}
BINARY = "pow", "atan2", "hypot", "fmod"


def samples(dtype, count, seed):
    """Of every exponent, of ordinary sizes, and at the places where functions are hard."""
    generator, info = np.random.default_rng(seed), np.finfo(dtype)
    uniform = generator.uniform(-1, 1, count)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, info.max, np.inf, np.nan]
    edges = np.array([*sizes, *(-size for size in sizes)], dtype)
    anywhere = np.frombuffer(generator.bytes(count * info.bits // 8), dtype)
    parts = [
        np.repeat(edges, edges.size) if seed else np.tile(edges, edges.size),
        np.where(np.isnan(anywhere), np.nan, anywhere),
        *(uniform * size for size in (1, 4, 30, 1.1 * math.log(info.max), 1.1 * info.maxexp)),
        1 + uniform**9,
        np.round(uniform * 2 ** generator.uniform(0, 42, count)) * (np.pi / 2),
    ]
    return np.concatenate(parts, dtype=dtype)


def exact(name, *operands):
    wide = [x.astype(WIDER[x.dtype.name]) for x in operands]
    if name == "erf":
        with mpmath.workprec(80):
            tame = np.nan_to_num(operands[0]).clip(-9, 9)
            values = np.array([str(mpmath.erf(float(x))) for x in tame], wide[0].dtype)
        return np.where(np.isnan(wide[0]), np.nan, np.copysign(values, wide[0]))
    return getattr(np, name)(*wide)


def worst_error(name, dtype, count):
    operands = [samples(dtype, count, seed) for seed in range(1 + (name in BINARY))]
    with np.errstate(all="ignore"):
        if name == "pow":  # results near the ends of the range magnify the logarithm's error most
            base = 1 + operands[0][-count * 7 : -count * 6] / 2
            power = operands[1][-count * 4 : -count * 3] / np.log(base)
            operands = [np.append(*pair) for pair in zip(operands, (base, power), strict=True)]
        wanted = exact(name, *operands)
        rounded = wanted.astype(dtype)
        found = getattr(kiln, name)(*(tensor(x, device="cpu") for x in operands)).numpy()
        ordinary = np.isfinite(rounded) & (wanted != 0)
        np.testing.assert_array_equal(found[~ordinary], rounded[~ordinary])
        assert (np.signbit(found) == np.signbit(rounded))[~np.isnan(rounded)].all()
        below = np.nextafter(np.abs(rounded), 0)
        return (np.abs(found - wanted) / np.spacing(below))[ordinary].max()


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("name", ULPS)
def test_errors_are_within_the_documented_bounds(name, dtype):
    assert worst_error(name, dtype, 300 if name == "erf" else 4000) <= ULPS[name]


@pytest.mark.parametrize(("dtype", "count"), [("float32", 11), ("float64", 23)])
def test_exact_powers_give_exact_results(dtype, count):
    exponents = np.arange(count, dtype=dtype)
    powers = np.array([10**k for k in range(count)], dtype)
    ten, k, power = (tensor(x, device="cpu") for x in (0 * powers + 10, exponents, powers))
    assert kiln.log10(power).tolist() == kiln.log2(kiln.exp2(k)).tolist() == exponents.tolist()
    assert (ten**k).tolist() == powers.tolist()
