"""Float32 convolutions of 3x3 with many channels, which a CPU computes by Winograd's method."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import kiln
from against_numpy import run_python

CASES = int(os.environ.get("KILN_TEST_NETWORKS", "4"))


def convolve(x, w, **options):
    return kiln.conv2d(x.permute(0, 3, 1, 2), w, **options).permute(0, 2, 3, 1)


def all_passes(x, w, dy, **options):
    y, pullback = kiln.vjp(lambda x, w: convolve(x, w, **options), x, w)
    return y, *pullback(dy)


def expected_passes(x, w, dy, **options):
    x, w = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (x, w))
    y = functional.conv2d(x.permute(0, 3, 1, 2), w, **options).permute(0, 2, 3, 1)
    y.backward(torch.tensor(dy, dtype=torch.float64))
    return y.detach().numpy(), x.grad.numpy(), w.grad.numpy()


def on_cpu(*arrays):
    return [kiln.Tensor(a, kiln.float32, device="cpu") for a in arrays]


def whole_numbers(*shapes):
    """The method only adds and halves, so it is exact on these."""
    rng = np.random.default_rng([size for shape in shapes for size in shape])
    return [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def transforms(call):
    return sum(record.name.startswith("transform_filters") for record in kiln.profile(call))


def check_exact(step, batch, height, width, inputs, outputs, padding=1, groups=1):
    shrunk = 2 - 2 * padding
    arrays = whole_numbers(
        (batch, height, width, inputs * groups),
        (outputs * groups, inputs, 3, 3),
        (batch, height - shrunk, width - shrunk, outputs * groups),
    )
    options = {"padding": padding, "groups": groups}
    results = step(*on_cpu(*arrays), **options)
    for actual, expected in zip(results, expected_passes(*arrays, **options), strict=True):
        assert_array_equal(actual.numpy(), expected)


@pytest.mark.parametrize("seed", range(CASES))
def test_random_convolutions_and_their_gradients(seed):
    choose = random.Random(seed).choice
    channels = [48, 64, 67, 96, 130, 288]
    check_exact(
        kiln.jit(all_passes),
        *choose([(1, 30, 28), (2, 19, 23), (5, 14, 13), (40, 4, 7), (1, 3, 301), (70, 5, 4)]),
        choose(channels),
        choose(channels),
        choose([0, 1, 1, 2]),
        choose([1, 1, 2]),
    )


def test_errors_are_no_larger_than_those_of_a_plain_sum():
    rng = np.random.default_rng(0)
    x, w, dy = (
        rng.standard_normal(s, np.float32)
        for s in [(2, 27, 28, 96), (64, 96, 3, 3), (2, 27, 28, 64)]
    )
    x = np.maximum(x, 0)
    step, tensors = kiln.jit(all_passes), on_cpu(x, w, dy)
    assert (
        str(kiln.explain(step, *tensors, padding=1)._repr_html_()).count("contraction by Winograd")
        == 3
    )
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2)
    )
    plain = np.zeros(dy.shape, np.float32)
    for c, i, j in np.ndindex(96, 3, 3):
        plain += windows[..., c, i, j, None] * w[:, c, i, j]
    expected = expected_passes(x, w, dy, padding=1)
    allowed = np.linalg.norm(plain - expected[0]) / np.linalg.norm(expected[0])
    for actual, exact in zip(step(*tensors, padding=1), expected, strict=True):
        assert np.linalg.norm(actual.numpy() - exact) <= allowed * np.linalg.norm(exact)


@pytest.mark.parametrize("spoiled", range(3))
def test_infinities_and_nans_reach_what_they_reach_in_a_plain_sum(spoiled):
    arrays = whole_numbers((2, 27, 28, 96), (64, 96, 3, 3), (2, 27, 28, 64))
    rng = np.random.default_rng(spoiled)
    for value in (np.inf, -np.inf, np.nan):
        arrays[spoiled][tuple(rng.integers(0, arrays[spoiled].shape))] = value
    x, w, dy = arrays
    padded, slopes = (np.pad(a, [(0,), (1,), (1,), (0,)]) for a in (x, dy))
    windows, slopes = (
        np.lib.stride_tricks.sliding_window_view(a, (3, 3), (1, 2)) for a in (padded, slopes)
    )
    expected = [
        np.einsum("nyxcij,kcij->nyxk", windows, w),
        np.einsum("nyxkij,kcij->nyxc", slopes, w[..., ::-1, ::-1]),
        np.einsum("nyxcij,nyxk->kcij", windows, dy),
    ]
    assert sum(np.isinf(a).any() for a in expected) == 2
    for actual, own in zip(
        kiln.jit(all_passes)(*on_cpu(*arrays), padding=1), expected, strict=True
    ):
        assert_array_equal(actual.numpy(), own)


def test_large_inputs_do_not_overflow():
    x, w = on_cpu(np.full((1, 28, 28, 64), 3e38), np.full((64, 64, 3, 3), 2.0**-10))
    assert transforms(lambda: convolve(x, w).realize()) == 1
    assert_allclose(convolve(x, w).numpy(), 3e38 * 576 / 1024, rtol=1e-5)


def test_an_overlapping_tile_adds_to_its_result_once():
    x, w, bias, total = whole_numbers((3, 15, 13, 64), (96, 64, 3, 3), (96,), (3, 15, 13, 96))
    expected = np.maximum(expected_passes(x, w, total, padding=1)[0] + bias, 0) * 2 + total
    x, w, bias, total = on_cpu(x, w, bias, total)

    @kiln.jit
    def step(x, w, total):
        total += kiln.relu(convolve(x, w, padding=1) + bias)

    assert [transforms(lambda: step(x, w, total)) for _ in range(2)] == [1, 1]
    assert_array_equal(total.numpy(), expected)


def test_new_sizes_share_kernels_and_small_ones_do_without():
    step = kiln.jit(all_passes)
    for batch in (4, 6):
        check_exact(step, batch, 14, 15, 64, 64)
    kiln.reset_counters()
    for batch in (3, 5, 11):
        check_exact(step, batch, 14, 15, 64, 64)
    assert kiln.counters().compiles == 0
    for size in [(2, 21, 16), (2, 4, 5), (3, 20, 19)]:
        check_exact(step, *size, 64, 64)


@pytest.mark.parametrize("setting", ["KILN_CPU_ISA=generic", "KILN_CC=clang", "PATH=nowhere"])
def test_other_vectors_compilers_and_the_interpreter(setting, tmp_path):
    """With no compiler the CPU's kernels are interpreted, which checks every access."""
    program = f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        from test_winograd import *
        print(transforms(lambda: check_exact(all_passes, 2, 17, 19, 67, 67, padding=0)) > 0)
    """
    name, value = setting.split("=")
    assert run_python(program, KILN_CACHE=tmp_path, **{name: value}) == "True\n"
