"""Models that the tests build."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
TABLE = np.random.default_rng(0).standard_normal((50, 8), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((8, 12), np.float32)


def model_of(nodes, inputs, outputs, constants=None, opset=17):
    """Inputs are (name, type, shape), and outputs names."""
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info(*port) for port in inputs],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def node(op, inputs, outputs, **attributes):
    """The names are separated by commas."""
    return helper.make_node(
        op, inputs.split(",") if inputs else [], outputs.split(","), **attributes
    )


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_agrees(model, proto, feeds, tolerance=1e-5):
    """With ONNX Runtime, within a share of each output's largest value."""
    for found, wanted in zip(model(feeds).values(), run_onnxruntime(proto, feeds), strict=True):
        most = tolerance * np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found.numpy(), wanted, 0, most, strict=True)


def embedder():
    """Two inputs that share a named axis, and two outputs."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Add", ["rows", "x"], ["sums"]),
        helper.make_node("MatMul", ["sums", "weights"], ["y"]),
    ]
    inputs = [("ids", INT64, ["tokens"]), ("x", FLOAT, ["tokens", 8])]
    return model_of(nodes, inputs, ["y", "sums"], {"table": TABLE, "weights": WEIGHTS})


def scaler():
    """x * k + b, where k and b are inputs with defaults."""
    inputs = [("k", FLOAT, []), ("x", FLOAT, [2]), ("b", FLOAT, [])]
    defaults = {"k": np.float32(2), "b": np.float32(10)}
    return model_of([node("Mul", "x,k", "p"), node("Add", "p,b", "y")], inputs, ["y"], defaults)


def embedder_case(tokens):
    """Its inputs and its outputs."""
    ids = np.arange(tokens) * 7 % 50
    x = np.random.default_rng(tokens).standard_normal((tokens, 8), np.float32)
    return {"ids": ids, "x": x}, {"y": (TABLE[ids] + x) @ WEIGHTS, "sums": TABLE[ids] + x}
