"""Each gradient rule against PyTorch in float64, with the gradient of its gradient."""

import functools
import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kiln
from against_torch import check, normal, small_integers

check_twice = functools.partial(check, order=2)

UNARY = (
    "negative abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan"
    " asin acos atan sinh cosh tanh asinh acosh atanh erf floor ceil trunc round"
).split()
ACTIVATIONS = {
    name: (getattr(kiln, name), getattr(F, name))
    for name in "relu leaky_relu elu sigmoid silu softplus gelu".split()
} | {"gelu_tanh": (lambda x: kiln.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh"))}
BINARY = "add subtract multiply divide remainder fmod pow maximum minimum atan2 hypot".split()


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    ours, theirs = getattr(kiln, name), getattr(torch, name)
    check_twice(ours, theirs, np.linspace(0.1, 0.9, 5) + (name == "acosh"))
    check(ours, theirs, np.array([-2.0, -1, -0.5, 0, 0.5, 1, 2]))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_zero_and_where_an_exponential_overflows(name):
    check(*ACTIVATIONS[name], np.array([-1000.0, -30, -1, 0, 1, 19, 21, 1000]))
    check_twice(*ACTIVATIONS[name], normal(9))


@pytest.mark.parametrize("name", [*BINARY, "copysign", "logaddexp"])
def test_binary_with_broadcasts_ties_and_zeros(name):
    ours, theirs = getattr(kiln, name), getattr(torch, name)
    check_twice(ours, theirs, abs(normal(3, 1, 4)) + 0.1, normal(2, 1))
    values = np.array([-2.0, -1, 0, 1, 2, 3])
    divisors = values[values != 0] if name in ("remainder", "fmod", "atan2", "hypot") else values
    check(ours, theirs, values[:, None] + 0 * divisors, divisors + 0 * values[:, None])


def test_hypot_at_the_origin_is_a_kink_like_that_of_abs():
    zero = kiln.zeros((), device="interp")
    assert [g.item() for g in kiln.grad(kiln.hypot, (0, 1))(zero, zero.copy())] == [0, 0]


def _set(index):
    def write(x, value):
        x[index] = value
        return x * x

    return write


def _both(function):
    return function, function


def _named(name, *arguments, **options):
    return tuple(lambda x, m=m: getattr(m, name)(x, *arguments, **options) for m in (kiln, torch))


ROWS = [2, 0, 2, -1]
ON_ONE = {
    "floor_divide": (lambda x: x // 0.3 * x, lambda x: (x.detach() // 0.3) * x),
    "powers": _both(lambda x: x**0 + x**1 + x**2 + x**3 + 2**x),
    "clip": _named("clip", -1, 1),
    "where": tuple(lambda x, m=m: m.where(x > 0, x * x, -x) for m in (kiln, torch)),
    "sum": _named("sum", (0, 2)),
    "mean": _named("mean", 1),
    "prod": _named("prod", 1),
    "prod of all": (lambda x: x[:2, :2, :2].prod(),) * 2,
    "max": (lambda x: x.max((0, 2)), lambda x: x.amax((0, 2))),
    "min": (lambda x: x.min(), lambda x: x.min()),
    "var": _named("var", 1, correction=1),
    "cumsum": _named("cumsum", 1),
    "cumprod": _named("cumprod", 2),
    "softmax": _named("softmax", 1),
    "log_softmax": _named("log_softmax", -1),
    "logsumexp": _named("logsumexp", (0, 2)),
    "permute": _both(lambda x: x.permute(2, 0, 1).reshape(5, 12) ** 2),
    "slices": _both(lambda x: x[1:, ::3, 1::2] * x[:2, :2, 3:]),
    "overlapping slices": _both(lambda x: x[:, :3] * x[:, 1:] + x[:, 2:3] + x[0, 0, 0]),
    "split": (lambda x: x[..., :1] * x[..., 3:] + x[..., 1:2],) * 2,
    "empty slice": _both(lambda x: x[:, 2:2].sum() + x),
    "backwards": (lambda x: x[::-1, 3::-2], lambda x: x.flip(0, 1)[:, ::2]),
    "expand": _both(lambda x: x[:, None].expand(2, 3, 6, 4, 5)),
    "pad": (
        lambda x: kiln.pad(x, [(1, 0), (0, 2), (1, 1)]),
        lambda x: F.pad(x, (1, 1, 0, 2, 1, 0)),
    ),
    "concat": (lambda x: kiln.concat([x, x * x], 1), lambda x: torch.cat([x, x * x], 1)),
    "stack": (lambda x: kiln.stack([x, -x], 2), lambda x: torch.stack([x, -x], 2)),
    "roll": _named("roll", 2, 2),
    "repeat": (lambda x: kiln.repeat(x, 3, 1), lambda x: x.repeat_interleave(3, 1)),
    "tile": _named("tile", (2, 1, 2)),
    "tril": _named("tril", 1),
    "diagonal": _both(lambda x: x.diagonal(1, 1, 2)),
    "rows": _both(lambda x: x[ROWS] ** 2),
    "two indices": _both(lambda x: x[ROWS, :, [0, 1, 0, 4]] * x[:, ROWS].sum()),
    "mask": _both(lambda x: x[x > 0] ** 2),
    "take_along_axis": (
        lambda x: kiln.take_along_axis(x, kiln.argmax(x, 1, keepdims=True), 1),
        lambda x: x.gather(1, x.argmax(1, keepdim=True)),
    ),
    "sort": (
        lambda x: kiln.sort(x, 1, descending=True),
        lambda x: x.sort(dim=1, descending=True, stable=True)[0],
    ),
    "topk": (
        lambda x: kiln.topk(x, 2)[0],
        lambda x: x.sort(descending=True, stable=True)[0][..., :2],
    ),
    "reflected pad": (
        lambda x: kiln.pad(x, [None, None, (2, 1)], mode="reflect"),
        lambda x: F.pad(x, (2, 1), "reflect"),
    ),
    "rms_norm": (kiln.rms_norm, lambda x: F.rms_norm(x, [5], eps=1e-6)),
    "layer_norm": _named("layer_norm", (4, 5)),
    "stop_gradient": (lambda x: kiln.stop_gradient(x * x) * x, lambda x: (x * x).detach() * x),
}


@pytest.mark.parametrize("name", ON_ONE)
def test_at_random_values_and_at_ties_and_zeros(name):
    check_twice(*ON_ONE[name], normal(3, 4, 5))
    check_twice(*ON_ONE[name], small_integers(3, 4, 5))


def test_a_deviation_of_zero_and_masked_logits():
    check(*_named("std", 1, correction=1), np.array([[1.0, 1, 1], [0, 1, 3]]))
    logits = np.array([[0, -np.inf, 2], [-np.inf, -np.inf, 5], [1e4, -1e4, 0]])
    for name in "softmax", "log_softmax", "logsumexp":
        check(*_named(name, 1), logits)


def test_the_top_of_a_long_line():
    check(lambda x: kiln.topk(x, 3)[0], lambda x: x.topk(3)[0], normal(2, 70000), device="cpu")


def test_a_product_with_quantised_weights():
    w = kiln.quantize(kiln.Tensor(normal(4, 32), "float32", "interp"), "q8_0")
    exact = torch.tensor(w.numpy()).double()
    x = np.rint(normal(3, 32) * 20)
    x[:, 0] = 127  # so that rounding to int8 changes nothing
    check(lambda x: x @ w.T, lambda x: x @ exact.T, x, dtype="float32", tolerance=1e-5)


def test_bounds_of_a_clip_have_gradients():
    x, low = np.meshgrid(np.arange(-2.0, 3), np.arange(-2.0, 3))
    check(kiln.clip, torch.clamp, x, low / 2 - 1, np.full((5, 1), 1.0))


@pytest.mark.parametrize("index", [np.s_[1:, ::2], np.s_[1], np.s_[[2, 0]], np.s_[:, [3, 1], 2:4]])
def test_writes(index):
    x = normal(3, 4, 5)
    check_twice(_set(index), _set(index), x, normal(*x[index].shape))
    check_twice(_set(index), _set(index), x, normal(1))


def test_a_write_through_a_mask():
    def fill(x, value):
        x[x < 0] = value
        return x

    check(fill, fill, normal(3, 4), normal())


@pytest.mark.parametrize(
    "method,reduction", {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}.items()
)
@pytest.mark.parametrize("draw", [normal, small_integers])
def test_scatters_with_repeated_indices(method, reduction, draw):
    rows = np.array([1, 3, 1, 1, 0, 3, 1])
    spread = torch.tensor(rows)[:, None].expand(7, 6)
    check(
        lambda x, v: getattr(x.at[rows], method)(v),
        lambda x, v: x.scatter_reduce(0, spread, v, reduction),
        draw(5, 6),
        draw(7, 6),
        order=2 if draw is normal else 1,
    )


def test_of_repeated_writes_only_the_last_has_a_gradient():
    check(
        lambda x, v: x.at[np.array([1, 3, 1])].set(v),
        lambda x, v: x.index_put((torch.tensor([3, 1]),), v[1:]),
        normal(4, 2),
        normal(3, 2),
    )


@pytest.mark.parametrize(
    "equation,shapes",
    [
        ("ij,jk->ik", [(3, 4), (4, 5)]),
        ("bij,jk->kib", [(2, 3, 4), (4, 5)]),
        ("i,i->", [(6,), (6,)]),
        ("i,j->ij", [(3,), (4,)]),
        ("iij,jk->k", [(3, 3, 2), (2, 4)]),
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 1)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(equation, shapes):
    functions = (functools.partial(m.einsum, equation) for m in (kiln, torch))
    check_twice(*functions, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize(
    "shapes", [[(2, 1, 3, 4), (5, 4, 2)], [(4,), (4, 3)], [(3, 4), (4,)], [(1, 4), (4, 3)]]
)
def test_matmul(shapes):
    check_twice(kiln.matmul, torch.matmul, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("seed", range(60))
def test_any_strided_view(seed):
    dice = np.random.default_rng(seed)
    shape = dice.integers(1, 6, dice.integers(1, 5)).tolist()
    strides = dice.choice([0, 1, 1, 2, 3, 4, 6, 7, 12, 20], len(shape)).tolist()
    offset = int(dice.integers(4))
    size = offset + int(np.dot(np.array(shape) - 1, strides) + dice.integers(1, 4))
    places = torch.arange(size).as_strided(shape, strides, offset)
    check_twice(
        lambda x, w: (
            kiln.as_strided(x, shape, strides, offset) ** 3
            + (kiln.as_strided(x, shape, strides, offset)[::-1] * w).sum(-1, keepdims=True)
        ),
        lambda x, w: x[places] ** 3 + (x[places].flip(0) * w).sum(-1, keepdim=True),
        normal(size),
        normal(shape[-1]),
    )


WINDOWS = list(itertools.product([1, 2, 3, 4, 5], [1, 2, 3], [1, 2, 3], [0, 1, 3]))


@pytest.mark.parametrize("taps,stride,dilation,padding", WINDOWS)
def test_every_window_of_a_convolution(taps, stride, dilation, padding):
    functions = (
        lambda x, w, b, f=f: f(x, w, b, stride, padding, dilation) for f in (kiln.conv1d, F.conv1d)
    )
    check(*functions, normal(2, 2, 14), normal(3, 2, taps), normal(3))


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 1},
        {"stride": 2, "padding": (1, 2)},
        {"stride": (2, 3), "dilation": (3, 2), "padding": 2, "groups": 2},
        {"groups": 4, "stride": 4},
    ],
)
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_convolutions(name, options):
    weight = (4, 4 // options.get("groups", 1), 3, 4)
    functions = (functools.partial(getattr(m, name), **options) for m in (kiln, F))
    check_twice(*functions, normal(2, 4, 8, 7), normal(*weight), normal(4))


def test_a_convolution_whose_cotangent_is_a_constant():
    x, w = normal(1, 2, 6, 5), normal(3, 2, 3, 3)
    check(*(lambda x, w, m=m: m.conv2d(x, w, stride=2).sum() for m in (kiln, F)), x, w)


def test_a_convolution_as_a_matrix_of_windows():
    def ours(x, w):
        windows = kiln.windows(kiln.windows(kiln.pad(x, [None, None, (1, 1), (1, 1)]), 3, 2), 3, 3)
        columns = windows.permute(0, 2, 3, 1, 4, 5).reshape(2 * 5 * 6, 3 * 3 * 3)
        return (columns @ w.reshape(4, -1).T).reshape(2, 5, 6, 4).permute(0, 3, 1, 2)

    check_twice(
        ours, lambda x, w: F.conv2d(x, w, padding=1), normal(2, 3, 5, 6), normal(4, 3, 3, 3)
    )


@pytest.mark.parametrize("window", [(2,), (3, 2, 1), (3, 1, 1), ((2, 5), (1, 3), (1, 2)), (2, 3)])
@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_with_ties(name, window):
    functions = [lambda x, m=m: getattr(m, name)(x, *window) ** 2 for m in (kiln, F)]
    check_twice(*functions, small_integers(2, 2, 7, 9))


def test_norms_with_parameters():
    x, weight, bias = normal(3, 4, 2, 5), normal(2, 5), normal(2, 5, seed=1)
    check_twice(
        *(lambda x, w, b, m=m: m.layer_norm(x, (2, 5), w, b) for m in (kiln, F)), x, weight, bias
    )
    check_twice(kiln.rms_norm, lambda x, w: F.rms_norm(x, [5], w, 1e-6), x, weight[0])
    check_twice(
        *(lambda x, w, b, m=m: m.batch_norm(x, None, None, w, b, True) for m in (kiln, F)),
        x,
        normal(4),
        normal(4, seed=1),
    )
    mean, variance = normal(4, seed=2), abs(normal(4, seed=3))
    check(
        lambda x, w: kiln.batch_norm(x, mean, variance, w),
        lambda x, w: F.batch_norm(x, torch.tensor(mean), torch.tensor(variance), w),
        x,
        normal(4),
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_rotation(interleaved):
    def theirs(x):
        angles = torch.arange(3.0).double()[:, None] * 1e4 ** (-torch.arange(0, 8, 2).double() / 8)
        pairs = x.reshape(2, 3, 4, 2) if interleaved else x.reshape(2, 3, 2, 4).mT
        turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * (1j * angles).exp())
        return (turned if interleaved else turned.mT).reshape(2, 3, 8)

    check(lambda x: kiln.rotary(x, np.arange(3), interleaved=interleaved), theirs, normal(2, 3, 8))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(reduction, smoothing):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours, theirs = (functools.partial(m.cross_entropy, **options) for m in (kiln, F))
    labels = np.array([[1, -100, 4], [0, 0, 3]])
    given = torch.tensor(labels)
    check_twice(lambda x: ours(x, labels), lambda x: theirs(x.mT, given), 10 * normal(2, 3, 5))
    check(lambda x: ours(x, labels), lambda x: theirs(x, given), normal(2, 5, 3) + 1e6)
    check_twice(ours, theirs, normal(4, 5), abs(normal(4, 5, seed=1)))


def test_cross_entropy_beside_masked_logits():
    logits, labels = np.array([[0, -np.inf, 2], [-np.inf, -np.inf, 5]]), np.array([0, 2])
    check(
        lambda x: kiln.cross_entropy(x, labels),
        lambda x: F.cross_entropy(x, torch.tensor(labels)),
        logits,
    )


@pytest.mark.parametrize(
    "dtype,tolerance", [("float32", 2e-5), ("float16", 1e-2), ("bfloat16", 6e-2)]
)
def test_a_small_network_in_each_type(device, dtype, tolerance):
    if dtype != "float32" and device != "interp":
        dtype, tolerance = ("float16", 1e-2) if device == "cuda" else ("float32", 2e-5)

    def network(m):
        def run(x, w, table):
            y = m.avg_pool2d(m.gelu(m.conv2d(x, w, stride=2, padding=1)), 3, 2, 1)
            return m.log_softmax(m.layer_norm(y.reshape(4, 12), (12,)) @ table[ROWS].T, 1)

        return run

    arrays = normal(4, 2, 7, 7), normal(3, 2, 3, 3) / 3, normal(5, 12) / 3
    check(network(kiln), network(F), *arrays, device=device, dtype=dtype, tolerance=tolerance)
