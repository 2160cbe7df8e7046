"""Random chains of views, operations, reductions and writes, run by NumPy and by Kiln.

`pytest tests/python/test_differential.py --hypothesis-profile long` searches for longer.

Nothing is read until the chain ends, so the scheduler may fuse all of it. Floats that are whole
numbers add and multiply exactly in any order, so most results must be equal to the last bit. Any
other result carries a bound on its error, and from then on is only rearranged.
"""

import operator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from hypothesis import given, note, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import kiln
from against_numpy import BFLOAT16, TYPES, edge_values, is_float, sample, tensor

SIZES = st.sampled_from([1, 2, 3, 5, 7, 2, 3, 4, 17, 37, 1, 0])
SHAPES = st.lists(SIZES, max_size=4).map(tuple).filter(lambda shape: np.prod(shape) <= 1500)
DTYPES = st.sampled_from([*TYPES, "float32", "float32"]).map(np.dtype)
SCALARS = st.sampled_from([0, 1, 2, 7, -3, True, 2.0, -1.0])
MOST_ELEMENTS = 6000


@dataclass
class Value:
    name: str
    array: np.ndarray
    tensor: kiln.Tensor
    slack: np.ndarray | None = None  # how far each element may be off, if any may


def is_whole(array):
    wide = np.asarray(array, np.float64)
    return bool((wide == np.trunc(wide))[np.isfinite(wide)].all())


def each_array(change, operands):
    return [change(x) if isinstance(x, np.ndarray) else x for x in operands]


def numpy_result(function, operands):
    """NumPy's type, with values computed in float64 if that type is a float."""
    types = [x.dtype for x in operands if isinstance(x, np.ndarray)]
    # bfloat16 promotes as float16 does, but the two together give float32.
    stand_in = np.float32 if np.float16 in types else np.float16
    plain = each_array(lambda x: x.astype(stand_in) if x.dtype == BFLOAT16 else x, operands)
    dtype = np.asarray(function(np, *plain)).dtype
    dtype = BFLOAT16 if BFLOAT16 in types and dtype == stand_in == np.float16 else dtype
    if is_float(dtype):
        operands = each_array(lambda x: x.astype(np.float64), operands)
    else:
        operands = each_array(
            lambda x: x.astype(np.float32) if x.dtype == BFLOAT16 else x, operands
        )
    return np.asarray(function(np, *operands)).astype(dtype)


def call(name, *arguments, **options):
    """A function of either library and some operands."""

    def function(library, *operands):
        return getattr(library, name)(*operands, *arguments, **options)

    function.__name__ = f"{name}{arguments or ''}{options or ''}"
    return function


class Chain:
    def __init__(self, data, device):
        self.draw, self.device, self.values = data.draw, device, []

    def choose(self, options):
        return self.draw(st.sampled_from(options))

    def keep(self, text, array, result, slack=None):
        value = Value(f"v{len(self.values)}", np.array(array), result, slack)
        note(f"{value.name} = {text}  # {value.array.dtype}{list(value.array.shape)}")
        assert (result.shape, result.dtype) == (value.array.shape, value.array.dtype)
        self.values.append(value)
        return value

    def fresh(self, shape=None, dtype=None):
        shape = self.draw(SHAPES) if shape is None else shape
        dtype = self.draw(DTYPES) if dtype is None else dtype
        seed, style = self.draw(st.integers(0, 9)), self.choose(["whole", "whole", "any", "edge"])
        array = sample(shape, "int8" if style == "whole" and is_float(dtype) else dtype, seed)
        if style == "edge":
            array = np.random.default_rng(seed).choice(edge_values(dtype), shape)
        array = np.asarray(array).astype(dtype)
        return self.keep(f"{style} values", array, tensor(array, device=self.device))

    def pick(self, accept=lambda value: value.slack is None):
        """An earlier value, more likely a late one."""
        found = [v for v in self.values[::-1] if v.array.size <= MOST_ELEMENTS and accept(v)]
        return self.choose(found[:1] * 3 + found) if found else self.fresh()

    def partner(self, shape, dtype=None):
        """An old or new value of this shape."""
        alike = [v for v in self.values if v.array.shape == shape and v.slack is None]
        alike = [v for v in alike if dtype is None or v.array.dtype == dtype]
        return (
            self.choose(alike) if alike and self.draw(st.booleans()) else self.fresh(shape, dtype)
        )

    def broadcasting_to(self, shape, dtype=None):
        tail = shape[self.draw(st.integers(0, len(shape))) :]
        return self.partner(tuple(self.choose([size, size, 1]) for size in tail), dtype)

    def axis(self, value):
        return self.draw(st.integers(-value.array.ndim, value.array.ndim - 1))

    def apply(self, function, operands, error=lambda arrays, result: None):
        """Does nothing if NumPy refuses, which other tests compare."""
        inputs = [x.array if isinstance(x, Value) else x for x in operands]
        try:
            expected = numpy_result(function, inputs)
        except (TypeError, ValueError, OverflowError):
            return
        result = function(kiln, *(x.tensor if isinstance(x, Value) else x for x in operands))
        names = ", ".join(x.name if isinstance(x, Value) else repr(x) for x in operands)
        slack = error(inputs, expected) if is_float(expected.dtype) else None
        self.keep(f"{function.__name__} of {names}", expected, result, slack)

    def key(self, shape):
        kind = self.choose(["basic", "basic", "arrays", "mask"])
        if kind == "basic" or 0 in shape or not shape:
            return self.draw(arrays.basic_indices(shape, allow_newaxis=True, min_dims=0))
        generator = np.random.default_rng(self.draw(st.integers(0, 9)))
        if kind == "mask":
            return generator.random(shape[: self.draw(st.integers(1, len(shape)))]) < 0.5
        count = self.draw(SIZES)
        return tuple(
            generator.integers(-n, n, count)
            if self.draw(st.booleans())
            else self.draw(st.slices(n))
            for n in shape
        )

    def rearrangement(self, x):
        shape, rank = x.array.shape, x.array.ndim
        size = st.integers(0, 2)
        options = [
            lambda: call("transpose", self.draw(st.permutations(range(rank)))),
            lambda: call("reshape", (*self.draw(st.permutations(shape))[:-2], -1)),
            lambda: call("reshape", self.draw(st.permutations(shape))),
            lambda: call("broadcast_to", (self.draw(size), *(n + (n == 1) for n in shape))),
            lambda: call("pad", self.draw(st.tuples(*[st.tuples(size, size)] * rank))),
            lambda: call("flip", self.axis(x)),
            lambda: call("roll", self.draw(st.integers(-9, 9)), self.axis(x)),
            lambda: call("repeat", self.draw(size), self.axis(x)),
            lambda: call("tile", (self.draw(size) + 1, 2)),
            lambda: call(self.choose(["tril", "triu", "diagonal"]), self.draw(st.integers(-2, 2))),
        ]
        return self.choose(options[: {0: 4, 1: 9}.get(rank)])()

    def view(self):
        x = self.pick(lambda value: value.array.ndim < 6)
        function = self.rearrangement(x)
        try:
            expected = function(np, x.array)
        except ValueError:  # -1 beside a size of 0
            return
        slack = None if x.slack is None else function(np, x.slack)
        self.keep(f"{function.__name__} of {x.name}", expected, function(kiln, x.tensor), slack)

    def read(self):
        x = self.pick(lambda value: value.array.ndim < 6)
        key = self.key(x.array.shape)
        slack = None if x.slack is None else np.asarray(x.slack[key])
        self.keep(f"{x.name}[{key}]", x.array[key], x.tensor[key], slack)

    def join(self):
        x = self.pick()
        other = self.partner(x.array.shape, x.array.dtype)
        name = self.choose(["stack", "concatenate"]) if x.array.ndim else "stack"
        function = call(name, self.axis(x) if x.array.ndim else 0)
        expected = function(np, [x.array, other.array])
        text = f"{function.__name__} of {x.name}, {other.name}"
        self.keep(text, expected, function(kiln, [x.tensor, other.tensor]))

    def cast(self):
        x, dtype = self.pick(), self.draw(DTYPES)
        if is_float(x.array.dtype) and dtype.kind in "iu":
            wide = x.array.astype(np.float64)
            if not ((wide > (-128 if dtype.kind == "i" else -1)) & (wide < 128)).all():
                return
        self.keep(f"{x.name}.astype", x.array.astype(dtype), x.tensor.astype(dtype))

    def exact_map(self):
        x = self.pick()
        name = self.choose(["negative", "abs", "floor", "sign", "isnan", "invert", "where"])
        others = [self.broadcasting_to(x.array.shape) for _ in range(2 * (name == "where"))]
        self.apply(call(name), [*others, x])

    def operands(self):
        x = self.pick()
        scalar = self.choose([False, False, True])
        pair = [x, self.draw(SCALARS) if scalar else self.broadcasting_to(x.array.shape)]
        return pair[:: self.choose([1, -1])]

    def selection(self):
        names = "maximum minimum less equal greater_equal logical_and bitwise_xor right_shift"
        self.apply(call(self.choose(names.split())), self.operands())

    def arithmetic(self):
        name = self.choose(["add", "subtract", "multiply"])
        size = np.multiply if name == "multiply" else np.add
        self.apply(call(name), self.operands(), error_of_sums(size, 1))

    def division(self):
        operands = self.operands()
        divisor = getattr(operands[1], "array", operands[1])
        if np.all(divisor != 0):  # the sign of a zero is open, as in maximum(0.0, -0.0)
            whole = not any(is_float(np.asarray(getattr(x, "array", x)).dtype) for x in operands)
            name = self.choose(["divide", *["floor_divide", "remainder"] * whole])
            self.apply(call(name), operands, error_of_rounding)

    def function(self):
        name = self.choose(["exp", "log", "sqrt", "tanh", "sin"])
        self.apply(call(name), [self.pick()], error_of_rounding)

    def reduction(self):
        x = self.pick()
        name = self.choose(
            ["sum", "sum", "cumsum", "max", "min", "argmax", "argmin", "any", "mean"]
        )
        axis = self.choose([None, self.axis(x)]) if x.array.ndim else None
        options = {} if name == "cumsum" else {"keepdims": self.draw(st.booleans())}
        function = call(name, axis, **options)
        if name in ("sum", "cumsum", "mean"):
            error = error_of_sums(lambda a: function(np, a), x.array.size, exact=name != "mean")
            self.apply(function, [x], error)
        else:
            self.apply(function, [x])

    def product(self):
        a = self.pick(lambda value: value.slack is None and value.array.ndim > 0)
        if a.array.ndim > 0:
            terms = a.array.shape[-1]
            b = self.partner((terms, self.draw(SIZES)), self.choose([a.array.dtype, None]))
            self.apply(call("matmul"), [a, b], error_of_sums(np.matmul, terms))

    def write(self):
        x = self.pick()
        key = self.key(x.array.shape)
        value = self.broadcasting_to(x.array[key].shape, x.array.dtype)
        note(f"{x.name}[{key}] = {value.name}")
        x.array[key] = value.array.copy()
        x.tensor[key] = value.tensor

    def update(self):
        x = self.pick()
        if x.array.dtype.kind in "iu":
            function = self.choose([operator.iadd, operator.imul, operator.ixor])
            value = self.broadcasting_to(x.array.shape, x.array.dtype)
            note(f"{function.__name__}({x.name}, {value.name})")
            function(x.array, value.array)
            function(x.tensor, value.tensor)

    def realize(self):
        x = self.pick(lambda value: True)
        note(f"{x.name}.realize()")
        x.tensor.realize()

    def forget(self):
        """Lets Kiln reuse a tensor's memory."""
        x = self.choose(self.values)
        note(f"{x.name} = {x.name}.copy()")
        x.tensor = x.tensor.copy()


def error_of_rounding(operands, result):
    info = ml_dtypes.finfo(result.dtype)
    return np.asarray(4 * float(info.eps) * (np.abs(result.astype(np.float64)) + float(info.tiny)))


def error_of_sums(size_of, terms, exact=True):
    """For sums and products, where `size_of` does the same to the operands' magnitudes."""

    def error(operands, result):
        wide = [np.nan_to_num(np.abs(np.asarray(x, np.float64)), posinf=0) for x in operands]
        size = np.asarray(size_of(*wide))
        if exact and all(map(is_whole, operands)) and (size < 2**24).all():
            return None
        kept_in = np.finfo(np.float64 if result.dtype == np.float64 else np.float32)
        summing = terms * (float(kept_in.eps) * size + float(kept_in.tiny))
        may_overflow = ~(size * terms < float(kept_in.max))
        return np.where(may_overflow, np.inf, summing + error_of_rounding(operands, result))

    return error


def compare(value):
    found, expected = value.tensor.numpy(), value.array
    if is_float(expected.dtype):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    wrong = (found != expected) & ((found == found) | (expected == expected))
    if value.slack is not None:
        wrong &= ~((np.abs(found - expected) <= value.slack) | np.isinf(value.slack))
    assert not wrong.any(), f"{value.name}: {found[wrong]} where NumPy has {expected[wrong]}"


STEPS = [
    *[Chain.view, Chain.arithmetic, Chain.reduction, Chain.read] * 3,
    *[Chain.selection, Chain.write, Chain.product] * 2,
    *[Chain.join, Chain.cast, Chain.exact_map, Chain.division, Chain.function, Chain.update],
    *[Chain.realize, Chain.forget],
]


class ShardedChain(Chain):
    """Its new values are cut or replicated over three devices, or left on another."""

    def fresh(self, shape=None, dtype=None):
        value = super().fresh(shape, dtype)
        if self.choose([True, True, True, False]):
            self.reshard(value)
        return value

    def reshard(self, value=None):
        value = value or self.pick(lambda value: True)
        axis = self.choose([*range(value.array.ndim), None])
        note(f"{value.name} = {value.name}.shard({axis})")
        value.tensor = value.tensor.shard([f"{self.device}:{i}" for i in (1, 2, 3)], axis)

    def gather(self):
        value = self.pick(lambda value: True)
        note(f"{value.name} = {value.name}.to()")
        value.tensor = value.tensor.to(self.device)


def check_chains(kind, steps, device):
    # The interpreter compiles nothing, so it can take many more.
    @settings(max_examples=settings().max_examples * (40 if device == "interp" else 1))
    @given(st.data())
    def agree(data):
        chain = kind(data, device)
        chain.fresh()
        for step in data.draw(st.lists(st.sampled_from(steps), min_size=4, max_size=12)):
            step(chain)
        # The last comes first, while all that it depends on is still lazy.
        for value in chain.values[::-1][: None if device == "interp" else 2]:
            compare(value)

    with np.errstate(all="ignore"):
        agree()


def test_random_chains_agree_with_numpy(device):
    check_chains(Chain, STEPS, device)


def test_random_chains_of_sharded_tensors_agree_with_numpy():
    check_chains(ShardedChain, [*STEPS, ShardedChain.reshard, ShardedChain.gather], "interp")
