"""The node tests of the onnx package. Each must pass unless Kiln lacks an operator or a type."""

import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import kiln
from bench.environment import ROOT

# The interpreter compiles nothing. The CPU takes a sample, and KILN_DEVICE names one to take all.
RUNS = [(os.environ.get("KILN_DEVICE") or "interp", 1), ("cpu", 31)]
LACKING = "unsupported operators|type 8 is not supported"

# docs/onnx.md says why these differ.
DISPUTED = (
    "small_log_probability.*expanded|attention_4d_causal_fp16|dft_inverse|bernoulli"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|training_dropout(?!_zero)"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_value(value):
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def compare(case, found, wanted):
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            compare(case, *pair)
        return
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if "float" not in wanted.dtype.name:
        np.testing.assert_array_equal(found.numpy(), wanted)
        return
    # The package's own runner allows bfloat16 two places too.
    rtol = max(case.rtol, {"bfloat16": 2**-6}.get(wanted.dtype.name, 0))
    wide = [x.astype(np.float64) for x in (found.numpy(), wanted)]
    np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)


def check(case, path, device):
    onnx.save(case.model, path)
    model = kiln.load_onnx(path, device)
    for inputs, outputs in case.data_sets:
        given = {port.name: as_value(x) for port, x in zip(model.inputs, inputs, strict=True)}
        compare(case, list(model(given).values()), as_value(list(outputs)))


def test_every_case_of_supported_operators_and_types(cases, tmp_path):
    for device, stride in RUNS:
        passed, failures = 0, []
        for case in cases[::stride]:
            try:
                check(case, tmp_path / "model.onnx", device)
                passed += 1
            except (kiln.Error, AssertionError) as problem:
                is_lacking = isinstance(problem, kiln.UnavailableError) and re.search(
                    LACKING, str(problem)
                )
                if not is_lacking and not re.search(DISPUTED, case.name):
                    failures.append(f"{case.name}: {' '.join(str(problem).split())[:250]}")
        print(f"{passed} of {len(cases[::stride])} pass on {device}")
        assert not failures, "\n".join(failures)
        assert passed >= 2100 // stride - stride // 2


def test_the_docs_list_the_operators():
    text = (ROOT / "docs" / "onnx.md").read_text()
    standard, contrib = (
        re.findall(r"\w+", each) for each in re.findall(r"\n\n((?:\w+,\s)+\w+)\n\n", text)
    )
    assert standard + [f"com.microsoft.{name}" for name in contrib] == kiln.onnx_operators()
