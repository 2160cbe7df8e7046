"""A generator of random inputs and attributes for each operator.

A generator takes a `Draw`, and returns the node's inputs (None for one that is left out) and its
attributes. Attributes that are None, or that the opset lacks, are dropped. The key `outputs` gives
the number of outputs, or a flag for each. `wanted` gives their values, where no runtime can.
"""

import numpy as np

GENERATORS = {}


def generates(names):
    def register(function):
        GENERATORS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def ints(*values):
    return np.array(*values, np.int64)


def list_argument(d, name, values):
    """The extra inputs and attributes for a list that newer opsets take as an input."""
    if name in d.schema.attributes:
        return [], {name: values or None}
    return [None if values is None else ints(values)], {}


@generates("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish
    Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt
    Swish Tan Tanh ThresholdedRelu""")
def unary(d):
    attributes = {name: d.pick(None, 0.3, 1.5) for name in ("alpha", "beta", "gamma", "lambd")}
    attributes |= d.flags("detect_negative", "detect_positive")
    attributes["approximate"] = d.pick(None, "none", "tanh")
    return [d.data(d.shape(), special=d.op in ("IsInf", "IsNaN", "Relu", "Round"))], attributes


@generates("""Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual
    Mul Or Sub Xor Max Mean Min Sum""")
def elementwise(d):
    shape, count = d.shape(), d.between(1, 3) if d.schema.max_input > 2 else 2
    return [d.data(d.broadcastable(shape), special=True) for _ in range(count)], {}


@generates("Div Mod")
def division(d):
    shape = d.shape()
    a, b = (d.data(d.broadcastable(shape)) for _ in "ab")
    return [a, np.where(b == 0, b.dtype.type(3), b)], {"fmod": 1 if d.is_float else d.pick(0, 1)}


@generates("Pow")
def power(d):
    shape = d.shape()
    exponent = d.rng.integers(0, 4, d.broadcastable(shape)).astype(d.type_of(1))
    return [d.data(d.broadcastable(shape)), exponent], {}


@generates("BitShift")
def shift(d):
    shape = d.shape()
    counts = d.rng.integers(0, 8, d.broadcastable(shape)).astype(d.dtype)
    return [d.data(shape), counts], {"direction": d.pick("LEFT", "RIGHT")}


@generates("PRelu GeGLU SwiGLU")
def gated(d):
    shape = d.shape()
    return [d.data(shape), d.data(d.broadcastable(shape) if d.op == "PRelu" else shape)], {}


@generates("Where")
def where(d):
    shape, dtype = d.shape(), d.type_of(1)
    return [d.data(d.broadcastable(shape), t) for t in (bool, dtype, dtype)], {}


@generates("Clip")
def clip(d):
    if d.opset < 11:
        return [d.data(d.shape())], {"min": d.pick(None, -1.0), "max": d.pick(None, 0.5)}
    return [d.data(d.shape()), d.pick(None, d.data(())), d.pick(None, d.data((1,)))], {}


@generates("Cast CastLike BitCast")
def cast(d):
    x, to = d.data(d.shape()), d.type_of(0)
    if d.op == "BitCast":
        to = np.dtype(f"{d.pick('i', 'u')}{x.itemsize}")
    if d.is_float and to.kind == "u":  # a negative float has no defined unsigned value
        x = np.abs(x)
    return [x, *[np.zeros(2, to)] * (d.op == "CastLike")], {"to": d.code_of(to)}


@generates("Dropout")
def dropout(d):
    ratio = [np.float32(0.3), d.pick(None, np.False_)] * (d.opset >= 12)
    return [d.data(d.shape()), *ratio], {"outputs": d.between(1, 1 + (d.opset >= 12))}


@generates("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare""")
def reduction(d):
    shape = d.shape()
    if d.op == "ReduceMean":  # of nothing it is NaN, as in PyTorch, and 0 in ONNX Runtime
        shape = [max(size, 1) for size in shape]
    x = d.data(shape)
    inputs, attributes = list_argument(d, "axes", d.pick(None, d.axes(x.ndim), d.axes(x.ndim)))
    return [x, *inputs], attributes | d.flags("keepdims", "noop_with_empty_axes")


@generates("ArgMax ArgMin Hardmax LogCumSumExp Softmax LogSoftmax LpNormalization Flatten")
def along_an_axis(d):
    if d.op == "Hardmax":  # onnx.reference, which would take the other types, ignores the opset
        d.dtype = np.dtype("f4")
    shape = d.shape(least=1)
    axis = d.axis(len(shape))
    x = d.data(d.replace(shape, axis, max(shape[axis], int("Arg" in d.op))))
    attributes = {"axis": d.pick(None if x.size else axis, axis, axis), "p": d.pick(None, 1, 2)}
    return [x], attributes | d.flags("keepdims", "select_last_index")


@generates("CumSum CumProd")
def cumulative(d):
    x = d.data(d.shape(least=1))
    return [x, np.array(d.axis(x.ndim), d.type_of(1))], d.flags("exclusive", "reverse")


@generates("Shape")
def shape_of(d):
    return [d.data(d.shape())], {end: d.pick(None, d.between(-5, 5)) for end in ("start", "end")}


@generates("Constant")
def constant(d):
    values = {"value": d.data(d.shape(), "f4")}
    if d.opset >= 12:
        values |= {"value_int": 3, "value_float": 0.5, "value_ints": [1, 2], "value_floats": [0.5]}
    return [], dict([d.pick(*values.items())])


@generates("ConstantOfShape")
def constant_of_shape(d):
    return [ints(d.shape())], {"value": d.pick(None, d.data((1,), d.pick("f4", "i8", "?", "u1")))}


@generates("Range")
def arange(d):
    step = d.pick(1, 2, -1, -3, *[0.5, 0.1, -0.3] * d.is_float)
    return [np.array(x, d.dtype) for x in (d.between(-9, 9), d.between(-9, 9), step)], {}


@generates("EyeLike")
def eye(d):
    return [d.data(d.shape(2, 2))], {"k": d.between(-4, 4), "dtype": d.pick(None, 1, 7)}


@generates("Trilu")
def triangle(d):
    return [d.data(d.shape(2)), d.pick(None, ints(d.between(-6, 6)))], d.flags("upper")


@generates("Reshape")
def reshape(d):
    shape = d.shape()
    wanted = [*d.rng.permutation(shape), *[1] * d.pick(0, 1)]
    if wanted:
        at = d.axis(len(wanted))
        wanted[at] = d.pick(wanted[at], -1, 0)
    return [d.data(shape), ints(wanted)], d.flags("allowzero")


@generates("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape(least=1)
    axes = d.axes(len(shape))
    shape = [1 if {i, i - len(shape)} & set(axes) else size for i, size in enumerate(shape)]
    x = d.data(shape) if d.op == "Squeeze" else d.data(shape).squeeze(tuple(axes))
    inputs, attributes = list_argument(d, "axes", d.pick(axes, axes, None))
    return [x, *inputs], attributes


@generates("Transpose")
def transpose(d):
    x = d.data(d.shape())
    return [x], {"perm": d.pick(None, d.rng.permutation(x.ndim).tolist() or None)}


@generates("Expand")
def expand(d):
    shape = d.shape()
    return [d.data(d.broadcastable(shape)), ints(d.broadcastable(shape))], {}


@generates("Tile")
def tile(d):
    x = d.data(d.shape(most=3))
    return [x, d.rng.integers(0, 4, x.ndim)], {}


@generates("Concat")
def concat(d):
    shape = d.shape(least=1)
    axis = d.axis(len(shape))
    parts = [d.data(d.replace(shape, axis, d.size())) for _ in range(d.between(1, 4))]
    if parts[0].size:
        parts.append(d.pick(None, d.data([0] * len(shape))))
    return parts, {"axis": axis}


@generates("Split")
def split(d):
    shape, sizes = d.shape(least=1), [d.size() for _ in range(d.between(1, 4))]
    axis, given = d.axis(len(shape)), d.pick(sizes, None)
    inputs, attributes = list_argument(d, "split", given)
    attributes |= {"axis": axis, "num_outputs": None if given else len(sizes)}
    return [d.data(d.replace(shape, axis, sum(sizes))), *inputs], attributes | {
        "outputs": len(sizes)
    }


@generates("Slice")
def slices(d):
    x, index = d.data(d.shape(least=1)), d.type_of(1) if d.opset >= 10 else "i8"
    axes, limits = d.axes(x.ndim), np.iinfo(index)
    bounds = [[d.pick(*range(-7, 8), limits.min, limits.max) for _ in axes] for _ in "se"]
    if d.opset < 10:
        return [x], {"starts": bounds[0], "ends": bounds[1], "axes": axes}
    # Going backwards, ONNX Runtime takes the highest end for the lowest.
    steps = [d.pick(1, 1, 2, 3, 100, *[-1, -2] * (end < limits.max)) for end in bounds[1]]
    lists = *bounds, d.pick(axes, axes, None), d.pick(steps, steps, None)
    return [x, *(None if part is None else np.array(part, index) for part in lists)], {}


@generates("DepthToSpace SpaceToDepth")
def depth_and_space(d):
    (n, c, h, w), b = d.shape(4, 4), d.between(1, 3)
    shape = (n, c * b * b, h, w) if d.op == "DepthToSpace" else (n, c, h * b, w * b)
    return [d.data(shape)], {"blocksize": b, "mode": d.pick(None, "DCR", "CRD")}


@generates("Pad")
def pad(d):
    x = d.data(d.shape(least=1))
    mode = d.pick(None, "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    axes = d.pick(None, d.axes(x.ndim)) if d.opset >= 18 else None
    sizes = x.shape if axes is None else [x.shape[axis] for axis in axes]
    widths = [d.pick(0, 0, 1, 2, 3, -(n > 2)) if n or not mode else 0 for n in [*sizes] * 2]
    if d.opset < 11:
        return [x], {"mode": mode, "pads": widths, "value": d.pick(None, 1.5)}
    inputs = [x, ints(widths), d.pick(None, d.data(())), None if axes is None else ints(axes)]
    return inputs, {"mode": mode}


@generates("NonZero")
def non_zero(d):
    return [d.data(d.shape(least=1))], {}


@generates("OneHot")
def one_hot(d):
    d.opset = max(d.opset, 11)  # before which negative indices are undefined
    indices = d.rng.integers(-6, 6, d.shape(most=3))
    depth = d.pick(np.array, np.atleast_1d)(d.between(1, 5)).astype(d.pick("i8", "f4"))
    inputs = [indices.astype(d.pick("i8", "i4", "f4")), depth, d.data((2,), d.pick("f4", "i8"))]
    return inputs, {"axis": d.pick(None, d.axis(indices.ndim + 1))}


@generates("Gather")
def gather(d):
    x = d.data(d.shape(least=1))
    axis = d.axis(x.ndim)
    return [x, d.indices(x.shape[axis], d.shape(most=2)).astype(d.type_of(1))], {"axis": axis}


def scatter_reduction(d):
    if d.dtype == bool:
        return None
    return d.pick(None, "add", "mul", *["max", "min"] * (d.opset >= 18))


@generates("GatherElements Scatter ScatterElements")
def elements(d):
    x = d.data(d.shape(least=1))
    axis = d.axis(x.ndim)
    shape = d.replace([d.between(min(size, 1), size) for size in x.shape], axis, d.size())
    inputs = [x, d.indices(x.shape[axis], shape).astype(d.type_of(1)), d.data(shape)]
    return inputs[: d.schema.max_input], {"axis": axis, "reduction": scatter_reduction(d)}


@generates("GatherND ScatterND")
def tuples(d):
    x = d.data(d.shape(least=1))
    batch = d.between(0, x.ndim - 1) if "batch_dims" in d.schema.attributes else 0
    end, outer = d.between(batch + 1, x.ndim), (*x.shape[:batch], *d.shape(most=2))
    indices = np.stack([d.indices(size, outer) for size in x.shape[batch:end]], -1)
    inputs = [x, indices, d.data((*outer, *x.shape[end:]))]
    return inputs[: d.schema.max_input], {"batch_dims": batch, "reduction": scatter_reduction(d)}


@generates("MatMul")
def matmul(d):
    batch, (m, k, n) = d.shape(most=2), d.shape(3, 3)
    a, b = (*d.broadcastable(batch), m, k), (*d.broadcastable(batch), k, n)
    return [d.data(d.pick(a, a, (k,))), d.data(d.pick(b, b, (k,)))], {}


@generates("Gemm")
def gemm(d):
    (m, k, n), attributes = d.shape(3, 3), d.flags("transA", "transB")
    a, b = d.data((m, k)), d.data((k, n))
    a, b = a.T if attributes["transA"] else a, b.T if attributes["transB"] else b
    attributes |= {name: d.pick(None, 2.0, 0.0, -1.0) for name in ("alpha", "beta")}
    return [a, b, d.pick(None, d.data(d.broadcastable((m, n))))], attributes


@generates("Einsum")
def einsum(d):
    equation = d.pick(
        *"ij,jk->ik ij,jk ii->i ii ij->ji ijk->j i,i i,j->ij ...ij,...jk->...ik".split(),
        *"ij,jk,kl->li ...i->... bij,bkj->bik iij->ji Ba,aA".split(),
        "i j, j k -> i k",
    )
    terms = equation.replace(" ", "").replace("...", "yz").split("->")[0].split(",")
    sizes = {letter: d.size() for letter in sorted(set("".join(terms)))}
    return [d.data([sizes[letter] for letter in term]) for term in terms], {"equation": equation}


@generates("BatchNormalization InstanceNormalization GroupNormalization LRN")
def channel_norm(d):
    groups, plane = d.between(1, 3), d.shape(2, 2) if d.op == "LRN" else d.shape(most=3)
    shape = (d.size(), groups * d.between(1, 3), *(max(size, 1) for size in plane))
    count = groups if (d.op, d.opset) == ("GroupNormalization", 18) else shape[1]
    inputs = [d.data(shape), *(d.data([count]) for _ in range(3)), np.abs(d.data([count]))]
    attributes = {"epsilon": d.pick(0.01, 0.5), "num_groups": groups, "size": d.between(1, 5)}
    attributes |= {name: d.pick(None, 0.5) for name in ("alpha", "beta", "bias", "momentum")}
    if "training_mode" in d.schema.attributes and d.pick(0, 1):
        attributes |= {"training_mode": 1, "outputs": 3}
    return inputs[: d.schema.max_input], attributes


@generates("LayerNormalization RMSNormalization")
def layer_norm(d):
    x = d.data(d.shape(least=1))
    axis = d.axis(x.ndim)
    scale, bias = (d.data(d.pick(x.shape[axis:], d.broadcastable(x.shape))) for _ in "sb")
    attributes = {"axis": axis, "epsilon": 0.01, "outputs": d.between(1, d.schema.max_output)}
    return [x, scale, d.pick(None, bias)][: d.schema.max_input], attributes


def sliding_window(d):
    """The spatial sizes of an input, and the attributes of a window that moves over it."""
    rank, auto_pad = d.between(1, 3), d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    kernel = [d.between(1, 4 if rank < 3 else 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "auto_pad": auto_pad}
    attributes["strides"] = d.pick(None, *[[d.between(1, 3) for _ in kernel]] * 3)
    if auto_pad in (None, "VALID"):  # ONNX Runtime leaves dilations out of SAME padding
        attributes["dilations"] = d.pick(None, [d.between(1, 2) for _ in kernel])
    if not auto_pad:
        attributes["pads"] = d.pick(None, *[[d.between(0, k - 1) for k in kernel * 2]] * 2)
    dilations, pads = attributes.get("dilations") or 1, attributes.get("pads") or [0, 0] * rank
    least = (np.array(kernel) - 1) * dilations + 1 - pads[:rank] - pads[rank:]
    least = np.maximum(least, dilations)  # so that no window lies wholly in the padding
    return [n + d.between(0, 8 if rank < 3 else 3) for n in least.tolist()], attributes


@generates("AveragePool LpPool MaxPool")
def pool(d):
    sizes, attributes = sliding_window(d)
    attributes |= d.flags("ceil_mode", "count_include_pad", "storage_order")
    if attributes["ceil_mode"] and "ceil_mode" in d.schema.attributes and attributes["strides"]:
        sizes[0] -= sizes[0] > 2 and attributes["strides"][0] > 1  # a lone window may overhang
    attributes |= {"p": d.pick(None, 1, 2, 3), "outputs": d.between(1, d.schema.max_output)}
    return [d.data((d.size(), d.between(1, 2), *sizes))], attributes


@generates("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return [d.data((d.size(), *(max(n, 1) for n in d.shape(2, 4))))], {"p": d.pick(None, 1, 3)}


@generates("Conv ConvTranspose")
def convolution(d):
    sizes, attributes = sliding_window(d)
    groups, inputs, outputs = d.between(1, 3), d.between(1, 2), d.between(1, 2)
    weight = (groups * outputs, inputs) if d.op == "Conv" else (groups * inputs, outputs)
    strides = attributes["strides"] or [1] * len(sizes)
    if d.op == "ConvTranspose" and attributes["auto_pad"]:  # or ONNX Runtime's output is too short
        strides = attributes["strides"] = np.minimum(strides, attributes["kernel_shape"]).tolist()
    attributes["output_padding"] = d.pick(None, [d.between(0, s - 1) for s in strides])
    wanted = [n * s + d.between(-1, 1) for n, s in zip(sizes, strides, strict=True)]
    attributes |= {"group": groups, "output_shape": d.pick(None, None, wanted)}
    x, bias = d.data((d.size(), groups * inputs, *sizes)), d.data((groups * outputs,))
    return [x, d.data((*weight, *attributes["kernel_shape"])), d.pick(None, bias)], attributes


@generates("Resize Upsample")
def resize(d):
    # Interpolated integers are rounded, as in PyTorch. ONNX Runtime truncates them.
    mode = d.pick("nearest", *["linear", *["cubic"] * (d.opset >= 11)] * d.is_float)
    count = 2 if mode == "cubic" else d.pick(2, 2, 3)
    by_sizes = d.opset >= 11 and d.pick(0, 1)
    # ONNX Runtime picks nearest pixels exactly only if the ratio of the sizes fits a float32.
    lengths = (1, 2, 4, 8) if by_sizes and mode == "nearest" else range(1, 12)
    shape = (d.size(), d.between(1, 2), *(d.pick(*lengths) for _ in range(count)))
    factors = 1, 1.05, 1.3, 1.5, 2, 3, *[0.3, 0.5, 0.7, 0.9] * (d.op == "Resize")
    scales = np.float32([1, 1, *(d.pick(*factors) for _ in range(count))])
    x, attributes = d.data(shape), {"mode": mode}
    if d.opset < 11:
        return [x, scales][: d.schema.max_input], attributes | {"scales": scales.tolist()}
    transformations = "half_pixel pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    transformations += " tf_half_pixel_for_nn" * (d.opset < 13)
    transformations += " half_pixel_symmetric" * (d.opset >= 19)
    attributes |= {
        "coordinate_transformation_mode": d.pick(None, *transformations.split()),
        "nearest_mode": d.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.pick(None, -0.5),
        "extrapolation_value": d.pick(None, 7.0),
        "antialias": d.pick(0, 1) if mode != "nearest" and d.opset >= 18 else None,
    }
    if mode == "cubic" or attributes["antialias"]:
        attributes |= d.flags("exclude_outside")
    sizes = ints([*shape[:2], *(d.between(1, 14) for _ in range(count))])
    roi = np.float32(
        [[0, 0, *[d.pick(0, 0.25, -0.25)] * count], [1, 1, *[d.pick(1, 0.75)] * count]]
    )
    axes = slice(None)
    if d.opset >= 18 and d.pick(0, 1):
        policy = d.pick(None, "not_larger", "not_smaller") if by_sizes else None
        back = 0 if policy else d.pick(0, len(shape))  # ONNX Runtime's policies skip negative axes
        axes = (d.rng.permutation(range(2, len(shape))) - back).tolist()
        attributes |= {"axes": axes, "keep_aspect_ratio_policy": policy}
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        # ONNX Runtime does not crop an axis that keeps its size.
        sizes[2:] += sizes[2:] == shape[2:]
        scales[2:], attributes["keep_aspect_ratio_policy"] = d.pick(0.5, 2, 3), None
    absent = None if d.opset >= 13 else np.float32([])
    how = [absent, sizes[axes]] if by_sizes else [scales[axes]]
    return [x, roi[:, axes].ravel(), *how], attributes


@generates("Attention")
def attention(d):
    batch, kv_heads, share = d.size(), d.between(1, 2), d.between(1, 2)
    queries, keys, past, width, v_width = (d.between(1, 4) for _ in range(5))
    q = d.data((batch, kv_heads * share, queries, width))
    k, v = (d.data((batch, kv_heads, keys, w)) for w in (width, v_width))
    cache = d.pick([], [d.data((batch, kv_heads, past, w)) for w in (width, v_width)])
    mask = (*d.broadcastable(q.shape[:2]), queries, keys + past * bool(cache))
    attributes = {"scale": d.pick(None, 0.5), "softcap": d.pick(None, 2.0)}
    # ONNX Runtime drops the causal mask for one query that has a cache.
    attributes["is_causal"] = d.pick(0, 1) if queries > 1 or not cache else 0
    attributes |= {
        "outputs": d.pick(3, 4) if cache else 1,
        "qk_matmul_output_mode": d.pick(0, 1, 3),
    }
    if d.pick(0, 1):
        q, k, v = (
            x.swapaxes(1, 2).reshape(batch, x.shape[2], x.shape[1] * x.shape[3]) for x in (q, k, v)
        )
        attributes |= {"q_num_heads": kv_heads * share, "kv_num_heads": kv_heads}
    return [q, k, v, d.pick(None, d.data(mask), d.data(mask, bool)), *cache], attributes


@generates("RotaryEmbedding")
def rotary(d):
    batch, heads, tokens, pairs = d.size(), d.between(1, 3), d.size(), d.between(1, 3)
    width = 2 * pairs + d.pick(0, 2)
    x = d.data(d.pick((batch, heads, tokens, width), (batch, tokens, heads * width)))
    positions = d.pick(None, d.rng.integers(0, 7, (batch, tokens)))
    table = (batch, tokens, pairs) if positions is None else (7, pairs)
    attributes = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs * (width > 2 * pairs)}
    return [x, d.data(table), d.data(table), positions], attributes | d.flags("interleaved")
