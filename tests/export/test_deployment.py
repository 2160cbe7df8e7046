"""Exported functions with folded weights, threads, several CPUs and several sizes."""

import ctypes
import platform
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from standalone import STRICT, Exported, pointer, run

import kiln


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def cpu(array):
    return kiln.Tensor(array, device="cpu")


def error_text(exported, name, result):
    function = getattr(exported.library, f"{name}_error")
    function.restype = ctypes.c_char_p
    return function(result).decode()


@pytest.mark.parametrize(
    ("home", "target"), [("cpu", None), ("interp", "generic"), ("cuda", "cpu")]
)
def test_what_rests_on_weights_alone_is_computed_at_export(home, target, present, tmp_path):
    a, b, x = draw(64, 500), draw(500, 64), draw(5, 64)
    *weights, example = (kiln.Tensor(array, device=present(home)) for array in (a, b, x))

    def layer(x):
        return x @ kiln.tanh(weights[0] @ weights[1] / 30), weights[0].sum(1)

    kiln.export(layer, [example], tmp_path, target=target)
    exported, y, sums = Exported(tmp_path, "layer"), 0 * x, np.zeros(64, np.float32)
    assert exported(x, y, sums) == 0
    assert_allclose(y, x @ np.tanh(a @ b / 30), atol=1e-4)
    assert_allclose(sums, a.sum(1), atol=1e-4)
    assert len(exported.weights) < a.nbytes + b.nbytes / 4


def test_an_example_may_be_given_twice_and_be_a_weight(tmp_path):
    w, x, y, found = draw(4, 64, 64)
    weight = cpu(w)
    kiln.export(lambda x, y: x @ weight - y, (weight, weight), tmp_path, name="layer")
    assert Exported(tmp_path, "layer")(x, y, found) == 0
    assert_allclose(found, x @ w - y, atol=1e-4)


def test_quantised_products_are_those_of_the_library(tmp_path):
    q, x = kiln.quantize(cpu(draw(64, 256)), "q4_0"), draw(9, 256)
    layer = kiln.jit(lambda x: x @ q.T)
    kiln.export(layer, [cpu(x)], tmp_path, name="layer")
    exported, found = Exported(tmp_path, "layer"), np.zeros((9, 64), np.float32)
    assert exported(x, found) == 0
    assert_allclose(found, layer(cpu(x)).numpy(), atol=1e-4)
    assert len(exported.weights) < 64 * 256 * 0.6


def test_weights_of_another_training_run_are_refused(tmp_path):
    for folder, value in ("a", 3), ("b", 4):
        w = cpu(np.full(64, value, np.float32))
        kiln.export(lambda x, w=w: x * w, [cpu(draw(64))], tmp_path / folder, name="layer")
    assert (tmp_path / "b" / "layer.weights").read_bytes().startswith(b"KILNWTS1")
    shutil.copy(tmp_path / "b" / "layer.weights", tmp_path / "a")
    exported = Exported(tmp_path / "a", "layer")
    assert exported(draw(64), draw(64)) == -1
    assert "weights are not those of this export" in error_text(exported, "layer", -1)


def test_weights_of_format_1_have_todays_layout_and_belong_to_their_own_source(tmp_path):
    """The fixture is from release f847ccb, for this same function."""
    released = Path(__file__).with_name("scale-v1.weights").read_bytes()
    w = cpu(np.arange(16, dtype=np.float32))
    kiln.export(lambda x: x * w, [cpu(draw(16))], tmp_path, name="scale")
    written, stamp_end = (tmp_path / "scale.weights").read_bytes(), 16
    assert (written[:8], written[stamp_end:]) == (released[:8], released[stamp_end:])
    (tmp_path / "scale.weights").write_bytes(released)
    assert Exported(tmp_path, "scale")(draw(16), draw(16)) == -1


TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, ctypes.c_void_p, TASK, ctypes.c_void_p, ctypes.c_int)


class Threads(ctypes.Structure):
    _fields_: ClassVar = [
        ("run", PARALLEL_FOR),
        ("context", ctypes.c_void_p),
        ("count", ctypes.c_int),
    ]


def test_any_parallel_for_gives_the_same_bits(tmp_path):
    w, x = cpu(draw(256, 256) / 16), draw(200, 256)
    kiln.export(lambda x: kiln.tanh(x @ w) @ w, [cpu(x)], tmp_path, name="net", threads=4)
    exported, alone = Exported(tmp_path, "net", options=["-pthread"]), 0 * x
    assert exported(x, alone) == 0
    assert_allclose(alone, np.tanh(x @ w.numpy()) @ w.numpy(), atol=1e-4)
    per_thread = int(re.search(r"- 1\) \* (\d+)", exported.header)[1])

    def check(threads, count):
        memory = np.full(exported.workspace_bytes + (count - 1) * per_thread + 65, 255, np.uint8)
        found = 0 * x
        arrays = x, found, exported.weights, memory[1:]
        assert exported.library.net_run_parallel(*map(pointer, arrays), threads) == 0
        assert_array_equal(found, alone)
        assert (memory[-64:] == 255).all()

    counts = []

    def backwards(_, task, argument, tasks):
        counts.append(tasks)
        for i in reversed(range(tasks)):
            task(argument, i)

    check(ctypes.byref(Threads(PARALLEL_FOR(backwards), None, 3)), 3)
    assert counts == [3, 3]
    exported.library.net_threads_start.restype = ctypes.c_void_p
    assert exported.library.net_threads_start(0) is None
    for count in 1, 2, 7:
        pool = ctypes.c_void_p(exported.library.net_threads_start(count))
        with ThreadPoolExecutor(2) as callers:
            list(callers.map(check, [pool] * 20, [count] * 20))
        exported.library.net_threads_stop(pool)


@pytest.mark.parametrize("compiler", ["clang", "nvcc"])
def test_sizes_share_their_weights(compiler, present, tmp_path):
    device = present("cuda" if compiler == "nvcc" else "cpu")
    w = kiln.Tensor(draw(128, 128), device=device)
    sizes = [(1, 8), (1, 40), (3, 8)]
    first, *others = [
        [kiln.Tensor(draw(*shape), device=device) for shape in [(b, t, 128), (b, t)]]
        for b, t in sizes
    ]

    def layer(x, mask):
        return (x @ w * mask[..., None]).reshape(-1, 128)

    kiln.export(layer, first, tmp_path, also=others)
    exported = Exported(tmp_path, "layer", compiler)
    assert len(exported.weights) == 64 + w.nbytes
    assert "[size_0, size_1, 128]" in exported.header
    assert "[8|40|24, 128]" in exported.header
    for b, t in [*sizes, (3, 40)]:
        x, mask, found = draw(b, t, 128), draw(b, t), np.zeros((b * t, 128), np.float32)
        result = exported(x, mask, found, ctypes.c_int64(b), ctypes.c_int64(t))
        assert result == (0 if (b, t) in sizes else -5)
        wanted = (x @ w.numpy() * mask[..., None]).reshape(-1, 128)
        assert_allclose(found, wanted * (result == 0), atol=1e-3)
    assert "not exported, only (1, 8), (1, 40), (3, 8)" in error_text(exported, "layer", -5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"also": [[(4, 1)]]}, r"input 0 is float32 \[4\] at one size and float32 \[4, 1\]"),
        ({"also": [[(4,)]]}, "same shapes"),
        ({"also": [[(5,), (5,)]]}, "1 inputs and 1 outputs at one size, and 2 and 1"),
        ({"target": ["avx2", "sm_80"]}, "only CPUs"),
        ({"target": "avx2,"}, "unknown target"),
        ({"threads": -1}, "threads must be from 1"),
    ],
)
def test_options_that_disagree_are_named(options, message, tmp_path):
    also = [[cpu(draw(*shape)) for shape in each] for each in options.get("also", [])]
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.export(lambda *x: sum(x), [cpu(draw(4))], tmp_path, **options | {"also": also})
    assert not list(tmp_path.iterdir())


MAIN = """
#include "net.h"
#include <stdio.h>
#include <stdlib.h>

static void *load(const char *path, size_t bytes) {
    void *memory = malloc(bytes);
    return fread(memory, bytes, 1, fopen(path, "rb")) ? memory : NULL;
}

int main(void) {
    static float y[ROWS * 64];
    kiln_threads *threads = net_threads_start(3);
    int result = net_run_parallel(load("x", sizeof y * 4), y, ROWS,
                                  load("net.weights", NET_WEIGHTS_BYTES),
                                  malloc(NET_WORKSPACE_BYTES_FOR(3)), threads);
    net_threads_stop(threads);
    return result || !fwrite(y, sizeof y, 1, fopen("y", "wb"));
}"""


def test_one_source_is_right_on_every_cpu(program, tmp_path):
    tools = "qemu-x86_64", "qemu-aarch64", "aarch64-linux-gnu-gcc"
    if platform.machine() != "x86_64" or not all(map(shutil.which, tools)):
        pytest.skip("needs x86-64, qemu-user and a compiler for Arm")
    w, x = draw(256, 64) / 16, draw(40, 256)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> net (float[rows, 256] x) => (float[rows, 64] y)'
        "{ product = MatMul(x, w) y = Relu(product) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "net.onnx")
    program("export", "net.onnx", "--target=all", "--axis=rows=2,40", "--threads=3")
    assert (tmp_path / "net.weights").stat().st_size == 64 + w.nbytes
    x.tofile(tmp_path / "x")
    (tmp_path / "main.c").write_text(MAIN)
    options = *STRICT, "-pthread", "-static", "-DROWS=40", *tmp_path.glob("*.c"), "-lm", "-o"
    run("gcc", *options, "x86", cwd=tmp_path)
    run("aarch64-linux-gnu-gcc", *options, "arm", cwd=tmp_path)
    older = [["qemu-x86_64", "-cpu", name, "x86"] for name in ("Haswell", "qemu64")]
    for command in ["./x86"], *older, ["qemu-aarch64", "arm"]:
        run(*command, cwd=tmp_path)
        found = np.fromfile(tmp_path / "y", np.float32).reshape(40, 64)
        assert_allclose(found, np.maximum(x @ w, 0), atol=1e-5, err_msg=str(command))
        (tmp_path / "y").unlink()
