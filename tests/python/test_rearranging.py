"""Creation, views, joining, indexing and writes."""

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, TYPES, assert_same, sample, tensor

X = np.arange(2 * 3 * 5, dtype=np.int32).reshape(2, 3, 5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("zeros", [(2, 3)]),
        ("zeros", [0, "uint8"]),
        ("ones", [(), bool]),
        ("full", [(2,), 7]),
        ("full", [(2,), 2.5, "int8"]),
        ("full", [3, 2**64 - 1, "uint64"]),
        ("full", [(2, 2), [1.5, 2]]),
        ("full", [2, np.nan, "float16"]),
        ("arange", [7]),
        ("arange", [5, -4, -3]),
        ("arange", [3, 1]),
        ("arange", [0, 1, 0.125]),
        ("arange", [2**62, 2**62 + 3]),
        ("arange", [1, 9, 2, "float32"]),
        ("linspace", [0, 2, 9]),
        ("linspace", [1, -1, 4, False]),
        ("linspace", [3, 5, 1]),
        ("eye", [3]),
        ("eye", [2, 4, 1, "int8"]),
        ("zeros_like", [X]),
        ("ones_like", [X, "float16"]),
        ("full_like", [X, 2.75]),
        ("asarray", [[[1, 2.5], [True, 4]]]),
        ("asarray", [X[::-1, :, ::2].astype(">i2")]),
        ("asarray", [np.float16(1.5)]),
        ("asarray", [range(3), "uint16"]),
    ],
)
def test_creation(name, arguments):
    expected = getattr(np, name)(*arguments)
    made = getattr(kiln, name)(*arguments, device=BROAD)
    assert_same(made, expected.astype(expected.dtype.newbyteorder("=")))


@pytest.mark.parametrize("dtype", TYPES)
def test_values_survive_the_round_trip(device, dtype):
    for shape in [(), (0, 3), (7, 1, 3)]:
        array = sample(shape, dtype)
        assert_same(kiln.Tensor(array, device=device), array)


def test_a_tensor_copies_its_array():
    array = np.ones(3)
    x = kiln.Tensor(array, device=BROAD)
    array[0] = x.numpy()[1] = 9
    assert x.tolist() == [1, 1, 1]


def test_random_numbers_follow_the_seed_on_every_device(device):
    kiln.seed(7)
    expected = kiln.rand(1000, device="interp").numpy()
    kiln.seed(7)
    first, second = kiln.rand(1000, device=device), kiln.rand(1000, device=device)
    assert (second.numpy() != expected).mean() > 0.99
    assert_same(first, expected)


def test_random_distributions():
    kiln.seed(0)
    uniform, normal = (draw(100, 100, device=BROAD).numpy() for draw in (kiln.rand, kiln.randn))
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.01)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.04)
    assert set(kiln.randint(-2, 3, 500, device=BROAD).tolist()) == {-2, -1, 0, 1, 2}
    weights = kiln.kaiming_uniform(100, 8, 3, device=BROAD).numpy()
    assert 0.49 < np.abs(weights).max() <= 0.5


VIEWS = [
    ("reshape", [(5, -1)]),
    ("transpose", []),
    ("transpose", [(1, -1, 0)]),
    ("swapaxes", [0, -1]),
    ("moveaxis", [0, 2]),
    ("moveaxis", [(0, 1), (-1, 0)]),
    ("broadcast_to", [(4, 2, 3, 5)]),
    ("expand_dims", [-1]),
    ("expand_dims", [(0, 3)]),
    ("squeeze", []),
    ("flip", []),
    ("flip", [(0, 2)]),
    ("pad", [1]),
    ("pad", [(1, 2)]),
    ("pad", [((0, 1), (2, 0), (1, 1))]),
    ("roll", [4]),
    ("roll", [-7, 2]),
    ("roll", [(1, 2), (1, 2)]),
    ("repeat", [2]),
    ("repeat", [3, 1]),
    ("tile", [2]),
    ("tile", [(2, 1, 0, 2)]),
    ("diagonal", []),
    ("diagonal", [-1, 2, 1]),
    ("tril", []),
    ("tril", [-1]),
    ("triu", [2]),
    ("take", [[3, -1, 0]]),
    ("take", [[[1, 0], [2, 2]], 1]),
    ("take", [[], 1]),
    ("take_along_axis", [X[:, :, :2] % 5, 2]),
]


@pytest.mark.parametrize(("name", "arguments"), VIEWS)
def test_view(name, arguments):
    assert_same(getattr(kiln, name)(tensor(X), *arguments), getattr(np, name)(X, *arguments))


def test_views_as_methods():
    x = tensor(X)
    assert_same(x.reshape(6, 5).T, X.reshape(6, 5).T)
    assert_same(x.permute(2, 0, 1).mT.flatten(), X.transpose(2, 0, 1).mT.flatten())
    assert_same(x[:, :1].expand(4, -1, 7, 5), np.broadcast_to(X[:, :1], (4, 2, 7, 5)))
    assert_same(x[:1].squeeze(0).unsqueeze(2), X[0][..., None])
    assert_same(x.pad([None, (1, 0), None], -1)[:, 0], np.full((2, 5), -1, np.int32))


def test_windows_and_strides():
    windows = np.lib.stride_tricks.sliding_window_view(X, 3, axis=2)
    assert_same(kiln.windows(tensor(X), 3, stride=2), windows[:, :, ::2])
    assert_same(kiln.windows(tensor(X), 2, dilation=2), windows[..., ::2])
    expected = np.array([[5, 4, 3], [12, 11, 10]], np.int32)
    assert_same(kiln.as_strided(tensor(X), (2, 3), (7, -1), 5), expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joining_and_splitting(axis):
    parts = [X, (X * 0.5).astype(np.float32), X > 7]
    assert_same(kiln.concat(map(tensor, parts), axis), np.concatenate(parts, axis))
    assert_same(kiln.stack([tensor(X), *parts], axis), np.stack([X, *parts], axis))
    assert_same(kiln.concat([tensor(X), X[0]], None), np.concatenate([X, X[0]], None))
    for name, cuts in [("split", X.shape[axis]), ("split", [1, -1, 9]), ("array_split", 4)]:
        found = getattr(kiln, name)(tensor(X), cuts, axis)
        for part, expected in zip(found, getattr(np, name)(X, cuts, axis), strict=True):
            assert_same(part, expected)


S = np.s_
KEYS = [
    S[1],
    S[-1, -2, 4],
    S[()],
    S[...],
    S[np.int8(1), np.array(2)],
    S[::-1, 1:, ::2],
    S[:, 5:-9:-2],
    S[:, 2:1],
    S[-(10**30) : 10**30, :, :: 10**30],
    S[None, ..., None, 1],
    S[[1, 0, 1]],
    S[:, [2, -3]],
    S[[]],
    S[[0, 1], [2, 0]],
    S[[[0], [1]], :, [4, 0, 2]],
    S[0, :, [1, 3]],
    S[:, 1, [1, 3]],
    S[[1], None, [2]],
    S[:, [1], ..., [2]],
    S[..., np.array([[1, 4], [0, 0]], np.uint8)],
    S[X % 3 == 0],
    S[X > 99],
    S[:, [True, False, True]],
    S[X[..., 0] > 7, 1:3],
    S[[False, True], :, [0, 4]],
    S[True],
    S[False, 1],
]


def with_tensors(key):
    items = key if isinstance(key, tuple) else (key,)
    return tuple(tensor(item) if isinstance(item, np.ndarray) else item for item in items)


@pytest.mark.parametrize("key", KEYS)
def test_reading_items(key):
    assert_same(tensor(X)[key], X[key])
    assert_same(tensor(X)[with_tensors(key)], X[key])


@pytest.mark.parametrize("key", KEYS)
def test_writing_items(key):
    values = 100 + sample(X[key].shape, "float64") * 9
    row = values[(0,) * (values.ndim - 1)] if values.size else 5
    for value in (-1, row, values):
        expected, x = X.copy(), tensor(X)
        expected[key] = value
        x[with_tensors(key)] = tensor(value) if isinstance(value, np.ndarray) else value
        assert_same(x, expected)
    expected[key] += 7
    x[key] += 7
    assert_same(x, expected)


def test_nonzero():
    for found, expected in zip(tensor(X % 4 == 1).nonzero(), np.nonzero(X % 4 == 1), strict=True):
        assert_same(found, expected)


def test_a_mask_with_one_true_element(device):
    for position in range(3):
        mask = tensor(np.arange(3) == position, device=device)
        assert mask.nonzero()[0].tolist() == [position]
        assert tensor([5, 6, 7], device=device)[mask].tolist() == [5 + position]


def test_a_write_changes_no_other_tensor(device):
    x = tensor([1, 2, 3], "float32", device)
    others = [x[:], x.reshape(3), x.copy(), +x, x.to(device), x.astype("float32"), kiln.Tensor(x)]
    x[0] = 50
    x.realize()
    others[0][1] = 60
    assert x.tolist() == [50, 2, 3]
    assert [other.tolist() for other in others] == [[1, 60, 3]] + [[1, 2, 3]] * 6


def test_moving_between_devices(device):
    moved = tensor(X, device="cpu:1")[:, 1].to(device)
    assert moved.device == device
    assert_same(moved.to("cpu"), X[:, 1])


@pytest.mark.parametrize("columns", [3072, 3001])
def test_results_larger_than_the_caches(columns):
    array = np.random.default_rng(0).integers(-9, 9, (columns, 3008)).astype(np.float32)
    x = kiln.Tensor(array, device="cpu")
    assert_same(x * 2 + x[0], array * 2 + array[0])
    assert_same(x.T + 1, array.T + 1)
    assert_same(x - x.max(1, keepdims=True), array - array.max(1, keepdims=True))
    assert_same(x[:, :8] @ x[:8], array[:, :8] @ array[:8])


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_long_rows_are_flipped_padded_and_interleaved(dtype):
    x = sample((70, 701), dtype)
    given = tensor(x, device="cpu")
    assert_same(kiln.flip(given, 1), np.flip(x, 1))
    assert_same(kiln.pad(given, 35, "reflect"), np.pad(x, 35, "reflect"))
    assert_same(kiln.stack([given, given[::-1]], 2), np.stack([x, x[::-1]], 2))


@pytest.mark.parametrize("colours", [2, 3])
def test_large_images_are_joined_along_their_width(colours):
    image = np.random.default_rng(0).integers(0, 200, (300, 450, colours), np.uint8)
    x = kiln.Tensor(image, device="cpu")
    np.testing.assert_array_equal((kiln.roll(x, 7, 1) + 1).numpy(), np.roll(image, 7, 1) + 1)
    for mode in ("edge", "reflect"):
        widths = ((2, 1), (3, 5), (0, 0))
        expected = np.pad(image, widths, mode)
        np.testing.assert_array_equal(kiln.pad(x, widths, mode=mode).numpy(), expected)
        np.testing.assert_array_equal((kiln.pad(x, widths, mode=mode) + 1).numpy(), expected + 1)
