"""Graphs of quantised operators, and tensors of the types that Kiln lacks."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import kiln
from small_models import FLOAT, assert_agrees, model_of, node

RNG = np.random.default_rng(0)
NARROW = "int4 uint4 int2 uint2 float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e8m0fnu".split()
NARROW += "float8_e4m3fnuz float8_e5m2fnuz float8_e4m3fn float8_e5m2".split()


@pytest.mark.parametrize("name", NARROW)
def test_every_value_of_a_narrow_type(load, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    values = np.tile(np.arange(2**bits, dtype="u1"), 21)[:-1].view(dtype)
    code, wanted = helper.np_dtype_to_tensor_dtype(dtype), values.astype("f4")
    nodes = [node("Cast", f"{x}", f"from_{x}", to=FLOAT) for x in ("raw", "listed", "x")]
    nodes += [node("Cast", "from_x", "y", to=code, saturate=0)]
    outputs = ["from_raw", "from_listed", "from_x", "y"]
    proto = model_of(nodes, [("x", code, None)], outputs, {"raw": values}, opset=25)
    listed = helper.make_tensor("listed", code, [3], values[:3])
    proto.graph.initializer.append(listed)
    proto.graph.output[3].type.tensor_type.elem_type = code
    found = load(proto)(x=values)
    assert_array_equal(found["from_listed"].numpy(), numpy_helper.to_array(listed).astype("f4"))
    for output in ("from_raw", "from_x", "y"):
        assert_array_equal(found[output].numpy().astype("f4"), wanted)
    assert found["y"].dtype == dtype


def pairs_around(op, weight, axis, dtype, **attributes):
    constants = {"w": RNG.integers(-63, 64, weight, "i1"), "s": np.float32(0.02)}
    constants |= {"ws": RNG.uniform(0.01, 0.02, weight[axis]).astype("f4"), "z": np.array(9, dtype)}
    nodes = [
        node("QuantizeLinear", "x,s,z", "codes"),
        node("DequantizeLinear", "codes,s,z", "a"),
        node("DequantizeLinear", "w,ws", "b", axis=axis),
        node(op, "a,b", "y", **attributes),
    ]
    return model_of(nodes, [("x", FLOAT, None)], ["y"], constants)


PRODUCTS = {
    "Conv": ((4, 6, 3, 3), 0, (2, 6, 5, 5), {"pads": [1, 0, 1, 2]}),
    "Gemm": ((7, 20), 0, (5, 20), {"transB": 1}),
    "MatMul": ((20, 7), 1, (2, 5, 20), {}),
}


@pytest.mark.parametrize("op", PRODUCTS)
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_dequantised_operands_are_multiplied_as_integers(load, in_new_process, op, dtype):
    weight, axis, shape, attributes = PRODUCTS[op]
    feeds = {"x": RNG.standard_normal(shape, "f4")}
    for scaled_axis in (1 - axis, axis):  # scales along K cannot leave the sum
        proto = pairs_around(op, weight, scaled_axis, dtype, **attributes)
        assert_agrees(load(proto), proto, feeds)
    if dtype == "u1":
        graphs = in_new_process(f"model(x=np.ones({shape}, 'f4'))", KILN_DUMP="graph")
        assert "contraction.add i32" in graphs
        assert "contraction.add f32" not in graphs


def test_the_sums_of_weights_are_made_once_at_any_size(load):
    proto = pairs_around("Conv", (16, 16, 3, 3), 0, "u1", pads=[1] * 4)
    model, launches = load(proto), []
    for batch in (2, 2, 3, 3):
        kiln.reset_counters()
        assert_agrees(model, proto, {"x": RNG.standard_normal((batch, 16, 4, 4), "f4")})
        launches.append(kiln.counters().kernels)
    assert launches[1] == launches[3] < launches[0]


def test_integer_convolutions_on_every_device(load, device):
    proto = pairs_around("Conv", (4, 6, 3, 3), 0, "u1", pads=[1] * 4)
    assert_agrees(load(proto, device), proto, {"x": RNG.standard_normal((2, 6, 5, 5), "f4")})


@pytest.mark.parametrize("name", ["int4", "uint4", "int8"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_weights_in_blocks(load, name, axis, has_zeros):
    limits, blocks = ml_dtypes.iinfo(name), [(3, 24), (40, 2)][axis]
    codes, zeros = (RNG.integers(limits.min, limits.max + 1, n) for n in ((40, 24), blocks))
    scales, x = RNG.random(blocks, "f4"), RNG.standard_normal((3, 40), "f4")
    constants = {"w": codes.astype(name), "s": scales, "z": zeros.astype(name)}
    nodes = [
        node("DequantizeLinear", "w,s,z" if has_zeros else "w,s", "b", axis=axis, block_size=16),
        node("MatMul", "x,b", "y"),
    ]
    model = load(model_of(nodes, [("x", FLOAT, [3, 40])], ["y"], constants, opset=21))
    scales, zeros = (each.repeat(16, axis)[:40, :24] for each in (scales, zeros * has_zeros))
    assert_allclose(model(x=x)["y"].numpy(), x @ ((codes - zeros) * scales), 1e-4, 1e-3)


def n_bits(layers, level, damage=0):
    nodes, constants = [], {}
    for i in range(layers):
        constants[f"w{i}"] = RNG.integers(0, 256, (64, 2, 16 - damage), "u1")
        constants[f"s{i}"] = RNG.uniform(0.02, 0.03, (64, 2)).astype("f4")
        constants[f"z{i}"] = RNG.integers(0, 256, (64, 1), "u1")
        inputs = f"x{i},w{i},s{i}" + f",z{i}" * (i < layers - 3)
        settings = {"K": 64, "N": 64, "block_size": 32, "accuracy_level": level}
        nodes += [node("MatMulNBits", inputs, f"x{i + 1}", domain="com.microsoft", **settings)]
    proto = model_of(nodes, [("x0", FLOAT, ["rows", 64])], [f"x{layers}"], constants)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (4, 0.1)])
def test_layers_of_four_bit_weights(load, level, tolerance):
    proto = n_bits(12, level)
    model = load(proto, "cpu")
    for rows in (1, 9):
        assert_agrees(model, proto, {"x0": RNG.standard_normal((rows, 64), "f4")}, tolerance)
    with pytest.raises(kiln.Error, match=r"node 0 \(MatMulNBits"):
        load(n_bits(1, level, damage=1))
