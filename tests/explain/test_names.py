"""Kernels are named for what they do, and know where they came from."""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import kiln


def ones(*shape, device="interp"):
    return kiln.Tensor(np.ones(shape, np.float32), device=device)


def here():
    return f"{__file__}:{inspect.stack()[1].lineno}"


CASES = {
    "conv3x3_bias_relu_8x6x6": lambda: kiln.conv2d(
        ones(1, 4, 8, 8), ones(8, 4, 3, 3), ones(8)
    ).relu(),
    "dwconv5x3_silu_4x4x6": lambda: kiln.silu(
        kiln.conv2d(ones(1, 4, 8, 8), ones(4, 1, 5, 3), groups=4)
    ),
    "maxpool3x3_4x3x3": lambda: kiln.max_pool2d(ones(1, 4, 8, 8), 3, 2),
    "matmul_bias_gelu_16x24": lambda: kiln.gelu(ones(16, 8) @ ones(8, 24) + ones(24)),
    "matmul_add_sigmoid_16x24": lambda: kiln.sigmoid(ones(16, 8) @ ones(8, 24) + ones(16, 24)),
    "matvec_16": lambda: ones(16, 40) @ ones(40),
    "attention_2x16x8": lambda: (
        kiln.softmax(ones(2, 16, 8) @ ones(2, 8, 32), axis=-1) @ ones(2, 32, 8)
    ),
    "softmax_4x50": lambda: kiln.softmax(ones(4, 50), axis=-1),
    "norm_4x50": lambda: kiln.layer_norm(ones(4, 50), 50),
    "argmax_4": lambda: ones(4, 50).argmax(1),
    "sum_sin_4": lambda: kiln.sin(ones(4, 50).sum(1)),
    "cumsum_50": lambda: ones(50).cumsum(0),
    "mul_exp_tanh_5": lambda: kiln.tanh(kiln.exp(ones(5) * ones(5) + ones(5)) - ones(5)),
    "cast_5": lambda: ones(5).astype("float16"),
    "gather_2x3": lambda: ones(5, 3)[np.array([4, 0])],
}


@pytest.mark.parametrize("name", CASES)
def test_a_name_says_what_the_kernel_does(name):
    assert kiln.profile(CASES[name]().realize)[-1].name == name


def test_the_same_work_on_two_lines_has_two_origins(device):
    x, lines = ones(8, device=device), []
    (x + x).realize()

    def twice():
        lines.append(((x + x).realize(), here()))
        lines.append(((x + x).realize(), here()))

    assert [launch.origin for launch in kiln.profile(twice)] == [line for _, line in lines]


def test_a_capture_keeps_the_line_of_its_product_and_of_that_gradient():
    lines = []

    def loss(w, x):
        y, line = x @ w, here()
        lines.append(line)
        return kiln.sin(y).sum()

    step, arguments = kiln.jit(kiln.grad(loss)), (ones(8, 24), ones(16, 8))
    step(*arguments)
    products = [r for r in kiln.profile(lambda: step(*arguments)) if r.name.startswith("matmul")]
    assert [product.origin for product in products] == lines * 2


def test_debug_lines_timelines_and_a_drivers_tools_have_the_name(tmp_path):
    script = tmp_path / 'é"<b>.py'
    script.write_text("import kiln\nx = kiln.Tensor([1.0, 2.0])\nkiln.exp(x).relu().realize()\n")
    trace = tmp_path / "trace.json"
    settings = {"KILN_DEBUG": "2", "KILN_TRACE": str(trace), "KILN_DEVICE": "opencl"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    printed = subprocess.run(
        [sys.executable, script], env=os.environ | settings, capture_output=True, text=True
    ).stderr
    assert re.search(rf"exp_relu_2 .* {re.escape(str(script))}:3\n", printed)
    assert re.search(r"#define kiln_main exp_relu_[0-9a-f]{6}\n", printed)
    (event,) = (e for e in json.loads(trace.read_text())["traceEvents"] if e["cat"] == "kernel")
    assert (event["name"], event["args"]["origin"]) == ("exp_relu_2", f"{script}:3")


def test_in_mixed_precision_attention_still_joins_its_heads_as_it_stores():
    """Or the next product would read its operand with several strides."""
    arrays = np.random.default_rng(0).standard_normal((3, 2, 4, 32, 16), np.float32)
    q, k, v = (kiln.Tensor(a, device="interp") for a in arrays)
    w = ones(64, 64)

    def layer():
        heads = kiln.softmax(q @ k.mT / 4, axis=-1) @ v
        return heads.permute(0, 2, 1, 3).reshape(2, 32, 64) @ w

    with kiln.autocast("float16"):
        result = layer()
    assert "attention_2x32x64" in [launch.name for launch in kiln.profile(result.realize)]
    np.testing.assert_allclose(result.numpy(), layer().numpy(), atol=0.05)
