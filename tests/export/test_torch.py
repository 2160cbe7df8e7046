"""Tile kernels as PyTorch ops, against PyTorch's own operations."""

import sys

import pytest
import torch
from op_kernels import ACCUMULATE, LINE, MATMUL, SCALED_EXP, SCALED_EXP_GRADIENT, SCAN, TILES
from standalone import run
from torch.testing import assert_close

import kiln


@pytest.fixture(params=["cpu", "cuda"])
def place(request, present):
    return str(present(request.param))


@pytest.fixture(scope="module")
def accumulate():
    return kiln.torch.op(ACCUMULATE, outputs=[1], grid=LINE)


@pytest.fixture(scope="module")
def scaled_exp():
    return kiln.torch.op(SCALED_EXP, outputs=[2], grid=LINE, gradient=SCALED_EXP_GRADIENT)


def test_it_works_in_the_tensors_own_memory(place):
    op = kiln.torch.op(MATMUL, outputs=[3], grid=TILES, defines={"TYPE": "half"})
    a, b, bias, c = (
        torch.randn(shape, device=place).half() for shape in [(72, 40), (40, 136), 136, (72, 136)]
    )
    kiln.reset_counters()
    assert op(a, b, bias, c, 72, 136, 40) is c
    assert kiln.counters()[3:5] == (0, 0)
    assert_close(c, torch.relu(a.float() @ b.float() + bias).half())


def test_matrices_at_the_start_of_the_gpus_memory(present):
    """TMA's tiles then reach back to addresses that are not mapped."""
    present("cuda")
    program = f"""
import kiln, torch
op = kiln.torch.op({MATMUL!r}, outputs=[3], grid={TILES!r}, defines={{"TYPE": "half"}})
a, b, bias, c = (torch.ones(8, 8, device="cuda", dtype=torch.half) for _ in range(4))
print(op(a, b, bias, c, 8, 8, 8).sum().item())
"""
    assert run(sys.executable, "-c", program) == "576.0\n"


def test_opcheck(accumulate, scaled_exp, place):
    x, w, y = (torch.randn(100, device=place) for _ in range(3))
    torch.library.opcheck(accumulate, (x, y, 100))
    torch.library.opcheck(scaled_exp, (x.requires_grad_(), w.requires_grad_(), y, 0.5, 100))


def test_strided_and_misaligned_tensors(accumulate, place):
    x = torch.arange(400.0, device=place)
    expected = x.clone()
    for source, target in [
        (slice(200, 400, 2), slice(0, 200, 2)),
        (slice(1, 101), slice(103, 203)),
    ]:
        expected[target] += expected[source]
        accumulate(x[source], x[target], 100)
    assert_close(x, expected)


def test_overlapping_tensors_alias_as_in_c(place):
    scan = kiln.torch.op(SCAN, [1], "1")
    x, y, z = torch.ones(3, 6, device=place)
    scan(x, x, 6)
    scan(y[::2], y[::2], 3)
    scan(z[:5], z[1:], 5)
    assert [t.tolist() for t in (x, y, z)] == [
        [1, 2, 3, 4, 5, 6],
        [1, 1, 2, 1, 3, 1],
        [1, 1, 2, 3, 5, 8],
    ]


def test_autograd_sees_that_a_saved_tensor_has_changed(accumulate):
    x = torch.ones(4, requires_grad=True)
    y = torch.ones(4)
    loss = (x * y).sum()
    accumulate(torch.ones(4), y, 4)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_compiled_with_gradients_and_changing_sizes(accumulate, scaled_exp, place):
    def ours(x, w):
        total = accumulate(w.detach(), torch.ones_like(w), len(w))
        return (scaled_exp(x * 2, w, torch.empty_like(x), 0.5, len(x)) * total).sum()

    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for size in (70, 200):
        inputs = [torch.randn(size, device=place, requires_grad=True) for _ in range(2)]
        expected = (inputs[0].exp() * inputs[1] * (inputs[1].detach() + 1)).sum()
        wanted = torch.autograd.grad(expected, inputs)
        for function in (ours, compiled):
            found = function(*inputs)
            assert_close(found, expected, rtol=1e-4, atol=1e-3)
            assert_close(torch.autograd.grad(found, inputs), wanted, rtol=1e-4, atol=1e-4)


def test_it_runs_on_the_current_stream_and_in_a_cuda_graph(accumulate, present):
    present("cuda")
    x, y = torch.zeros(2, 1000, device="cuda")
    accumulate(x, y, 1000)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x += 1
        assert accumulate(x, y, 1000).sum().item() == 1000
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        accumulate(x, y, 1000)
    x += 1
    graph.replay()
    graph.replay()
    assert y.tolist() == [5] * 1000


def test_an_exported_op_needs_no_kiln(program, place, tmp_path):
    for source in (ACCUMULATE, SCAN):
        (tmp_path / "op.tc").write_text(source)
        program("export", "op.tc", "--to=torch", "--outputs=1", "--grid", LINE, "-o", "a b")
        run("make", "-C", "a b", *["NVCC="] * (place == "cpu"))
    check = f"""
import sys, torch, accumulate, scan
x, y = torch.ones(2, 100, device="{place}")
assert accumulate.op(x, y, 99).tolist() == [2] * 99 + [1] and "kiln" not in sys.modules
assert scan.op(x[:5], x[1:6], 5).tolist() == [1, 2, 3, 5, 8]
"""
    run(sys.executable, "-c", check, cwd="a b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": [2]}, r"among its pointers, \[0, 1\], not \[2\]"),
        ({"outputs": [1, 1]}, "repeated"),
        ({"name": "a(Tensor x) -> (); b"}, "letters, digits"),
        ({"gradient": "void g(float *z) { *z = 1; }"}, "z must have the name and type"),
        ({"gradient": "void g(float *x) { *x = 1; }"}, "stores only to grad_"),
    ],
)
def test_a_bad_definition_is_named(options, message):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.torch.op(ACCUMULATE, **{"outputs": [1], "grid": LINE, **options})


def test_a_bad_call_is_named(accumulate):
    x = torch.ones(4)
    with pytest.raises(TypeError, match=r"y takes a tensor of float32, not torch\.float64"):
        accumulate(x, x.double(), 4)
    with pytest.raises(kiln.SourceError, match="count"):
        kiln.torch.op(ACCUMULATE, [1], "count / 64")(x, x.clone(), 4)


@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_a_missing_framework_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(kiln.UnavailableError, match=f"needs the package {name}"):
        getattr(kiln, name).op(ACCUMULATE, [1], LINE)
