"""Loops, scans, sequences, optionals and local functions."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import AttributeProto, TensorProto, helper

import kiln
from small_models import FLOAT, INT64, assert_agrees, model_of, node

BOOL = TensorProto.BOOL
X = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
W = np.random.default_rng(0).standard_normal((3, 3), np.float32)


def body(nodes, inputs, outputs, constants=None):
    return model_of(nodes, inputs, outputs, constants).graph


def loop_body(nodes, carried, outputs, constants=None):
    return body(nodes, [("i", INT64, []), ("go", BOOL, []), *carried], outputs, constants)


def counted_loop(count="n"):
    """Each turn multiplies the state by a weight and adds row i of x, which it also collects."""
    steps = [node("MatMul", "h,w", "p"), node("Gather", "x,i", "row"), node("Add", "p,row", "h2")]
    inner = loop_body(
        [*steps, node("Neg", "h2", "each")], [("h", FLOAT, [3])], ["go", "h2", "each"]
    )
    inner.output[2].CopyFrom(helper.make_tensor_value_info("each", FLOAT, [3]))
    ports = [("x", FLOAT, ["rows", 3]), *[("n", INT64, [])] * (count == "n")]
    constants = {"w": W, "first": X[0], "four": np.int64(4)}
    nodes = [node("Loop", f"{count},,first", "last,all", body=inner)]
    return model_of(nodes, ports, ["last", "all"], constants)


def test_a_loop_replays_its_body(load, device):
    proto = counted_loop()
    model = load(proto, device)
    for turns in (4, 0, 1, 3):
        kiln.reset_counters()
        assert_agrees(model, proto, {"x": X, "n": np.array(turns)})
    model(x=X, n=4)
    assert kiln.counters().compiles == 0


def test_a_loop_is_unrolled_in_a_capture_only_if_its_turns_are_known(load):
    model = load(counted_loop("four"))
    x = kiln.Tensor(X, device="interp")
    assert_allclose(
        kiln.jit(lambda x: model(x=x)["all"])(x).numpy(), model(x=X)["all"].numpy(), 1e-6
    )
    model = load(counted_loop())
    with pytest.raises(kiln.Error, match="cannot be captured"):
        kiln.jit(lambda x, n: model(x=x, n=n)["all"])(x, kiln.Tensor(np.array(2), device="interp"))


def test_a_while_loop_whose_state_grows(load):
    steps = [
        node("Concat", "s,s", "twice", axis=0),
        node("ReduceSum", "twice", "total", keepdims=0),
        node("Less", "total,limit", "more"),
    ]
    inner = loop_body(steps, [("s", FLOAT, None)], ["more", "twice"])
    ports = [("x", FLOAT, [4, 3]), ("limit", FLOAT, [])]
    proto = model_of([node("Loop", ",yes,x", "y", body=inner)], ports, ["y"], {"yes": np.True_})
    model = load(proto)
    for limit in (1, 100, 50):
        assert_agrees(model, proto, {"x": X, "limit": np.array(limit, "f4")})


def test_an_endless_loop_can_be_interrupted(load):
    inner = loop_body([node("Neg", "s", "t")], [("s", FLOAT, [4, 3])], ["go", "t"])
    model = load(model_of([node("Loop", ",,x", "y", body=inner)], [("x", FLOAT, [4, 3])], ["y"]))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            model(x=X)
    finally:
        signal.signal(signal.SIGALRM, before)
    with pytest.raises(kiln.LimitError, match="at most 65536 turns"):
        kiln.jit(lambda x: model(x=x)["y"])(kiln.Tensor(X, device="interp"))


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("direction", [0, 1])
def test_scans_along_any_axis_in_either_direction(load, axis, direction):
    steps = [node("Add", "s,item", "t"), node("Mul", "t,item", "each")]
    inner = body(steps, [("s", FLOAT, None), ("item", FLOAT, None)], ["t", "each"])
    ways = {"scan_input_axes": [axis], "scan_output_axes": [1], "num_scan_inputs": 1}
    ways |= {"scan_input_directions": [direction], "scan_output_directions": [direction]}
    nodes = [node("Scan", "first,x", "last,all", body=inner, **ways)]
    first = {"first": np.ones(X.shape[axis + 1], "f4")}
    proto = model_of(nodes, [("x", FLOAT, [4, 3])], ["last", "all"], first)
    assert_agrees(load(proto), proto, {"x": X})


def test_sequences_go_in_and_come_out(load):
    nodes = [
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SequenceAt", "rows,at", "row"),
        node("SequenceInsert", "items,row,zero", "longer"),
        node("SequenceErase", "longer", "y"),
        node("SequenceLength", "y", "count"),
        node("ConcatFromSequence", "longer", "whole", axis=0),
    ]
    ports = [("x", FLOAT, [4, 3]), ("at", INT64, [])]
    proto = model_of(nodes, ports, ["y", "count", "whole"], {"zero": np.int64(0)})
    proto.graph.input.append(helper.make_tensor_sequence_value_info("items", FLOAT, None))
    model = load(proto)
    found = model(x=X, at=-1, items=[X[0, :2], [5.0]])
    assert [item.tolist() for item in found["y"]] == [X[3].tolist(), X[0, :2].tolist()]
    assert found["count"].item() == 2
    assert_array_equal(found["whole"].numpy(), [*X[3], *X[0, :2], 5])
    assert model(x=X, at=0, items=[])["y"] == []
    with pytest.raises(kiln.IndexingError, match="position 4 is out of range for 4 items"):
        model(x=X, at=4, items=[])
    for bad in ({"items": X}, {"x": None}):
        with pytest.raises(kiln.DTypeError, match="should be a"):
            model({"x": X, "at": 0, "items": [], **bad})


def test_a_sequence_is_not_a_tensor(load):
    nodes = [node("SequenceConstruct", "x,x", "both"), node("Relu", "both", "y")]
    with pytest.raises(kiln.DTypeError, match="expected a tensor, not a sequence"):
        load(model_of(nodes, [("x", FLOAT, [4, 3])], ["y"]))(x=X)


def test_a_split_into_a_sequence_stays_within_one_kernel(load):
    nodes = [node("SplitToSequence", "x", "rows"), node("Add", "a,b", "y")]
    nodes += [node("SequenceAt", "rows,one", "a"), node("SequenceAt", "rows,two", "b")]
    model = load(
        model_of(nodes, [("x", FLOAT, [4, 3])], ["y"], {"one": np.int64(1), "two": np.int64(2)})
    )
    kiln.reset_counters()
    assert_array_equal(model(x=X)["y"].numpy(), X[1:2] + X[2:3])
    assert kiln.counters().kernels == 1


def test_an_optional_input_may_be_none_or_left_out(load):
    branches = {
        "then_branch": body([node("OptionalGetElement", "maybe", "got")], [], ["got"]),
        "else_branch": body([node("Neg", "x", "other")], [], ["other"]),
    }
    nodes = [node("OptionalHasElement", "maybe", "has"), node("If", "has", "y", **branches)]
    proto = model_of(nodes, [("x", FLOAT, [])], ["y", "maybe"], opset=18)
    optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(FLOAT, []))
    proto.graph.input.append(helper.make_value_info("maybe", optional))
    model = load(proto)
    assert [model(given, x=1)["y"].item() for given in ({}, {"maybe": None}, {"maybe": 5})] == [
        -1,
        -1,
        5,
    ]
    assert model(x=1)["maybe"] is None


def call(name, inputs, outputs, **attributes):
    return node(name, inputs, outputs, domain="local", **attributes)


def with_functions(nodes, *functions):
    proto = model_of(nodes, [("x", FLOAT, [4, 3])], ["y"])
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    proto.opset_import.append(imports[1])
    for name, inputs, steps, options in functions:
        proto.functions.append(
            helper.make_function("local", name, inputs, ["y"], steps, imports, **options)
        )
    return proto


def test_local_functions(load):
    leaky = node("LeakyRelu", "x", "t")
    leaky.attribute.append(
        helper.make_attribute_ref("alpha", AttributeProto.FLOAT, ref_attr_name="slope")
    )
    inner = [leaky, node("Clip", "t,,most", "y")]
    branch = body([call("Leaky", "x", "z"), node("Constant", "", "c", value_float=2.0)], [], ["z"])
    outer = [node("Constant", "", "c", value=helper.make_tensor("", BOOL, [], [True]))]
    outer += [node("If", "c", "y", then_branch=branch, else_branch=branch)]
    nodes = [
        node("Constant", "", "t", value_float=0.25),
        node("Sub", "t,x", "a"),
        call("Leaky", "a,t", "b", slope=3.0),
        call("Outer", "b", "c"),
        call("Outer", "c", "d"),
        call("Outer", "d", "y", overload="negated"),
    ]
    proto = with_functions(
        nodes,
        (
            "Leaky",
            ["x", "most"],
            inner,
            {"attribute_protos": [helper.make_attribute("slope", 0.5)]},
        ),
        ("Outer", ["x"], outer, {}),
        ("Outer", ["x"], [node("Neg", "x", "y")], {"overload": "negated"}),
    )
    a = 0.25 - X
    assert_allclose(load(proto)(x=X)["y"].numpy(), -np.where(a < 0, a * 3 / 4, a))


def test_functions_that_never_end_or_lack_operators(load):
    endless = ("F", ["x"], [call("F", "x", "y")], {})
    with pytest.raises(kiln.LimitError, match="nest too deeply: the limit is 32"):
        load(with_functions([call("F", "x", "y")], endless))
    lacking = ("F", ["x"], [node("Magic", "x", "t"), call("G", "t", "y")], {})
    with pytest.raises(kiln.UnavailableError, match=r"operators: Magic, local\.G$"):
        load(with_functions([call("F", "x", "y")], lacking))
    name = "n" * 9000
    doubling = [
        (f"F{i}", ["x"], [call(f"F{i + 1}", "x", name), call(f"F{i + 1}", name, "y")], {})
        for i in range(30)
    ]
    with pytest.raises(kiln.LimitError, match="inline to more than"):
        load(with_functions([call("F0", "x", "y")], *doubling))


def test_graphs_may_nest_32_deep(tmp_path):
    def field(number, message):
        size, length = len(message), b""
        while size > 127:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + message

    def nested(depth):
        """As bytes, since Python's protobuf has a lower limit."""
        graph = body([node("Neg", "x", "y")], [], ["y"]).SerializeToString()
        for level in reversed(range(depth)):
            step = node("If", "c", "y", else_branch=body([], [], ["x"])).SerializeToString()
            step += field(5, field(1, b"then_branch") + field(6, graph))
            ports = [] if level else [("x", FLOAT, []), ("c", BOOL, [])]
            graph = body([], ports, ["y"]).SerializeToString() + field(1, step)
        head = model_of([], [], [])
        head.ClearField("graph")
        (tmp_path / "deep.onnx").write_bytes(head.SerializeToString() + field(7, graph))
        return kiln.load_onnx(tmp_path / "deep.onnx", "interp")

    assert nested(32)(x=2, c=True)["y"].item() == -2
    with pytest.raises(kiln.LimitError, match="nest too deeply"):
        nested(33)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_network_replays_one_step(load, device, op, gates):
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.random((2, gates * 8, 3), "f4"),
        "r": rng.random((2, gates * 8, 8), "f4") - 0.5,
    }
    nodes = [node(op, "x,w,r", "y,h", direction="bidirectional", hidden_size=8)]
    proto = model_of(nodes, [("x", FLOAT, ["steps", 1, 3])], ["y", "h"], weights)
    model = load(proto, device)
    for steps in (40, 9) if device in ("interp", "cpu") else (3,):
        x = rng.standard_normal((steps, 1, 3), "f4")
        assert_agrees(model, proto, {"x": x})
    if device == "interp":
        unrolled = kiln.jit(lambda x: model(x=x)["y"])(kiln.Tensor(x, device=device))
        assert_allclose(unrolled.numpy(), model(x=x)["y"].numpy(), atol=1e-6)
