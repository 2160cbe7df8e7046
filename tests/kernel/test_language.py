"""What each construct of the tile language computes."""

import ctypes
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln

X = np.random.default_rng(0).integers(-9, 10, (6, 10)).astype(np.float32)
CUBE = X.reshape(3, 4, 5)
SQUARE = X[:, :6]

# Each is evaluated twice: on a lazy tile, and on one that a loop has left in a variable.
EXPRESSIONS = {
    "x[:, +]": X.sum(1),
    "x[max, :] - __min(x, 0) + __sum(x, -2)": np.ptp(X, 0) + X.sum(0),
    "x[min, max]": X.min(0).max(),
    "^x + trans(x) * trans(x, 1, 0)": X.T + X.T**2,
    "x[1:5, ::-3] + x[-1, 2:10:2]": X[1:5, ::-3] + X[-1, 2:10:2],
    "x[:, 0:6] - ^x[:, :6]": SQUARE - SQUARE.T,
    "x[:, n, newaxis] * x[n + 99][newaxis, :]": X[:, 2, None] * X[5],
    "x[0, :, newaxis] * x[0]": np.outer(X[0], X[0]),
    "trans(__reshape(x, 3, 4, 5), {2, 0, 1})": CUBE.transpose(2, 0, 1),
    "((int[3, 4, 5])x)[^2, ^0, ^1] + (float[5, 3, 4])x[^1, ^0]": CUBE.transpose(2, 0, 1)
    + X.T.reshape(5, 3, 4),
    "x @ ^x + dot(x[:, :6], x[:, :6], 1)": X @ X.T + SQUARE @ SQUARE + 1,
    "(int)x[:1] @ (int8)^x": X[:1] @ X.T,
    "__reshape(x, 3, 4, 5) @ ^__reshape(x, 3, 4, 5)": np.einsum("mkb,nkb->mnb", CUBE, CUBE),
    "(int)x / 4 * 100 + (int)x % 4": np.trunc(X / 4) * 100 + np.fmod(X, 4),
    "x > 0 && x < 5 || !x ? 0 ... 10 : select(x <= -3, -1, ~(int)x << 1)": np.where(
        (X >= 0) & (X < 5), np.arange(10), np.where(X <= -3, -1, ~X.astype(int) << 1)
    ),
    "(uint8)(int)x + (unsigned)1 + sizeof(half)": X.astype(int) % 256 + 3,
    "bitcast<float>(bitcast<int>(x) & 0x7fffffff) + min(x, 2) + abs(x)": 2 * abs(X)
    + np.minimum(X, 2),
    "(float[2, 6, 10])x[0] + n * 2 ... 12": np.broadcast_to(
        X[0] + 2 * np.arange(2, 12), (2, 6, 10)
    ),
    "tanh(x) + rsqrt(x * x + 1) + expf(x / 9) + log(2.0) + sqrtf(4)": (
        np.tanh(X) + (X * X + 1) ** -0.5 + np.exp(X / 9) + np.log(2) + 2
    ),
    "cumsum(x) + cummax(x, 0) + cummin(x, -1, true) + cumprod(clamp(x, 1, 2), 0, true)": (
        X.cumsum(1)
        + np.maximum.accumulate(X)
        + np.minimum.accumulate(X[:, ::-1], 1)[:, ::-1]
        + X.clip(1, 2)[::-1].cumprod(0)[::-1]
    ),
    "argmax(x)[:, newaxis] * 10 + argmin((int8)x, 0)": X.argmax(1)[:, None] * 10 + X.argmin(0),
    "sort(x) * 20 + sort((int)x, 0, true)": np.sort(X) * 20 - np.sort(-X, 0),
    "argsort((half)x, 0) * 10 + argsort((long)x * 3000000001, 1, true)": (
        X.argsort(0, kind="stable") * 10 + (-X).argsort(1, kind="stable")
    ),
    "gather(x, (int)x[:, :4] + 3) + gather(x[1], (int)x[:, 6:])": (
        np.take_along_axis(X, (X[:, :4] + 3).astype(int).clip(0, 9), 1)
        + X[1][X[:, 6:].astype(int).clip(0, 9)]
    ),
    "gather(x[:, :6], (int)^x[:, :6], 0) + cumsum((int[6])n)": (
        np.take_along_axis(SQUARE, SQUARE.T.astype(int).clip(0, 5), 0) + 2 * np.arange(1, 7)
    ),
    "(double)x * 0.1 + (bfloat16)x * (half)x": X * 0.1 + X * X,
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(launch, expression):
    expected = np.asarray(EXPRESSIONS[expression])
    store = f"*(out + 0 ... {expected.size}) = __reshape({expression}, {expected.size});"
    source = f"""
        void f(float *in, float *out, int n) {{
            float x[6, 10] = *(in + (0 ... 6)[:, newaxis] * 10 + 0 ... 10);
            {store}
            for (int i = 0; i < n; i++) x = -x;
            out += {expected.size};
            {store}
        }}"""
    out = launch(source, X, np.zeros((2, *expected.shape), np.float32), 2)
    assert_allclose(out, np.stack([expected] * 2), rtol=1e-5, atol=1e-6)


def run_body(launch, body, *, before="", n=5, size=8):
    source = f"{before}\nvoid f(int *x, int *out, int n) {{ {body} }}"
    return launch(source, np.arange(10, 34, dtype=np.int32), np.zeros(size, np.int32), n).tolist()


def test_loops_with_every_kind_of_exit(launch):
    body = """
        int total = 0, steps = 0, i;
        for (i = 0; ; i++, steps++) {
            if (i % 2) continue;
            else if (i > n) break;
            for (int j = i; j >= 0; j -= 3) total += j;
        }
        out[0] = total; out[1] = i; out[2] = steps;
        do { out[3]++; } while (out[3] < n);
        while (n > 1) { n = n % 2 ? 3 * n + 1 : n / 2; ++out[4]; }
        for (long k = 0; k <= 6; k += 2) out[5] += k;
        for (int k = 9; k < 3; k++) out[6] = 1;
        if (n == 1) return;
        out[7] = 1;"""
    assert run_body(launch, body) == [7, 6, 6, 5, 5, 12, 0, 0]


def test_variables_keep_the_values_of_their_own_iteration(launch):
    body = """
        int a[4] = 0 ... 4, b[4] = 1, last = -1, *p = x, step = 1;
        for (int i = 0; i < n; i++) {
            int old[4] = a;
            a += b; b = old;
            out[4] += last; last = i * i;
            out[5] += *p; p += step; step++;
        }
        *(out + 0 ... 4) = a; out[6] = last; out[7] = p - x;"""
    assert run_body(launch, body) == [5, 13, 21, 29, 13, 70, 16, 15]


@pytest.mark.parametrize(
    "prefetch",
    [
        "p += 4; tile = *p;",
        "p += 4; tile = *?(k > 4)p;",
        "p += *steps++; tile = *p;",
        "p += 4; if (k % 8 == 0 || k % 8 == 4) tile = *p;",
        "p += 4; tile = *p * 1 + n - n;",
    ],
)
def test_a_prefetch_past_the_end_never_happens(launch, prefetch):
    source = f"""
        void f(int *x, int *steps, int *out, int n) {{
            int *p[4] = x + 0 ... 4, tile[4] = *p, sum[4] = 0;
            for (int k = n; k > 0; k -= 4) {{ sum += tile; {prefetch} }}
            *(out + 0 ... 4) = sum;
        }}"""
    x = np.arange(24, dtype=np.int32)
    out = launch(source, x, np.full(6, 4, np.int32), np.zeros(4, np.int32), 24)
    assert_array_equal(out, x.reshape(6, 4).sum(0))


def test_a_carried_load_does_not_pass_a_store(launch):
    body = """
        int tile = out[0];
        for (int i = 0; i < 3; i++) { int old = tile; tile = out[i + 1]; out[i + 1] = old + 1; }"""
    assert run_body(launch, body, size=4) == [0, 1, 1, 1]


def test_a_prefetch_from_memory_that_is_written_afterwards(launch):
    body = """
        int *p[4] = out + 0 ... 4, tile[4] = *p, sum[4] = 0;
        for (int k = 0; k < 2; k++) { sum += tile + 1; p += 4; tile = *p; }
        *(out + 0 ... 4) = sum;"""
    assert run_body(launch, body) == [2, 2, 2, 2, 0, 0, 0, 0]


def test_masks_in_both_spellings(launch):
    body = """
        int i[8] = 0 ... 8, v[8] = 1;
        bool low[8] = i < n;
        @low *(out + i) = *(x + i + 19);
        *?(i == 1)(out + i) += 100;
        @(i > 5) v = 7;
        *(out + i) *= v + (n > 9 && x[99]) + *?(n < 0)(x - 5);"""
    assert run_body(launch, body) == [29, 130, 31, 32, 33, 0, 0, 0]


def test_one_lane_reads_what_another_stored(launch):
    source = """void f(int *out) {
        *(out + 0 ... 256) = 0 ... 256 * 3;
        __debug_barrier();
        *(out + 256 + 0 ... 256) = *(out + 255 - 0 ... 256);
    }"""
    assert_array_equal(launch(source, np.zeros(512, np.int32)), 3 * np.r_[0:256, 255:-1:-1])


def test_helpers(launch):
    helpers = """
        int square(int v) { int product = v * v; return product; }
        void put(int *to, int tile[2]) { if (tile[0] < 0) return; *(to + 0 ... 2) = tile; }
        int first_above(int *list, int bound) {
            for (int i = 0; i < 24; i++)
                for (int j = 0; j < 1; j++)
                    if (list[i] > bound) return i;
            return -1;
        }"""
    body = """
        put(out, square(n + 0 ... 2)); put(out + 2, -1);
        out[4] = first_above(x, square(4)); out[5] = first_above(x, 99);"""
    assert run_body(launch, body, before=helpers) == [25, 36, 0, 0, 7, -1, 0, 0]


def test_the_preprocessor(launch):
    before = """
        #define SHAPE 2, 4
        #define DOWN :, newaxis
        #define TWICE(v) (2 * (v))
        #define JOIN(a, b) a ## b
        #define DOUBLE TWICE
        #if defined(MISSING) || TWICE(1) != 2
        #error unreachable
        #elif !defined SHAPE
        $
        #else
        #  define BASE \\
               100
        #endif
        #undef MISSING
        const int FOUR = TWICE(TWICE(1));"""
    body = """
        int JOIN(t, 1)[SHAPE] = (0...2)[DOWN] * FOUR + 0 ... FOUR; /* a comment */
        *(out + t1) = DOUBLE(t1) + BASE; // and another
        """
    assert run_body(launch, body, before=before) == list(range(100, 116, 2))


MACROS = r"""
    #define SAME(v) v
    #define JOIN(a, b) a ## b
    #define THREE(a, b, c) - a ## b ## c
    #define TWICE(v) (2 * (v))
    #define PLUS_TWICE 1 + TWICE
    #define NEXT(v) v + NEXT_TOO
    #define NEXT_TOO(v) v * 10
    #define NOTHING
    #define n (n + 1)
    #define abs(v) (abs(v) + 1)
    #define HIDDEN 1 // in C, this comment takes in the next line \
        + 1
"""


@pytest.mark.parametrize(
    "expression",
    [
        "SAME(SAME(n)) + JOIN(, n)",
        "abs(abs(-n))",
        "JOIN(TW, ICE)(4) + SAME(TWICE)(5)",
        "PLUS_TWICE(3) + NEXT(1)(2) NOTHING",
        "THREE(, , 3) THREE(1, , 2) THREE(4, 5, ) THREE(, , ) 1",
        "JOIN(1.5, f) * JOIN(0x, 10)",
        "HIDDEN",
    ],
)
def test_macros_expand_as_in_c(launch, expression):
    source = f"int f(int n) {{\n{MACROS}\nreturn {expression}; }}\n#undef n\n"
    source += "void kernel(int *out) { *out = f(7); }"
    command = "cc", "-E", "-P", "-w", "-"
    expanded = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    assert "#" not in expanded.stdout
    out = np.zeros(1, np.int32)
    assert launch(source, out) == launch(expanded.stdout, out)


def test_atomics_count_every_lane(launch):
    source = """
        __global__ void f(float *sums __noalias __aligned(16), int *count) {
            atomic_add(float, 8)(sums + 0 ... 8 % 2, 1.5, 0 ... 8 < 7);
            f32_atomic_add(sums + 2, 1);
            atomic_add(count, (int[5])1);
            atomic_add_float_1x1(sums + 2, 2.0, (bool)(get_program_id(0) < 3));
            atomic_add_float_4x1(sums + 2, (float[4, 1])1, true);
            __atomic_add(count + 1, 2);
            atomic_max(count + 2, get_program_id(0) + get_num_programs(0));
        }
        int unused(int v) { return v; }"""
    sums, count = launch(source, np.zeros(3, np.float32), np.zeros(3, np.int32), grid=10)
    assert (sums.tolist(), count.tolist()) == ([60, 45, 56], [50, 20, 19])


def test_a_false_hint_costs_only_speed(fast_device):
    kernel = kiln.Kernel("""
        void f(align(16) float *x, float *y, multiple_of(8) int first) {
            *(y + 0 ... 512) = *(x + first + 0 ... 512);
        }""")
    values = np.arange(600, dtype=np.float32)
    x = (
        kiln.from_dlpack(values[1:])
        if fast_device == "cpu"
        else kiln.Tensor(values[1:], device=fast_device)
    )
    for first in (8, 3, 1):
        y = kiln.zeros(512, "float32", device=fast_device)
        kernel(x, y, first, grid=1)
        assert_array_equal(y.numpy(), values[1 + first :][:512])


def test_tuning_an_in_place_kernel_leaves_no_trace(launch):
    source = "void f(float *x) { int i[T] = 0 ... T; *?(i < 3)(x + i) = 2 * *(x + i) + 1; }"
    with kiln.tuning.searching(float("inf")):
        x = launch(source, np.array([1, 2, 3], np.float32), grid="1", T=[4, 8, 32])
    assert x.tolist() == [3, 5, 7]


@pytest.mark.parametrize("name", ["interp", "cpu"])
def test_printf(name, capfd):
    source = r'void f(float *x, int n) { printf("%3d%% \"%.1f\"\t%x\\n\n", n, *x, -1); }'
    kiln.Kernel(source)(kiln.Tensor([1.5], "float32", name), 7, grid=1)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == '  7% "1.5"\tffffffff\\n\n'


def test_the_interpreter_reports_the_first_access_out_of_bounds():
    kernel = kiln.Kernel("void f(float *x) {\n\n *(x + get_program_id(0) * 4 + 0 ... 4) = 1; }")
    with pytest.raises(IndexError, match=r"line 3, instance \(1, 0, 0\): store of x\[6\]"):
        kernel(kiln.zeros(6, "float32", device="interp"), grid=2)
