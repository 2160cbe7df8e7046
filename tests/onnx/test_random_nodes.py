"""Random nodes of every operator, against ONNX Runtime."""

import contextlib
import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import kiln
from random_models import random_model
from random_nodes import GENERATORS
from small_models import run_onnxruntime

CASES = int(os.environ.get("KILN_TEST_PROGRAMS", "30"))
# Where ONNX Runtime has no kernel, onnx.reference answers, unless it departs from PyTorch.
UNRELIABLE_REFERENCE = {"AveragePool", "ConvTranspose", "LpPool", "MaxPool", "Resize", "Upsample"}
# These have tests of their own.
NOT_DRAWN = "If|Loop|Scan|Sequence|Optional|Random|Bernoulli|Multinomial|DequantizePacked"
# Their results are rounded to integers, or were on the way, so a last bit can make a whole step.
ROUNDED = "QLinear|QGemm|DynamicQuantize"


def assert_agree(op, found, wanted):
    tolerance = 1e-2 if wanted[0].dtype == "f2" or re.search(ROUNDED, op) else 1e-4
    for x, y in zip(found, wanted, strict=True):
        if y.dtype.kind == "f":
            np.testing.assert_allclose(x, y, tolerance, tolerance, strict=True)
        elif re.search(ROUNDED, op):
            assert x.dtype == y.dtype
            np.testing.assert_allclose(x.astype(int), y.astype(int), 0, 1, strict=True)
        else:
            np.testing.assert_array_equal(x, y, strict=True)


def expected_outputs(op, model, feeds):
    """None if the node is invalid, or if nothing can be trusted to run it."""
    try:
        return run_onnxruntime(model, feeds)
    except Exception as problem:
        if op in UNRELIABLE_REFERENCE or not re.search("NOT_IMPLEMENTED|[Oo]pset", str(problem)):
            return None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        outputs = ReferenceEvaluator(model).run(None, feeds)
        declared = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
        types = [helper.tensor_dtype_to_np_dtype(y.type.tensor_type.elem_type) for y in declared]
        return [np.asarray(y, dtype) for y, dtype in zip(outputs, types, strict=True)]
    return None


def check(op, seed, path, device):
    """Whether there was an answer to compare with. Without one, Kiln may run or refuse."""
    model, feeds, wanted = random_model(op, seed)
    onnx.save(model, path)
    wanted = wanted or expected_outputs(op, model, feeds)
    try:
        found = [y.numpy() for y in kiln.load_onnx(path, device)(feeds).values()]
        if wanted is not None:
            assert_agree(op, found, wanted)
    except (kiln.Error, AssertionError) as problem:
        problem.add_note(f"seed {seed}: {onnx.printer.to_text(model)[:2000]}")
        if wanted is not None:
            raise
    return wanted is not None


@pytest.mark.parametrize(
    "op", [op for op in kiln.onnx_operators() if op in GENERATORS or not re.search(NOT_DRAWN, op)]
)
def test_every_operator(op, tmp_path):
    """On the interpreter, which compiles nothing, or on KILN_DEVICE."""
    device = os.environ.get("KILN_DEVICE") or "interp"
    count = CASES * (8 if op in UNRELIABLE_REFERENCE else 1)
    compared = sum(check(op, seed, tmp_path / "node.onnx", device) for seed in range(count))
    assert compared >= count // 3


@pytest.mark.parametrize("op", sorted(UNRELIABLE_REFERENCE))
def test_windows_and_resizing_when_compiled(op, fast_device, tmp_path):
    assert sum(check(op, seed, tmp_path / "node.onnx", fast_device) for seed in range(4))
