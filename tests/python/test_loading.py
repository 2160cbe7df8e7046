"""Checkpoints as dicts, and graphs as functions. tests/io covers the formats themselves."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import kiln
from against_numpy import BROAD, NUMPY_TYPES, ROOT, assert_same, sample


def test_a_checkpoint_is_a_dict(tmp_path):
    arrays = {f"layer.{dtype}": sample((2, 3), dtype) for dtype in NUMPY_TYPES}
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    safetensors.numpy.save_file(arrays, theirs, {"note": "größe"})
    assert_same(kiln.load(f"{theirs}:layer.int8", device=BROAD), arrays["layer.int8"])
    kiln.save(ours, kiln.load(theirs, device=BROAD), metadata=kiln.load_metadata(theirs))
    np.testing.assert_equal(safetensors.numpy.load_file(ours), arrays)
    assert safetensors.safe_open(ours, "numpy").metadata() == {"note": "größe"}


def test_a_graph_file_passes_its_oracle(tmp_path, device):
    case, oracle = "full_reduce_op", [sys.executable, ROOT / "workloads" / "oracle.py"]
    subprocess.run([*oracle, "inputs", case, tmp_path], check=True)
    graph = kiln.load_graph(ROOT / "workloads" / f"{case}.json")
    inputs = {
        entry.name: kiln.load(tmp_path / f"{entry.name}.npy", device=device)
        for entry in graph.inputs
        if not entry.constant
    }
    kiln.save(tmp_path / "out.npy", graph(**inputs))
    subprocess.run([*oracle, "check", case, tmp_path, tmp_path / "out.npy"], check=True)
    assert graph(graph.make_inputs(device)).shape == np.load(tmp_path / "out.npy").shape
    with pytest.raises(TypeError, match="the inputs are"):
        graph(unknown=1)
