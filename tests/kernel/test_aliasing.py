"""Pointers that alias mean what they mean in C. The expected values come from plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kiln

N = 40
SCAN = "for (int i = 1; i < 40; i++) y[i] = x[i - 1] + x[i];"
BODIES = {
    "a scalar loop": SCAN,
    "two written pointers": SCAN + "x[0] = y[39];",
    "a tile that is loaded again": """
        int i[40] = 0 ... 40, before[40] = *(x + i);
        *(y + 39 - i) = before + i;
        *(y + i) = *(x + i) * 2 + before;""",
    "a prefetch": """
        int *p[8] = x + 0 ... 8, tile[8] = *p;
        for (int k = 8; k < 40; k += 8) {
            p += 8;
            int next[8] = *p;
            *(y + k + 0 ... 8) = tile;
            tile = next;
        }""",
}


def run_in_numpy(name, x, y):
    if name == "a tile that is loaded again":
        before = x.copy()
        y[::-1] = before + np.arange(N)
        y[:] = x * 2 + before
    elif name == "a prefetch":
        tile = x[:8].copy()
        for k in range(8, N, 8):
            y[k : k + 8], tile = tile, x[k : k + 8].copy()
    else:
        for i in range(1, N):
            y[i] = x[i - 1] + x[i]
        if name == "two written pointers":
            x[0] = y[-1]


def launcher(name, jits):
    kernel = kiln.Kernel(f"void f(int *x, int *y) {{ {BODIES[name]} }}")

    def step(x, y):
        before = x * 1
        kernel(x, y, grid=1)
        return before, x + y

    return kiln.jit(step) if jits else step


def numbers(count=N):
    return np.random.default_rng(count).integers(-3, 4, count, np.int32)


@pytest.mark.parametrize("jits", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_one_tensor_twice_and_then_two(device, name, jits):
    step = launcher(name, jits)
    for is_same in (True, False, True):
        a, x = numbers(), kiln.Tensor(numbers(), device=device)
        b, y = (a, x) if is_same else (a.copy(), x.copy())
        before, total = step(x, y)
        run_in_numpy(name, a, b)
        assert_array_equal([t.numpy() for t in (before, x, y, total)], [numbers(), a, b, a + b])


def test_an_argument_that_a_jit_function_also_reaches_by_itself():
    kernel, x = kiln.Kernel(f"void f(int *x, int *y) {{ {SCAN} }}"), kiln.Tensor(numbers())
    kiln.jit(lambda y: kernel(x, y, grid=1))(x)
    assert_array_equal(x.numpy(), np.cumsum(numbers()))


@pytest.mark.parametrize("jits", [False, True])
@pytest.mark.parametrize("name", BODIES)
def test_shared_memory_that_overlaps(name, jits):
    step = launcher(name, jits)
    for first, second in [(0, 48), (0, 0), (0, 4), (1, 0), (48, 0), (0, 39)]:
        memory, wanted = numbers(100), numbers(100)
        x, y = (kiln.from_dlpack(memory[start : start + N]) for start in (first, second))
        a, b = (wanted[start : start + N] for start in (first, second))
        _, total = step(x, y)
        run_in_numpy(name, a, b)
        assert_array_equal(memory, wanted, f"at {first} and {second}")
        assert_array_equal(total.numpy(), a + b)


def test_read_only_memory_of_another_type():
    memory = np.zeros(2, np.int32)
    view = memory.view(np.uint8)
    view.flags.writeable = False
    kernel = kiln.Kernel("void f(uint8 *x, int *y) { y[0] = 7; y[1] = x[0]; }")
    kernel(kiln.from_dlpack(view), kiln.from_dlpack(memory), grid=1)
    assert memory.tolist() == [7, 7]


def test_a_product_that_reads_the_last_one(device):
    kernel = kiln.Kernel("""
        void f(float *x, float *y) {
            int at[16, 16] = (0 ... 16)[:, newaxis] * 16 + 0 ... 16;
            for (int k = 0; k < 2; k++) *(y + at) = *(x + at) @ *(x + at);
        }""")
    a = numbers(256).reshape(16, 16).astype(np.float32)
    x = kiln.Tensor(a, device=device)
    kernel(x, x, grid=1)
    assert_array_equal(x.numpy(), np.linalg.matrix_power(a, 4))
