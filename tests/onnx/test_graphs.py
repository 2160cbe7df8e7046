"""Graphs as exporters write them: in any order, with defaults, and with shapes from constants."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import kiln
from small_models import (
    FLOAT,
    INT64,
    embedder,
    embedder_case,
    model_of,
    node,
    run_onnxruntime,
    scaler,
)

X = np.arange(6, dtype=np.float32)
LONG = np.arange(1000)


def branch(*nodes, constants=None):
    return model_of(nodes, [], [nodes[0].output[0]], constants).graph


def test_nodes_in_any_order(load):
    inputs, outputs = embedder_case(3)
    for order in ([2, 1, 0], [1, 2, 0], [0, 2, 1]):
        model = embedder()
        model.graph.node.extend([model.graph.node[i] for i in order])
        del model.graph.node[:3]
        np.testing.assert_allclose(load(model)(inputs)["y"].numpy(), outputs["y"], atol=1e-5)


def test_a_long_chain_backwards(load):
    nodes = [node("Identity", f"v{i}", f"v{i + 1}") for i in reversed(range(100_000))]
    model = load(model_of(nodes, [("v0", FLOAT, [6])], ["v100000"]))
    assert_array_equal(model(v0=X)["v100000"].numpy(), X)


def test_branches_use_later_nodes_and_reuse_their_names(load):
    then = branch(node("Add", "t,late", "a"), node("Neg", "x", "t"))
    nodes = [
        node("Mul", "chosen,chosen", "t"),
        node("If", "c", "chosen", then_branch=then, else_branch=branch(node("Abs", "late", "b"))),
        node("Mul", "x,x", "late"),
    ]
    ports = [("x", FLOAT, [6]), ("c", TensorProto.BOOL, [])]
    model = load(model_of(nodes, ports, ["t"]))
    assert_array_equal(model(x=X, c=True)["t"].numpy(), (X * X - X) ** 2)
    assert_array_equal(model(x=X, c=False)["t"].numpy(), X**4)

    nodes[2] = node("Neg", "t", "late")
    with pytest.raises(kiln.FormatError, match="a cycle"):
        load(model_of(nodes, ports, ["t"]))


@pytest.mark.parametrize("name", ["?", "None", "unk", "-1", "*", "sequence"])
def test_axes_of_one_name_may_differ(load, name):
    ports = [("a", FLOAT, [name, name]), ("b", FLOAT, [name])]
    model = load(model_of([node("MatMul", "a,b", "y")], ports, ["y"]))
    assert model(a=X.reshape(2, 3), b=X[:3])["y"].tolist() == [5, 14]


def test_inputs_with_defaults_may_be_given_or_left_out(load, device):
    model = load(scaler(), device)
    assert model.inputs == (("x", (2,), kiln.float32),)
    assert [port.name for port in model.optional_inputs] == ["k", "b"]
    for given in [{}, {"k": 3}, {"b": 3}, {"b": 1, "k": 4}, {"k": 5}, {}]:
        k, b = given.get("k", 2), given.get("b", 10)
        assert model(given, x=[1, 2])["y"].tolist() == [k + b, 2 * k + b]
    with pytest.raises(kiln.DTypeError, match=r"\['x'\] and optionally \['k', 'b'\]"):
        model(k=1)
    with pytest.raises(kiln.ShapeError, match="'k' should have the shape"):
        model(x=[1, 2], k=[1, 2])


def test_weights_that_are_listed_as_inputs_run_as_any_others(load):
    def kernels(model):
        model(x=X)
        kiln.reset_counters()
        assert model(x=X)["y"].item() == X @ (weights - weights.mean(0)) @ np.ones(20)
        return kiln.counters().kernels

    weights = np.arange(120, dtype=np.float32).reshape(6, 20)
    nodes = [
        node("ReduceMean", "w", "mean", axes=[0]),
        node("Sub", "w,mean", "centred"),
        node("MatMul", "x,centred", "rows"),
        node("ReduceSum", "rows", "y"),
    ]
    proto = model_of(nodes, [("x", FLOAT, [6])], ["y"], {"w": weights})
    plain = kernels(load(proto, "cpu"))
    proto.graph.input.append(helper.make_empty_tensor_value_info("w"))
    model = load(proto, "cpu")
    assert model(x=X, w=weights * 0)["y"].item() == 0
    assert kernels(model) == plain


def test_a_default_that_is_a_shape(load):
    ports = [("x", FLOAT, [6]), ("s", INT64, [2])]
    model = load(model_of([node("Reshape", "x,s", "y")], ports, ["y"], {"s": np.array([2, 3])}))
    for given in [{"s": (3, 2)}, {}, {"s": (6, 1)}]:
        assert model(given, x=X)["y"].shape == given.get("s", (2, 3))


def reshaped(*nodes):
    return [*nodes, node("Reshape", "x,s", "y")]


PICK = node("Gather", "long,pair", "s")
IN_BRANCH = branch(node("Gather", "own,pair", "picked"), constants={"own": LONG})
FROM_LONG_CONSTANTS = {
    "gather": reshaped(PICK),
    "constant node": reshaped(
        helper.make_node("Constant", [], ["own"], value=numpy_helper.from_array(LONG)),
        node("Gather", "own,pair", "s"),
    ),
    "long intermediates": reshaped(node("Abs", "long", "a"), node("Gather", "a,pair", "s")),
    "index from a shape": reshaped(node("Shape", "x", "n"), node("Gather", "long,n", "s")),
    "floats": reshaped(node("Gather", "floats,pair", "f"), node("Cast", "f", "s", to=INT64)),
    "branches": reshaped(
        node("ReduceMax", "long", "most", keepdims=0),
        node("Cast", "most", "c", to=TensorProto.BOOL),
        node("If", "c", "s", then_branch=IN_BRANCH, else_branch=IN_BRANCH),
    ),
    "also a weight": [
        PICK,
        node("Reshape", "x,s", "r"),
        node("Cast", "long", "w", to=FLOAT),
        node("Concat", "x,w", "y", axis=0),
    ],
    "nonzero": [node("NonZero", "mask", "at"), node("Gather", "x,at", "y")],
    "split": [node("Split", "x,parts", ",".join(["y", *map(str, range(99))]))],
}


@pytest.mark.parametrize("name", FROM_LONG_CONSTANTS)
def test_shapes_from_long_constants_can_be_captured(load, name):
    constants = {"long": LONG, "floats": LONG.astype("f4"), "pair": np.array([3, 2])}
    constants |= {"mask": LONG < 4, "parts": np.array([4, 2] + [0] * 98)}
    proto = model_of(FROM_LONG_CONSTANTS[name], [("x", FLOAT, [6])], ["y"], constants)
    (wanted,), model = run_onnxruntime(proto, {"x": X}), load(proto, "cpu")
    assert_array_equal(model(x=X)["y"].numpy(), wanted, strict=True)
    captured = kiln.jit(lambda x: model(x=x)["y"])
    assert_array_equal(captured(kiln.Tensor(X, device="cpu")).numpy(), wanted, strict=True)
