"""Generators, as in random_nodes.py, for the quantised operators and ONNX Runtime's own."""

import ml_dtypes
import numpy as np

from random_layers import counts, reals
from random_nodes import generates, ints


def contrib(names):
    return generates(" ".join(f"com.microsoft.{name}" for name in names.split()))


def codes(d, dtype, *shape):
    """Signed ones stay within 7 bits, beyond which ONNX Runtime's products saturate on AVX2."""
    limits = ml_dtypes.iinfo(dtype)
    low, high = (-64, 63) if np.dtype(dtype) == "i1" else (limits.min, limits.max)
    return np.asarray(d.rng.integers(low, high + 1, shape)).astype(dtype)


def scales(d, *shape):
    return np.asarray(d.rng.uniform(0.01, 0.03, shape), "f4")


def quantized(d, dtype, *shape, each=()):
    return [codes(d, dtype, *shape), scales(d, *each), codes(d, dtype, *each)]


def type_pair(d):
    return d.pick(("u1", "u1"), ("u1", "i1"), ("i1", "i1"))


@generates("QuantizeLinear DequantizeLinear")
@contrib("QuantizeLinear DequantizeLinear")
def linear(d):
    is_new = d.opset >= 21 and d.schema is not None
    dtype = d.pick("u1", "i1", *["i2", "u2"] * is_new)
    shape = counts(d, d.between(1, 3), 7)
    axis, block = d.axis(len(shape)), d.pick(None, 2, 3) if is_new else None
    each = d.pick((), [shape[axis]]) if d.opset >= 13 else ()
    if block:
        each = d.replace(shape, axis, -(-shape[axis] // block))
    x, scale, zero = quantized(d, dtype, *shape, each=each)
    inputs = [x if "Deq" in d.op else reals(d, *shape) * 3, scale, d.pick(None, zero, zero)]
    return inputs, {"axis": axis if each else None, "block_size": block}


@generates("DynamicQuantizeLinear")
def dynamic(d):
    return [reals(d, *counts(d, 2)) * d.pick(0, 1, 1, 1) + d.pick(0, 5, -5)], {"outputs": 3}


@generates("MatMulInteger QLinearMatMul")
@contrib("MatMulIntegerToFloat DynamicQuantizeMatMul QGemm")
def integer_product(d):
    (left, right), (m, k, n) = type_pair(d), counts(d, 3, 9)
    batch = [] if d.op.endswith("QGemm") else counts(d, d.between(0, 1))
    a, b = quantized(d, left, *batch, m, k), quantized(d, right, k, n, each=d.pick((), [n]))
    y, bias = [np.float32(0.3), codes(d, left)], d.pick(None, reals(d, n))
    if d.op.endswith("QGemm"):
        flags = d.flags("transA", "transB")
        a[0], b[0] = a[0].T if flags["transA"] else a[0], b[0].T if flags["transB"] else b[0]
        inputs = [*a, *b, d.pick(None, d.data((n,), "i4") * 500), *d.pick([], y)]
        return inputs, flags | {"alpha": d.pick(None, 0.5)}
    return {
        "MatMulInteger": [a[0], b[0], d.pick(None, a[2]), d.pick(None, b[2])],
        "QLinearMatMul": [*a, *b, *y],
        "MatMulIntegerToFloat": [a[0], b[0], a[1], b[1], a[2], b[2], bias],
        "DynamicQuantizeMatMul": [reals(d, *a[0].shape), *b, bias],
    }[d.op.split(".")[-1]], {}


@generates("ConvInteger QLinearConv")
@contrib("QLinearConv")
def integer_convolution(d):
    (left, right), (groups, inputs, outputs), count = type_pair(d), counts(d, 3, 3), d.between(1, 2)
    x = quantized(d, left, 2, groups * inputs, *[6] * count)
    weight = quantized(d, right, groups * outputs, inputs, *counts(d, count, 3))
    attributes = {"group": groups, "pads": [d.between(0, 2) for _ in range(2 * count)]}
    attributes |= {"strides": counts(d, count, 2), "dilations": counts(d, count, 2)}
    if d.op == "ConvInteger":
        return [x[0], weight[0], d.pick(None, x[2]), d.pick(None, weight[2])], attributes
    if d.schema is None:
        x[0], attributes["channels_last"] = np.moveaxis(x[0], 1, -1), 1
    weight[1] = scales(d, *d.pick((), [groups * outputs]))
    bias = d.pick(None, d.data((groups * outputs,), "i4") * 500)
    return [*x, *weight, np.float32(0.3), codes(d, left), bias], attributes


@contrib("QLinearAdd QLinearMul QLinearWhere QLinearConcat")
def several_operands(d):
    dtype, shape = d.pick("u1", "i1"), counts(d, 2)
    a, b, y = (quantized(d, dtype, *shape) for _ in "aby")
    if d.op.endswith("Concat"):
        return [*y[1:], *a, *b], {"axis": d.axis(2)}
    if not d.op.endswith("Where"):
        return [*a, *b, y[1] * 2, y[2]], {}
    condition = d.data(shape, bool)
    picked = np.where(condition, *(d.run("DequantizeLinear", x, {}) for x in (a, b)))
    return [condition, *a, *b, *y[1:]], {"wanted": [d.run("QuantizeLinear", [picked, *y[1:]], {})]}


@contrib("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearAveragePool")
@contrib("QLinearGlobalAveragePool")
def one_operand(d):
    x = quantized(d, "u1", 2, 3, 4, 5)
    attributes = {
        "Relu": {"alpha": 0.2},
        "tmax": {"axis": d.axis(4), "opset": 13},
        "Pool": {"channels_last": d.pick(0, 1)},
    }.get(d.op[-4:], {})
    if d.op.endswith("LinearAveragePool"):
        attributes |= {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]} | d.flags("count_include_pad")
    return [*x, np.float32(1 / 256), np.uint8(0)], attributes


@contrib("MatMulNBits")
def n_bits(d):
    bits, size, n, k = d.pick(2, 4, 4, 8), d.pick(16, 32), d.between(1, 20), d.between(1, 80)
    groups = -(-k // size)
    zeros = d.pick(None, codes(d, "u1", n, -(-groups * bits // 8)))
    if bits == 4 and d.pick(0, 0, 1):
        zeros = reals(d, n, groups) + 8
    inputs = [reals(d, *counts(d, 2), k), codes(d, "u1", n, groups, size * bits // 8)]
    inputs += [scales(d, n, groups), zeros, None, d.pick(None, reals(d, n))]
    return inputs, {"K": k, "N": n, "bits": bits, "block_size": size}


@contrib("MatMulBnb4")
def four_bit_floats(d):
    size, n, k = d.pick(16, 32), d.between(1, 20), d.between(1, 80)
    inputs = [
        reals(d, *counts(d, 2), k),
        codes(d, "u1", -(-n * k // 2)),
        scales(d, -(-n * k // size)),
    ]
    return inputs, {"K": k, "N": n, "block_size": size, "quant_type": d.pick(0, 1)}


@contrib("GatherBlockQuantized")
def gather_blocks(d):
    rows, groups, dtype = d.between(1, 9), 2 * d.between(1, 2), d.pick("u1", "int4", "uint4")
    each, bits = (1, 4) if dtype != "u1" else d.pick((2, 4), (1, 8))
    inputs = [codes(d, dtype, rows, groups * 16 // each), d.indices(rows + 1, counts(d, 2))]
    inputs += [scales(d, rows, groups), d.pick(None, codes(d, dtype, rows, groups // each))]
    return inputs, {"bits": bits, "block_size": 16}


@generates("Pack Unpack")
def packing(d):
    radix = d.between(2, 7)
    digits, bits = {"radix": radix, "group_size": d.between(1, 9)}, {"bits": d.between(3, 8)}
    x = d.rng.integers(0, radix, counts(d, 2, 12), "u1")
    attributes = d.pick(digits, bits) | {"axis": d.axis(2)}
    words = {"output_type": d.pick(2, 12)}
    if d.op == "Pack":
        return [x], attributes | words
    return [d.run("Pack", [x], attributes | words), ints(x.shape[attributes["axis"]])], attributes


@contrib("DynamicQuantizeLSTM")
def quantized_lstm(d):
    (steps, batch, features, width), dtype = counts(d, 4), d.pick("u1", "i1")
    direction = d.pick("forward", "bidirectional")
    passes = 1 + (direction == "bidirectional")
    w, r = (quantized(d, dtype, passes, n, 4 * width, each=[passes]) for n in (features, width))
    inputs = [reals(d, steps, batch, features), w[0], r[0], reals(d, passes, 8 * width)]
    attributes = {"direction": direction, "hidden_size": width, "outputs": 3}
    return [*inputs, None, None, None, None, *w[1:], *r[1:]], attributes


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


@contrib("Gelu FastGelu BiasGelu QuickGelu BiasAdd BiasSplitGelu GemmFastGelu")
def biased(d):
    x, name = reals(d, *counts(d, 2), 2 * d.between(1, 4)), d.op.split(".")[-1]
    bias, skip, weight = reals(d, x.shape[2]), reals(d, *x.shape), reals(d, x.shape[2], x.shape[2])
    value, gate = np.split(x + bias, 2, 2)
    return {
        "FastGelu": ([x, d.pick(None, bias)], {}),
        "BiasGelu": ([x, bias], {}),
        "BiasAdd": ([x, bias, skip], {"wanted": [x + bias + skip]}),
        "BiasSplitGelu": ([x, bias], {"wanted": [value * d.run("Gelu", [gate], {})]}),
        "GemmFastGelu": ([x, weight, bias], {"wanted": [gelu(x @ weight + bias).astype("f4")]}),
    }.get(name, ([x], {}))


@contrib("FusedMatMul TransposeMatMul FusedGemm")
def fused_product(d):
    attributes = d.flags("transA", "transB") | {"alpha": d.pick(None, 0.5)}
    if d.op.endswith("Gemm"):
        attributes |= {"activation": d.pick("Tanh", "LeakyRelu"), "activation_alpha": 0.2}
        return [reals(d, 3, 3), reals(d, 3, 3), reals(d, 3)], attributes
    batches = d.flags("transBatchA", "transBatchB") if "Fused" in d.op else {}
    return [reals(d, 3, 3, 3, 3), reals(d, 3, 3, 3, 3)], attributes | batches


@generates("SimplifiedLayerNormalization")
@contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(d):
    x = reals(d, *counts(d, 2), d.between(2, 9))
    scale, *biases = (reals(d, x.shape[2]) for _ in range(3))
    if "Skip" not in d.op:
        return [x, scale], {"epsilon": 0.01}
    biases = [d.pick(None, bias) for bias in biases[: 1 if "Simplified" in d.op else 2]]
    inputs = [x, reals(d, *x.shape[d.pick(0, 1) :]), scale, *biases]
    return inputs, {"epsilon": 0.01, "outputs": d.pick([1], [1, 0, 0, 1])}


@contrib("GroupNorm SkipGroupNorm")
def group_norm(d):
    x, scale, bias, skip = reals(d, 2, 3, 2, 6), reals(d, 6), reals(d, 6), reals(d, 2, 6)
    extra = [skip, bias] * ("Skip" in d.op)
    total = x + skip[:, None, None] + bias if extra else x
    y = d.run("GroupNormalization", [np.moveaxis(total, 3, 1), scale, bias], {"num_groups": 2})
    y, activation = np.moveaxis(y, 1, 3), d.pick(0, 1)
    wanted = [y / (1 + np.exp(-y)) if activation else y]
    return [x, scale, bias, *extra], {"groups": 2, "activation": activation, "wanted": wanted}


@contrib("EmbedLayerNormalization QEmbedLayerNormalization")
def embedding(d):
    batch, tokens, width = d.between(1, 3), d.between(1, 5), d.between(3, 6)
    ids, segments, positions = (d.rng.integers(0, n, (batch, tokens), "i4") for n in (9, 2, 5))
    mask = d.pick(None, (np.arange(tokens) < d.rng.integers(1, 6, (batch, 1))).astype("i4"))
    shapes = (9, width), (5, width), (2, width), (width,), (width,)
    if ".Q" in d.op:
        tables, *rest = zip(*(quantized(d, "u1", *shape) for shape in shapes), strict=True)
        return [ids, segments, *tables, mask, *rest[0], *rest[1]], {"outputs": 2}
    tables = [reals(d, *shape) for shape in shapes]
    if d.pick(0, 1):
        segments = tables[2] = None
    return [ids, segments, *tables, mask, d.pick(None, positions)], {"outputs": d.between(2, 3)}


def key_mask(d, batch, queries, keys):
    """The first key always counts, as a row with none has no right answer."""
    raw = d.rng.integers(0, 2, (batch, *d.pick([], [queries]), keys), "i4")
    raw[..., 0] = 1
    return d.pick(None, raw, d.rng.integers(1, keys + 1, batch, "i4"))


@contrib("Attention QAttention")
def self_attention(d):
    batch, tokens, heads, width, before = counts(d, 5, 3)
    past = d.pick(None, reals(d, 2, batch, heads, before, width))
    keys, hidden = tokens + (past is not None) * before, heads * width
    mask, bias = key_mask(d, batch, tokens, keys), reals(d, 3 * hidden)
    attributes = {"num_heads": heads, "outputs": 1 + (past is not None)} | d.flags("unidirectional")
    if ".Q" in d.op:
        x, w = quantized(d, "u1", batch, tokens, hidden), quantized(d, "i1", hidden, 3 * hidden)
        return [x[0], w[0], bias, x[1], w[1], mask, x[2], w[2], past], attributes
    extra = d.pick(None, reals(d, batch, heads, tokens, keys)) if past is None else None
    inputs = [reals(d, batch, tokens, 5), reals(d, 5, 3 * hidden), bias, mask, past, extra]
    return inputs, attributes | {"scale": d.pick(None, 0.4)}


@contrib("MultiHeadAttention")
def multi_head(d):
    batch, tokens, heads, width, before = counts(d, 5, 3)
    kind = d.pick("self", "past", "cross", "cached")
    keys = {"self": tokens, "past": tokens + before}.get(kind, before)
    shape = (batch, keys if kind == "cross" else tokens, heads * width)
    shape = (batch, heads, keys, width) if kind == "cached" else shape
    bias = d.pick(None, reals(d, 3 * heads * width)) if kind != "cached" else None
    inputs = [reals(d, batch, tokens, heads * width), reals(d, *shape), reals(d, *shape), bias]
    inputs += [key_mask(d, batch, tokens, keys), d.pick(None, reals(d, 1, heads, tokens, keys))]
    inputs += [reals(d, batch, heads, before, width) for _ in "kv" if kind == "past"]
    causal = d.flags("unidirectional") if kind in ("self", "past") else {}
    return inputs, {"num_heads": heads, "outputs": 3 if kind == "past" else 1} | causal


@contrib("GroupQueryAttention")
def grouped(d):
    batch, tokens, groups, each, before = counts(d, 5, 3)
    kind, heads = d.pick("prompt", "grown", "ragged", "roomy"), groups * each
    before *= kind != "prompt"
    tokens = 1 if before and batch > 1 else tokens
    last = np.full(batch, before + tokens - 1, "i4")
    last[1:] -= kind == "ragged"
    parts = [reals(d, batch, tokens, n * 16) for n in (heads, groups, groups)]
    past = reals(d, 2, batch, groups, before + 5 * (kind == "roomy"), 16)
    past[..., before:, :] = 0
    inputs = [*d.pick(parts, [np.concatenate(parts, 2), None, None]), *past]
    inputs += [last, np.int32(before + tokens), reals(d, 12, 8), reals(d, 12, 8), None]
    inputs += [d.pick(None, None, reals(d, batch, 1, tokens, before + tokens))]
    inputs += [d.pick(None, None, reals(d, heads))]
    attributes = {"num_heads": heads, "kv_num_heads": groups, "outputs": 3}
    attributes |= {"local_window_size": d.pick(None, None, 2), "softcap": d.pick(None, None, 2.0)}
    return inputs, attributes | d.flags("do_rotary", "rotary_interleaved")


@contrib("RotaryEmbedding")
def rotary(d):
    (batch, tokens, heads), rotated = counts(d, 3, 3), d.pick(None, 4)
    x = reals(d, *d.pick((batch, tokens, heads * 8), (batch, heads, tokens, 8)))
    positions = d.pick(ints([d.between(0, 5)]), d.rng.integers(0, 9, (batch, tokens)))
    inputs = [x, positions, *reals(d, 2, 9, (rotated or 8) // 2)]
    attributes = {"rotary_embedding_dim": rotated, "num_heads": heads if rotated else None}
    return inputs, attributes | d.flags("interleaved")
