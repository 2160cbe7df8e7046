"""Products, convolutions and attention on the device `cuda`, each checked against NumPy in float64.

Before each case it prints the name, so that KILN_DEBUG=2 shows which kernels belong to it.
"""

import os
import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import kiln

generator = np.random.default_rng(0)
TOLERANCES = {"int8": 0, "float64": 1e-13, "bfloat16": 2e-2}


def operand(dtype, *shape):
    """A tensor, and its exact values."""
    values = generator.standard_normal(shape) * (30 if dtype == "int8" else 1)
    x = kiln.Tensor(values.clip(-127, 127), device="interp").astype(dtype)
    return x.to("cuda").realize(), x.astype("float64").numpy()


def check(function, tensors, expected):
    found = kiln.jit(function)(*tensors).to("interp").astype("float64").numpy()
    tolerance = TOLERANCES.get(str(tensors[0].dtype), 3e-3)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def precision_of(dtype):
    return "tf32" if dtype == "float32" else None


def product(dtype, m, n, k, transposed=True):
    (a, left), (b, right) = operand(dtype, m, k), operand(dtype, *(n, k) if transposed else (k, n))
    sums = {"int8": "int32", "float64": "float64"}.get(dtype, "float32")
    options = {"acc": sums, "precision": precision_of(dtype)}
    expected = left @ (right.T if transposed else right)
    check(lambda a, b: kiln.matmul(a, b.T if transposed else b, **options), [a, b], expected)


def half_product(m, n, k):
    (a, left), (b, right) = operand("float16", m, k), operand("float16", n, k)
    check(lambda a, b: a @ b.T, [a, b], left @ right.T)


def windows_of(images, taps, stride):
    padded = np.pad(images, [(0, 0), (0, 0), *[((taps - 1) // 2,) * 2] * 2])
    return sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]


def convolution(dtype, inputs, outputs, size, taps, stride=1, groups=1, nhwc=True, by=None):
    """With `by`, the gradient of its sum with random weights, by the images (0) or filters (1)."""
    order = (0, 2, 3, 1) if nhwc else (0, 1, 2, 3)
    x, images = operand(dtype, *np.take((4, inputs, size, size), order))
    w, filters = operand(dtype, outputs, inputs // groups, taps, taps)
    images, grouped = images.transpose(np.argsort(order)), filters.reshape(groups, -1, *w.shape[1:])
    windows = windows_of(images, taps, stride)
    windows = windows.reshape(4, groups, -1, *windows.shape[2:])

    def convolve(x, w):
        options = {"groups": groups, "precision": precision_of(dtype)}
        x = x.permute(np.argsort(order).tolist())
        return kiln.conv2d(x, w, stride=stride, padding=(taps - 1) // 2, **options).permute(order)

    y = np.einsum("ngiyxrs,goirs->ngoyx", windows, grouped, optimize=True)
    expected = y.reshape(4, outputs, *y.shape[3:]).transpose(order)
    if by is None:
        return check(lambda x: convolve(x, w), [x], expected)
    dy, weights = operand(dtype, *expected.shape)
    weights = weights.transpose(np.argsort(order)).reshape(y.shape)
    if by == 1:
        expected = np.einsum("ngiyxrs,ngoyx->goirs", windows, weights, optimize=True)
        expected = expected.reshape(w.shape)
    else:
        shares = np.einsum("goirs,ngoyx->ngiyxrs", grouped, weights, optimize=True)
        totals = np.zeros(images.size + 1)  # the first takes the padding's
        places = windows_of(np.arange(1, totals.size).reshape(images.shape), taps, stride)
        np.add.at(totals, places.ravel(), shares.ravel())
        expected = totals[1:].reshape(images.shape).transpose(order)
    check(lambda x, w, dy: kiln.vjp(convolve, x, w)[1](dy)[by], [x, w, dy], expected)


def attention(dtype, heads, key_heads, queries, keys, width, causal=False, biased=False):
    shapes = [(heads, queries, width), *[(key_heads, keys, width)] * 2]
    shapes += [(heads, queries, keys)] * biased
    tensors, (q, k, v, *bias) = zip(*(operand(dtype, 1, *shape) for shape in shapes), strict=True)
    k, v = (np.repeat(x, heads // key_heads, 1) for x in (k, v))
    scores = q @ k.mT / width**0.5 + sum(bias)
    if causal:
        scores[..., np.arange(keys) > np.arange(keys - queries, keys)[:, None]] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = weights / weights.sum(-1, keepdims=True) @ v
    check(lambda *given: kiln.attention(*given, causal=causal), tensors, expected)


def exported_attention():
    """As PyTorch writes it for ONNX: the queries and the keys each have a scale."""
    tensors, (q, k, v, scale) = zip(
        *(operand("float16", *shape) for shape in [(3, 150, 64)] * 3 + [(1,)]), strict=True
    )
    weights = np.exp((q * scale) @ (k / 9).mT)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    check(lambda q, k, v, s: kiln.softmax((q * s) @ (k / 9).mT, -1) @ v, tensors, expected)


WGMMA, IM2COL, MMA = "kiln_wgmma_commit", "kiln_tma_load_pixels", "kiln_mma_"
CASES = {
    "tf32": (lambda: product("float32", 200, 136, 264), WGMMA),
    "tf32 transposed in registers": (lambda: product("float32", 256, 192, 520, False), WGMMA),
    "int8": (lambda: product("int8", 200, 136, 528), WGMMA),
    "float8": (lambda: product("float8_e4m3fn", 200, 136, 528), WGMMA),
    "float64": (lambda: product("float64", 72, 80, 100), MMA),
    "odd rows": (lambda: half_product(250, 765, 512), "kiln_transpose_quads"),
    "rows of pairs": (lambda: half_product(250, 762, 512), "kiln_transpose_quads"),
    "3x3": (lambda: convolution("float16", 64, 64, 14, 3), IM2COL),
    "3x3/2 in TF32": (lambda: convolution("float32", 32, 96, 17, 3, 2), IM2COL),
    "3x3 in NCHW": (lambda: convolution("bfloat16", 64, 64, 16, 3, nhwc=False), IM2COL),
    "stem": (lambda: convolution("float16", 3, 64, 64, 7, 2), WGMMA),
    "depthwise": (lambda: convolution("float16", 48, 48, 15, 5, groups=48), ""),
    "small groups": (lambda: convolution("float16", 64, 64, 18, 3, 2, groups=8), ""),
    "input gradient": (lambda: convolution("float16", 64, 64, 16, 3, 2, by=0), WGMMA),
    "filter gradient": (lambda: convolution("float16", 64, 128, 14, 3, by=1), IM2COL),
    "depthwise filter gradient": (lambda: convolution("float16", 32, 32, 32, 3, 1, 32, by=1), ""),
    "grouped filter gradient": (lambda: convolution("float16", 64, 64, 32, 3, 1, 8, by=1), WGMMA),
    "six groups as one": (lambda: convolution("float16", 96, 96, 32, 3, 1, 12, by=1), MMA),
    "grouped input gradient": (lambda: convolution("float16", 64, 64, 32, 3, 2, 8, by=0), ""),
    "depthwise filter gradient in NCHW": (
        lambda: convolution("float32", 32, 32, 20, 7, 1, 32, False, by=1),
        "",
    ),
    "strided depthwise filter gradient in NCHW": (
        lambda: convolution("float16", 32, 32, 64, 3, 2, 32, False, by=1),
        "",
    ),
    "stem's filter gradient": (lambda: convolution("float16", 3, 32, 64, 3, 2, 1, False, 1), MMA),
    "scaled queries and keys": (exported_attention, "kiln_tma_load"),
    "causal": (lambda: attention("float16", 4, 2, 300, 300, 64, causal=True), WGMMA),
    "odd attention": (lambda: attention("bfloat16", 3, 3, 197, 77, 80), WGMMA),
    "biased": (lambda: attention("float16", 2, 2, 130, 256, 128, biased=True), WGMMA),
    "one query": (lambda: attention("float16", 8, 2, 1, 1000, 64), MMA),
}
"""Each with a call that its kernels make on Hopper."""

if __name__ == "__main__":
    for name in sys.argv[1:]:
        os.write(2, f"\ncase {name}\n".encode())
        CASES[name][0]()
