"""Elementwise functions, operators, promotion and casts, for every type and its edge values."""

import itertools
import math
import operator

import numpy as np
import pytest

import kiln
from against_numpy import (
    BFLOAT16,
    FLOATS,
    NUMPY_TYPES,
    TYPES,
    assert_same,
    edge_values,
    is_float,
    sample,
    tensor,
)

EXACT_UNARY = """negative abs sign square floor ceil trunc round isnan isinf isfinite signbit
    logical_not bitwise_invert""".split()
ROUNDED_UNARY = """reciprocal sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh""".split()
EXACT_BINARY = """add subtract multiply divide maximum minimum copysign fmod equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift""".split()
ROUNDED_BINARY = ["floor_divide", "remainder", "pow", "atan2", "hypot", "logaddexp"]
ARITHMETIC = """add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift""".split()
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check(reference, function, operands, ulps=0, atol=0.0):
    """Both give the same values, or the same kind of exception."""
    tensors = [tensor(x) if isinstance(x, np.ndarray) else x for x in operands]
    try:
        expected = reference(*operands)
    except (TypeError, OverflowError, ValueError) as refusal:
        kind = next(k for k in (TypeError, OverflowError, ValueError) if isinstance(refusal, k))
        with pytest.raises(kind):
            function(*tensors)
    else:
        assert_same(function(*tensors), expected, ulps, atol)


@pytest.mark.parametrize("name", EXACT_UNARY + ROUNDED_UNARY)
def test_unary_function(name, subtests):
    for dtype in NUMPY_TYPES:
        x = edge_values(dtype)
        if name == "reciprocal" and not is_float(x.dtype):
            x = x[x != 0]  # NumPy's answer depends on the processor
        with subtests.test(dtype):
            check(getattr(np, name), getattr(kiln, name), [x], 4 * (name in ROUNDED_UNARY))


@pytest.mark.parametrize("name", EXACT_BINARY + ROUNDED_BINARY)
def test_binary_function(name, subtests):
    mixed = [("int8", "uint8"), ("int64", "uint64"), ("uint64", "int8"), ("int32", "float32")]
    for left, right in [*zip(NUMPY_TYPES, NUMPY_TYPES, strict=True), *mixed]:
        a, b = edge_values(left)[:, None], edge_values(right)
        if name == "pow" and b.dtype.kind == "i":
            b = b[b >= 0]
        rounded = name in ROUNDED_BINARY
        # logaddexp cancels where its result is near 0.
        atol = 2 * float(np.finfo(np.logaddexp(a, b).dtype).eps) * (name == "logaddexp")
        with subtests.test(f"{left}, {right}"):
            check(getattr(np, name), getattr(kiln, name), [a, b], 4 * rounded, atol)


@pytest.mark.parametrize("name", ["exp", "tanh", "sqrt", "negative", "add", "multiply", "divide"])
def test_bfloat16_is_float32_rounded_once(name):
    x = edge_values(BFLOAT16)
    operands = [x[:, None], x][: getattr(np, name).nin]
    expected = getattr(np, name)(*(x.astype(np.float32) for x in operands)).astype(BFLOAT16)
    assert_same(getattr(kiln, name)(*map(tensor, operands)), expected, ulps=name in ROUNDED_UNARY)


@pytest.mark.parametrize("name", ["negative", "abs", "floor", "ceil", "trunc", "round", "sqrt"])
def test_the_sign_of_zero_is_kept(name):
    x = np.array([-0.0, 0.0, 0.25] + [-0.25] * (name != "sqrt"), np.float32)
    assert_same(kiln.signbit(getattr(kiln, name)(tensor(x))), np.signbit(getattr(np, name)(x)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_that_numpy_lacks(dtype):
    x = edge_values(dtype)
    assert_same(kiln.erf(tensor(x)), np.array([math.erf(v) for v in x], dtype), ulps=4)
    assert_same(kiln.rsqrt(tensor(x)), (1 / np.sqrt(x.astype(np.float64))).astype(dtype), ulps=4)


def test_trunc_divide_rounds_toward_zero():
    a, b = tensor([-7, 7, -7, 7], "int32"), tensor([2, -2, -2, 2], "int32")
    assert_same(kiln.trunc_divide(a, b), np.array([-3, -3, 3, 3], np.int32))


def test_promotion_of_every_pair_of_types():
    for left, right in itertools.product(NUMPY_TYPES, repeat=2):
        assert kiln.promote_types(left, right) == np.promote_types(left, right)
        check(operator.add, operator.add, [sample(3, left), sample((2, 1), right, seed=1)])
    partners = {"int8": "bfloat16", "int16": "float32", "float16": "float32", "int64": "float64"}
    for partner, result in partners.items():
        assert kiln.promote_types(kiln.bfloat16, partner) == result


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_operator_with_python_and_numpy_scalars(name, subtests):
    function = getattr(operator, name)
    scalars = [True, 3, -2, 300, 2**63, 2.5, np.int16(3), np.float32(2.5), np.float64(2.5)]
    for dtype, scalar in itertools.product(["bool", "uint8", "int32", "float16"], scalars):
        x = np.array([0, 1, 2, 5], dtype)
        if (dtype, scalar) == ("bool", 2**63) and name in COMPARISONS:
            continue  # NumPy refuses what it answers for integers, and Kiln answers both
        with subtests.test(f"{dtype}, {scalar!r}"):
            check(function, function, [x, scalar], ulps=2)
            check(function, function, [scalar, x], ulps=2)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_in_place_operator_keeps_the_type_or_refuses(name, subtests):
    function = getattr(operator, "i" + name.rstrip("_"))
    for left, right in itertools.product(["bool", "uint8", "int32", "float16"], repeat=2):
        a, b = np.array([[0, 1], [2, 5]], left), np.array([1, 2], right)
        with subtests.test(f"{left}, {right}"):
            check(lambda a, b: function(a.copy(), b), function, [a, b], ulps=2)


def test_in_place_operator_changes_every_name_of_the_object():
    x = other_name = tensor([1.0, 2.0])
    x -= tensor([0.5, 0.5])
    x @= tensor([[0.0, 1.0], [1.0, 0.0]])
    assert x is other_name
    assert x.tolist() == [1.5, 0.5]


def test_arrays_and_lists_are_operands_on_either_side():
    array, x = np.array([1, 2], np.float32), tensor([10, 20], "float32")
    assert_same(array - x, np.array([-9, -18], np.float32))
    assert_same(x - array, np.array([9, 18], np.float32))
    assert_same([1, 2] - x, np.array([-9.0, -18.0]))
    assert_same(np.exp2(x), np.array([2**10, 2**20], np.float32), ulps=2)
    quotient, remainder = divmod(x, 7)
    assert (quotient.tolist(), remainder.tolist()) == ([1, 2], [3, 6])


@pytest.mark.parametrize("source", TYPES)
def test_cast_to_every_type(source, subtests):
    for target in map(np.dtype, TYPES):
        x = edge_values(source)
        if is_float(x.dtype) and target.kind in "iu":  # beyond its range, C leaves it open
            wide, info = np.trunc(x.astype(np.float64)), np.iinfo(target)
            x = x[(wide >= info.min) & (wide < info.max)]
        with subtests.test(target.name):
            assert_same(tensor(x).astype(target), x.astype(target))


def test_view_reads_the_same_bits():
    x = edge_values("float32")
    assert_same(tensor(x).view("int32"), x.view(np.int32))
    assert_same(tensor(x.view(np.uint32)).view(kiln.float32), x)


def test_where_clip_and_isclose():
    x = edge_values("float32")
    check(np.where, kiln.where, [x > 1, x, -1])
    check(np.where, kiln.where, [x, 1, 2.5])
    check(np.where, kiln.where, [x[:, None] < 0, sample(31, "int8"), sample((), "uint8")])
    for bounds in [(0, 2), (None, 2.5), (-1, None), (3, 1), (x[::-1], 5), (np.nan, 1)]:
        check(np.clip, kiln.clip, [x, *bounds])
    for bounds in [(-5, 300), (None, 300), (-5, None), (1.5, 3)]:
        check(np.clip, kiln.clip, [edge_values("uint8"), *bounds])
    for dtype, low in [("bool", True), ("int64", -3), ("uint64", 3), ("int8", 1.5)]:
        check(np.clip, kiln.clip, [edge_values(dtype), low, None])
    check(np.isclose, kiln.isclose, [x[:, None], x * np.float32(1 + 1e-6)])
    assert kiln.allclose(tensor(x), x, equal_nan=True)
    assert not kiln.allclose(tensor(x), x)


def test_a_chain_of_ten_operations_is_one_kernel(device):
    def chain(library, x, y):
        z = library.sqrt(abs(x * y + 1)) - y
        return library.maximum(z * z, x) / 3 + library.tanh(x)

    x, y = sample(1009), sample(1009, seed=1)
    operands = tensor(x, device=device), tensor(y, device=device)
    kiln.reset_counters()
    result = chain(kiln, *operands).realize()
    assert kiln.counters().kernels == 1
    assert_same(result, chain(np, x, y), atol=2e-5)


def test_float16_rounds_within_one_kernel(fast_device):
    """Every half, and the ties between them. A driver must not cancel the two conversions."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        x = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, wide * np.float32(1.0003)])
        wanted = x.astype(np.float16).astype(np.float32) * 2
    found = kiln.Tensor(x, device=fast_device).astype("float16").astype("float32") * 2
    np.testing.assert_array_equal(found.numpy(), wanted)
    widened = kiln.Tensor(halves, device=fast_device).astype("float32")
    np.testing.assert_array_equal(widened.numpy(), wide)
