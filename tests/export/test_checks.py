"""What exported code checks before it runs: the CPU's instructions, and its weights."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from op_kernels import ACCUMULATE, LINE
from standalone import STRICT, Exported, nvcc, pointer, run

import kiln

CALLERS = {
    "function": """
        #include "code.h"
        static char workspace[CODE_WORKSPACE_BYTES];
        static int call(float *x, float *y) { return code_run(x, y, 0, workspace); }""",
    "kernel": """
        #include "code.h"
        static char workspace[CODE_WORKSPACE_BYTES];
        static int call(float *x, float *y) { return code_run(x, y, 64, workspace, 0, 1); }""",
    "op": """
        #include <stdint.h>
        int code_cpu(const uint64_t *);
        static int call(float *x, float *y) {
            return code_cpu((uint64_t[]){(uintptr_t)x, (uintptr_t)y, 64});
        }""",
}
MAIN = """
#include <stdio.h>
int main(void) {
    float x[64] = {[63] = 2}, y[64] = {[63] = 1};
    for (int i = 0; i < 2; i++) y[63] = 1, printf("%d ", call(x, y));
    printf("%g", y[63]);
}"""
# QEMU emulates nothing wider than AVX2.
CPUS = {
    "qemu64": [],
    "SandyBridge": [],
    "Haswell,-fma": [],
    "Haswell,-f16c": [],
    "Haswell,-xsave": [],
    "Haswell": ["avx2"],
}


@pytest.mark.parametrize(
    ("kind", "target", "compiler"),
    [
        ("function", "avx2", "gcc"),
        ("function", "avx512", "clang"),
        ("function", "generic", "gcc"),
        ("kernel", "avx2", "clang"),
        ("op", "avx512", "gcc"),
    ],
)
def test_a_cpu_without_the_instructions_gets_an_error(kind, target, compiler, tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs an x86-64 compiler and qemu-x86_64")
    options = {"name": "code", "target": target}
    if kind == "function":
        kiln.export(lambda x: x + 1, [kiln.zeros(64, "float32", device="cpu")], tmp_path, **options)
    else:
        options |= {"to": "torch", "outputs": [1]} if kind == "op" else {}
        kiln.export_kernel(kiln.Kernel(ACCUMULATE), tmp_path, LINE, **options)
    (tmp_path / "main.c").write_text(CALLERS[kind] + MAIN)
    run(compiler, *STRICT, "main.c", "code.c", "-lm", cwd=tmp_path)
    for cpu, targets in CPUS.items():
        expected = "0 0 3" if target in [*targets, "generic"] else "-4 -4 1"
        assert run("qemu-x86_64", "-cpu", cpu, tmp_path / "a.out") == expected, cpu


def export_layer(folder, function=kiln.tanh, device="cpu", **options):
    x, w = kiln.ones((2, 1024), "float32", device=device).realize(), np.ones(1024, np.float32)
    w = kiln.Tensor(w, device=device)
    kiln.export(lambda x: function(x + w), [x], folder, name="layer", **options)


def test_weights_of_the_same_size_for_other_kernels_are_refused(tmp_path):
    export_layer(tmp_path / "a", kiln.tanh)
    export_layer(tmp_path / "b", kiln.exp)
    shutil.copy(tmp_path / "b" / "layer.weights", tmp_path / "a")
    assert Exported(tmp_path / "a", "layer")(*np.zeros((2, 2, 1024), np.float32)) == -1


def test_cuda_waits_for_the_stream_only_if_the_weights_look_wrong(tmp_path):
    export_layer(tmp_path, target="sm_80")
    mock = Path(__file__).with_name("mock_cudart.cpp")
    unused = "-Xlinker=--unresolved-symbols=ignore-all", "-Xcompiler=-no-pie"
    run(nvcc(), "-std=c++17", "-cudart=none", "-I.", *unused, "layer.cu", mock, cwd=tmp_path)
    assert subprocess.check_output("./a.out", cwd=tmp_path, text=True).splitlines() == [
        "right: launch 0",
        "wrong: wait -1",
        "uploading: wait launch 0",
        "right, capturing: launch 0",
        "wrong, capturing: -1",
    ]


def test_a_function_with_weights_is_asynchronous_and_can_be_captured(present, tmp_path):
    export_layer(tmp_path, device=present("cuda"))
    import torch

    exported = Exported(tmp_path, "layer", "nvcc")
    x, y = torch.zeros(2, 2, 1024, device="cuda")
    weights = torch.tensor(exported.weights, device="cuda")
    workspace = torch.zeros(exported.workspace_bytes, dtype=torch.uint8, device="cuda")

    def call():
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        return exported.function(*map(pointer, (x, y, weights, workspace)), stream)

    assert call() == 0
    torch.cuda._sleep(10**9)
    assert call() == 0
    assert not torch.cuda.current_stream().query()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert call() == 0
    x.fill_(-0.5)
    graph.replay()
    np.testing.assert_allclose(y.cpu(), np.tanh(0.5), rtol=1e-6)
