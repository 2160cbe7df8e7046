"""`kiln sweep`: the whole of it, its settings, and that it can fail."""

import itertools
import re

import pytest

EXACT = {"ATOL": "0", "RTOL": "0"}


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_whole_sweep_passes_with_few_compiles(program, fast_device, tmp_path, dtype):
    env = {"KILN_CACHE": tmp_path / "cache"}
    report = program.report("sweep", "--dtype", dtype, "--device", fast_device, env=env)
    assert (report["shapes"], report["failures"], report["failed_sizes"]) == (32768, 0, [])
    assert report["kernels"] >= 32768
    assert 1 <= report["compiles"] <= 24
    assert report["worst_relative_error"] < {"f32": 1e-6, "f16": 1e-3, "bf16": 8e-3}[dtype]


@pytest.mark.parametrize("kind", ["opencl", "vulkan"])
def test_a_coarse_sweep(program, kind):
    report = program.report("sweep", "--m=1:32:5", "--n=1:32:5", "--k=1:32:5", "--device", kind)
    assert (report["shapes"], report["failures"]) == (343, 0)


def failed_sizes(program, *words, **env):
    """With no tolerance nearly every size fails, which shows the sizes that were tried."""
    report = program.report("sweep", "--device=interp", *words, env=EXACT | env, status=1)
    assert report["failures"] == len(report["failed_sizes"])
    return list(map(tuple, report["failed_sizes"]))


def test_ranges_come_from_the_environment(program):
    env = {"M_START": "7", "M_STEP": "2", "N_START": "8", "N_STOP": "9"}
    env |= {"K_START": "10", "K_STOP": "21", "K_STEP": "5"}
    assert failed_sizes(program, **env) == list(itertools.product([7, 9], [8, 9], [10, 15, 20]))


def test_an_option_overrides_the_environment(program):
    sizes = failed_sizes(program, "--m", "5", "--n", "4:10:6", "--k=8:9", M_START="2", N_STOP="3")
    assert sizes == list(itertools.product([5], [4, 10], [8, 9]))


@pytest.mark.parametrize(
    ("env", "dtype", "bits"),
    [
        ({"HALF": "0"}, "float32", 24),
        ({"HALF": "1"}, "float16", 11),
        ({"BFLOAT16": "1"}, "bfloat16", 8),
        ({"HALF": "1", "BFLOAT16": "1"}, "float16", 11),
        ({"ACC_HALF": "1"}, "float32", 11),
        ({"ACC_BFLOAT16": "1"}, "float32", 8),
    ],
)
def test_types_come_from_the_environment(program, env, dtype, bits):
    report = program.report("sweep", "--device=interp", env={"N_STOP": "6", **env})
    assert (report["dtype"], report["shapes"]) == (dtype, 216)
    assert 0.5 < report["worst_relative_error"] * 2**bits < 5


def test_failures_are_listed_and_their_values_shown_on_request(program):
    line = ["sweep", "--device=interp", "--dtype=bf16", "--m=2", "--n=3", "--k=4"]
    plain = program(*line, env=EXACT, status=1).stdout
    assert re.match(r"failed M=2 N=3 K=4: \d of 6 elements.*\n1 shape .* 1 failure,", plain)
    detailed = program(*line, env=EXACT | {"DEBUG_VALUES": "1"}, status=1).stdout
    got, expected = map(float, re.search(r"\[0, 0\]: got (.*), expected (.*)", detailed).groups())
    assert 0 < abs(got - expected) < expected / 256
    program(*line, "--rtol=0.004", env=EXACT)


def test_a_bad_variable_is_bad_usage(program):
    assert "K_STEP must be a whole" in program.error("sweep", env={"K_STEP": "two"}, status=2)


def test_an_empty_product_is_all_zeros(program, device):
    assert program.report("sweep", "--m=0:1", "--n=0:1", "--k=0", "--device", device)["shapes"] == 4
