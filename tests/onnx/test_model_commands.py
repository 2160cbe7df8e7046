"""`kiln run`, `bench` and `export` on a model."""

import ctypes
import re
import subprocess

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from small_models import embedder, embedder_case, scaler

INPUTS, OUTPUTS = embedder_case(5)


@pytest.fixture(autouse=True)
def files(program):
    onnx.save(embedder(), "small.onnx")
    for name, values in INPUTS.items():
        np.save(f"{name}.npy", values)


def test_run(program):
    program("run", "small.onnx", "--inputs", ".", "-o", "all.safetensors")
    saved = load_file("all.safetensors")
    for name, expected in OUTPUTS.items():
        np.testing.assert_allclose(saved[name], expected, atol=1e-5)
    program("run", "small.onnx", "--inputs", ".", "--only", "y", "--dtype", "f16", "-o", "y.npy")
    assert 1e-5 < np.abs(np.load("y.npy") - OUTPUTS["y"]).max() < 0.05
    report = program.report("run", "small.onnx", "--random", "--axis", "tokens=3")
    assert [(x["name"], x["shape"]) for x in report["outputs"]] == [
        ("y", [3, 12]),
        ("sums", [3, 8]),
    ]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "input 'ids' has no data"),
        ("--random -o y.npy", 2, "--only with one of: y, sums"),
        ("--random --only z", 2, "no output has that name"),
        ("--random --axis batch=2", 2, "a named axis"),
        ("--random --axis tokens=0", 2, "at least 1"),
        ("--random --input z=x.npy", 2, "are ids, x"),
        ("--random --check", 2, "not to models"),
        ("--inputs . --input x=ids.npy", 1, "'x' should be float32"),
    ],
)
def test_mistakes(program, words, status, message):
    assert message in program.error("run", "small.onnx", *words.split(), status=status)


def test_a_file_overrides_a_default(program):
    def run(*words):
        return program.report("run", "scaler.onnx", *words)["outputs"][0]["first_values"]

    onnx.save(scaler(), "scaler.onnx")
    np.save("x.npy", np.float32([1, 2]))
    np.save("five.npy", np.float32(5))
    assert run("--inputs", ".") == run("--input", "x=x.npy", "--random") == [12, 14]
    assert run("--inputs", ".", "--input", "b=five.npy") == [7, 9]
    np.save("k.npy", np.float32(3))
    assert run("--inputs", ".") == [13, 16]


@pytest.mark.parametrize("name", ["M.ONNX", "M", "M.json"])
def test_a_model_under_any_name(program, tmp_path, name):
    (tmp_path / "small.onnx").rename(name)
    (tmp_path / "x.npy").rename("x.NPY")
    program("run", name, "--inputs", ".", "-o", "ALL.SAFETENSORS")
    np.testing.assert_allclose(load_file("ALL.SAFETENSORS")["y"], OUTPUTS["y"], atol=1e-5)
    assert program.report("bench", name, "--seconds", "0.001")["cases"][0]["name"] == name
    program("export", name)
    assert (tmp_path / "M.h").exists()
    assert "looks like an ONNX model" in program.error("compile", name)


def test_one_output_never_replaces_the_others(program):
    line = "run", "small.onnx", "--inputs", "."
    program(*line, "-o", "all.safetensors")
    assert "holds other tensors" in program.error(*line, "--only", "y", "-o", "all.safetensors")
    assert load_file("all.safetensors").keys() == OUTPUTS.keys()
    program(*line, "--only", "y", "-o", "one.safetensors")
    assert list(load_file("one.safetensors")) == ["y"]


def test_bench(program):
    (case,) = program.report("bench", "small.onnx", "--axis", "tokens=64", "--seconds", "0.01")[
        "cases"
    ]
    assert case["kernels"] == len(case["launches"]) >= 2
    assert all(launch["seconds"] > 0 for launch in case["launches"])


def test_export(program, tmp_path):
    program("export", "small.onnx", "--to", "c", "--axis", "tokens=5")
    flags = "-std=c11 -O2 -Wall -Wextra -Werror -shared -fPIC small.c -o small.so -lm".split()
    subprocess.run(["cc", *flags], check=True)
    size = int(re.search(r"WORKSPACE_BYTES (\d+)", (tmp_path / "small.h").read_text())[1])
    found = [np.empty_like(x) for x in OUTPUTS.values()]

    def call(ids):
        memory = np.fromfile("small.weights", np.uint8), np.empty(size, np.uint8)
        arrays = ids, INPUTS["x"], *found, *memory
        return ctypes.CDLL(tmp_path / "small.so").small_run(
            *(ctypes.c_void_p(x.ctypes.data) for x in arrays)
        )

    assert call(INPUTS["ids"]) == 0
    for values, expected in zip(found, OUTPUTS.values(), strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-5)
    assert call(INPUTS["ids"] + 50) != 0
