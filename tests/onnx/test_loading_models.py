"""Loading and calling a model: external data, varying sizes, and all that can be wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper

import kiln
from small_models import FLOAT, INT64, embedder, embedder_case, model_of


def check(model, tokens):
    inputs, outputs = embedder_case(tokens)
    for name, found in model(inputs).items():
        np.testing.assert_allclose(found.numpy(), outputs[name], atol=1e-5)


def test_named_axes_take_any_size(load, device):
    model = load(embedder(), device)
    assert model.inputs[1] == ("x", ("tokens", 8), kiln.float32)
    for tokens in (3, 1, 0, 17, 3):
        check(model, tokens)


def test_more_shapes_than_are_kept(load):
    model = load(embedder())
    for tokens in [*range(1, 40), 1]:
        check(model, tokens)


def test_a_shape_that_depends_on_values(load):
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    model = load(model_of(nodes, [("x", FLOAT, [6]), ("shape", INT64, [2])], ["y"]))
    for shape in ((2, 3), (3, 2)):
        assert model(x=np.zeros(6, np.float32), shape=shape)["y"].shape == shape


def test_bad_inputs_are_named(load):
    model, (inputs, _) = load(embedder()), embedder_case(3)
    for change, error, words in [
        ({"x": inputs["x"][:, :7]}, kiln.ShapeError, r"'x' should have the shape \[-1, 8\]"),
        ({"x": inputs["x"][:2]}, kiln.ShapeError, "tokens is 3 in the input 'ids', but 2 in 'x'"),
        ({"x": inputs["x"].astype("float64")}, kiln.DTypeError, "'x' should be float32"),
        ({"ids": [0, 50, 1]}, kiln.IndexingError, "out of"),
        ({"ids": [0, -51, 1]}, kiln.IndexingError, "out of"),
        ({"z": 1}, kiln.DTypeError, "inputs are"),
    ]:
        with pytest.raises(error, match=words):
            model({**inputs, **change})
    with pytest.raises(kiln.DTypeError, match="inputs are"):
        model(x=inputs["x"])
    check(model, 3)


def test_all_unsupported_operators_are_listed_at_once(load):
    nodes = [
        helper.make_node("StringSplit", ["x"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Magic", ["b"], ["c"], domain="com.example"),
        helper.make_node("StringSplit", ["c"], ["y"]),
    ]
    with pytest.raises(
        kiln.UnavailableError, match=r"operators: StringSplit, com\.example\.Magic$"
    ):
        load(model_of(nodes, [("x", FLOAT, [2, 2])], ["y"]))


def test_every_cut_is_refused(tmp_path):
    whole, path = embedder().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(kiln.FormatError, match=r"cut\.onnx"):
            kiln.load_onnx(path, "interp")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda graph: graph.node.pop(0), "'rows' is used but not defined"),
        (lambda graph: graph.node[0].input.insert(0, "y"), "a cycle: it depends on itself"),
        (lambda graph: graph.node[2].input.insert(0, "y"), "node 2 .*a cycle.* 'y'"),
        (lambda graph: graph.input.append(graph.input[0]), "defined twice"),
        (lambda graph: graph.node.append(graph.node[0]), "defined twice"),
        (lambda graph: graph.node[0].input.pop(), "needs 2 inputs"),
        (lambda graph: graph.initializer[0].dims.append(2), "1600 bytes, but its shape needs 3200"),
        (lambda graph: graph.initializer[0].dims.extend([2**40, 2**40]), "is no shape"),
        (lambda graph: graph.initializer[0].dims.append(-1), "is no shape"),
    ],
)
def test_inconsistent_models(load, damage, words):
    model = embedder()
    damage(model.graph)
    with pytest.raises(kiln.FormatError, match=words):
        load(model)


def test_deep_nesting_is_refused(tmp_path):
    def field(number, body):
        size, length = len(body), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + body

    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))  # a node, its attribute, and that one's graph
    (tmp_path / "deep.onnx").write_bytes(b"\x08\x08" + field(7, graph))
    with pytest.raises(kiln.LimitError, match="nest too deeply"):
        kiln.load_onnx(tmp_path / "deep.onnx", "interp")


def test_external_data(load, tmp_path):
    check(load(embedder(), save_as_external_data=True, location="data", size_threshold=0), 3)
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(tmp_path / "data")
    (inner / "short").write_bytes(b"1234")
    for location, error, words in [
        ("../data", kiln.FormatError, "outside the model's folder"),
        (str(tmp_path / "data"), kiln.FormatError, "outside the model's folder"),
        ("link", kiln.FormatError, "outside the model's folder"),
        ("short", kiln.FormatError, "cut off"),
        ("absent", FileNotFoundError, "absent"),
    ]:
        model.graph.initializer[0].external_data[0].value = location
        (inner / "model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(error, match=words):
            kiln.load_onnx(inner / "model.onnx", "interp")
