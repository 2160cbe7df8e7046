"""TensorFlow has a process of its own, since its copy of LLVM may clash with others."""

import sys
from pathlib import Path

from op_kernels import ACCUMULATE, LINE, MATMUL, TILES
from standalone import nvcc, run

import kiln


def test_in_a_process_of_its_own():
    run(sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("tensorflow_cases.py"))


def test_the_name_that_saved_models_hold_never_changes():
    text = kiln.tensorflow.source("void f(T *x) { *x = 1; }", [0], "1", defines={"T": "int"})
    expected = 2166136261
    for byte in b"void f(T *x) { *x = 1; }\0" + b"1\0T\0int\0" + b"0\0":
        expected = (expected ^ byte) * 16777619 % 2**32
    assert f'"Kiln_f_{expected:08x}"' in text


def test_the_gpu_kernel_builds(tmp_path):
    kernel = kiln.Kernel(MATMUL, {"TYPE": "half"})
    kiln.export_kernel(kernel, tmp_path, TILES, to="tensorflow", outputs=[3], cuda_target="sm_90a")
    run("make", "-C", tmp_path, f"NVCC={nvcc()}", "FRAMEWORK=")
    assert "matmul_cuda_wait" in run("nm", "-D", "--defined-only", tmp_path / "libmatmul.so")


def test_the_source_has_no_warnings(tmp_path):
    text = kiln.tensorflow.source(ACCUMULATE, [1], LINE)
    for compiler in ("gcc", "clang"):
        run(
            compiler,
            "-Wall",
            "-Wextra",
            "-Werror",
            "-DWITH_CUDA",
            "-fsyntax-only",
            "-xc",
            "-",
            input=text,
        )
