"""Functions, graphs and kernels as C and CUDA with no runtime, against NumPy and the oracle."""

import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_kernels import SCAN
from standalone import STRICT, Exported, nvcc, run

import kiln
from bench.environment import ROOT
from workloads import oracle

WORKLOADS = sorted((ROOT / "workloads").glob("*.json"))
MATMUL = ROOT / "examples" / "kernels" / "matmul.tc"
TILES = "(M + #TM - 1) / #TM, (N + #TN - 1) / #TN"


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.fixture(params=["gcc", "clang", "nvcc"])
def compiler(request, present):
    return request.param if request.param != "nvcc" or present("cuda") else None


def home_of(compiler):
    return "cuda" if compiler == "nvcc" else "cpu"


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_workload(program, path, tmp_path):
    graph = oracle.load_case(str(path))
    program("export", path, "--to", "c", "-o", "out", "--name", "case")
    built = [Exported(tmp_path / "out", "case", compiler) for compiler in ("gcc", "clang")]
    inputs = oracle.make_inputs(graph, 0)
    for name, array in inputs.items():
        np.save(name, array)
    passed = [array for name, array in inputs.items() if f"/* {name}: " in built[0].header]
    for exported in built:
        output = np.zeros(graph["nodes"][-1]["shape"], np.float32)
        assert exported(*passed, output) == 0
        np.save("out.npy", output)
        oracle.check(graph, Path(), Path("out.npy"), oracle.FLOAT32, terms=2_000_000, seed=0)
    for file in Path().glob("*.npy"):
        file.unlink()


def test_quantised_weights_stay_packed(compiler, tmp_path):
    device, x = home_of(compiler), draw(3, 256)
    q = kiln.quantize(kiln.Tensor(draw(64, 256), device=device), "q4_k")
    given = kiln.Tensor(x, device=device)
    kiln.export(lambda x: x @ q.T, (given,), tmp_path, name="layer")
    exported, y = Exported(tmp_path, "layer", compiler), np.zeros((3, 64), np.float32)
    assert exported(x, y) == 0
    assert_allclose(y, x @ q.numpy().T, atol=0.5)
    assert len(exported.weights) < q.nbytes / 6
    with pytest.raises(kiln.ArgumentError, match="quantised tensor as an argument"):
        kiln.export(lambda x, q: x @ q.T, (given, q), tmp_path)


def test_a_jit_function_with_weights_and_every_kind_of_output(compiler, tmp_path):
    device, w, table = home_of(compiler), draw(40, 70), draw(9, 40)
    weights = kiln.Tensor(w, device=device)

    @kiln.jit
    def layer(rows, wide, scale):
        hidden = kiln.Tensor(table, device=device)[rows] @ weights
        chances = kiln.softmax(hidden * scale, axis=1)
        return {"a": chances, "b": chances, "c": wide, "d": wide @ wide.T + hidden.argmax(1).sum()}

    rows, wide = np.array([8, 0, -2]), draw(30, 50, dtype=np.float64)
    tensors = [kiln.Tensor(x, device=device) for x in (rows, wide)]
    kiln.export(layer, (*tensors, 0.25), tmp_path)
    exported = Exported(tmp_path, "layer", compiler)
    outputs = [*np.zeros((2, 3, 72), np.float32)[..., :70].copy(), 0 * wide, np.zeros((30, 30))]
    assert exported(rows, wide, *outputs) == 0
    hidden = table[rows] @ w
    chances = np.exp(hidden / 4) / np.exp(hidden / 4).sum(1, keepdims=True)
    expected = chances, chances, wide, wide @ wide.T + hidden.argmax(1).sum()
    for found, wanted in zip(outputs, expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-4 if found.dtype == np.float32 else 1e-12)
    assert exported(np.array([9, 0, 0]), wide, *outputs) == -3
    exported.weights[9] ^= 1
    assert exported(rows, wide, *outputs) == -1


@pytest.mark.parametrize("compiler", ["gcc", "nvcc"], indirect=True)
def test_sorts_transforms_and_norms(compiler, tmp_path):
    def analyse(xp, x, z):
        spectrum = xp.fft.fft(z) * xp.linalg.vector_norm(x)
        return spectrum, xp.sort(xp.pad(x, 2, "reflect")), xp.searchsorted(xp.sort(x[0]), x)

    arrays = draw(3, 20), draw(5, 34).view(np.complex64)
    tensors = [kiln.Tensor(x, device=home_of(compiler)) for x in arrays]
    kiln.export(lambda x, z: analyse(kiln, x, z), tensors, tmp_path, name="analyse")
    expected = analyse(np, *arrays)
    outputs = [np.zeros(x.shape, x.dtype) for x in expected]
    assert Exported(tmp_path, "analyse", compiler)(*arrays, *outputs) == 0
    for found, wanted in zip(outputs, expected, strict=True):
        assert_allclose(found, wanted, atol=1e-4)


def test_float8_is_passed_as_its_bits(tmp_path):
    x = draw(50).astype(ml_dtypes.float8_e5m2)
    kiln.export(
        lambda x: x.astype("float8_e4m3fn"), [kiln.Tensor(x, device="cpu")], tmp_path, name="cast"
    )
    found = np.zeros(50, np.uint8)
    assert Exported(tmp_path, "cast", "gcc")(x.view(np.uint8), found) == 0
    assert_array_equal(found, x.astype(np.float32).astype("float8_e4m3fn").view(np.uint8))


def test_half_precision_on_tensor_cores_or_a_cpu(compiler, tmp_path):
    a, b = draw(300, 200, dtype=np.float16), draw(200, 264, dtype=np.float16)
    kiln.export(kiln.matmul, [kiln.Tensor(x, device=home_of(compiler)) for x in (a, b)], tmp_path)
    found = np.zeros((300, 264), np.float16)
    assert Exported(tmp_path, "matmul", compiler)(a, b, found) == 0
    assert_allclose(found, a.astype(float) @ b, atol=0.02, rtol=1e-3)


def test_temporaries_share_the_workspace(tmp_path):
    def deep(x):
        for _ in range(12):
            x = kiln.tanh(x @ x)
        return x

    x = draw(256, 256) / 16
    kiln.export(deep, [kiln.Tensor(x, device="cpu")], tmp_path)
    exported, found = Exported(tmp_path, "deep"), 0 * x
    assert exported(x, found) == 0
    assert exported.workspace_bytes < 6 * x.nbytes
    assert_allclose(found, deep(kiln.Tensor(x, device="cpu")).numpy(), atol=1e-5)


@pytest.mark.parametrize("size", [(136, 264, 72), (37, 129, 50)])
def test_a_kernel_takes_its_sizes_at_each_call(compiler, size, tmp_path):
    kernel = kiln.Kernel(MATMUL.read_text(), {"TYPE": "half"})
    kiln.export_kernel(kernel, tmp_path, TILES, target=home_of(compiler))
    exported, (m, n, k) = Exported(tmp_path, "matmul", compiler), size
    a, b, bias, c = (draw(*shape, dtype=np.float16) for shape in [(m, k), (k, n), (n,), (m, n)])
    workspace = np.zeros(exported.workspace_bytes, np.uint8)
    endings = [()] if exported.on_gpu else [(workspace, part, 3) for part in range(3)]
    for ending in endings:
        assert exported.call(a, b, bias, c, *size, *ending) == 0
    assert_allclose(c, np.maximum(a.astype(float) @ b + bias, 0), atol=0.02, rtol=1e-3)
    assert exported.call(a, b, bias, c, -1000, n, k, *endings[0]) == -2


def test_a_kernel_may_be_given_one_pointer_twice(tmp_path):
    kiln.export_kernel(kiln.Kernel(SCAN), tmp_path, "1", target="cpu")
    exported, (x, y) = Exported(tmp_path, "scan"), np.ones((2, 4), np.float32)
    workspace = np.zeros(exported.workspace_bytes, np.uint8)
    assert exported.call(x, y, 4, workspace, 0, 1) == exported.call(x, x, 4, workspace, 0, 1) == 0
    assert (x.tolist(), y.tolist()) == ([1, 2, 3, 4], [1, 2, 2, 2])


def test_grids_are_worked_out_as_the_library_does(tmp_path):
    kernel = kiln.Kernel(
        "void f(int *out, long n, float x) { out[0] = get_num_programs(0);"
        "out[1] = get_num_programs(1); out[2] = get_num_programs(2) * x; }"
    )
    grid = "max(n % 5, 1) << 1, n > 7 && !(n & 1) ? min(n, 9) : - -3, (~n ^ -1) / 3 + 1"
    kiln.export_kernel(kernel, tmp_path, grid)
    exported = Exported(tmp_path, "f", "clang")
    for n in (3, 8, 14):
        found, wanted = np.zeros(3, np.int32), kiln.zeros(3, kiln.int32, device="cpu")
        workspace = np.zeros(exported.workspace_bytes, np.uint8)
        assert exported.call(found, ctypes.c_int64(n), ctypes.c_float(2), workspace, 0, 1) == 0
        kernel(wanted, n, 2.0, grid=grid)
        assert_array_equal(found, wanted.numpy())


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("neon", "aarch64-linux-gnu-gcc"),
        ("avx512", "gcc"),
        ("avx512", "clang"),
        ("generic", "clang"),
    ],
)
def test_other_cpus_need_no_compiler_option(program, target, compiler):
    program("export", ROOT / "workloads" / "first_op_conv.json", "--target", target, "--name=x")
    run(compiler, *STRICT, "-c", "x.c")
    run("g++", "-Wall", "-Werror", "-fsyntax-only", "-xc++", "x.h")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_cuda_is_exported_and_builds_without_a_gpu(program, target, tmp_path):
    nvcc()
    a = kiln.zeros((512, 512), kiln.float16, device="cpu")
    kiln.export(lambda x: kiln.softmax(x @ x), [a], tmp_path, name="layer", target=target)
    assert ("wgmma.mma_async" in (tmp_path / "layer.cu").read_text()) == (target == "sm_90a")
    Exported(tmp_path, "layer", "nvcc")


def test_an_input_can_become_a_weight(program, tmp_path):
    path = ROOT / "workloads" / "reduce_op.json"
    graph = kiln.load_graph(path)
    inputs = {name: x.numpy() for name, x in graph.make_inputs("cpu").items()}
    fixed, *others = [entry.name for entry in graph.inputs if not entry.constant]
    np.save("w.npy", inputs[fixed])
    program("export", path, "--weight", f"{fixed}=w.npy")
    expected = graph(inputs).numpy()
    found = 0 * expected
    assert Exported(tmp_path, "reduce_op")(*(inputs[name] for name in others), found) == 0
    assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_names_stay_text(tmp_path):
    folder = tmp_path / "a b;$(c)"
    kiln.export(kiln.exp, [kiln.ones(4, device="cpu")], folder, name='../9 */ "x"\n#error')
    (header,) = folder.glob("*.h")
    assert header.stem == "k____9_____x___error"
    Exported(folder, header.stem)


def overwrite(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (overwrite, {}, "writes to a tensor"),
        (lambda x: x + kiln.rand(4, device="cpu"), {}, "random"),
        (lambda x: x.to("cpu:1"), {}, "between devices"),
        (kiln.exp, {"target": "vulkan"}, "a CPU or CUDA"),
        (kiln.exp, {"target": "z80"}, "unknown target"),
    ],
)
def test_what_cannot_be_exported_is_named(function, options, message, tmp_path):
    with pytest.raises(kiln.ArgumentError, match=message):
        kiln.export(function, [kiln.ones(4, device="cpu")], tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_misuse_of_the_command(program):
    op = "export", MATMUL, "--to=tensorflow"
    assert "--grid" in program("export", MATMUL, status=2).stderr
    assert "--outputs" in program(*op, "--grid=1", status=2).stderr
    assert "M, which is not a pointer" in program(*op, "--grid=1", "--outputs=4", status=2).stderr
    assert "its 7 parameters" in program(*op, "--grid=1", "--outputs=7", status=2).stderr
    assert "1:5: error" in program("export", MATMUL, "--grid=M + Q", status=1).stderr
    assert "only a tile kernel" in program("export", WORKLOADS[0], "--to=torch", status=2).stderr
    Path("file").touch()
    assert "cannot write file/" in program.error("export", WORKLOADS[0], "-o", "file")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", ["generic", "avx2", "avx512"])
@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_vector_arithmetic_compiles_without_warnings(dtype, target, compiler, tmp_path):
    def work(x):
        whole = x // x[0] + x**x
        return whole if dtype == "uint8" else kiln.tan(kiln.pad(whole, 3).astype("float64"))

    kiln.export(work, (kiln.ones(512, dtype, device="cpu"),), tmp_path, target=target)
    run(compiler, *STRICT, "-fsyntax-only", "work.c", cwd=tmp_path)
