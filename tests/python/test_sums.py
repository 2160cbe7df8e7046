"""Reductions, running totals and products of matrices."""

import numpy as np
import pytest

import kiln
from against_numpy import BFLOAT16, NUMPY_TYPES, assert_close, assert_same, sample, tensor

REDUCTIONS = ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(name, array, *arguments, **options):
    expected = getattr(np, name)(array, *arguments, **options)
    tolerance = {2: 1e-2, 4: 1e-5}.get(expected.itemsize, 1e-13)
    assert_close(getattr(tensor(array), name)(*arguments, **options), expected, tolerance)


@pytest.mark.parametrize("name", [*REDUCTIONS, "cumsum", "cumprod"])
def test_reduction_of_every_type(name, subtests):
    for dtype in NUMPY_TYPES:
        with subtests.test(dtype):
            check(name, sample((3, 7), dtype), 1)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_over_any_axes(name):
    array = sample((2, 1, 5, 3))
    several = [] if name.startswith("arg") else [(0, 2), (-1, 1), ()]
    for axis in [None, 0, 1, -1, *several]:
        check(name, array, axis)
        check(name, array, axis, keepdims=True)
    check(name, sample(()))
    check(name, sample((0, 3)), 1)


def test_argmin_down_long_columns(device):
    """A thread folds dozens of rows in one chain of choices, which a compiler must not unfold."""
    array = np.random.default_rng(0).integers(-9999, 9999, (40009, 7), dtype=np.int32)
    assert_same(kiln.Tensor(array, device=device).argmin(axis=0), array.argmin(axis=0))


@pytest.mark.parametrize("name", [*REDUCTIONS, "cumsum", "cumprod"])
def test_reduction_of_nan_and_infinity(name):
    rows = [[1, np.nan, 3, np.nan], [-np.inf] * 4, [np.inf, 0, -np.inf, 2], [2, 2, 0, 0]]
    array = np.array(rows, np.float32)
    assert_same(getattr(kiln, name)(tensor(array), 1), getattr(np, name)(array, 1))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "any", "all", "cumsum"])
def test_reduction_of_nothing(name):
    array = sample((2, 0))
    assert_same(getattr(kiln, name)(tensor(array), 1), getattr(np, name)(array, 1))


def test_options_of_reductions():
    check("sum", np.full(100, 100, np.int8), dtype=np.int8)
    check("sum", sample(100, "float16"), dtype=np.float64)
    check("mean", sample(100, "int32"), dtype=np.float32)
    check("cumsum", sample((3, 4), "uint8"), dtype=np.uint8)
    check("var", sample((3, 4)), 0, ddof=1)
    check("std", sample((3, 4)), correction=1)


def test_variance_is_accurate_far_from_zero():
    array = (1e4 + sample(1000, "float64")).astype(np.float32)
    assert tensor(array).var().item() == pytest.approx(array.astype(np.float64).var(), rel=1e-3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((2, 1, 5, 7), (3, 7, 1)),
        ((7,), (2, 7, 3)),
        ((5, 0), (0, 3)),
        ((0, 2, 2), (2, 2)),
    ],
)
def test_matmul_and_dot_of_any_rank(left, right):
    a, b = sample(left), sample(right, seed=1)
    assert_close(tensor(a) @ tensor(b), a @ b)
    assert_close(tensor(a).dot(b), a.dot(b))


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_matmul_of_every_type(dtype):
    a, b = (sample(shape, "int8").astype(dtype) for shape in [(3, 11), (11, 2)])
    assert_same(tensor(a) @ tensor(b), a @ b)


def test_matmul_with_a_wider_result():
    a = sample((3, 50), BFLOAT16)
    wide = a.astype(np.float32)
    assert_close(kiln.matmul(tensor(a), tensor(a).T, acc=kiln.float32), wide @ wide.T)
    small = np.full((2, 9), 100, np.int8)
    assert_same(kiln.matmul(tensor(small), small.T, acc="int32"), np.full((2, 2), 90000, np.int32))


@pytest.mark.parametrize("shape", [(1030, 1021), (2, 777, 900)])
def test_a_large_transposed_factor_on_the_cpu(shape):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, s).astype(np.float32) for s in (shape, (shape[-2], 1100)))
    turned = kiln.Tensor(a, device="cpu").swapaxes(-1, -2)
    assert_same(turned @ kiln.Tensor(b, device="cpu"), a.swapaxes(-1, -2) @ b)
    assert_same(turned * 2, a.swapaxes(-1, -2) * 2)


@pytest.mark.parametrize("types", [("int8", "int8"), ("uint8", "int8"), ("int16", "uint8")])
def test_products_of_narrow_integers_use_their_whole_range(types):
    random = np.random.default_rng(0)
    a, b = (
        random.integers(np.iinfo(t).min, np.iinfo(t).max, shape, t, endpoint=True)
        for t, shape in zip(types, [(70, 2501), (2501, 131)], strict=True)
    )
    product = kiln.matmul(tensor(a), tensor(b), acc="int32")
    assert_same(product, a.astype(np.int32) @ b.astype(np.int32))


def test_a_layer_is_one_kernel(device):
    arrays = sample((13, 31)), sample((31, 17), seed=1), sample(17, seed=2)
    x, w, bias = (tensor(array, device=device) for array in arrays)
    kiln.reset_counters()
    result = kiln.relu(x @ w + bias).realize()
    assert kiln.counters().kernels == 1
    assert_close(result, np.maximum(arrays[0] @ arrays[1] + arrays[2], 0))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 5), (2, 5, 7)]),
        ("ij,jk", [(3, 5), (5, 2)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("...ij,j->...i", [(2, 1, 3, 5), (5,)]),
        ("ab,bc,cd,d->a", [(2, 3), (3, 5), (5, 7), (7,)]),
        ("i, j -> ji", [(2,), (3,)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_close(kiln.einsum(equation, *map(tensor, arrays)), np.einsum(equation, *arrays))


def test_tensordot_and_outer():
    a, b = sample((2, 3, 5)), sample((3, 5, 2), seed=1)
    for axes in (2, 0, ([0, 1], [2, 0]), (-1, 1)):
        assert_close(kiln.tensordot(tensor(a), b, axes), np.tensordot(a, b, axes))
    assert_close(kiln.outer(tensor(a), b), np.outer(a, b))


def test_many_pixels_are_stacked_and_reduced(fast_device):
    planes = [sample((2, 320, 288), "uint8", seed) for seed in range(3)]
    image = kiln.stack([tensor(x, device=fast_device) for x in planes], 3).realize()
    assert_same(image, np.stack(planes, 3))
    assert_same(image.sum((1, 2)), np.stack(planes, 3).sum((1, 2)))


@pytest.mark.parametrize("shape", [(1, 1 << 17, 3), (100, 1024, 3), (128, 512, 4), (40, 608, 13)])
@pytest.mark.parametrize("name", ["sum", "max"])
def test_a_long_reduction_keeps_a_short_last_axis(shape, name, fast_device):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    found = getattr(kiln, name)(kiln.Tensor(x, device=fast_device), 1)
    np.testing.assert_array_equal(found.numpy(), getattr(np, name)(x, 1))


@pytest.mark.parametrize("axes", [(2, 3), (0, 2, 3), None])
@pytest.mark.parametrize("name", ["sum", "max", "var"])
def test_cropped_images_are_reduced_at_each_width(name, axes):
    reduce = kiln.jit(lambda x: getattr(kiln, name)(x[:, :, 1:-1, 1:-1], axes))
    for width in (9, 16, 30, 18, 5):
        x = np.random.default_rng(width).integers(-99, 99, (6, 70, 31, width)).astype(np.float32)
        expected = getattr(np, name)(x[:, :, 1:-1, 1:-1].astype(np.float64), axes)
        np.testing.assert_allclose(reduce(kiln.Tensor(x, device="cpu")).numpy(), expected, 1e-5)
