"""How many kernels a program compiles. Each case runs in a new process with an empty cache."""

import inspect
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import kiln


def compiles(work):
    before = kiln.counters().compiles
    work()
    return kiln.counters().compiles - before


def fresh(tmp_path, device, function, *arguments):
    """What the function returns there."""
    name = inspect.getmodulename(__file__)
    code = f"import json, {name}; print(json.dumps({name}.{function.__name__}(*{arguments!r})))"
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    environment = {
        **os.environ,
        "KILN_CACHE": str(tmp_path),
        "KILN_DEVICE": device,
        "PYTHONPATH": path,
    }
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))


def mandelbrot(xp, steps):
    cr, ci = (
        xp.asarray(g, np.float64)
        for g in np.meshgrid(np.linspace(-2, 1, 60), np.linspace(-1, 1, 40))
    )
    zr, zi, count = xp.zeros_like(cr), xp.zeros_like(cr), xp.zeros(cr.shape, np.int32)
    for _ in range(steps):
        inside = zr * zr + zi * zi <= 4
        zr, zi = (
            xp.where(inside, zr * zr - zi * zi + cr, zr),
            xp.where(inside, 2 * zr * zi + ci, zi),
        )
        count = count + inside
    return count


def newton(xp, steps):
    a = x = xp.asarray(np.linspace(1, 9, 500))
    for i in range(steps):
        x = (x + a / x) / 2 + 1e-9 * (i + 3)
    return x


def heat(xp, steps):
    u = xp.asarray(np.random.default_rng(0).random((30, 40)))
    for _ in range(steps):
        p = xp.pad(u, 1)
        u = u + 0.1 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u)
    return u


def descent(xp, steps):
    x = xp.asarray(np.random.default_rng(0).random((50, 20)))
    w, speed = xp.zeros(20, np.float64), xp.zeros(20, np.float64)
    for _ in range(steps):
        speed = 0.9 * speed + x.T @ (x @ w - 1)
        w = w - 1e-3 * speed
    return w


def run_loop(name, steps):
    result = globals()[name](kiln, steps)
    count = compiles(result.realize)
    assert np.isclose(result.numpy(), globals()[name](np, steps)).mean() > 0.995
    return count


@pytest.mark.parametrize("steps", [100, 777])
@pytest.mark.parametrize(
    ("loop", "most"), [("mandelbrot", 5), ("newton", 5), ("heat", 5), ("descent", 10)]
)
def test_a_lazy_loop_reuses_its_kernels(tmp_path, loop, most, steps):
    assert 0 < fresh(tmp_path, "cpu", run_loop, loop, steps) <= most


def perceptron(weights, x):
    return kiln.softmax(kiln.gelu(x @ weights[0] + 1) @ weights[1].T).mean(0)


def encoder(weights, x):
    h = kiln.layer_norm(x)
    q, k, v = ((h @ w[:, :256]).reshape(-1, 4, 64).transpose(1, 0, 2) for w in weights[:3])
    scores = q @ k.mT / 8 + kiln.triu(
        kiln.full((len(x), len(x)), -1e9, kiln.float32, device=x.device), 1
    )
    x = x + (kiln.softmax(scores) @ v).transpose(1, 0, 2).reshape(-1, 256)
    return x + kiln.relu(kiln.layer_norm(x) @ weights[3]) @ (weights[4] * 0.5).T


def decoder(weights, x):
    positions = kiln.arange(len(x), device=x.device)
    q, k, v = (
        (kiln.rms_norm(x) @ w[:, :256]).reshape(-1, 4, 64).transpose(1, 0, 2) for w in weights[:3]
    )
    mixed = kiln.attention(kiln.rotary(q, positions), kiln.rotary(k, positions), v, causal=True)
    return (x + mixed.transpose(1, 0, 2).reshape(-1, 256))[-1] @ weights[3]


def convolutions(weights, x):
    filters = weights[0].reshape(-1)[: 256 * 256 * 3].reshape(256, 256, 3)
    y = kiln.relu(kiln.conv1d(x.T[None], filters, padding=1))
    return kiln.conv1d(y, filters, padding=1).max(-1)


def run_lengths(name, lengths):
    random = np.random.default_rng(0)
    weights = [kiln.Tensor(random.standard_normal((256, 1024), np.float32) / 16) for _ in range(5)]
    function = kiln.jit(lambda x: globals()[name](weights, x))
    inputs = [kiln.Tensor(random.standard_normal((n, 256), np.float32)) for n in lengths]
    results = [function(x) for x in inputs[:2]]
    kiln.reset_counters()
    results += [function(x) for x in inputs[2:]]
    counters = kiln.counters()
    weights = [w.to("interp") for w in weights]
    for i in (2, len(lengths) - 1):
        expected = globals()[name](weights, inputs[i].to("interp"))
        np.testing.assert_allclose(results[i].numpy(), expected.numpy(), rtol=2e-3, atol=2e-3)
    return counters.compiles


LENGTHS = {
    "growing": [*range(5, 37)],
    "after round ones": [16, 32, 3, *range(17, 290, 10), 9],
    "shrinking": [200, 150, *range(120, 2, -4)],
}


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("model", ["perceptron", "encoder", "decoder", "convolutions"])
@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_after_two_lengths_more_compile_little(tmp_path, present, name, model, lengths):
    present(name)
    assert fresh(tmp_path, name, run_lengths, model, LENGTHS[lengths]) <= 4


def project_more_tokens():
    """From some length on, the two products share much of their traffic. AMX starts at 32."""
    random = np.random.default_rng(0)
    weights = [
        kiln.quantize(kiln.Tensor(random.standard_normal((512, 2048), np.float32) / 45), format)
        for format in ("q4_k", "q8_0")
    ]
    function = kiln.jit(lambda x: [x @ w.T for w in weights])
    inputs = [random.standard_normal((n, 2048), np.float32) for n in (8, 12, 20, 30)]
    for x in inputs[:2]:
        function(kiln.Tensor(x))
    floats = [w.astype(kiln.float32).numpy() for w in weights]
    kiln.reset_counters()
    for x in inputs[2:]:
        for result, w in zip(function(kiln.Tensor(x)), floats, strict=True):
            np.testing.assert_allclose(result.numpy(), x @ w.T, atol=0.05)
    return kiln.counters().compiles


def test_quantised_products_of_more_tokens_compile_nothing(tmp_path):
    assert fresh(tmp_path, "cpu", project_more_tokens) == 0


def eager_after_capture():
    weight, x = kiln.randn(256, 512).realize(), kiln.randn(8, 256).realize()

    def eager():
        return [(x @ weight).numpy(), weight.sum(0).numpy(), weight[3].numpy()]

    before = eager()
    kiln.jit(lambda x: x @ weight)(x)
    kiln.reset_counters()
    for old, new in zip(before, eager(), strict=True):
        np.testing.assert_array_equal(old, new)
    return kiln.counters().compiles


def test_a_weight_that_a_capture_has_packed_costs_eager_work_no_compile(tmp_path):
    assert fresh(tmp_path, "cpu", eager_after_capture) == 0


def test_captures_share_what_they_make_of_weights(fast_device):
    # Weights this large outweigh the partial sums that a GPU with many units adds to each capture.
    packed, folded = (kiln.randn(2048, 2048, device=fast_device).realize() for _ in range(2))
    data = np.ones((2048, 2048), np.float32)
    function = kiln.jit(
        lambda x: x @ packed @ kiln.tanh(folded) @ kiln.Tensor(data, device=fast_device)
    )
    inputs = [kiln.ones((n, 2048), device=fast_device).realize() for n in range(6, 1, -1)]
    for x in inputs[:2]:
        function(x)
    kiln.reset_counters()
    for x in inputs[2:]:
        function(x)
    uploads = 3 * data.nbytes
    assert kiln.counters().bytes_allocated - uploads < data.nbytes
