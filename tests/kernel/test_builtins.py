"""Special values, random numbers, pointer casts, bitwise atomics, printing and assertions."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln

SPECIAL = np.array([0.0, np.inf, -0.0, np.nan, -3, -np.inf, np.nan, 2], np.float32)


def test_special_values(launch):
    source = """
        void f(float *in, float *sorted, int *facts) {
            int i[8] = 0 ... 8;
            float x[8] = *(in + i);
            *(sorted + i) = sort(x);
            *(facts + i) = isnan(x) + 2 * isinf(x) + 4 * isfinite((half)x) + 8 * argsort((double)x);
            facts[8] = argmax(x) * 10 + argmin(x[:3]);
        }"""
    ordered, facts = launch(source, SPECIAL, np.zeros(8, np.float32), np.zeros(9, np.int32))
    order = SPECIAL.argsort(kind="stable")
    assert_array_equal(ordered, SPECIAL[order])
    assert_array_equal(np.signbit(ordered[:6]), np.signbit(SPECIAL[order[:6]]))
    kinds = np.isnan(SPECIAL) + 2 * np.isinf(SPECIAL) + 4 * np.isfinite(SPECIAL)
    assert facts.tolist() == [*(kinds + 8 * order), 30]


def test_random_numbers(launch):
    source = """
        void f(float *out, uint *bits, long seed) {
            int i[256] = get_program_id(0) * 256 + 0 ... 256;
            *(out + i) = rand(seed, i);
            *(out + 8192 + i) = randn(seed + 1, i);
            *bits = randint(0, 0);
        }"""
    arrays = np.zeros((2, 8192), np.float32), np.zeros(1, np.uint32)
    (uniform, normal), bits = launch(source, *arrays, 7, grid=32)
    assert bits[0] == 0x6B200159  # Random123's known answer for Threefry-2x32-20
    assert np.abs(np.sort(uniform) - np.linspace(0, 1, 8192)).max() < 0.02
    moments = [normal.mean(), normal.var() - 1, (normal**4).mean() / 3 - 1, normal @ uniform / 8192]
    assert np.abs(moments).max() < 0.08


@pytest.mark.parametrize(
    ("given", "seen"),
    [("float32", "int32"), ("uint8", "float32"), ("float32", "float16"), ("int64", "uint8")],
)
def test_a_cast_pointer_has_the_same_bytes(launch, given, seen):
    source = f"""
        void f({given} *in, {given} *out, {seen} *values, int n) {{
            {seen} *from[6] = ({seen} *)(in + n) + 0 ... 6, *to = ({seen} *)out;
            *(values + 0 ... 6) = *from;
            values[6] = (from - ({seen} *)(in + n))[5] + (({given} *)(to + 8) - out);
            for (int i = 0; i < n; i++) to++;
            *?(0 ... 6 != 2)(to + 0 ... 6) = *from;
        }}"""
    memory = np.random.default_rng(0).integers(4, 100, (2, 64), np.uint8)
    out, values = launch(source, *memory.view(given), np.zeros(7, seen), 3)
    expected = memory[0, 3 * out.itemsize :][: 6 * values.itemsize].view(seen)
    assert values.tolist() == [*expected, 5 + 8 * values.itemsize // out.itemsize]
    memory[1].view(seen)[[3, 4, 6, 7, 8]] = np.delete(expected, 2)
    assert_array_equal(out.view(np.uint8), memory[1])


def test_bitwise_atomics_and_those_through_a_cast(launch):
    source = """
        void f(uint *in, uint *words, uint8 *bytes, float *top) {
            uint x[8] = *(in + get_program_id(0) * 8 + 0 ... 8);
            atomic_xor(words + (0 ... 8) % 2, x);
            atomic_or(words + 2, x & 0x10f0, x % 2);
            atomic_and(bytes + 1, x | 0x5a);
            atomic_max((int *)top, bitcast<int>((float)(x % 1000)));
        }"""
    x = np.random.default_rng(0).integers(0, 2**32, 40, np.uint32)
    arrays = np.zeros(3, np.uint32), np.full(3, 255, np.uint8), np.zeros(1, np.float32)
    words, octets, top = launch(source, x, *arrays, grid=5)
    odd = np.bitwise_or.reduce(x[x % 2 == 1] & 0x10F0)
    assert words.tolist() == [*np.bitwise_xor.reduce(x.reshape(-1, 2)), odd]
    assert octets.tolist() == [255, np.bitwise_and.reduce(x | 0x5A) % 256, 255]
    assert top[0] == (x % 1000).max()


def test_printing_a_tile(device, capfd):
    source = r"""void f(float *x) {
        printf("100%% %.1f or %d\n", cumsum(__reshape(*(x + 0 ... 4), 2, 2)), 0 ... 3); }"""
    kiln.Kernel(source)(kiln.arange(4.0, device=device).astype("float32"), grid=1)
    kiln.synchronize(device)
    ctypes.CDLL(None).fflush(None)
    printed = "100% [[0.0, 1.0],\n [2.0, 5.0]] or [0, 1, 2]\n"
    assert capfd.readouterr().out == printed * (device not in ("opencl", "vulkan"))


def test_an_assertion_stops_its_instance_and_fails_the_launch(device):
    kernel = kiln.Kernel("""void f(int *rows, float *out) {
        int row[4] = *(rows + 0 ... 4);
        assert(row >= 0 && row < 4, "no such row");
        *(out + row) = 1;
    }""")

    def mark(rows):
        out = kiln.zeros(4, "float32", device=device)
        kernel(rows, out, grid=1)
        return out

    good, bad = (kiln.Tensor([0, 0, last, 1], "int32", device) for last in (3, 1 << 30))
    replay = kiln.jit(mark)
    assert mark(good).tolist() == replay(good).tolist() == [1, 1, 0, 1]
    with pytest.raises(IndexError, match=r'line 3: an assertion failed: .*"no such row"'):
        mark(bad)
    with pytest.raises(IndexError, match="f: an assertion failed"):
        replay(bad)
    assert replay(good).tolist() == [1, 1, 0, 1]
