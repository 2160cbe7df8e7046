"""One kernel or more of each kind on the default device, checked against NumPy."""

import ml_dtypes
import numpy as np

import kiln

generator = np.random.default_rng(0)


def check(function, dtype, *shapes):
    tensors = [kiln.Tensor(generator.standard_normal(shape)).astype(dtype) for shape in shapes]
    expected = function(np, *(x.astype("float64").numpy() for x in tensors))
    actual = function(kiln, *tensors).astype("float64").numpy()
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())


def attention(library, q, k, v):
    weights = library.exp(q @ k.T / 16) if library is np else kiln.softmax(q @ k.T / 16)
    return (weights / weights.sum(1, keepdims=True) if library is np else weights) @ v


check(lambda library, x: library.maximum(library.exp(x), x + 1).max(1), "float16", (5, 300))
check(lambda _, a, b: a @ b, "bfloat16", (130, 64), (64, 136))
check(lambda _, a, b: a @ b.T, "float32", (130, 64), (136, 64))
check(attention, "float16", (64, 128), (64, 128), (64, 128))
check(lambda _, x: x.astype(ml_dtypes.float8_e4m3fn) * 2, "float8_e5m2", (64,))
