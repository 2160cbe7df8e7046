"""Softmax and its relatives over a vocabulary, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import kiln
from against_numpy import assert_close, assert_same, sample, tensor

LENGTH = 20_011  # odd, so that each row has another alignment


def rows(dtype):
    x = 4 * sample((9, LENGTH))
    x[1, :-2], x[2, 1:], x[3, 77], x[4, -1], x[5] = -np.inf, -np.inf, np.inf, np.nan, -np.inf
    x[6], x[7] = np.linspace(-60, 60, LENGTH), -20
    x[7, 5000], x[8, [0, 9999]] = 0, 30
    return x.astype(dtype)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("softmax", "float16"), ("log_softmax", "float32"), ("logsumexp", "float32")],
)
def test_odd_rows_with_every_kind_of_value(fast_device, name, dtype):
    x = rows(dtype)
    found = getattr(kiln, name)(tensor(x, device=fast_device), 1)
    assert len(kiln.profile(found.realize)) == 1
    expected = getattr(torch, name)(torch.from_numpy(x).double(), 1).numpy()
    ulps, atol = 2 if dtype == "float16" else 64, 1e-6 * (name == "logsumexp")
    assert_same(found, expected.astype(dtype), ulps, atol)


def test_other_work_shares_the_loops(fast_device):
    def work(xp, x, bias):
        logits = x[:, 3:] * 0.5 + bias
        return xp.softmax(logits, 1) * logits.mean(1)[:, None]

    x, bias = sample((3, LENGTH + 3)) + 1, sample(LENGTH, seed=1)
    found = work(kiln, *(tensor(array, device=fast_device) for array in (x, bias)))
    assert_close(found, work(torch, torch.from_numpy(x), torch.from_numpy(bias)).numpy())


def test_a_capture_serves_other_lengths(fast_device):
    normalize = kiln.jit(lambda x: kiln.softmax(x, 1))
    for length in 20_000, 17_001, 3, 24_000:
        x = sample((2, length))
        expected = torch.softmax(torch.from_numpy(x), 1).numpy()
        assert_close(normalize(tensor(x, device=fast_device)), expected)
