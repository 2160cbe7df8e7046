"""Sorting, selecting, searching, counting and sampling, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest

import kiln
from against_numpy import (
    BROAD,
    TYPES,
    assert_close,
    assert_same,
    edge_values,
    is_float,
    sample,
    tensor,
)
from bench.environment import BUILD


def with_ties(shape, dtype="float32", seed=0):
    """Ordinary values, and each of the type's edge values many times."""
    generator, dtype = np.random.default_rng(seed), kiln.promote_types(dtype, dtype).dtype
    edges = generator.choice(edge_values(dtype), shape)
    return np.where(generator.random(shape) < 0.5, edges, sample(shape, dtype, seed))


def stable_order(array, axis=-1, descending=False):
    array = array.astype(np.float64) if is_float(array.dtype) else array
    if not descending:
        return np.argsort(array, axis, kind="stable")
    return (
        array.shape[axis] - 1 - np.flip(np.argsort(np.flip(array, axis), axis, kind="stable"), axis)
    )


def assert_same_bits(found, expected):
    assert_same(found, expected)
    if is_float(expected.dtype):
        numbers = expected == expected
        assert (np.signbit(found.numpy()) == np.signbit(expected))[numbers].all()


def check_sort(array, device, axis=-1, descending=False):
    x, order = tensor(array, device=device), stable_order(array, axis, descending)
    assert_same_bits(kiln.sort(x, axis, descending), np.take_along_axis(array, order, axis))
    assert_same(kiln.argsort(x, axis, descending), order)


def check_topk(array, device, k, axis=-1, largest=True):
    values, indices = kiln.topk(tensor(array, device=device), k, axis, largest)
    kiln.realize(values, indices)
    order = stable_order(array, axis, largest).take(range(k), axis)
    assert_same(indices, order)
    assert_same_bits(values, np.take_along_axis(array, order, axis))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_every_type_sorts_stably(dtype, descending):
    check_sort(with_ties((2, 600), dtype), BROAD, descending=descending)
    check_topk(with_ties((3, 40), dtype), BROAD, 7, largest=descending)


@pytest.mark.parametrize("shape", [(0,), (1,), (3, 0), (0, 3), (5, 1), (300, 3), (2, 17, 4)])
def test_any_axis_of_any_shape_sorts(shape):
    for axis in range(len(shape)):
        check_sort(with_ties(shape), BROAD, axis)
    assert_same(kiln.sort(tensor(sample(shape)), None), np.sort(sample(shape), None))


def test_short_rows_sort(device):
    check_sort(with_ties((301, 13)), device)


def test_long_rows_merge(device):
    check_sort(with_ties((2, 1300) if device == "interp" else (1, 36001)), device, descending=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_long_rows_sort_by_radix(present, dtype):
    length = (4096 << kiln.promote_types(dtype, dtype).dtype.itemsize - 1) + 905
    check_sort(with_ties((1, length + 16 * 4096), dtype), present("cuda"))
    check_sort(with_ties((2, length), dtype), present("cuda"), descending=True)


def test_the_emulator_sorts_by_radix():
    cases = [f"{__file__}::test_long_rows_sort_by_radix[{dtype}]" for dtype in ("int8", "float16")]
    line = [BUILD / "emulator" / "emulate", sys.executable, "-m", "pytest", "-q", *cases]
    assert "2 passed" in subprocess.run(line, capture_output=True, text=True).stdout


def test_64_bit_keys_sort(fast_device):
    check_sort(with_ties((3, 200), "int64"), fast_device)


@pytest.mark.parametrize("pattern", ["ascending", "descending", "equal", "two", "organ", "saw"])
def test_no_pattern_upsets_the_quicksort(pattern):
    count = np.arange(40000)
    array = {"ascending": count, "descending": -count, "equal": count * 0, "two": count % 2,
             "organ": abs(count - 20000), "saw": count % 4444}[pattern]  # fmt: skip
    check_sort(array.astype(np.float32), "cpu")


def test_zeros_keep_their_order_in_the_longest_runs():
    """Each line is one run of four million, for any number of threads up to two."""
    array = np.resize(np.float32([0, -0.0, np.nan, -0.0, 1e-45, -1e-45, -np.inf]), (2, 4_177_920))
    found = kiln.sort(kiln.Tensor(array, device="cpu")).numpy()
    assert np.array_equal(found.view(np.int32), np.sort(array, stable=True).view(np.int32))


def test_a_new_length_seldom_compiles():
    def run(length):
        x = kiln.Tensor(sample((3, length)), device="cpu")
        kiln.realize(kiln.sort(x), kiln.argsort(x))

    run(300)
    kiln.reset_counters()
    for length in range(301, 4000, 97):
        run(length)
    assert kiln.counters().compiles == 0


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float32", True), ("float16", False), ("int64", True), ("uint8", False)]
)
def test_topk_selects_from_long_rows(dtype, largest):
    check_topk(with_ties((2, 4501), dtype), BROAD, 5, largest=largest)
    check_topk(np.zeros((4501, 2), dtype), BROAD, 9, 0, largest)
    check_topk(sample((3, 4), dtype), BROAD, 0)


def test_topk_on_every_device(fast_device):
    check_topk(sample((2, 9000)), fast_device, 20)


def test_sorts_replay_and_shard():
    step = kiln.jit(
        lambda x: (
            kiln.sort(x * 2),
            *kiln.topk(x, 2),
            kiln.bincount(kiln.argsort(x)[:, 0], length=9),
        )
    )
    for seed in range(2):
        array = sample((4, 9), seed=seed)
        for x in tensor(array), tensor(array).shard([f"{BROAD}:0", f"{BROAD}:1"], seed):
            ordered, values, indices, counts = step(x)
            assert_same(ordered, np.sort(array * 2))
            assert_same(indices, stable_order(array, descending=True)[:, :2])
            assert_same(values, np.sort(array)[:, :-3:-1])
            assert_same(counts, np.bincount(array.argmin(1), minlength=9))


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint64", "int8", "bool"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(dtype, side):
    values = with_ties((3, 20), dtype, 1)
    for length in (0, 1, 2, 33, 271):
        rows = np.sort(with_ties((3, length), dtype))
        assert_same(
            kiln.searchsorted(tensor(rows[0]), values, side), np.searchsorted(rows[0], values, side)
        )
        expected = [np.searchsorted(row, own, side) for row, own in zip(rows, values, strict=True)]
        assert_same(kiln.searchsorted(tensor(rows), values, side), expected)


@pytest.mark.parametrize("count", [1, 5, 256, 271, 1000])
def test_isin_finds_every_member_and_nothing_else(count):
    members = np.random.default_rng(0).permutation(3 * count)[:count].astype(np.int32)
    values = np.arange(-2, 3 * count + 2, dtype=np.int32)
    assert_same(kiln.isin(tensor(values, device="cpu"), members), np.isin(values, members))


def test_searchsorted_takes_numbers_and_a_sorter():
    array = np.float32([0.3, 0.1, 0.2])
    found = kiln.searchsorted(tensor(array), 0.1, "right", sorter=array.argsort())
    assert_same(found, np.searchsorted(array, 0.1, "right", sorter=array.argsort()))
    assert_same(kiln.isin(tensor(array), array[:2]), [True, True, False])
    assert_same(kiln.isin(tensor([1, 2]), [], invert=True), [True, True])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
@pytest.mark.parametrize("shape", [(), (0,), (6, 11)])
def test_unique(dtype, shape):
    array = with_ties(shape, dtype)
    for equal_nan in (True, False):
        found = kiln.unique(tensor(array), True, True, True, equal_nan=equal_nan)
        for own, expected in zip(
            found, np.unique(array, True, True, True, equal_nan=equal_nan), strict=True
        ):
            assert_same(own, expected)
    assert_same(kiln.unique(tensor(array)), np.unique(array))
    assert_same(kiln.unique_counts(tensor(array)).counts, np.unique_counts(array).counts)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_slices(axis):
    array = sample((9, 2, 2), "bool").astype(np.int32)
    found = kiln.unique(tensor(array), True, True, True, axis)
    for own, expected in zip(found, np.unique(array, True, True, True, axis), strict=True):
        assert_same(own, expected)


def test_counting(device):
    whole, weights = sample(9000, "uint8"), sample(9000)
    assert_same(
        kiln.bincount(tensor(whole, device=device), minlength=12), np.bincount(whole, minlength=12)
    )
    counts, edges = kiln.histogram(tensor(weights, device=device), 7)
    assert_same(counts, np.histogram(weights, 7)[0])
    assert_same(edges, np.histogram(weights, 7)[1], ulps=1)


def test_a_constant_is_added_once_for_each_index(device):
    base, places = sample(300, "int32"), np.random.default_rng(0).integers(-300, 300, 9000)
    found = tensor(base, device=device).at[tensor(places, device=device)].add(-3)
    np.add.at(base, places, -3)
    assert_same(found, base)


def test_bincount_takes_weights_and_a_length():
    whole, weights = sample(50, "int64"), sample(50)
    assert_close(kiln.bincount(tensor(abs(whole)), weights), np.bincount(abs(whole), weights))
    assert_same(kiln.bincount(tensor(whole), length=4), np.bincount(whole[whole >= 0])[:4])
    assert_same(kiln.bincount(tensor(whole[:0])), np.bincount(whole[:0]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    "options",
    [{}, {"range": (-1, 2), "bins": 3}, {"bins": [-5, 0, 0, 1, 9]}, {"density": True},
     {"weights": sample((8, 9), seed=1)}, {"range": (1, 1)}],
)  # fmt: skip
def test_histogram(dtype, options):
    for array in sample((8, 9), dtype), np.ones((8, 9), dtype):
        for own, expected in zip(
            kiln.histogram(tensor(array), **options), np.histogram(array, **options), strict=True
        ):
            assert_close(own, expected)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_padding_with_own_elements(mode):
    for shape, widths in [
        ((5,), 2),
        ((1, 3), 4),
        ((2, 3, 4), ((0, 0), (11, 1), (0, 9))),
        ((0, 2), ((0, 0), (1, 1))),
    ]:
        assert_same(
            kiln.pad(tensor(sample(shape)), widths, mode=mode), np.pad(sample(shape), widths, mode)
        )


def test_repeating_by_counts():
    array = sample((3, 4))
    for counts, axis in [([2, 0, 1], 0), ([3], 1), (range(12), None), ([0] * 4, -1)]:
        assert_same(
            kiln.repeat(tensor(array), np.array(counts), axis), np.repeat(array, counts, axis)
        )


def test_samples_follow_their_distribution():
    weights, count = np.float32([0, 1, 3, 0, 4]), 4000
    rows = kiln.broadcast_to(tensor(weights), (count, 5))
    pairs = kiln.multinomial(rows, 2).numpy()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    draws = [
        kiln.multinomial(tensor(weights), count, True),
        kiln.categorical(kiln.log(rows)),
        pairs[:, 0],
    ]
    for drawn in draws:
        shares = np.bincount(np.asarray(drawn), minlength=5) / count
        assert shares == pytest.approx(weights / 8, rel=0.12)
    order = kiln.randperm(1000, device=BROAD).numpy()
    assert sorted(order) == list(range(1000))
    assert abs(np.corrcoef(order, np.arange(1000))[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: kiln.sort(x, 2), np.exceptions.AxisError, r"sort: axis 2 .* \[2, 3\]"),
        (lambda x: kiln.sort(x[0, :1].expand(2**30 + 1)), ValueError, r"more than 2\^30"),
        (lambda x: kiln.topk(x, 4), ValueError, r"topk: cannot take 4 .* \[2, 3\]"),
        (lambda x: kiln.searchsorted(x, x[0]), ValueError, r"search \[2, 3\] for \[3\]"),
        (lambda x: kiln.searchsorted(x, x, "up"), ValueError, "'left' or 'right'"),
        (lambda x: kiln.bincount(x[0]), TypeError, "bincount: needs integers"),
        (lambda x: kiln.bincount(x.astype(int)), ValueError, r"vector, not \[2, 3\]"),
        (lambda x: kiln.bincount(x[0].astype(int) - 2), ValueError, "negative"),
        (lambda x: kiln.histogram(x, 0), ValueError, "0 bins"),
        (lambda x: kiln.histogram(x / 0), ValueError, "not finite"),
        (lambda x: kiln.histogram(x, [2, 1]), ValueError, "must not decrease"),
        (lambda x: kiln.histogram(x, weights=x[0]), ValueError, r"\[3\] do not match \[2, 3\]"),
        (lambda x: kiln.multinomial(-x), ValueError, "not negative"),
        (lambda x: kiln.multinomial(x, 4), ValueError, "without replacement"),
        (lambda x: kiln.pad(x[:0], 1, "wrap"), ValueError, r"axis 0 of \[0, 3\]"),
        (lambda x: kiln.pad(x, 1, mode="mean"), ValueError, "not 'mean'"),
        (lambda x: kiln.repeat(x, [1, -1], 0), ValueError, "negative"),
    ],
)
def test_bad_input_is_named(call, kind, words):
    with pytest.raises(kind, match=words):
        call(tensor(np.ones((2, 3))))
