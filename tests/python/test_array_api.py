"""The array API namespace, against array-api-strict on arrays that Hypothesis draws."""

import array
import inspect
import math

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import kiln
from against_numpy import BROAD, assert_same, tensor
from kiln import array_api as xp

strict.set_array_api_strict_flags(api_version="2024.12")
pytestmark = pytest.mark.filterwarnings("ignore")

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
REAL, INEXACT = INTEGERS + FLOATS, FLOATS + COMPLEX
NUMERIC = REAL + COMPLEX
ANY = ["bool", *NUMERIC]


def each(names, form):
    return [form.replace("?", name) for name in names.split()]


# x and y have one type, and shapes that broadcast. NaN, infinities and extremes are among them.
ELEMENTWISE = [
    (
        FLOATS,
        each("acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10", "xp.?(x)"),
    ),
    (FLOATS, each("sin sinh sqrt tan tanh reciprocal signbit", "xp.?(x)")),
    (FLOATS, each("atan2 copysign divide hypot logaddexp nextafter pow", "xp.?(x, y)")),
    (REAL, each("abs ceil floor negative positive round sign square trunc", "xp.?(x)")),
    (NUMERIC, each("isfinite isinf isnan conj real", "xp.?(x)")),
    (REAL, each("add subtract multiply maximum minimum remainder", "xp.?(x, y)")),
    (REAL, each("greater greater_equal less less_equal", "xp.?(x, y)")),
    (REAL, ["x // y", "x % 3", "2 - x", "xp.clip(x, max=5)", "xp.clip(x, xp.zeros_like(x), 9)"]),
    (
        INTEGERS,
        [
            "xp.floor_divide(x, y)",
            "x ** 3",
            "xp.bitwise_left_shift(x, y & 7)",
            "xp.bitwise_right_shift(x, y & 7)",
        ],
    ),
    (["bool", *INTEGERS], [*each("and or xor", "xp.bitwise_?(x, y)"), "xp.bitwise_invert(x)"]),
    (["bool"], [*each("and or xor", "xp.logical_?(x, y)"), "xp.logical_not(x)"]),
    (
        ANY,
        [
            "xp.equal(x, y)",
            "xp.not_equal(x, y)",
            "xp.where(x == y, x, y)",
            "xp.broadcast_arrays(x, y)",
        ],
    ),
]

# x and y have one shape, of two axes or more, and moderate values. `axis` is one of theirs.
STRUCTURED = [
    (COMPLEX, ["xp.imag(x)", "xp.sign(x)", "xp.abs(x)", "x * y - 2j", "xp.exp(x) / (y + 9)"]),
    (NUMERIC, each("sum prod count_nonzero", "xp.?(x, axis=axis, keepdims=flag)")),
    (REAL, each("max min argmax argmin", "xp.?(x, axis=axis, keepdims=flag)")),
    (FLOATS, [*each("std var", "xp.?(x, axis=axis, correction=0.5)"), "xp.mean(x, axis=(0, -1))"]),
    (ANY, each("all any", "xp.?(x, axis=axis)")),
    (NUMERIC, each("sum prod", "xp.cumulative_?(x, axis=axis, include_initial=flag)")),
    (
        NUMERIC,
        [
            "xp.diff(x, axis=axis, n=2, append=y)",
            "xp.vecdot(x, y)",
            "xp.matmul(x, y.mT)",
            "xp.tensordot(x, y, axes=x.ndim)",
        ],
    ),
    (REAL, each("sort argsort", "xp.?(x, axis=axis, descending=flag)")),
    (
        REAL,
        [
            "xp.searchsorted(xp.sort(xp.reshape(x, (-1,))), y, side='right')",
            "xp.sort(xp.unique_values(x))",
        ],
    ),
    (
        ANY,
        [
            *each("all counts inverse", "xp.unique_?(x)"),
            "xp.nonzero(x)",
            "x[x != y]",
            "x[..., ::-2, None, :]",
        ],
    ),
    (
        ANY,
        [
            "xp.concat([x, y], axis=axis)",
            "xp.stack([x, y], axis=axis)",
            "xp.unstack(x, axis=axis)",
            "xp.flip(x, axis=axis)",
        ],
    ),
    (
        ANY,
        [
            "xp.moveaxis(x, axis, 0)",
            "xp.permute_dims(x, tuple(range(x.ndim))[::-1])",
            "xp.matrix_transpose(x)",
        ],
    ),
    (
        ANY,
        [
            "xp.squeeze(xp.expand_dims(x, axis=axis), axis)",
            "xp.broadcast_to(x, (2, *x.shape))",
            "xp.tile(x, (2, 1))",
        ],
    ),
    (
        ANY,
        [
            "xp.roll(x, -3, axis=axis)",
            "xp.repeat(x, 2, axis=axis)",
            "xp.tril(x, k=1)",
            "xp.triu(x, k=-1)",
        ],
    ),
    (
        REAL,
        [
            "xp.take_along_axis(x, xp.argsort(y, axis=axis), axis=axis)",
            "xp.take(x, xp.argsort(xp.reshape(y, (-1,)))[:1] * 0, axis=axis)",
        ],
    ),
    (REAL, ["xp.meshgrid(x[x > 0], y[y < 0], indexing='xy' if flag else 'ij')"]),
    (
        ANY,
        [
            "xp.astype(x, xp.complex128)",
            "xp.zeros_like(x)",
            "xp.ones_like(x)",
            "xp.empty_like(x).shape",
        ],
    ),
    (
        NUMERIC,
        [
            "xp.full_like(x, 3)",
            "xp.eye(3, 4, k=axis, dtype=x.dtype)",
            "xp.full(x.shape, 2.5)",
            "xp.zeros(x.shape)",
            "xp.ones(2, dtype=x.dtype)",
        ],
    ),
    (
        REAL,
        [
            "xp.arange(1, 9, 3, dtype=x.dtype)",
            "xp.linspace(axis, 2, 5, endpoint=flag)",
            "xp.asarray([[1, 2.0]])",
            "xp.empty(3).shape",
        ],
    ),
    (
        COMPLEX,
        [
            *each("fft ifft irfft hfft", "xp.fft.?(x, n=6, axis=axis, norm='ortho')"),
            *each("fftn ifftn irfftn", "xp.fft.?(x, s=(2, 5), axes=(0, 1))"),
        ],
    ),
    (
        FLOATS,
        [
            *each("rfft ihfft", "xp.fft.?(x, n=7, axis=axis)"),
            "xp.fft.rfftn(x)",
            *each("fftshift ifftshift", "xp.fft.?(x, axes=axis)"),
        ],
    ),
    (FLOATS, each("fftfreq rfftfreq", "xp.fft.?(x.size, d=0.5, dtype=x.dtype)")),
    (
        INEXACT,
        [
            "xp.linalg.vector_norm(x, axis=axis, ord=3)",
            "xp.linalg.matrix_norm(x)",
            "xp.linalg.trace(x)",
            "xp.linalg.diagonal(x, offset=1)",
        ],
    ),
]


def cases(table):
    rows = [
        pytest.param(expression, types, id=expression)
        for types, expressions in table
        for expression in expressions
    ]
    return pytest.mark.parametrize(("expression", "types"), rows)


def assert_agree(found, expected, is_rounded):
    if isinstance(expected, tuple | list):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair, is_rounded)
    elif isinstance(expected, int):
        assert found == expected
    else:
        found, expected = found.numpy(), np.from_dlpack(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(found, expected)
            return
        info = np.finfo(expected.dtype)
        noise = 100 * info.eps * abs(expected).max(initial=16) if is_rounded else info.tiny
        np.testing.assert_allclose(found, expected, 8 * info.eps, noise)


def compare(expression, x, y, is_rounded=False, **options):
    expected = eval(
        expression, {"xp": strict, "x": strict.asarray(x), "y": strict.asarray(y), **options}
    )
    x, y = tensor(x), tensor(y)
    assert_agree(
        eval(expression, {"xp": x.__array_namespace__(), "x": x, "y": y, **options}),
        expected,
        is_rounded,
    )


def fewer(test):
    return settings(max_examples=settings().max_examples // 3)(test)


@cases(ELEMENTWISE)
@fewer
@given(data=st.data())
def test_elementwise(expression, types, data):
    dtype = np.dtype(data.draw(st.sampled_from(types)))
    shapes = data.draw(
        arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4)
    ).input_shapes
    elements = {"allow_subnormal": False} if dtype.kind in "fc" else None
    compare(
        expression, *(data.draw(arrays.arrays(dtype, shape, elements=elements)) for shape in shapes)
    )


@cases(STRUCTURED)
@fewer
@given(data=st.data(), seed=st.integers(0, 999), flag=st.booleans())
def test_structured(expression, types, data, seed, flag):
    dtype = np.dtype(data.draw(st.sampled_from(types)))
    shape = data.draw(arrays.array_shapes(min_dims=2, max_dims=3, max_side=4))
    values = np.random.default_rng(seed).integers(-4, 5, (2, 2, *shape)) / (
        2 if dtype.kind in "fc" else 1
    )
    x, y = (
        values[0] + 1j * values[1]
        if dtype.kind == "c"
        else values[0].astype(int if dtype.kind in "iu" else float)
    )
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    compare(expression, x.astype(dtype), y.astype(dtype), True, axis=axis, flag=flag)


def test_every_function_of_the_standard_is_here_with_its_keywords():
    extras = {"isin", "broadcast_shapes"}  # of a later version
    for ours, theirs in (xp, strict), (xp.fft, strict.fft):
        names = {name for name in theirs.__all__ if "strict" not in name.lower() and name[0] != "_"}
        for name in names - extras - {"Device", "ModuleType"}:
            own, wanted = getattr(ours, name), getattr(theirs, name)
            if inspect.isfunction(wanted):
                found = inspect.signature(own).parameters
                for keyword, parameter in inspect.signature(wanted).parameters.items():
                    assert (
                        parameter.kind < parameter.POSITIONAL_OR_KEYWORD
                        or parameter.kind == parameter.VAR_POSITIONAL
                        or keyword in found
                    ), (name, keyword)


@given(st.sampled_from(ANY), st.sampled_from(ANY), st.sampled_from([True, 1, 1.0, 1j]))
def test_promotion(a, b, number):
    assert xp.result_type(a, tensor([0], b), number) == np.result_type(a, b, number)
    assert xp.can_cast(tensor([0], a), b) == np.can_cast(a, b)
    try:
        expected = strict.result_type(getattr(strict, a), getattr(strict, b))
    except TypeError:
        assume(False)
    assert getattr(strict, xp.result_type(a, b).name) == expected


@pytest.mark.parametrize("name", ANY)
def test_kinds_and_limits(name):
    ours, theirs = getattr(xp, name), getattr(strict, name)
    kinds = [
        "bool",
        "signed integer",
        "unsigned integer",
        "integral",
        "real floating",
        "complex floating",
        "numeric",
    ]
    for kind in [*kinds, tuple(kinds[::4])]:
        assert xp.isdtype(ours, kind) == strict.isdtype(theirs, kind)
        assert (
            name in xp.__array_namespace_info__().dtypes(device=BROAD, kind=kind)
        ) == strict.isdtype(theirs, kind)
    if name != "bool":
        found, expected = (
            (xp.iinfo(ours), strict.iinfo(theirs))
            if name in INTEGERS
            else (xp.finfo(ours), strict.finfo(theirs))
        )
        assert found._asdict() | {"dtype": getattr(strict, found.dtype.name)} == vars(expected)


def test_inspection():
    info = xp.__array_namespace_info__()
    assert info.default_device() == xp.zeros(1).device in info.devices()
    assert info.default_dtypes()["real floating"] == xp.asarray(1.0).dtype
    assert info.default_dtypes()["indexing"] == xp.argmax(xp.ones(2)).dtype
    assert tensor(np.ones((1,) * info.capabilities()["max dimensions"], complex)).sum().item() == 1
    assert (kiln.finfo("bfloat16").eps, kiln.finfo("float8_e4m3fn").max) == (2**-7, 448)


def test_copy_says_what_is_shared():
    source, buffer = np.zeros(3), array.array("i", [0, 0, 0])
    shared = [
        xp.asarray(x, device="cpu", copy=copy) for x in (source, buffer) for copy in (None, False)
    ]
    copied = [
        xp.asarray(source, device="cpu", copy=True),
        xp.asarray(shared[0], copy=True),
        kiln.asarray(source),
    ]
    copied += [
        xp.asarray(source, dtype=xp.float32),
        xp.astype(shared[0], xp.float64),
        xp.asarray(source.astype(">f8")),
    ]
    source[0] = buffer[0] = 1
    assert [x[0].item() for x in shared + copied] == [1] * 4 + [0] * 6
    x = copied[0]
    assert xp.asarray(x) is xp.asarray(x, copy=False) is xp.astype(x, x.dtype, copy=False) is x
    assert xp.astype(x, xp.int8, device="interp").device == "interp"
    for data, options in ([1], {}), (source, {"dtype": xp.int8}), (x, {"device": "interp"}):
        with pytest.raises(ValueError, match="without a copy"):
            xp.asarray(data, copy=False, **options)


def test_the_special_cases_that_numpy_shares():
    assert_same(xp.eye(2, k=-(2**70), device=BROAD), np.zeros((2, 2)))
    assert_same(xp.tril(tensor(np.ones((2, 2))), k=2**70), np.ones((2, 2)))
    assert tensor(np.ones((2, 4, 3)))[tensor(np.ones((0, 4), bool))].numpy().shape == (0, 3)
    zeros = tensor([complex(-0.0, -0.0), complex(0, math.inf)])
    assert np.signbit(xp.sign(zeros[:1]).numpy().view(float)).tolist() == [False, False]
    assert np.signbit(xp.real(xp.tanh(zeros)).numpy()).tolist() == [True, False]


def test_arrays_become_constants_under_jit():
    scale = np.arange(3.0)
    function = kiln.jit(lambda x: x * xp.asarray(scale, device="cpu"))
    for _ in range(2):
        scale += 1
        assert_same(function(tensor(np.ones(3), device="cpu")), scale)


def test_where_the_namespace_and_kiln_differ():
    a, b = tensor([math.inf, 1, 7]), tensor([2, -math.inf, 2])
    assert_same(xp.floor_divide(a, b), [math.inf, -0.0, 3])
    assert_same(kiln.floor_divide(a, b), [math.nan, -1, 3])
    x = tensor([1, 5], "float32")
    assert (xp.clip(x, tensor([2.0])).dtype, kiln.clip(x, tensor([2.0])).dtype) == (
        xp.float32,
        xp.float64,
    )


@pytest.mark.parametrize(
    ("expression", "kind", "words"),
    [
        ("x.__array_namespace__(api_version='2020.1')", ValueError, "2024.12"),
        ("x.to_device('cpu', stream=1)", ValueError, "stream"),
        ("xp.broadcast_arrays(x, x.T)", ValueError, r"broadcast_arrays: .*\[2, 3\], \[3, 2\]"),
        ("xp.cumulative_sum(x)", ValueError, r"cumulative_sum: .*\[2, 3\] needs an axis"),
        ("xp.diff(x, n=-1)", ValueError, r"diff: .*\[2, 3\]"),
        ("xp.diff(x, axis=2)", IndexError, "diff: axis 2"),
        ("xp.meshgrid(x, indexing='yx')", ValueError, "indexing"),
        ("xp.nonzero(x[0, 0])", ValueError, "nonzero"),
        ("xp.finfo(xp.int8)", ValueError, "not a float"),
        ("xp.iinfo(x)", ValueError, "not an integer"),
        ("xp.isdtype(x.dtype, 'real')", ValueError, "the kinds are"),
    ],
)
def test_bad_input_is_named(expression, kind, words):
    with pytest.raises(kind, match=words):
        eval(expression, {"xp": xp, "x": tensor(np.ones((2, 3)))})
