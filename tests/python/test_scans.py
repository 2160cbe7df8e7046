"""Running sums and products: how they are split, and what fuses with them."""

import numpy as np
import pytest

import kiln
from against_numpy import assert_close, assert_same, sample, tensor


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((2_200_003,), 0, "float32"), ((2, 70_001), 1, "int64"), ((9001, 37), 0, "float32")],
)
def test_few_long_lines_are_exact_for_whole_numbers(fast_device, shape, axis, dtype):
    x = (sample(shape, "int64") * (1 if dtype == "float32" else 2**33 + 1)).astype(dtype)
    assert_same(tensor(x, device=fast_device).cumsum(axis), x.cumsum(axis))


def test_a_long_sum_down_the_columns_stays_accurate():
    x = np.full((2_000_000, 8), 0.3, np.float32)
    x[-2, 0], x[5, 1], x[:, 2] = np.nan, np.inf, -0.0
    found = tensor(x, device="cpu").cumsum(0).numpy()[-1]
    np.testing.assert_allclose(found, [np.nan, np.inf, 0, *[600_000] * 5], rtol=1e-5)
    assert np.signbit(found[2])


@pytest.mark.parametrize(
    ("function", "kernels"),
    [
        (lambda xp, x: xp.exp(xp.cumsum(x * x, 1) / -50) + x, 1),
        (lambda xp, x: xp.flip(xp.cumsum(xp.flip(x, 1), 1), 1), 1),
        (lambda xp, x: xp.cumsum(x.T, 1).T[:, ::2], 1),
        (lambda xp, x: xp.cumsum(x.reshape(-1, 3, 100).transpose(0, 2, 1).reshape(6, -1), 1), 1),
        (lambda xp, x: xp.cumsum(x, 1)[:, 5:], 2),
        (lambda xp, x: xp.cumsum(xp.cumsum(x, 0), 1), 2),
        (lambda xp, x: xp.cumsum(x - x.max(1, keepdims=True), 1), 2),
        (lambda xp, x: xp.cumsum(x, 1).sum(1), 2),
    ],
)
def test_producers_and_consumers_fuse(function, kernels):
    x = sample((6, 300))
    found = function(kiln, tensor(x))
    assert len(kiln.profile(found.realize)) == kernels
    assert_close(found, function(np, x))


def test_a_running_product_overflows_only_if_its_result_does(device):
    x = np.exp(sample((3, 400)) / 10) * np.sign(sample((3, 400), seed=1))
    x[0, :4], x[1, 1:], x[1, 0], x[2, 300] = [1e-30, 1e30, 1e30, 1e-30], 1e20, 0, np.inf
    assert_same(tensor(x, device=device).cumprod(1), x.cumprod(1), ulps=100)


def test_a_running_product_in_float64_passes_subnormal_factors(device):
    x = np.tile([2.0**900, 3 * 2.0**-1070, -(2.0**170) / 3, 1.01], (2, 40))
    x[1, -9], x[1, -3] = 0, np.inf
    with np.errstate(invalid="ignore"):
        assert_same(tensor(x, device=device).cumprod(1), x.cumprod(1), ulps=100)


def test_a_captured_scan_serves_other_lengths(fast_device):
    running = kiln.jit(lambda x: x.cumsum(0))
    for length in 300_000, 400_001, 7, 150_000:
        x = sample(length, "int64").astype(np.float32)
        assert_same(running(tensor(x, device=fast_device)), x.cumsum())
