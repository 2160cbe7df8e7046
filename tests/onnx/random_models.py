"""Models of one random node, for the tests and as the fuzzer's first samples."""

import copy
import functools
import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import random_fused  # noqa: F401
from random_nodes import GENERATORS

TYPES = {f"tensor({np.dtype(code)})": np.dtype(code) for code in "?bhilBHILe"}
TYPES |= {"tensor(float)": np.dtype("f4"), "tensor(double)": np.dtype("f8")}


@functools.cache
def opsets_of(op):
    """Each opset in which a standard operator changed, among those that Kiln takes."""
    history = onnx.defs.get_all_schemas_with_history()
    own = [s for s in history if (s.name, s.domain) == (op, "") and not s.deprecated]
    return sorted({max(s.since_version, 7) for s in own})


def model_of_node(op, opset, names, outputs, attributes, feeds, constants):
    domain, _, name = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **attributes)],
        "random",
        [
            helper.make_tensor_value_info(n, Draw.code_of(x.dtype), x.shape)
            for n, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


class Draw:
    """The random choices for one node. An operator that is not standard has no schema."""

    code_of = staticmethod(helper.np_dtype_to_tensor_dtype)

    def __init__(self, op, seed):
        self.op, self.rng = op, np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.opset = self.pick(*opsets_of(op) or [21])
        self.schema = onnx.defs.get_schema(op, self.opset) if opsets_of(op) else None
        self.dtype = self.type_of(0) if self.schema and self.schema.inputs else np.dtype("f4")
        self.is_float = self.dtype.kind == "f"

    @staticmethod
    def run(op, operands, attributes):
        """The first output of a standard operator, or an exception if the node is invalid."""
        feeds = {f"x{i}": np.array(x, order="C") for i, x in enumerate(operands)}
        attributes = {name: value for name, value in attributes.items() if value is not None}
        model = model_of_node(op, opsets_of(op)[-1], list(feeds), ["y"], attributes, feeds, {})
        return ReferenceEvaluator(model).run(None, feeds)[0]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flags(self, *names):
        return {name: self.pick(None, 0, 1, 1) for name in names}

    def type_of(self, position):
        allowed = [TYPES[t] for t in sorted(self.schema.inputs[position].types) if t in TYPES]
        if self.op in ("Erf", "ReduceLogSum", "ReduceLogSumExp") and position == 0:
            allowed = [t for t in allowed if t.kind == "f"]  # on integers they are ill defined
        return self.pick(*allowed, *[t for t in allowed if t == "f4"] * len(allowed))

    def size(self):
        return self.pick(0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 7)

    def shape(self, least=0, most=4):
        return tuple(self.size() for _ in range(self.between(least, most)))

    def broadcastable(self, shape):
        kept = shape[self.pick(0, self.between(0, len(shape))) :]
        return tuple(self.pick(size, size, 1) for size in kept)

    @staticmethod
    def replace(shape, axis, size):
        shape = list(shape)
        shape[axis] = size
        return shape

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(min(rank, 1), rank)]
        return [int(axis) - self.pick(0, rank) for axis in chosen]

    def indices(self, size, shape):
        return self.rng.integers(-size, max(size, 1), shape)

    def data(self, shape, dtype=None, special=False):
        """Quarters or small integers, so that there are ties and zeros."""
        dtype = np.dtype(self.dtype if dtype is None else dtype)
        low, high = {"f": (-12, 13), "i": (-5, 6), "u": (0, 8), "b": (0, 2)}[dtype.kind]
        values = self.rng.integers(low, high, shape) / (4 if dtype.kind == "f" else 1)
        if special and dtype.kind == "f":
            rare = self.rng.choice([np.nan, np.inf, -np.inf], shape)
            values = np.where(self.rng.random(shape) < 0.1, rare, values)
        return np.asarray(values).astype(dtype)


def random_model(op, seed):
    """A model of one node, its inputs, and any known outputs. An operand may be a constant."""
    d = Draw(op, seed)
    operands, attributes = GENERATORS[op](d)
    while operands and operands[-1] is None:
        operands.pop()
    flags, wanted = attributes.pop("outputs", 1), attributes.pop("wanted", None)
    flags = [1] * flags if isinstance(flags, int) else flags
    outputs = [f"y{i}" if flag else "" for i, flag in enumerate(flags)]
    attributes = {
        name: numpy_helper.from_array(value) if name == "value" and d.op != "Pad" else value
        for name, value in attributes.items()
        if value is not None and (not d.schema or name in d.schema.attributes)
    }
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = {name: np.array(x, order="C") for name, x in zip(names, operands, strict=True) if name}
    # ONNX Runtime cannot be passed the types that NumPy lacks.
    feeds = {
        n: x for n, x in given.items() if d.pick(True, n == "x0", False) and x.dtype.kind != "V"
    }
    constants = {name: x for name, x in given.items() if name not in feeds}
    return model_of_node(op, d.opset, names, outputs, attributes, feeds, constants), feeds, wanted


def damaged(model, rng):
    """A copy with one or two of its attributes, operands, shapes or types changed at random."""
    extremes = [0, 1, -1, 2, 3, 7, -9, 2**31 - 1, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
    model = copy.deepcopy(model)
    graph, node = model.graph, model.graph.node[0]

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def other_shape(shape):
        longer = [pick([size, size, size, 0, 1, 2]) for size in shape]
        return pick([longer, longer, longer[1:], [*longer, 1], [], [1] * 8])

    def other_type(dtype):
        return pick([dtype] * 12 + list(TYPES.values()))

    for _ in range(rng.integers(1, 3)):
        part = pick([*node.attribute, *graph.initializer, *graph.input, node])
        if isinstance(part, onnx.AttributeProto):
            part.i, part.f = pick(extremes), pick([0, -1, 1e30, np.nan])
            part.ints[:] = [pick([n, *extremes[:: pick([1, 99])]]) for n in other_shape(part.ints)]
        elif isinstance(part, onnx.TensorProto):
            x = numpy_helper.to_array(part)
            shape = pick([x.shape, other_shape(x.shape)])
            values = rng.choice(pick([extremes, extremes[:5]]), shape).astype(other_type(x.dtype))
            part.CopyFrom(numpy_helper.from_array(values, part.name))
        elif isinstance(part, onnx.ValueInfoProto):
            old = part.type.tensor_type
            dtype = other_type(helper.tensor_dtype_to_np_dtype(old.elem_type))
            shape = other_shape([size.dim_value for size in old.shape.dim])
            part.CopyFrom(helper.make_tensor_value_info(part.name, Draw.code_of(dtype), shape))
        else:
            names = [*node.input, ""]
            node.input[:] = [pick([name, name, pick(names)]) for name in names][: pick([None, -2])]
    return model
