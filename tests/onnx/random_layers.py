"""Generators, as in random_nodes.py, for recurrences, selections, sampling and signals."""

import numpy as np

from random_nodes import generates, ints


def reals(d, *shape, dtype="f4"):
    return d.rng.standard_normal(shape).astype(dtype)


def counts(d, many, most=4):
    return [d.between(1, most) for _ in range(many)]


@generates("RNN GRU LSTM")
def recurrent(d):
    steps, batch, features, width = counts(d, 4)
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op] * width
    direction = d.pick(None, "reverse", "bidirectional")
    passes = 1 + (direction == "bidirectional")
    inputs = [reals(d, steps, batch, features), reals(d, passes, gates, features)]
    inputs += [reals(d, passes, gates, width), d.pick(None, reals(d, passes, 2 * gates))]
    inputs += [d.pick(None, d.rng.integers(1, steps + 1, batch, "i4"))]
    inputs += [d.pick(None, reals(d, passes, batch, width)) for _ in "hc"]
    inputs += [d.pick(None, reals(d, passes, 3 * width))]
    attributes = {"direction": direction, "hidden_size": width, "clip": d.pick(None, None, 0.7)}
    if d.op != "RNN" and d.pick(0, 1):
        names = ["HardSigmoid", d.pick("Relu", "Softsign"), "Tanh"][: 2 + (d.op == "LSTM")]
        attributes |= {"activations": names * passes, "activation_alpha": [0.3] * passes}
        attributes |= {"activation_beta": [0.4] * passes}
    attributes |= d.flags("linear_before_reset", "input_forget")
    return inputs[: d.schema.max_input], attributes | {"outputs": d.between(1, d.schema.max_output)}


@generates("LinearAttention com.microsoft.LinearAttention")
def linear_attention(d):
    batch, steps, heads, width, values = counts(d, 5, 3)
    rule, queries = d.pick("linear", "gated", "delta", "gated_delta"), heads * d.between(1, 2)
    inputs = [
        reals(d, batch, steps, n) / 2 for n in (queries * width, heads * width, heads * values)
    ]
    decay = -np.abs(reals(d, batch, steps, heads * d.pick(1, width)))
    inputs += [
        d.pick(None, reals(d, batch, heads, width, values)),
        decay if "gated" in rule else None,
    ]
    inputs += [reals(d, batch, steps, d.pick(1, heads)) if "delta" in rule else None]
    return inputs, {
        "q_num_heads": queries,
        "kv_num_heads": heads,
        "update_rule": rule,
        "outputs": 2,
    }


@generates("CausalConvWithState com.microsoft.CausalConvWithState")
def causal_convolution(d):
    batch, channels, length, taps = counts(d, 4)
    inputs = [reals(d, batch, channels, length), reals(d, channels, 1, taps)]
    inputs += [d.pick(None, reals(d, channels)), d.pick(None, reals(d, batch, channels, taps - 1))]
    return inputs, {"activation": d.pick(None, "silu"), "outputs": 2}


@generates("TensorScatter")
def tensor_scatter(d):
    shape = counts(d, d.between(2, 4))
    axis, mode = d.between(1, len(shape) - 1), d.pick("linear", "circular")
    count = d.between(1, shape[axis])
    starts = d.rng.integers(0, 9 if mode == "circular" else shape[axis] - count + 1, shape[0])
    inputs = [d.data(shape), d.data(d.replace(shape, axis, count)), d.pick(None, starts)]
    return inputs, {"axis": axis, "mode": mode}


@generates("GroupedMatMul")
def grouped_matmul(d):
    (rows, inner, columns, groups, each), flipped = counts(d, 5), d.pick(0, 1)
    weights = reals(d, groups, *((columns, inner) if flipped else (inner, columns)))
    chosen = d.rng.integers(0, groups, (rows, each))
    x, bias = reals(d, rows, inner), reals(d, groups, columns)
    wanted = np.einsum("mk,msnk->msn" if flipped else "mk,mskn->msn", x, weights[chosen])
    return [x, weights, chosen, bias], {"transB": flipped, "wanted": [wanted + bias[chosen]]}


@generates("TopK")
def top_k(d):
    shape = d.pick(counts(d, d.between(1, 3)), [d.between(1, 90)])
    axis = d.axis(len(shape))
    k = d.between(1, shape[axis])
    inputs = [d.data(shape), ints([k])][: d.schema.max_input]
    return inputs, {"axis": axis, "k": k, "outputs": 2} | d.flags("largest")


@generates("Unique")
def unique(d):
    x = d.data(counts(d, d.between(1, 3)), d.pick("f4", "i8", "i1")) // 2
    return [x], {"axis": d.pick(None, d.axis(x.ndim)), "outputs": 4} | d.flags("sorted")


@generates("Compress")
def compress(d):
    x = d.data(d.shape(least=1))
    axis = d.pick(None, d.between(0, x.ndim - 1))
    length = d.between(0, x.size if axis is None else x.shape[axis])
    return [x, d.data((length,), bool)], {"axis": axis}


@generates("NonMaxSuppression")
def suppression(d):
    batch, classes, boxes = d.between(1, 2), d.between(1, 3), d.between(0, 60)
    inputs = [d.rng.random((batch, boxes, 4), "f4"), d.data((batch, classes, boxes))]
    inputs += [ints([d.pick(0, 3, 100, 100)]), d.rng.random(1, "f4"), d.pick(None, d.data((1,)))]
    return inputs, d.flags("center_point_box")


@generates("GridSample com.microsoft.GridSample")
def grid_sample(d):
    is_old = d.opset < 20 or d.schema is None
    count = 2 if is_old else d.pick(2, 2, 3)
    modes = ["linear", *["cubic"] * (count == 2)]
    mode = d.pick("nearest", *(f"bi{mode}" if is_old else mode for mode in modes))
    x = reals(d, *counts(d, 2, 2), *(size + 1 for size in counts(d, count)))
    attributes = {"mode": mode, "padding_mode": d.pick(None, "border", "reflection")}
    grid = reals(d, len(x), *counts(d, count), count)
    return [x, grid], attributes | d.flags("align_corners")


@generates("AffineGrid")
def affine_grid(d):
    count = d.pick(2, 3)
    size = [size + 1 for size in counts(d, 2 + count)]
    return [reals(d, size[0], count, count + 1), ints(size)], d.flags("align_corners")


@generates("RoiAlign")
def roi_align(d):
    x, count = reals(d, *counts(d, 2, 2), 9, 7), d.between(1, 4)
    regions = np.sort(d.rng.uniform(-3, 12, (count, 2, 2)), 1).reshape(-1, 4).astype("f4")
    attributes = {"output_height": d.between(1, 3), "output_width": d.between(1, 3)}
    attributes |= {"sampling_ratio": d.pick(None, 1, 2), "spatial_scale": d.pick(None, 0.5)}
    attributes |= {"coordinate_transformation_mode": d.pick(None, "output_half_pixel")}
    attributes |= {"mode": d.pick(None, "max") if attributes["sampling_ratio"] == 1 else None}
    return [x, regions, d.rng.integers(0, len(x), count)], attributes


@generates("DeformConv")
def deformable(d):
    batch, groups, sets, each, *kernel = counts(d, 6, 2)
    strides, dilations, pads = counts(d, 2, 2), counts(d, 2, 2), counts(d, 4, 2)
    spans = np.multiply(np.subtract(kernel, 1), dilations) + 1
    outputs = (np.add((5, 4), pads[:2]) + pads[2:] - spans) // strides + 1
    taps = sets * kernel[0] * kernel[1]
    inputs = [reals(d, batch, groups * sets, 5, 4), reals(d, groups * each, sets, *kernel)]
    inputs += [reals(d, batch, 2 * taps, *outputs), d.pick(None, reals(d, groups * each))]
    inputs += [d.pick(None, reals(d, batch, taps, *outputs))]
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    return inputs, attributes | {"group": groups, "offset_group": sets}


@generates("Col2Im")
def columns_to_image(d):
    count = d.pick(2, 3)
    block, strides, dilations = (np.array(counts(d, count, 2)) for _ in range(3))
    image, pads = np.add(counts(d, count), 3), [d.between(0, 1) for _ in range(2 * count)]
    blocks = (image + pads[:count] + pads[count:] - (block - 1) * dilations - 1) // strides + 1
    x = reals(d, d.between(1, 2), d.between(1, 2) * block.prod(), blocks.prod())
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    if count == 3:  # where ONNX Runtime mistakes some pads
        attributes["wanted"] = [d.run("Col2Im", [x, image, block], attributes)]
    return [x, image, block], attributes


@generates("MaxUnpool")
def unpool(d):
    x = reals(d, *counts(d, d.between(3, 5), 3))
    places = d.rng.permutation(x.size << x.ndim - 2)[: x.size].reshape(x.shape)
    return [x, places], {"kernel_shape": [2] * (x.ndim - 2), "strides": [2] * (x.ndim - 2)}


@generates("DFT")
def fourier(d):
    inverse, onesided, axis = d.pick(0, 1), d.pick(0, 1), d.between(1, 2)
    parts = 1 + inverse if onesided else d.between(1, 2)
    x = reals(d, 2, d.between(2, 9), d.between(2, 9), parts)
    length = d.pick(None, ints(d.between(2, 12)))
    inputs = [x, length, ints(axis)][: d.schema.max_input]
    if inverse and onesided:
        wanted = np.fft.irfft(x.view("c8"), length, axis)
        return inputs, {"axis": axis, "inverse": 1, "onesided": 1, "wanted": [wanted]}
    return inputs, {"axis": axis, "inverse": inverse, "onesided": onesided}


@generates("STFT")
def short_time_fourier(d):
    length, onesided = d.between(2, 12), d.pick(0, 1)
    window = d.pick(None, reals(d, length))
    x = reals(d, d.between(1, 2), length + d.between(0, 20), 1)
    return [x, ints(d.between(1, 5)), window, ints(length)], {"onesided": onesided}


@generates("HannWindow HammingWindow BlackmanWindow")
def window(d):
    return [ints(d.between(2, 20))], d.flags("periodic")


@generates("MelWeightMatrix")
def mel(d):
    edges = np.float32(d.between(0, 100)), np.float32(d.between(3000, 7000))
    return [ints(d.between(1, 20)), ints(d.between(8, 200)), ints(16000), *edges], {}


@generates("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    batch, classes, *rest = counts(d, d.between(2, 4))
    labels = d.rng.integers(0, classes, (batch, *rest))
    weights = d.pick(None, d.rng.random(classes, "f4") + 1)
    ignored = d.pick(None, *set(range(classes + 1)) - {labels.flat[0]})
    attributes = {"reduction": d.pick(None, "sum", "none"), "ignore_index": ignored}
    return [reals(d, batch, classes, *rest), labels, weights], attributes


@generates("Det")
def determinant(d):
    size = d.between(1, 5)
    return [d.data((*counts(d, d.between(0, 2)), size, size), "f4")], {}


@generates("MeanVarianceNormalization")
def mean_variance(d):
    x = reals(d, *(size + 2 for size in counts(d, 4, 2)))
    return [x], {"axes": d.pick(None, [1], [2, 3])}


@generates("ReverseSequence")
def reverse_sequence(d):
    x, time = d.data(counts(d, d.between(2, 3))), d.pick(0, 1)
    lengths = d.rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
    return [x, lengths], {"time_axis": time, "batch_axis": 1 - time}


@generates("CenterCropPad")
def center_crop_pad(d):
    x = d.data(counts(d, d.between(1, 3), 6))
    axes = d.pick(None, d.axes(x.ndim))
    return [x, ints(counts(d, len(axes or x.shape), 6))], {"axes": axes}


@generates("Affine ParametricSoftplus ScaledTanh ImageScaler")
def experimental(d):
    d.opset = 7
    if d.op == "ImageScaler":
        return [reals(d, 2, 3, 2, 2)], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}
    return [reals(d, *d.shape())], {"alpha": 0.3, "beta": 1.5}


@generates("com.microsoft.FusedConv com.microsoft.NhwcConv")
def fused_convolution(d):
    attributes = {"strides": counts(d, 2, 2), "pads": counts(d, 4, 2)}
    x, weight, bias = reals(d, 2, 3, 5, 4), reals(d, 4, 3, *counts(d, 2, 3)), reals(d, 4)
    if d.op.endswith("NhwcConv"):
        wanted = d.run("Conv", [x, weight, bias], attributes)
        last = [np.moveaxis(each, 1, -1) for each in (x, weight, wanted)]
        return [*last[:2], bias], attributes | {"wanted": last[2:]}
    name, numbers = d.pick(("Relu", None), ("Clip", [0.0, 1.0]), ("HardSigmoid", [0.3, 0.4]))
    return [x, weight, bias], attributes | {"activation": name, "activation_params": numbers}


@generates("com.microsoft.NhwcMaxPool")
def pool_channels_last(d):
    attributes = {"kernel_shape": counts(d, 2, 3), "strides": counts(d, 2, 2)}
    return [d.data((2, 5, 6, 3), "u1")], attributes
