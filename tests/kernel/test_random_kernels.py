"""Random kernels, against the same text compiled as plain C for one lane at a time.

They aim at the passes: counters, pointers that step, loads carried round loops, masks and jumps.
KILN_TEST_SEED gives the first seed, and KILN_TEST_PROGRAMS how many to run.
"""

import ctypes
import os
import random
import subprocess

import numpy as np
import pytest

import kiln

FIRST_SEED = int(os.environ.get("KILN_TEST_SEED", "0"))
COUNT = int(os.environ.get("KILN_TEST_PROGRAMS", "24"))
INSTANCES, ROWS, ROW_LENGTH, DATA_LENGTH = 2, 8, 128, 1 << 16
AS_TILES = "#define TILE [N]\n#define LANE 0 ... N\n#define INSTANCE get_program_id(0)\n"
AS_C = "#define TILE\n#define LANE lane\n#define INSTANCE instance\n"


class Writer:
    """Lanes never meet, and control flow depends on the scalars s0 to s2 and the loop counters."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lanes = self.pick(1, 5, 8, 16, 24, 64)
        self.has_one_mask = self.pick(False, True)
        self.counters = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def small(self):
        return self.pick("1", "2", "3", "-1", "8", "m", *self.counters)

    def scalar(self, depth=2):
        if not depth or self.pick(0, 0, 1):
            return self.pick("s0", "s1", "s2", "n", "0", self.small(), self.small())
        a, b = self.scalar(depth - 1), self.scalar(depth - 1)
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} / 3)", f"({a} % 4)",
            f"({a} ^ {b})", f"data[{a} & 63]",
        )  # fmt: skip

    def condition(self):
        return f"{self.scalar(1)} {self.pick('<', '<=', '>', '==', '!=')} {self.scalar(1)}"

    def mask(self):
        if self.has_one_mask:
            return "i < n"
        return self.pick(
            "i < n", f"i + {self.small()} < n", f"i >= {self.small()}", f"t0 < {self.scalar(1)}",
            f"i < n && {self.condition()}", "i % 3 != 1", "i >= 0",
        )  # fmt: skip

    def address(self):
        return f"(out + i + ({self.scalar(1)} & {ROWS - 1}) * {ROW_LENGTH})"

    def load(self):
        pointer = self.pick(
            "p",
            "p",
            f"(p + {self.small()})",
            "(data + (t1 & 255))",
            "(data + 2 * i)",
            self.address(),
        )
        return self.pick(f"*{pointer}", f"({self.mask()} ? *{pointer} : {self.pick(0, 0, 7)})")

    def tile(self, depth=2):
        if not depth or self.pick(0, 0, 1):
            return self.pick("t0", "t1", "t2", "i", self.load())
        a, b = self.tile(depth - 1), self.pick(self.tile, self.scalar)(depth - 1)
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({self.mask()} ? {a} : {b})"
        )

    def store(self, address, value):
        return f"STORE({self.mask()}, {address}, {value});"

    def loop(self, depth):
        k = f"k{len(self.counters)}"
        first, end = self.pick("0", "0", "1", "-2", "m"), self.pick("m", "m", "3", "0", "m + 2")
        step, below = self.pick(1, 1, 2, 3), self.pick("<", "<=")
        kind = self.pick("int", "int", "long")
        self.counters.append(f"(int){k}")
        body = self.block(depth - 1)
        self.counters.pop()
        return self.pick(
            f"for ({kind} {k} = {first}; {k} {below} {end}; {k} += {step}) {body}",
            f"for ({kind} {k} = {first}; {k} {below} {end}; {k} += {step}) {body}",
            f"for ({kind} {k} = {end}; {k} > {first}; {k} -= {step}) {body}",
            f"{{ {kind} {k} = {first}; while ({k} {below} {end}) {{ {k} += {step}; {body} }} }}",
            f"{{ {kind} {k} = {first}; do {body} while (++{k} {below} {end}); }}",
        )

    def statement(self, depth):
        s, t = self.pick("s0", "s1", "s2"), self.pick("t0", "t1", "t2")
        if depth and self.pick(0, 0, 1):
            if self.pick(0, 1, 1):
                return self.loop(depth)
            otherwise = self.pick("", f" else {self.block(depth - 1)}")
            return f"if ({self.condition()}) {self.block(depth - 1)}{otherwise}"
        if self.counters and self.random.random() < 0.12:
            return f"if ({self.condition()}) {self.pick(*['break', 'continue'] * 4, 'return')};"
        return self.pick(
            f"{s} += {self.small()};", f"{s} = {self.scalar()};", f"p += {self.small()};",
            f"{t} += {self.small()};", f"{t} = {self.load()};", f"{t} = {self.load()};",
            f"{t} = {self.pick('t0', 't1', 't2')};", f"{t} += {self.tile()};",
            f"{t} = {self.tile()};", self.store(self.address(), self.tile()),
        )  # fmt: skip

    def block(self, depth):
        lines = [self.statement(depth) for _ in range(self.random.randint(1, 5))]
        return "{\n" + "\n".join(lines) + "\n}"

    def body(self):
        starts = [self.pick("i", "0", "*p", "i < n ? *p : 0") for _ in range(3)]
        results = ("t0", "t1", "t2", "*p", "i + s0 + 3 * s1 + 7 * s2")
        return "\n".join(
            [
                "int i TILE = INSTANCE * N + LANE;",
                f"int *p TILE = data + {DATA_LENGTH // 2} + i;",
                "int s0 = 0; int s1 = m; int s2 = 5;",
                *(f"int t{k} TILE = {start};" for k, start in enumerate(starts)),
                self.block(1),
                self.loop(3),
                *(
                    self.store(f"(out + i + {(ROWS + k) * ROW_LENGTH})", result)
                    for k, result in enumerate(results)
                    if self.pick(0, 1, 1)
                ),
            ]
        )


def plain_function(lanes, body, folder):
    (folder / "plain.c").write_text(
        f"{AS_C}#define N {lanes}\n#define STORE(mask, to, value) if (mask) *to = value\n"
        f"void f(int *data, int *out, int n, int m, int instance, int lane) {{\n{body}\n}}"
    )
    command = "cc", "-w", "-fwrapv", "-shared", "-fPIC", "plain.c", "-o", "plain.so"
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "plain.so")).f


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT))
def test_a_random_kernel_agrees_with_c(seed, device, tmp_path):
    writer = Writer(seed)
    lanes, body = writer.lanes, writer.body()
    source = (
        f"{AS_TILES}#define N {lanes}\n#define STORE(mask, to, value) *?(mask)to = value\n"
        f"void f(int *data, int *out, int n, int m) {{\n{body}\n}}"
    )
    kernel, plain = kiln.Kernel(source), plain_function(lanes, body, tmp_path)
    numbers = np.random.default_rng(seed).integers
    data = numbers(-9, 10, DATA_LENGTH, np.int32)
    for n, m in ((lanes + lanes // 2 + 1, 3), (2 * lanes - 1, 0), (lanes // 2, 5)):
        wanted = numbers(-9, 10, 2 * ROWS * ROW_LENGTH, np.int32)
        out = kiln.Tensor(wanted, device=device)
        kernel(kiln.Tensor(data, device=device), out, n, m, grid=(INSTANCES,))
        for i in range(INSTANCES * lanes):
            plain(data.ctypes, wanted.ctypes, n, m, *divmod(i, lanes))
        np.testing.assert_array_equal(out.numpy(), wanted, f"n={n}, m={m} in\n{source}")
