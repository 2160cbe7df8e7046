"""`kiln run` and `kiln bench`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

from bench.environment import ROOT
from workloads import oracle

LINEAR = ROOT / "workloads" / "1x1_6_24.json"
TINY = ROOT / "workloads" / "conv_zeroview_ast.json"


@pytest.fixture
def tiny_inputs(program):
    arrays = oracle.make_inputs(oracle.load_case(str(TINY)), 0)
    for name, array in arrays.items():
        np.save(name, array)
    return arrays


def test_a_named_input_overrides_the_folder(program, tiny_inputs):
    save_file({"twos": np.full((1, 1, 3, 4), 2.0), "other": np.ones(1)}, "m.safetensors")
    program("run", TINY, "--inputs", ".", "--input", "scale=m.safetensors:twos", "-o", "out.npy")
    expected = np.pad(2 * tiny_inputs["x"].ravel()[None, :2], 1)[None, None]
    assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_a_graph_may_declare_float8(program):
    Path("small.json").write_text(TINY.read_text().replace("float32", "float8_e4m3fn"))
    report = program.report("run", "small.json", "--random", "--check", "--device=interp")
    assert report["dtype"] == "float8_e4m3fn"


def test_a_file_overrides_a_constant(program):
    np.save("x.npy", np.full((1, 1, 1, 128, 4, 1, 1, 1, 1), 2, "f4"))
    np.save("bias.npy", np.zeros(512, "f4"))
    line = ["run", ROOT / "workloads" / "full_reduce_op.json", "--inputs=.", "--device=interp"]
    assert_allclose(program.report(*line)["first_values"], 2048**-0.5, rtol=1e-6)
    np.save("half.npy", np.ones(1, "f4"))
    assert_allclose(program.report(*line)["first_values"], 1 / 2048, rtol=1e-6)


def test_random_inputs_follow_the_seed(program):
    first, again, other = (
        program.report("run", TINY, "--random", "--seed", seed)["first_values"] for seed in "112"
    )
    assert first == again != other


def test_inputs_that_are_absent_or_do_not_fit_are_named(program, tiny_inputs):
    assert "input 'x' has no data" in program.error("run", TINY, status=2)
    assert "are x, scale" in program.error("run", TINY, "--input", "y=x.npy", status=2)
    assert "nowhere/x.npy: cannot open" in program.error("run", TINY, "--inputs", "nowhere")
    np.save("scale.npy", np.ones(12, "f4"))
    message = program.error("run", TINY, "--inputs", ".")
    assert "'scale' should be float32 [1, 1, 3, 4], but the file holds float32 [12]" in message


def test_a_bad_graph_stops_both_commands_before_anything_runs(program):
    Path("bad.json").write_text(TINY.read_text().replace('"relu"', '"gelu"'))
    for words in ("run", "bad.json", "--random"), ("bench", TINY, "bad.json"):
        message = program.error(*words, env={"KILN_DEBUG": "1"})
        assert "bad.json: node 't5': unknown op 'gelu'" in message


@pytest.mark.parametrize("options", ["--dtype=f32", "--dtype=f16", "--precision=tf32"])
def test_check_passes_on_a_sample_of_a_large_graph(program, fast_device, options):
    line = "run", LINEAR, "--random", "--check", "--check-terms=1e5", "--device", fast_device
    check = program.report(*line, options)["check"]
    assert check["passed"]
    assert 900 < check["checked"] < 1100
    assert check["outputs"] == 2048 * 24
    assert check["worst_share"] > 0


def test_check_covers_all_of_a_small_graph(program):
    assert "check passed on 12 of 12" in program("run", TINY, "--random", "--check").stdout


def test_check_catches_a_wrong_kernel_and_saves_nothing(program, tiny_inputs, tmp_path):
    compiler = tmp_path / "adding-cc"
    shutil.copy(Path(__file__).with_name("wrong_compiler.py"), tmp_path)
    compiler.write_text(f'#!/bin/sh\nexec {sys.executable} {tmp_path}/wrong_compiler.py "$@"\n')
    compiler.chmod(0o755)
    env = {"KILN_CC": compiler, "KILN_CACHE": tmp_path / "cache"}
    done = program("run", TINY, "--inputs=.", "--check", "-o", "out.npy", env=env, status=1)
    assert "check failed" in done.stdout
    assert not Path("out.npy").exists()


def test_bench_reports_each_case_and_its_kernels(program, fast_device):
    options = "--size=48,30x20x10", "--transpose=nn,tt", "--seconds=0.01", "--device", fast_device
    cases = program.report("bench", "matmul", LINEAR, *options)["cases"]
    names = [f"matmul {size} {form}" for size in ("48x48x48", "30x20x10") for form in ("nn", "tt")]
    assert [case["name"] for case in cases] == [*names, "1x1_6_24"]
    for case, terms in zip(cases, [48**3, 48**3, 6000, 6000, 2048 * 96 * 24], strict=True):
        assert case["correct"]
        assert case["kernels"] == len(case["launches"]) >= 1
        assert case["gflops"] * case["seconds"] * 1e9 == pytest.approx(2 * terms, rel=0.1)
        for part in case, *case["launches"]:
            shares = part["gflops"] / case["peak_gflops"], part["gbps"] / case["peak_gbps"]
            assert part["roofline"] == pytest.approx(max(shares))
            assert part["roofline"] > 0


def test_bench_prints_a_table(program):
    lines = program("bench", LINEAR, "--seconds=0.01").stdout.splitlines()
    assert lines[3].split()[-5:] == ["time", "(us)", "GFLOPS", "GB/s", "roofline"]
    assert lines[4].startswith("1x1_6_24 ")
    assert lines[5].startswith("  ")
    assert lines[5].endswith("%")


def test_winners_are_kept_and_can_be_shipped(program, tmp_path):
    here, there = ({"KILN_CACHE": tmp_path / name} for name in ("here", "there"))
    np.save("a.npy", a := np.random.default_rng(0).random((96, 96), "f4"))
    line = "einsum", "mk,kn->mn", "a.npy", "a.npy", "-o", "c.npy", "--tune", "--tune-budget=1"
    assert program.report(*line, "--save-tuning=winners", env=here)["compiles"] > 1
    assert program.report(*line, env=here)["compiles"] == 0
    assert program.report(*line, "--load-tuning=winners", env=there)["compiles"] == 1
    assert_allclose(np.load("c.npy"), a @ a, rtol=1e-5)


def test_a_trace_holds_each_launch(program, tiny_inputs):
    report = program.report("run", TINY, "--inputs=.", env={"KILN_TRACE": "trace.json"})
    events = json.loads(Path("trace.json").read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    assert sum(event.get("cat") == "kernel" for event in events) == report["kernels"] == 1
