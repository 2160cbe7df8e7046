"""Where random numbers come from, and that integers have no bias."""

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, run_python

FORK = """
    import os, sys, kiln
    {seeding}
    kiln.rand(1, device="interp")
    is_child = os.fork() == 0
    os.write(1, b"%d " % kiln.randint(0, 2**62, device="interp").item())
    os._exit(0) if is_child else os.wait()
"""


def test_each_process_draws_its_own_numbers_unless_it_is_seeded():
    def drawn(seeding):
        return {n for _ in range(2) for n in run_python(FORK.format(seeding=seeding)).split()}

    assert len(drawn("")) == 4
    assert len(drawn("kiln.seed(1)")) == 1


def test_seeded_streams_never_change():
    kiln.seed(7)
    integers = kiln.randint(-5, 1000, 4, device="interp")
    assert integers.tolist() == [477, 848, 338, 460]
    kiln.randint(0, 3 * 2**61, 4, device="interp")
    assert kiln.rand(2, device="interp").tolist() == [0.8681679964065552, 0.08284807205200195]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int8", -128, 128),
        ("uint8", 1, 256),
        ("int32", -(2**31), 2**30),
        ("uint32", 0, 3 * 2**30),
        ("int64", -(2**63), 2**62),
        ("int64", 0, 3 * 2**61),
        ("int64", -(2**63), 2**63),
        ("uint64", 0, 2**63 + 1),
        ("uint64", 2**64 - 5, 2**64),
        ("uint64", 0, 2**64),
    ],
)
def test_randint_is_uniform(dtype, low, high):
    values = kiln.randint(low, high, 20_000, dtype, device=BROAD).tolist()
    assert low <= min(values) <= max(values) < high
    fractions = np.array([(value - low + 0.5) / (high - low) for value in values])
    assert fractions.mean() == pytest.approx(1 / 2, abs=0.01)
    residues = np.bincount([(value - low) % 5 for value in values]) / len(values)
    assert residues == pytest.approx([1 / 5] * 5, abs=0.015)


@pytest.mark.parametrize("size", [7, 2**32 + 1, 3 * 2**62 + 12345])
def test_randint_is_rejection_sampling_on_every_device(size, device):
    kiln.seed(2)
    words = kiln.randint(0, 2**64, (3, 60), "uint64", device="interp").tolist()
    expected = [
        first % size if first < 2**64 - 2**64 % size else (high << 64 | low) * size >> 128
        for first, high, low in zip(*words, strict=True)
    ]
    kiln.seed(2)
    assert kiln.randint(0, size, (6, 10), "uint64", device=device).flatten().tolist() == expected


def test_a_seed_inside_jit_takes_effect_at_every_call():
    def draw():
        before = kiln.rand(2, device=BROAD)
        kiln.seed(5)
        first = kiln.rand(2, device=BROAD)
        kiln.seed(6)
        return kiln.stack([before, first, kiln.rand(2, device=BROAD)])

    def program(function):
        kiln.seed(1)
        return [(function().tolist(), kiln.rand(i + 1, device=BROAD).tolist()) for i in range(3)]

    assert program(kiln.jit(draw)) == program(draw)
