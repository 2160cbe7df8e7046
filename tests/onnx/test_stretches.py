"""Models that run as several captures: between values that the host reads, and layer by layer."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto

import kiln
from small_models import FLOAT, INT64, assert_agrees, model_of, node

RNG = np.random.default_rng(0)


def reals(*shape):
    return RNG.standard_normal(shape, np.float32)


def stack_of_layers(count, change=lambda i, nodes, constants: None):
    """Each layer has its own weights and its own small scale, and reshapes by its input's shape."""
    nodes, constants = [], {"heads": np.array([3, 4])}
    for i in range(count):
        constants |= {f"{name}{i}": reals(12, 12) / 3 for name in "abc"}
        constants |= {f"scale{i}": np.float32(i + 1) / 4, f"axis{i}": np.array([0])}
        nodes += [
            node("MatMul", f"x{i},a{i}", f"p{i}"),
            node("Shape", f"p{i}", f"rows{i}", end=1),
            node("Concat", f"rows{i},heads", f"split{i}", axis=0),
            node("Reshape", f"p{i},split{i}", f"h{i}"),
            node("ReduceSum", f"h{i},axis{i}", f"total{i}"),
            node("Add", f"h{i},total{i}", f"mixed{i}"),
            node("Flatten", f"mixed{i}", f"f{i}"),
            node("MatMul", f"f{i},b{i}", f"q{i}"),
            node("Tanh", f"q{i}", f"t{i}"),
            node("MatMul", f"t{i},c{i}", f"r{i}"),
            node("Mul", f"r{i},scale{i}", f"s{i}"),
            node("Add", f"s{i},x{i}", f"x{i + 1}"),
        ]
        change(i, nodes, constants)
    return model_of(nodes, [("x0", FLOAT, ["rows", 12])], [f"x{count}", "q1"], constants)


def in_layer_3(edit):
    return lambda i, nodes, constants: i == 3 and edit(nodes, constants)


CHANGES = {
    "none": in_layer_3(lambda nodes, constants: None),
    "an axis": in_layer_3(lambda nodes, constants: constants.update(axis3=np.array([1]))),
    "an operator": in_layer_3(lambda nodes, constants: setattr(nodes[-4], "op_type", "Sin")),
    "a shared weight": in_layer_3(lambda nodes, constants: nodes[-3].input.__setitem__(1, "a3")),
    "the wiring": in_layer_3(lambda nodes, constants: nodes[-1].input.__setitem__(1, "p3")),
    "a zero weight": in_layer_3(lambda nodes, constants: constants["b3"].fill(0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_layers_share_captures_only_where_they_are_alike(load, change):
    proto = stack_of_layers(7, CHANGES[change])
    model = load(proto)
    for rows in (3, 5, 1, 0, 3):
        assert_agrees(model, proto, {"x0": reals(rows, 12)})


def test_layers_on_every_device(load, device):
    proto = stack_of_layers(5)
    assert_agrees(load(proto, device), proto, {"x0": reals(6, 12)})


def test_a_new_length_traces_one_layer(load, in_new_process):
    """Every capture prints its graph."""
    load(stack_of_layers(20))
    program = "model(x0=np.ones((4, 12), 'f4'))"
    assert in_new_process(program, KILN_DUMP="graph").count("map.tanh") <= 4


def test_a_mask_that_layers_share_is_made_before_them(load, in_new_process):
    def add_mask(i, nodes, constants):
        nodes[-4].input[0] = f"masked{i}"
        nodes.insert(-4, node("Add", f"q{i},mask", f"masked{i}"))

    proto = stack_of_layers(8, add_mask)
    proto.graph.node.append(node("Cos", "x0", "mask"))
    del proto.graph.output[1]
    assert_agrees(load(proto), proto, {"x0": reals(4, 12)})
    program = "model(x0=np.ones((4, 12), 'f4'))"
    assert in_new_process(program, KILN_DUMP="graph").count("map.tanh") == 1


def test_threads_share_a_model(load):
    proto = stack_of_layers(6)
    model, inputs, failures = load(proto), [reals(rows, 12) for rows in range(1, 40)], []
    wanted = [load(proto)(x0=x)["x6"].numpy() for x in inputs[::13]]

    def work():
        found = [model(x0=x)["x6"].numpy() for x in inputs]
        failures.extend(
            not np.allclose(a, b, atol=1e-4) for a, b in zip(found[::13], wanted, strict=True)
        )

    threads = [threading.Thread(target=work) for _ in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert failures == [False] * 9


def synthesiser():
    """As in speech: a product decides a length, and another is computed at that length."""
    nodes = [
        node("MatMul", "x,w", "p"),
        node("Abs", "p", "durations"),
        node("ReduceSum", "durations", "total", keepdims=0),
        node("Ceil", "total", "frames"),
        node("Range", "zero,frames,one", "times"),
        node("Unsqueeze", "times,last", "column"),
        node("Sin", "column", "waves"),
        node("Mul", "waves,v", "features"),
        node("MatMul", "features,w", "y"),
    ]
    constants = {"w": reals(12, 12), "v": reals(12), "last": np.array([1])}
    constants |= {"zero": np.float32(0), "one": np.float32(1)}
    return model_of(nodes, [("x", FLOAT, ["tokens", 12])], ["y"], constants)


def test_a_length_that_depends_on_values_seldom_compiles(load):
    proto = synthesiser()
    model, compiles = load(proto, "cpu"), []
    for tokens in (5, 9, 7, 6, 12, 8, 8):
        kiln.reset_counters()
        assert_agrees(model, proto, {"x": reals(tokens, 12)})
        compiles.append(kiln.counters().compiles)
    assert not any(compiles[3:]), compiles
    with pytest.raises(kiln.Error, match="cannot be captured"):
        kiln.jit(lambda x: model(x=x)["y"])(kiln.Tensor(reals(2, 12), device="cpu"))


def test_a_detector_selects_without_kernels(load, device):
    nodes = [
        node("MatMul", "boxes,w", "scores"),
        node("Greater", "scores,least", "likely"),
        node("NonZero", "likely", "at"),
        node("Transpose", "at", "rows"),
        node("GatherND", "scores,rows", "kept"),
        node("Shape", "kept", "count"),
        node("Min", "count,most", "k"),
        node("TopK", "kept,k", "best,order"),
        node("Gather", "rows,order", "places"),
        node("GatherND", "boxes,places", "chosen"),
        node("Unsqueeze", "chosen,first", "batch"),
        node("Unsqueeze", "best,two", "classes"),
        node("NonMaxSuppression", "batch,classes,most,half", "y"),
    ]
    constants = {"w": reals(4), "most": np.array([50]), "first": np.array([0])}
    constants |= {"two": np.array([0, 1]), "half": np.float32([0.5])}
    ports = [("boxes", FLOAT, [200, 4]), ("least", FLOAT, [])]
    proto = model_of(nodes, ports, ["y", "best"], constants)
    model, launches = load(proto, device), set()
    for least in (0, 1, 99, -1):
        kiln.reset_counters()
        assert_agrees(model, proto, {"boxes": reals(200, 4), "least": np.array(least, "f4")})
        launches.add(kiln.counters().kernels)
    assert min(launches) <= 2
    assert kiln.counters().compiles == 0


def test_what_no_output_needs_is_not_computed(load):
    nodes = [node("Gather", "x,far", "unused"), node("Neg", "x", "y")]
    model = load(model_of(nodes, [("x", INT64, [2])], ["y"], {"far": np.array(9)}))
    assert_array_equal(model(x=[1, 2])["y"].numpy(), [-1, -2])


RANDOM = {
    "RandomNormal": ("", {"shape": [4000], "mean": 2.0, "scale": 3.0}, 2, 3),
    "RandomNormalLike": ("x", {}, 0, 1),
    "RandomUniform": ("", {"shape": [4000], "low": -1.0, "high": 3.0}, 1, 4 / 12**0.5),
    "RandomUniformLike": ("x", {"dtype": TensorProto.DOUBLE}, 0.5, 1 / 12**0.5),
    "Bernoulli": ("x", {}, 0.2, 0.4),
    "Multinomial": ("logits", {"sample_size": 4000}, 0.8, 0.4),
    "Dropout": ("x,half,yes", {}, 0.2, 0.2),
}


@pytest.mark.parametrize("op", RANDOM)
def test_random_operators_draw_anew_at_each_call(load, op):
    inputs, attributes, mean, deviation = RANDOM[op]
    constants = {"logits": np.log(np.float32([[1, 4]])), "half": np.float32(0.5), "yes": np.True_}
    nodes = [node(op, inputs, "drawn", **attributes), node("Neg", "drawn", "y")]
    model = load(model_of(nodes, [("x", FLOAT, [4000])], ["y"], constants))
    draws = []
    for seed in (1, None, 1):
        if seed:
            kiln.seed(seed)
        draws.append(-model(x=np.full(4000, 0.2, "f4"))["y"].numpy())
    assert (draws[1].mean(), draws[1].std()) == pytest.approx((mean, deviation), abs=deviation / 10)
    assert not np.array_equal(draws[0], draws[1])
    assert_array_equal(draws[0], draws[2])


@pytest.mark.parametrize("spread", [0, 3, 40, 1e5])
def test_suppression_of_boxes_near_and_far(load, spread):
    corners = RNG.random((1, 700, 2), "f4") + np.float32(RNG.integers(0, 9, (1, 700, 1)) * spread)
    boxes = np.concatenate([corners, corners + RNG.random((1, 700, 2), "f4") * 2], axis=2)
    constants = {"most": np.array([500]), "overlap": np.float32([0.2])}
    ports = [("boxes", FLOAT, [1, 700, 4]), ("scores", FLOAT, [1, 2, 700])]
    nodes = [node("NonMaxSuppression", "boxes,scores,most,overlap", "y")]
    proto = model_of(nodes, ports, ["y"], constants)
    assert_agrees(load(proto), proto, {"boxes": boxes, "scores": reals(1, 2, 700)}, 0)
