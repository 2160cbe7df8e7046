"""The kernels of examples/kernels, and the matmul of 2019, against NumPy."""

import ctypes
import mmap
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kiln

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples" / "kernels").glob("*.tc"))
TILES = "(M + #TM - 1) / #TM, (N + #TN - 1) / #TN"


def source(name):
    return (ROOT / "examples" / "kernels" / f"{name}.tc").read_text()


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def blank(*shape, dtype=np.float32):
    return np.full(shape, np.nan, dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_vector_add(launch):
    x, y = draw(2, 2500)
    z = launch(source("vector_add"), x, y, blank(2500), 2500, grid="(n + #TILE - 1) / #TILE")
    assert_array_equal(z, x + y)


@pytest.mark.parametrize(("n", "width"), [(777, 1024), (96, 96)])
def test_softmax(launch, n, width):
    x = 30 * draw(5, n)
    y = launch(source("softmax"), x, blank(5, n), n, grid=5, WIDTH=width)
    assert_allclose(y, softmax(x.astype(float)), rtol=2e-5)


def test_layer_norm(launch):
    x, (scale, shift) = draw(3, 1000) + 5, draw(2, 1000)
    y = launch(source("layer_norm"), x, scale, shift, blank(3, 1000), 1000, 1e-5, grid=3)
    centred = x - x.mean(1, keepdims=True, dtype=float)
    assert_allclose(
        y, centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * scale + shift, atol=1e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("m", "n", "k"), [(130, 136, 72), (37, 129, 45)])
def test_matmul(launch, dtype, m, n, k):
    a, b, bias = draw(m, k, dtype=dtype), draw(k, n, dtype=dtype), draw(n, dtype=dtype)
    c = launch(
        source("matmul"), a, b, bias, blank(m, n, dtype=dtype), m, n, k, grid=TILES, TYPE=dtype
    )
    tolerance = 20 * np.finfo(dtype).eps
    assert_allclose(c, np.maximum(a.astype(float) @ b + bias, 0), atol=tolerance, rtol=tolerance)


def test_split_k(launch):
    a, b, locks = draw(40, 300), draw(300, 50), np.zeros(8, np.int32)
    c, locks = launch(
        source("split_k"), a, b, blank(40, 50), locks, 40, 50, 300, grid=TILES + ", 4"
    )
    assert_allclose(c, a.astype(float) @ b, atol=2e-5)
    assert not locks.any()


def test_convolution_from_a_table(launch):
    x, weights = draw(2, 5, 21, 19), draw(7, 5, 3, 2)
    channel, down, across = np.indices((5, 3, 2))
    offsets = (channel * 21 * 19 + 2 * down * 19 + across).astype(np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 2), (2, 3))[:, :, ::2, ::2, ::2]
    grid = "(F + #TF - 1) / #TF, (height * width + #TP - 1) / #TP, 2"
    sizes = 7, 30, 9, 9, 5 * 21 * 19, 19, 2
    y = launch(source("convolution"), x, weights, offsets, blank(2, 7, 9, 9), *sizes, grid=grid)
    assert_allclose(y, np.einsum("ncyxij,fcij->nfyx", windows, weights), atol=1e-5)


@pytest.mark.parametrize(("dtype", "block"), [(np.float32, 32), (np.float16, 64)])
def test_block_sparse(launch, dtype, block):
    pattern = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    blocks, b = draw(5, block, block, dtype=dtype), draw(3 * block, 72, dtype=dtype)
    dense = np.zeros((3, 3, block, block))
    dense[pattern] = blocks
    tables = np.array([0, 2, 2, 5], np.int32), np.nonzero(pattern)[1].astype(np.int32)
    c, grid = blank(3 * block, 72, dtype=dtype), "3, (N + #TN - 1) / #TN"
    c = launch(
        source("block_sparse"), blocks, *tables, b, c, 72, grid=grid, TYPE=dtype, BLOCK=block
    )
    expected = dense.transpose(0, 2, 1, 3).reshape(3 * block, -1) @ b
    assert_allclose(c, expected, atol=60 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "head", "tile"), [(np.float16, 64, 128), (np.float32, 24, 32)])
def test_attention(launch, device, dtype, head, tile):
    if device in ("opencl", "vulkan"):
        tile = min(tile, 64)  # the scores pass through shared memory
    q, k, v = 2 * draw(3, 2, 200, head, dtype=dtype)
    defines = {"TYPE": dtype, "HEAD": head, "TM": tile, "TN": tile}
    grid = "(tokens + #TM - 1) / #TM, 2"
    out = launch(
        source("attention"), q, k, v, blank(*q.shape, dtype=dtype), 200, 0.25, grid=grid, **defines
    )
    expected = softmax(0.25 * q.astype(float) @ k.transpose(0, 2, 1)) @ v
    assert_allclose(out, expected, atol=max(4 * np.finfo(dtype).eps, 1e-5))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "avx2", "neon", "vulkan", "vulkan_nvidia"])
def test_every_example_compiles_without_its_device(target):
    for path in EXAMPLES:
        magic = b"\x03\x02\x23\x07" if "vulkan" in target else b"\x7fELF"
        assert kiln.Kernel(path.read_text()).compile(target, "binary").startswith(magic), path
    assert len(EXAMPLES) == 8


def test_pointer_code_becomes_a_counted_loop_of_plain_loads():
    ir = kiln.Kernel(source("matmul")).compile("cpu", "ir")
    assert len(re.findall(r"= var", ir)) == 1
    assert len(re.findall(r"axis\(\d+, ", ir)) == 3
    assert not re.search("reindex|break| < ", ir)


@pytest.fixture
def original():
    path = ROOT.parent / "shared" / "originals" / "matmul_2019.tc"
    if not path.exists():
        pytest.skip("no originals beside the checkout")
    with pytest.warns(kiln.KernelWarning) as warnings:
        kernel = kiln.Kernel(path.read_text())
    assert [len(re.findall("warning: .*read_only", str(w.message))) for w in warnings] == [1]
    return kernel


def test_the_matmul_of_2019(launch, original):
    a, b = np.abs(draw(2, 128, 128, dtype=np.float16))
    c = launch(original, a, b, blank(128, 128, dtype=np.float16), *[128] * 6, grid=TILES)
    assert_allclose(c, (a.T.astype(float) @ b).T, rtol=1e-3)


def before_an_unmapped_page(array):
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + pages), mmap.PAGESIZE, 0)
        == 0
    )
    guarded = memory[pages - array.nbytes : pages].view(array.dtype).reshape(array.shape)
    guarded[:] = array
    return guarded


def test_the_matmul_of_2019_never_makes_its_last_prefetch(original):
    a, b, c = map(before_an_unmapped_page, np.abs(draw(3, 128, 128, dtype=np.float16)))
    original(*map(kiln.from_dlpack, (a, b, c)), *[128] * 6, grid=TILES)
    assert_allclose(c, (a.T.astype(float) @ b).T, rtol=1e-3)


def test_a_masked_load_stops_at_an_unmapped_page():
    x = before_an_unmapped_page(np.array([-1, -2, -3, -4, -5], np.float32))
    out = np.zeros(2, np.float32)
    kernel = kiln.Kernel("""
        void reduce(float *x, float *out, int n) {
            int i[16] = 0 ... 16;
            out[0] = (*?(i < n)(x + i))[+];
            out[1] = (i < n ? *(x + i) : -F32_INFINITY)[max];
        }""")
    kernel(kiln.from_dlpack(x), kiln.from_dlpack(out), 5, grid=1)
    assert out.tolist() == [-15, -1]
