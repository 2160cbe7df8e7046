"""Products and norms, against NumPy's."""

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, sample, tensor

MATRIX_ORDERS = ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]


def values(shape, dtype, seed=0):
    if np.dtype(dtype).kind != "c":
        return sample(shape, dtype, seed)
    return (sample(shape, "float64", seed) + 1j * sample(shape, "float64", seed + 5)).astype(dtype)


def check(expression, device=BROAD, **arrays):
    expected = np.asarray(eval(expression, {"xp": np, **arrays}))
    found = eval(
        expression, {"xp": kiln, **{name: tensor(x, device=device) for name, x in arrays.items()}}
    ).numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    noise = 30 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(
        found, expected, noise, noise * abs(expected).max(initial=0), err_msg=expression
    )


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex128"])
def test_products(dtype):
    a, b = values((4, 3, 3), dtype), values((3, 3), dtype, 1)
    for (
        expression
    ) in """vecdot(a,b) vecdot(a,b,axis=-2) vecdot(a[:,:1],b) vecdot(a[...,:0],b[:,:0]) cross(a,b)
        cross(a,b[:,:1],axis=-2) outer(a[0,0],b[1]) trace(a,offset=1) diagonal(a,offset=-1)
        matrix_power(a,0) matrix_power(a,1) matrix_power(a,6) matrix_power(b,5)""".split():
        check(f"xp.linalg.{expression}", a=a, b=b)


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
def test_vector_norms(dtype):
    a = values((3, 4, 5), dtype)
    a[0, 0] = 0
    for order in [0, 1, 2, 3, 0.5, -1, "xp.inf", "-xp.inf"]:
        for options in ["", "axis=-1", "axis=(2, 0), keepdims=True"]:
            with np.errstate(divide="ignore"):
                check(f"xp.linalg.vector_norm(a, ord={order}, {options})", a=a)
    for options in [
        "",
        "axis=1",
        "1, 2",
        "1, (2, 0), True",
        "'fro', (0, 1)",
        "'nuc', (2, 0), True",
    ]:
        check(f"xp.linalg.norm(a, {options})", a=a)
    check("xp.linalg.vector_norm(a[:, :0], axis=1)", a=a)


@pytest.mark.parametrize("order", MATRIX_ORDERS)
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3, 5), "float32"), ((6, 4), "complex128")])
def test_matrix_norms(order, shape, dtype):
    check(
        f"xp.linalg.matrix_norm(a, ord={order!r})".replace("inf", "xp.inf"), a=values(shape, dtype)
    )


@pytest.mark.parametrize("order", ["nuc", 2, -2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_singular_values_that_tie_vanish_or_are_huge(order, dtype):
    left, right = (np.linalg.qr(sample((4, 4), "float64", seed))[0] for seed in (0, 1))
    spectra = np.array(
        [
            [1, 1, 1, 1],
            [1, 1 - 1e-5, 1e-3, 1e-6],
            [5, 0, 0, 0],
            [0, 0, 0, 0],
            [1e30, 3e29, 2e29, 1e29],
        ]
    )
    found = kiln.linalg.matrix_norm(
        tensor(left * spectra[:, None] @ right, dtype), ord=order
    ).numpy()
    expected = {"nuc": spectra.sum(1), 2: spectra[:, 0], -2: spectra[:, -1]}[order]
    assert (abs(found - expected) <= 20 * np.finfo(dtype).eps * spectra[:, 0]).all(), found


def test_on_every_device_and_under_jit(device):
    check(
        "xp.linalg.vector_norm(xp.cross(a, b), axis=1) + xp.vecdot(a, b)",
        device,
        a=sample((9, 3)),
        b=sample(3),
    )


def test_the_spectral_norm_replays_and_shards():
    norm = kiln.jit(lambda x: kiln.linalg.norm(x, 2, (1, 2)))
    for seed in range(2):
        array = sample((2, 4, 3), seed=seed)
        for x in tensor(array), tensor(array).shard([f"{BROAD}:0", f"{BROAD}:1"], seed):
            np.testing.assert_allclose(norm(x).numpy(), np.linalg.norm(array, 2, (1, 2)), 1e-5)


@pytest.mark.parametrize(
    ("expression", "kind", "words"),
    [
        ("vecdot(x, x[:, :1])", ValueError, r"vecdot: .* \[2, 3\] and \[2, 1\]"),
        ("vecdot(x, x[0], axis=-2)", IndexError, "vecdot: axis -2"),
        ("cross(x, x, axis=0)", ValueError, r"cross: .*\[2, 3\].* 3 elements"),
        ("outer(x, x)", ValueError, r"outer: .*\[2, 3\]"),
        ("matrix_power(x, 2)", ValueError, r"matrix_power: .*\[2, 3\]"),
        ("matrix_power(x[:, :2], -1)", ValueError, "inverse"),
        ("matrix_norm(x[0])", ValueError, r"matrix_norm: .*\[3\]"),
        ("matrix_norm(x, ord=3)", ValueError, "order 3"),
        ("matrix_norm(x, ord='max')", ValueError, "'fro' or 'nuc'"),
        ("vector_norm(x[:0], ord=float('-inf'))", ValueError, r"empty axis of \[0, 3\]"),
        ("norm(x[0], 'fro')", ValueError, r"norm: \[3\]"),
    ],
)
def test_bad_input_is_named(expression, kind, words):
    with pytest.raises(kind, match=words):
        eval(expression, {**vars(kiln.linalg), "x": tensor(np.ones((2, 3)))})
