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
RUNS = [(os.environ.get("KILN_DEVICE") or "interp", 1), ("cpu", 25)]
LACKING = "unsupported operators|type \\d+ is not supported|is not a tensor|training mode"

# ONNX Runtime does not meet these either. docs/onnx.md says why.
DISPUTED = (
    "small_log_probability.*expanded|attention_4d_causal_fp16"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def check(case, path, device):
    onnx.save(case.model, path)
    model = kiln.load_onnx(path, device)
    for inputs, outputs in case.data_sets:
        given = {port.name: as_array(x) for port, x in zip(model.inputs, inputs, strict=True)}
        for found, wanted in zip(model(given).values(), map(as_array, outputs), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            if "float" not in wanted.dtype.name:
                np.testing.assert_array_equal(found.numpy(), wanted)
                continue
            # The package's own runner allows bfloat16 two places too.
            rtol = max(case.rtol, {"bfloat16": 2**-6}.get(wanted.dtype.name, 0))
            wide = [x.astype(np.float64) for x in (found.numpy(), wanted)]
            np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)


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
        assert passed >= 1400 // stride


def test_the_docs_list_the_operators():
    listed = re.search(r"## Operators\n\n(.*?)\n\n", (ROOT / "docs" / "onnx.md").read_text(), re.S)
    assert re.findall(r"\w+", listed[1]) == kiln.onnx_operators()
