"""`kiln einsum`, against NumPy."""

import io
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file

MATMUL = "einsum", "mk,kn->mn", "a.npy", "b.npy"


def draw(name, *shape, dtype="f4"):
    array = np.random.default_rng(list(name.encode())).uniform(-2, 2, shape).astype(dtype)
    np.save(name, array)
    return array


@pytest.fixture
def product(program):
    """Saves the operands of MATMUL, and gives its result."""
    return draw("a.npy", 70, 33).astype("f8") @ draw("b.npy", 33, 50)


def test_a_weight_of_gpt2_times_a_file(program, fast_device):
    checkpoint = hf_hub_download("openai-community/gpt2", "model.safetensors")
    name = "h.0.mlp.c_fc.weight"
    with safe_open(checkpoint, "numpy") as file:
        expected = draw("x.npy", 37, 768).astype("f8") @ file.get_tensor(name)
    operands = "x.npy", f"{checkpoint}:{name}"
    report = program.report(
        "einsum", "mk,kn->mn", *operands, "-o", "y.npy", "--device", fast_device
    )
    assert (report["device"], report["shape"]) == (fast_device, [37, 3072])
    assert_allclose(np.load("y.npy"), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("equation", "shapes", "dtype"),
    [
        ("ij,jk,kl->li", [(5, 7), (7, 3), (3, 4)], "f4"),
        ("...ij,...jk", [(2, 3, 4), (4, 5)], "f8"),
        ("ii", [(6, 6)], "i8"),
        (" i , j -> j i ", [(3,), (0,)], "f2"),
    ],
)
def test_equations(program, device, equation, shapes, dtype):
    names = [f"{i}.npy" for i in range(len(shapes))]
    arrays = [draw(name, *shape, dtype=dtype) for name, shape in zip(names, shapes, strict=True)]
    program("einsum", equation, *names, "-o", "out.npy", "--device", device)
    expected = np.asarray(np.einsum(equation, *arrays))
    assert_allclose(np.load("out.npy"), expected, rtol=1e-5, atol=1e-5, strict=True)


def test_dtype_and_acc_choose_the_types(program, product):
    program(*MATMUL, "--dtype", "f16", "--acc", "f32", "-o", "c.safetensors:y")
    a, b = (np.load(name).astype("f2").astype("f4") for name in MATMUL[2:])
    assert_allclose(load_file("c.safetensors")["y"], a @ b, atol=1e-4, strict=True)


def test_a_second_process_compiles_nothing(program, product, tmp_path):
    cold, warm = (program.report(*MATMUL, env={"KILN_CACHE": tmp_path / "cache"}) for _ in range(2))
    assert (cold["kernels"], cold["compiles"], warm["kernels"], warm["compiles"]) == (1, 1, 1, 0)
    assert warm["flops"] == 2 * 70 * 33 * 50
    assert_allclose(warm["first_values"], product[0, :8], atol=1e-5)


def test_it_works_in_a_pipe(program, product):
    a = Path("a.npy").read_bytes()
    done = program("einsum", "mk,kn->mn", "-", "b.npy", "-o", "-", input=a, text=False)
    assert_allclose(np.load(io.BytesIO(done.stdout)), product, atol=1e-5)
    assert b"float32 [70, 50]" in done.stderr


def test_debug_shows_each_kernel_and_then_its_source(program, product):
    first, second = (program(*MATMUL, env={"KILN_DEBUG": level}).stderr for level in "12")
    assert "GFLOPS" in first
    assert "GB/s" in first
    assert "void " in second
    assert "void " not in first


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        (["mk,kn->mn", "a.npy", "a.npy"], ["einsum", "33", "70"]),
        (["mk,kn->mz", "a.npy", "b.npy"], ["einsum", "z"]),
        (["m$,kn->mn", "a.npy", "b.npy"], ["einsum", "$"]),
        (["mk,kn->mn", "a.npy"], ["einsum", "2", "1"]),
        (["mkj,kn->mn", "a.npy", "b.npy"], ["einsum", "[70, 33]"]),
        (["mk,kn->mn", "a.npy", "absent.npy"], ["absent.npy", "No such file"]),
        (["mk,kn->mn", "a.npy", "cut.npy"], ["cut.npy", "6600 bytes", "872"]),
        (
            ["mk,kn->mn", "a.npy", "old.npy"],
            ["old.npy", "not a .npy, .npz, safetensors or GGUF file"],
        ),
        (["i,j,k->ijk", "long.npy", "long.npy", "long.npy"], ["memory", "bytes"]),
    ],
)
def test_bad_input_gives_one_error_and_keeps_the_old_output(program, product, words, parts):
    Path("cut.npy").write_bytes(Path("b.npy").read_bytes()[:1000])
    Path("old.npy").write_text("the old result")
    draw("long.npy", 50_000)
    message = program.error("einsum", *words, "-o", "old.npy")
    assert all(part in message for part in parts), message
    assert Path("old.npy").read_text() == "the old result"


def test_a_failed_compile_is_reported_with_the_compilers_words(program, product, tmp_path):
    compiler = tmp_path / "broken-cc"
    compiler.write_text("#!/bin/sh\necho 'out of coffee' >&2\nexit 1\n")
    compiler.chmod(0o755)
    env = {"KILN_CC": compiler, "KILN_CACHE": tmp_path / "cache"}
    assert "out of coffee" in program(*MATMUL, "-o", "c.npy", status=1, env=env).stderr
    assert not Path("c.npy").exists()


@pytest.mark.parametrize("output", ["c.npy", "c.safetensors"])
def test_a_write_that_fails_midway_leaves_the_old_file_and_no_other(program, product, output):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    Path(output).write_text("the old result")
    message = program.error(*MATMUL, "-o", output, "--device=interp", preexec_fn=limit_file_size)
    assert f"{output}: cannot write: File too large" in message
    assert Path(output).read_text() == "the old result"
    assert sorted(os.listdir()) == ["a.npy", "b.npy", output]


def test_replacing_a_file_keeps_its_mode_and_the_link_to_it(program, product):
    target = Path("target.npy")
    target.touch(mode=0o640)
    Path("link.npy").symlink_to(target)
    program(*MATMUL, "-o", "link.npy")
    assert Path("link.npy").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert_allclose(np.load(target), product, atol=1e-5)


def test_the_output_may_be_an_operand(program):
    a = draw("a.npy", 3, 5)
    program("einsum", "ij->ji", "a.npy", "-o", "a.npy", "--device=interp")
    assert_array_equal(np.load("a.npy"), a.T)
