"""Random kernels on tiles of two axes, against the same program in NumPy.

They aim at the lowerings: sizes that fill no vector or warp, and reductions, transposes and
products that pass values between threads, under masks and control flow. KILN_TEST_SEED and
KILN_TEST_PROGRAMS work as in test_random_kernels.py.
"""

import os
import random
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

import kiln

FIRST_SEED = int(os.environ.get("KILN_TEST_SEED", "0"))
COUNT = int(os.environ.get("KILN_TEST_PROGRAMS", "18"))
INSTANCES, REGIONS, REGION_LENGTH = 2, 3, 8192
VARIABLES = {"a": "MN", "b": "NM", "c": "MM", "r": "M", "k": "N", "s": ""}


class Code(NamedTuple):
    tile: str
    numpy: str


def fill(tile, numpy, *parts):
    """Both patterns, each with its own form of the parts."""
    parts = [part if isinstance(part, Code) else Code(part, part) for part in parts]
    return Code(tile.format(*(p.tile for p in parts)), numpy.format(*(p.numpy for p in parts)))


def both(pattern, *parts):
    return fill(pattern, pattern, *parts)


def lines(statements):
    return Code(*map("\n".join, zip(*statements, strict=True)))


def nest(tile, numpy, head, body):
    indented = Code(body.tile, textwrap.indent(body.numpy, "    "))
    return fill(tile + " {{\n{1}\n}}", numpy + ":\n{1}", head, indented)


class Writer:
    """A shape is a string of the sizes M and N. Values stay small integers, so floats are exact."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = {size: self.pick(1, 3, 5, 7, 12, 16, 17, 24, 31, 33, 40, 47) for size in "MN"}
        self.type = self.pick("float32", "float32", "int32", "int64")

    def pick(self, *choices):
        return self.random.choice(choices)

    def lanes(self, shape, position):
        lanes = fill("(0 ... {})", "np.arange({})", shape[position])
        return both("{}[:, newaxis]", lanes) if position < len(shape) - 1 else lanes

    def index(self, shape):
        """Each element has an address of its own, in a region of the instance's memory."""
        index = both(
            f"first + {self.random.randrange(REGIONS) * REGION_LENGTH + self.pick(0, 0, 3)}"
        )
        strides = (
            self.pick((shape[-1:], 1), (64, 1), (1, shape[:1])) if shape[1:] else (self.pick(1, 2),)
        )
        for position in range(len(shape)):
            index = both("{} + {} * {}", index, self.lanes(shape, position), strides[position])
        return index

    def mask(self, shape):
        if not shape or self.pick(0, 1):
            return fill("true", "True")
        lanes = self.lanes(shape, self.random.randrange(len(shape)))
        return both(self.pick("{} < n", "{} + 2 <= n", "{} % 3 != 1"), lanes)

    def load(self, shape):
        parts = self.pick("data", "out"), self.index(shape), self.mask(shape)
        return fill("*?({2})({0} + {1})", "np.where({2}, {0}[{1}], 0)", *parts)

    def reduction(self, shape, depth):
        position, other = self.random.randint(0, len(shape)), self.pick("M", "N")
        operand = self.value(shape[:position] + other + shape[position:], depth - 1)
        op = self.pick("sum", "sum", "max", "min")
        return fill("__{}({}, {})", "np.{}({}, {})", op, operand, position)

    def value(self, shape, depth=2):
        leaves = [both(name) for name, own in VARIABLES.items() if own == shape]
        if not depth:
            return self.pick(self.load(shape), *leaves, *leaves)
        a, b = self.value(shape, depth - 1), self.value(shape[1:], depth - 1)
        choices = [a, both("({} - {})", a, b), both("({} + {})", self.value(shape, depth - 1), a)]
        if len(shape) < 2:
            return self.pick(*choices, *[self.reduction(shape, depth)] * 4)
        inner = self.pick("M", "N")
        return self.pick(
            *choices,
            both("({} - ({})[:, newaxis])", a, self.reduction(shape[0], depth)),
            both("({} + {})", a, self.reduction(shape[1], depth)),
            fill("trans({})", "({}).T", self.value(shape[::-1], depth - 1)),
            both("({})[::-1, :]", a),
            both("({} @ {})", self.value(shape[0] + inner, 0), self.value(inner + shape[1], 0)),
        )

    def small(self, shape):
        return fill("(int){} % 31", "np.fmod({}, 31)", self.value(shape))

    def store(self, shape, value):
        parts = self.mask(shape), self.index(shape), value
        return fill("*?({})(out + {}) = {};", "store({}, {}, {})", *parts)

    def condition(self):
        return both(self.pick("m > 1", "m == 0", "n > 4", "s < 3", "{} > 0"), self.value("", 1))

    def statement(self, depth, in_loop):
        kind = self.pick("assign", "assign", "store", *(("if", "loop", "jump") if depth else ()))
        name, shape = self.pick(*VARIABLES.items())
        if kind == "assign":
            return fill("{} = {};", "{} = {}", name, self.small(shape))
        if kind == "store":
            return self.store(shape, self.small(shape))
        if kind == "loop":
            head = "for (int i = 0; i < {0}; i++)", "for i in range({0})"
            return nest(*head, self.pick("m", "2"), self.block(depth - 1, True))
        body = self.block(depth - 1, in_loop)
        if kind == "jump":
            jump = self.pick("break", "continue") if in_loop else "return"
            body = lines([body, fill("{};", "{}", jump)])
        branch = nest("if ({0})", "if {0}", self.condition(), body)
        if self.pick(0, 0, 1):
            return lines([branch, nest("else", "else", "", self.block(depth - 1, in_loop))])
        return branch

    def block(self, depth, in_loop=False):
        return lines([self.statement(depth, in_loop) for _ in range(self.pick(1, 1, 2, 3))])

    def body(self):
        declarations = [
            fill(
                "T {}{} = {};",
                "{0} = {2}",
                name,
                f"[{', '.join(shape)}]" * bool(shape),
                self.load(shape),
            )
            for name, shape in VARIABLES.items()
        ]
        results = self.random.sample(list(VARIABLES.items()), self.pick(1, 2))
        stores = [self.store(shape, both(name)) for name, shape in results]
        return lines([*declarations, self.block(self.pick(0, 1, 2)), *stores])


def run_in_numpy(body, **names):
    def store(mask, index, value):
        mask, index, value = np.broadcast_arrays(mask, index, value)
        names["out"][index[mask]] = value[mask]

    names |= {"np": np, "newaxis": np.newaxis, "store": store}
    exec("def instance(first):\n" + textwrap.indent(body, "    "), names)
    for instance in range(INSTANCES):
        names["instance"](instance * REGIONS * REGION_LENGTH)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT))
def test_a_random_kernel_agrees_with_numpy(seed, launch):
    writer = Writer(seed)
    body = writer.body()
    source = (
        "void f(T *data, T *out, int n, int m) {\n"
        f"int first = get_program_id(0) * {REGIONS * REGION_LENGTH};\n{body.tile}\n}}"
    )
    defines = {"T": writer.type, **writer.sizes}
    kernel = kiln.Kernel(source, defines)
    numbers = np.random.default_rng(seed).integers(-9, 10, (2, INSTANCES * REGIONS * REGION_LENGTH))
    for n, m in ((3, 0), (19, 3), (99, 2)):
        data, wanted = numbers.astype(writer.type)
        out = launch(kernel, data, wanted, n, m, grid=(INSTANCES,))
        run_in_numpy(body.numpy, data=data, out=wanted, n=n, m=m, **writer.sizes)
        np.testing.assert_array_equal(out, wanted, f"n={n}, m={m}, {defines} in\n{source}")


@pytest.mark.parametrize("size", [17, 40])
def test_a_reduction_of_a_tile_that_leaves_threads_idle(launch, size):
    """PoCL gave wrong sums for one size, and stored past the tile for the other."""
    source = """void f(float *x) {
        float *p[N, N] = x + (0 ... N)[:, newaxis] * N + 0 ... N, t[N, N] = *p;
        *p = t - t[:, +][:, newaxis];
    }"""
    wanted = np.random.default_rng(size).integers(-9, 10, (2, size, size)).astype(np.float32)
    got = launch(source, wanted, N=size)
    wanted[0] -= wanted[0].sum(1, keepdims=True)
    np.testing.assert_array_equal(got, wanted)


def test_masked_stores_between_barriers_and_jumps(launch):
    """PoCL made all lanes follow the first, in a branch next to a barrier or a jump."""
    source = """void f(int *out, int n, int m) {
        int i[32] = 0 ... 32, k = 0;
        do {
            *?(i < n)(out + i) = i + k;
            *?(i < n)(out + 32 + i) = i;
        } while (++k <= m);
        if (m == 3) {
            *?(i >= n)(out + 64 + i) = *(out + 63 - i);
            return;
        }
        *?(i < n)(out + 64 + i) = 7;
    }"""
    i, wanted = np.arange(32), np.full((3, 32), -1, np.int32)
    got = launch(source, wanted, 13, 3)
    wanted[:2, :13] = i[:13] + 3, i[:13]
    wanted[2, 13:] = wanted[1, ::-1][13:]
    np.testing.assert_array_equal(got, wanted)
