"""Tile kernels as TensorFlow ops, against NumPy. test_tensorflow.py runs these."""

import sys

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from op_kernels import ACCUMULATE, LINE, SCALED_EXP, SCALED_EXP_GRADIENT, SPLIT_K, TILES
from standalone import run

import kiln
from bench.environment import ROOT

ORIGINAL = ROOT.parent / "shared" / "originals" / "matmul_2019.tc"


@pytest.fixture(scope="module")
def accumulate():
    return kiln.tensorflow.op(ACCUMULATE, outputs=[1], grid=LINE)


@pytest.mark.skipif(not ORIGINAL.exists(), reason="no originals beside the checkout")
def test_the_matmul_of_2019():
    grid = "(M + #TM - 1)/#TM, (N + #TN - 1)/#TN, 1"
    matmul = kiln.tensorflow.op(ORIGINAL.read_text(), outputs=[2], grid=grid)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.float16)] * 2)
    def dot(a, b):
        m, k, n = tf.shape(a)[0], tf.shape(a)[1], tf.shape(b)[0]
        return matmul(a, b, kiln.tensorflow.empty([m, n], tf.float16), m, n, k, m, k, m)

    a, b = np.random.default_rng(0).random((2, 128, 128)).astype(np.float16)
    assert_allclose(dot(a, b), (a.T.astype(float) @ b).T, rtol=1e-3)


def test_it_is_a_registered_op_with_shape_inference(accumulate):
    function = tf.function(lambda x: accumulate(x, x, tf.size(x)))
    graph = function.get_concrete_function(tf.TensorSpec([None, 3])).graph
    (node,) = [op for op in graph.get_operations() if op.type.startswith("Kiln_accumulate")]
    assert node.outputs[0].shape.as_list() == [None, 3]


def test_it_has_a_kernel_for_each_device_that_tensorflow_sees(accumulate):
    for device in tf.config.list_logical_devices():
        with tf.device(device.name):
            found = accumulate(tf.range(1000.0), tf.ones(1000), 1000)
        assert found.backing_device.endswith(device.name)
        assert_array_equal(found, np.arange(1000) + 1)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_nothing_that_others_can_see_changes(accumulate, wrap):
    variable, constant = tf.Variable(tf.ones(100)), tf.fill([100], 2.0)

    @wrap
    def step():
        shared = variable * 3
        sums = [
            accumulate(shared, start, 100) for start in (variable, constant, shared, shared + 1)
        ]
        return tf.stack([*sums, shared, variable, constant])[:, 99]

    for _ in range(2):
        assert_array_equal(step(), [4, 5, 6, 7, 3, 1, 2])


def test_memory_that_is_written_and_not_returned_is_private():
    op = kiln.tensorflow.op(SPLIT_K, outputs=[2], grid=f"{TILES}, 3")
    a, b = np.random.default_rng(0).random((2, 70, 70), np.float32)
    found = op(
        a, b, kiln.tensorflow.empty((70, 70), kiln.float32), tf.zeros(18, tf.int32), 70, 70, 70
    )
    assert_allclose(found, a @ b, rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_gradients(wrap):
    op = kiln.tensorflow.op(SCALED_EXP, [2], LINE, gradient=SCALED_EXP_GRADIENT)
    x, w = np.random.default_rng(0).random((2, 100), np.float32)

    @wrap
    def gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            loss = 3 * op(x, w, kiln.tensorflow.empty(x.shape, x.dtype), 0.5, 100)
        return tape.gradient(loss, [x, w])

    found = gradients(tf.constant(x), tf.constant(w))
    assert_allclose(found, [1.5 * np.exp(x / 2) * w, 3 * np.exp(x / 2)], rtol=1e-5)


def test_a_saved_model_runs_without_kiln(accumulate, program, tmp_path):
    model = tf.Module()
    model.double = tf.function(lambda x: accumulate(x, x, tf.size(x)), [tf.TensorSpec([None])])
    tf.saved_model.save(model, "model")
    (tmp_path / "add.tc").write_text(ACCUMULATE)
    program("export", "add.tc", "--to=tensorflow", "--outputs=1", "--grid", LINE, "-o", "op")
    run("make", "-C", "op", f"PYTHON={sys.executable}", "NVCC=")
    check = """
import sys, tensorflow as tf
tf.load_op_library("op/libaccumulate.so")
assert tf.saved_model.load("model").double([1.0, 4.0]).numpy().tolist() == [2, 8]
assert "kiln" not in sys.modules
"""
    run(sys.executable, "-c", check)


def test_bad_calls_are_named(accumulate):
    x = tf.ones(4)
    with pytest.raises(kiln.DTypeError, match="y takes a tensor of float32, not int32"):
        accumulate(x, tf.ones(4, tf.int32), 4)
    with pytest.raises(kiln.DTypeError, match="n takes one int32"):
        accumulate(x, x, 1.5)
    with pytest.raises(kiln.DTypeError, match="takes 3 arguments"):
        accumulate(x, x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="n takes one number"):
        accumulate(x, x, [4, 4])
    with pytest.raises(tf.errors.InvalidArgumentError, match="grid"):
        accumulate(x, x, -1000)
    with pytest.raises(kiln.SourceError, match="count"):
        kiln.tensorflow.op(ACCUMULATE, [1], "count")


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("KILN_CC", "absent-cc")
    with pytest.raises(kiln.UnavailableError, match="absent-cc"):
        kiln.tensorflow.op(ACCUMULATE, [1], "7")
