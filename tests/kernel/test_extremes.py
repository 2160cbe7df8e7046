"""Masks and loop tests whose operands are far apart, where computing a distance would overflow."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln

COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
LANES = 8


def extremes(name):
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)
    return sorted({low, low + 3, max(low, -2), 0, 8, high // 2, high - 3, high})


@pytest.mark.parametrize(
    ("name", "first"),
    [
        *itertools.product(INTEGERS, ["first"]),
        *itertools.product(["int32", "int64"], ["(first >> 3) * 8", "3"]),
    ],
)
def test_a_mask_compares_exactly(launch, name, first):
    """Each store has an axis of its own, since one that several masks share gets no bound."""
    cases = list(itertools.product("+-", COMPARISONS))
    stores = [
        f"{{ {name} i[{LANES - k}] = {first} {sign} 0 ... {LANES - k};"
        f"*?(i {test} end)(out + {k * LANES} {sign} ({name.lstrip('u')})(i - {first})) = 1; }}"
        for k, (sign, test) in enumerate(cases)
    ]
    kernel = kiln.Kernel(f"void f(int *out, {name} first, {name} end) {{ {' '.join(stores)} }}")
    for given, end in itertools.product(extremes(name), repeat=2):
        start = np.array([eval(first, {"first": given})], name)
        wanted = np.zeros((len(cases), LANES), np.int32)
        for k, (sign, test) in enumerate(cases):
            lanes = np.arange(LANES - k, dtype=name)
            wanted[k, : LANES - k] = COMPARISONS[test](
                start + lanes if sign == "+" else start - lanes, end
            )
        got = launch(kernel, np.zeros_like(wanted), given, end)
        assert_array_equal(got, wanted, f"first={given}, end={end}")


@pytest.mark.parametrize("name", ["int32", "int64"])
@pytest.mark.parametrize("test", ["<", "<="])
def test_a_masked_product_with_a_far_end(launch, name, test):
    """Its masks become the bounds of the dot, and on CUDA the extent of a TMA copy."""
    kernel = kiln.Kernel(f"""
        void f(half *a, half *b, float *c, {name} first, {name} end) {{
            int m[64] = 0 ... 64, n[64] = 0 ... 64;
            float sums[64, 64] = 0;
            for (int step = 0; step < 2; step++) {{
                {name} k[32] = first + step * 32 + 0 ... 32, at[32] = k + 16;
                bool live[32] = k {test} end;
                half x[64, 32] = *?(live[newaxis, :])(a + m[:, newaxis] * 64 + at[newaxis, :]);
                half y[32, 64] = *?(live[:, newaxis])(b + at[:, newaxis] * 64 + n[newaxis, :]);
                sums += x @ y;
            }}
            *(c + m[:, newaxis] * 64 + n[newaxis, :]) = sums;
        }}""")
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    for end in (np.iinfo(name).min, 5, np.iinfo(name).max):
        live = COMPARISONS[test](np.arange(-16, 48), end)
        got = launch(kernel, a, b, np.zeros((64, 64), np.float32), -16, int(end))
        assert_array_equal(got, (a * live).astype(np.float32) @ b, f"end={end}")


@pytest.mark.parametrize("name", ["int32", "int64"])
def test_a_loop_between_far_ends(launch, name):
    kernel = kiln.Kernel(f"""
        void f(int *out, {name} first, {name} end) {{
            for ({name} k = first; k < end; k += 1) if (++out[0] == 5) break;
            for ({name} k = first; k > end; k -= 1) if (++out[1] == 5) break;
            for ({name} k = first / 2; k <= end; k += 3) if (++out[2] == 5) break;
            for (unsigned k = 3; k < (long)10; k--) out[3]++;
        }}""")
    for first, end in itertools.product(extremes(name), repeat=2):
        half = abs(first) // 2 * (1 if first > 0 else -1)
        counts = [end - first, first - end, (end - half) // 3 + 1, 4]
        wanted = [min(max(count, 0), 5) for count in counts]
        assert launch(kernel, np.zeros(4, np.int32), first, end).tolist() == wanted, (first, end)
