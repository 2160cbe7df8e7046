"""The transforms: how they nest, what they compose with, and what they refuse."""

import ctypes
import dataclasses
import gc
import subprocess
import threading
import weakref

import numpy as np
import onnx
import pytest
import torch

import kiln
from against_torch import check, normal

MESH = ["interp:1", "interp:2", "interp:3"]


def tensor(*shape, seed=0, device="interp"):
    return kiln.Tensor(normal(*shape, seed=seed), device=device)


def assert_equal(actual, expected):
    np.testing.assert_allclose(actual.numpy(), np.asarray(expected), 1e-12, 1e-12)


@dataclasses.dataclass
class Affine:
    weight: kiln.Tensor
    bias: kiln.Tensor
    name: str = "affine"


def test_arguments_and_gradients_nest():
    w, b, x = tensor(3, 2), tensor(2), tensor(4, 3)

    def loss(parameters, scale, batch):
        layer = parameters["layers"][0]
        return scale * (batch @ layer.weight + layer.bias).sum(), {"rows": batch * 2}

    parameters = {"layers": [Affine(w, b)], "unused": (x, None)}
    (value, aux), (g, by_scale) = kiln.value_and_grad(loss, (0, 1), True)(parameters, 2.0, x)
    assert_equal(g["layers"][0].weight, 2 * np.outer(x.numpy().sum(0), [1, 1]))
    assert_equal(g["layers"][0].bias, [8, 8])
    assert_equal(g["unused"][0], np.zeros((4, 3)))
    assert (g["layers"][0].name, g["unused"][1]) == ("affine", None)
    assert_equal(by_scale, value / 2)
    assert_equal(aux["rows"], x * 2)


def test_only_the_argument_is_differentiated_and_not_other_names_for_it():
    x = tensor(3)
    assert_equal(kiln.grad(lambda a: (a * x).sum())(x), x)
    by_a, by_b = kiln.grad(lambda a, b: (a * a * b).sum(), (0, 1))(x, x)
    assert_equal(by_a, 2 * x * x)
    assert_equal(by_b, x * x)


def test_third_derivatives_and_inner_functions_of_outer_arguments():
    x = kiln.Tensor(0.7, device="interp")
    assert_equal(kiln.grad(kiln.grad(kiln.grad(kiln.sin)))(x), -np.cos(0.7))
    assert_equal(kiln.grad(lambda a: a * kiln.grad(lambda b: a + b)(a))(x), 1)
    assert_equal(kiln.grad(lambda a: kiln.grad(lambda b: a * b * b)(a))(x), 4 * 0.7)


def test_an_input_of_equal_values_has_different_second_derivatives():
    x, w = tensor(2, 3), kiln.ones((3, 2), device="interp")
    scale = tensor(2, 3, seed=1)
    g = kiln.grad(lambda w: (kiln.grad(lambda x: (x @ w).sum())(x) * scale).sum())(w)
    assert_equal(g, np.outer(scale.numpy().sum(0), [1, 1]))


def test_a_pullback_takes_nested_cotangents_many_times_and_ignores_later_writes():
    x, w = tensor(3), tensor(3, seed=1)
    before = w.numpy()
    result, pull_back = kiln.vjp(lambda x: {"a": x * w, "b": (x.sum(), x.argmax())}, x)
    assert_equal(result["a"], x * w)
    w[1:] = 0
    assert_equal(pull_back({"b": (2.0, None), "a": np.ones(3)})[0], before + 2)
    assert_equal(kiln.jit(pull_back)({"a": x, "b": None})[0], before * x.numpy())


def test_a_write_to_an_argument_reaches_the_caller():
    def clear_first(x):
        x[0] = 0
        return (x * x).sum()

    x = kiln.Tensor([1.0, 2.0], device="interp")
    assert_equal(kiln.grad(clear_first)(x), [0, 4])
    assert_equal(x, [0, 2])


def test_it_composes_with_jit_either_way(device):
    calls = []

    def loss(w, x):
        calls.append(1)
        return kiln.tanh(x @ w).sum()

    inside, outside = kiln.jit(kiln.grad(loss)), kiln.grad(kiln.jit(loss))
    for function, seed in (inside, 0), (inside, 1), (outside, 0):
        w, x = (normal(*shape, seed=seed).astype(np.float32) for shape in ((3, 2), (4, 3)))
        g = function(kiln.Tensor(w, device=device), kiln.Tensor(x, device=device))
        np.testing.assert_allclose(g.numpy(), x.T @ (1 - np.tanh(x @ w) ** 2), atol=1e-5)
    assert len(calls) == 2


def test_a_gradient_can_be_exported(tmp_path, present):
    w = tensor(3, 2, device=present("cpu"))
    kiln.export(kiln.grad(lambda w: (w * w.sum()).sum()), (w,), tmp_path, name="slope")
    library = tmp_path / "slope.so"
    subprocess.run(["cc", "-shared", "-fPIC", tmp_path / "slope.c", "-o", library], check=True)
    given, result = w.numpy(), np.zeros((3, 2))
    room = np.zeros(4096, np.uint8)
    pointers = (ctypes.c_void_p(a.ctypes.data) for a in (given, result))
    assert (
        ctypes.CDLL(library).slope_run(
            *pointers, None, ctypes.c_void_p(room.ctypes.data + -room.ctypes.data % 64)
        )
        == 0
    )
    np.testing.assert_allclose(result, np.full((3, 2), 2 * given.sum()))


@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, 0), (1, 0, None), (0, 0, 1)])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_gradient_is_sharded_as_its_argument_is(axes, is_captured):
    def loss(x, up, down):
        return kiln.logsumexp(kiln.layer_norm(kiln.relu(x @ up)) @ down[[1, 1, 0, 3]], 1).mean()

    plain = tensor(5, 6), tensor(6, 4), tensor(4, 7)
    sharded = [x.shard(MESH, axis) for x, axis in zip(plain, axes, strict=True)]
    function = kiln.grad(loss, (0, 1, 2))
    gradients = (kiln.jit(function) if is_captured else function)(*sharded)
    for actual, expected, x in zip(gradients, function(*plain), sharded, strict=True):
        assert (actual.device, actual.shard_axis) == (x.device, x.shard_axis)
        assert_equal(actual, expected)


def test_moves_between_devices_and_shards_have_gradients():
    def ours(x):
        cut = x.shard(MESH, 0)
        again = kiln.from_shards(
            [part * (i + 2) for i, part in enumerate(cut.shards)], MESH, x.shape, 0
        )
        same = kiln.stop_gradient(x.shard(MESH)).to("interp")
        return (again * again).to("interp") + x.shard(MESH).shards[1].to("interp") * same * x

    scale = torch.tensor([2.0, 2, 3, 4])[:, None]
    check(ours, lambda x: (x * scale) ** 2 + x * x.detach() * x, normal(4, 2), order=2)


def test_a_checkpoint_gives_the_same_gradient_with_the_same_random_numbers():
    w, calls = tensor(4, 4), []

    def loss(x, w, wrap):
        def block(x):
            calls.append(1)
            hidden = kiln.dropout(kiln.gelu(kiln.layer_norm(x) @ w), 0.5)
            return x + hidden * kiln.stop_gradient(x), kiln.max_pool1d(x, 2)

        kiln.seed(1)
        x, _ = wrap(block)(x)
        x, pooled = wrap(lambda x: wrap(block)(x * x))(x)
        return x.sum() + pooled.sum()

    function = kiln.grad(loss, (0, 1))
    expected = function(tensor(3, 4), w, lambda f: f)
    for actual, wanted in zip(function(tensor(3, 4), w, kiln.checkpoint), expected, strict=True):
        assert_equal(actual, wanted)
    assert len(calls) == 4
    check(kiln.checkpoint(lambda x: kiln.relu(x) ** 3), lambda x: x.relu() ** 3, normal(5), order=2)


CUBE = """void cube(double *x, double *y, int n) {
    int i[16] = 0 ... 16;
    double v[16] = *?(i < n)(x + i);
    *?(i < n)(y + i) = v * v * v;
}"""
CUBE_BACKWARD = """void cube_backward(double *g, double *x, double *y, int n) {
    int i[16] = 0 ... 16;
    double v[16] = *?(i < n)(x + i);
    *?(i < n)(y + i) = 3 * v * v * *?(i < n)(g + i);
}"""


def launched(source, *inputs):
    result = kiln.zeros_like(inputs[0])
    kiln.Kernel(source)(*inputs, result, result.size, grid=1)
    return result


@pytest.mark.parametrize("wrap", [lambda f: f, kiln.jit])
def test_a_kernel_can_be_the_gradient_of_another(wrap):
    cube = kiln.custom_vjp(lambda x: launched(CUBE, x), lambda x, g: launched(CUBE_BACKWARD, g, *x))
    x = tensor(5)
    g = wrap(kiln.grad(lambda x: kiln.sin(cube(2 * x)).sum()))(x)
    assert_equal(g, kiln.cos(8 * x**3) * 24 * x**2)


def test_a_custom_gradient_may_nest_use_the_result_and_close_over_an_argument():
    def backward(arguments, cotangent, result):
        return {"x": 10 * cotangent[0] * result[0], "y": None}, None

    def loss(x, w):
        f = kiln.custom_vjp(lambda p, n: (kiln.exp(p["x"]) * w, p["y"] * n), backward)
        return sum(y.sum() for y in f({"x": x, "y": x}, 3))

    x, w = tensor(3), tensor(3, seed=1)
    by_x, by_w = kiln.grad(loss, (0, 1))(x, w)
    assert_equal(by_x, 10 * kiln.exp(x) * w)
    assert_equal(by_w, kiln.exp(x))


def test_a_backward_function_is_released_and_its_exception_passed_on():
    def backward(arguments, cotangent):
        raise KeyError("mine")

    alive = weakref.ref(backward)
    with pytest.raises(KeyError, match="mine"):
        kiln.grad(kiln.custom_vjp(kiln.sum, backward))(tensor(3))
    del backward
    gc.collect()
    assert alive() is None


def test_an_onnx_model_is_differentiated_by_its_inputs(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    model (double[N, 2] x) => (double[N, 2] y) <double[2, 2] w = {1, 2, -3, 4}> {
        h = MatMul(x, w)
        s = Softmax(h)
        y = Mul(s, x)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model = kiln.load_onnx(tmp_path / "model.onnx", device="interp")
    model(x=tensor(3, 2))
    w = torch.tensor([[1.0, 2], [-3, 4]]).double()
    check(lambda x: model(x=x)["y"], lambda x: (x @ w).softmax(1) * x, normal(3, 2))


def _line_of(text):
    with open(__file__) as source:
        return next(n for n, line in enumerate(source, 1) if text in line)


@pytest.mark.parametrize("wrap", [lambda f: f, kiln.jit])
@pytest.mark.parametrize(
    "function,error,message",
    [
        (
            lambda x: x * 2,
            kiln.ShapeError,
            r"grad: the result must be a scalar, not of shape \[3\]",
        ),
        (lambda x: x.argmax(), kiln.DTypeError, "grad: the result must be a float, not int64"),
        (lambda x: 1.0, kiln.DTypeError, "grad: expected a tensor for the result, not float"),
        (lambda x: x.sum() * float(x[0]), kiln.ArgumentError, "float: at .*test_transforms.py:"),
        (lambda x: x.sum() if x[0] > 0 else 0, kiln.ArgumentError, "bool: at .*kiln.where"),
        (lambda x: x.sum() * x.numpy()[0], kiln.ArgumentError, "numpy: at "),
        (lambda x: x.sum() * np.asarray(x)[0], kiln.ArgumentError, "array: at "),
        (lambda x: kiln.from_dlpack(np.from_dlpack(x)).sum(), kiln.Error, "grad: .* cannot read"),
        (
            lambda x: launched(CUBE, x).sum(),
            kiln.ArgumentError,
            f"kernel cube, launched at .*py:{_line_of('kiln.Kernel(source)')}, has no gradient",
        ),
        (
            lambda x: (x.view(kiln.int64) >> 1).view(kiln.float64).sum(),
            kiln.ArgumentError,
            "grad: bitcast has no gradient",
        ),
        (
            lambda x: kiln.custom_vjp(kiln.sum, lambda x, g: g)(x),
            kiln.ShapeError,
            r"custom_vjp: input 0 has shape \[3\], but its gradient has \[\]",
        ),
    ],
)
def test_what_has_no_gradient_is_refused_by_name(function, error, message, wrap):
    x = tensor(3)
    with pytest.raises(error, match=message):
        wrap(kiln.grad(function))(x)
    assert_equal(kiln.grad(lambda x: launched(CUBE, kiln.stop_gradient(x)) @ x)(x), x**3)


@pytest.mark.parametrize("argument", [3, np.arange(3), {"w": 1.0, "ids": np.ones(2, bool)}])
def test_an_integer_argument_is_refused(argument):
    with pytest.raises(kiln.DTypeError, match=r"grad: argument 0(.ids)? is of (int64|bool)"):
        kiln.grad(kiln.sum)(argument)


def test_two_threads_cannot_differentiate_one_module_at_once():
    layer, errors = kiln.nn.Linear(2, 2, device="interp"), []

    def other():
        with pytest.raises(kiln.ArgumentError, match="another thread") as caught:
            kiln.grad(lambda layer: layer.bias.sum())(layer)
        errors.append(caught)

    def loss(layer):
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        return layer.bias.sum()

    assert_equal(kiln.grad(loss)(layer).bias, [1, 1])
    assert errors
