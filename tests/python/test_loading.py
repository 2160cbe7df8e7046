"""Tensor files and graph files, against NumPy and the safetensors package."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import kiln
from against_numpy import BROAD, NUMPY_TYPES, ROOT, assert_same, sample, tensor


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_npy_both_ways(tmp_path, dtype):
    array = sample((2, 3), dtype)
    np.save(tmp_path / "theirs.npy", array)
    kiln.save(tmp_path / "ours.npy", kiln.load(tmp_path / "theirs.npy", device=BROAD).T)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), array.T, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_and_version(tmp_path, version):
    fortran = np.asfortranarray(np.arange(6).reshape(2, 3))
    for array in (fortran, np.array([1, -2], ">f4"), np.array(7), np.zeros((0, 2))):
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_same(kiln.load(tmp_path / "a.npy", device=BROAD), array.astype(array.dtype.name))


def test_a_cut_off_file_is_named_with_both_sizes(tmp_path):
    path = tmp_path / "cut.npy"
    np.save(path, np.zeros(100))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(kiln.FormatError, match=r"cut\.npy.*(800.*791|791.*800)"):
        kiln.load(path)


def test_safetensors_both_ways(tmp_path):
    arrays = {f"layer.{dtype}": sample((2, 3), dtype) for dtype in NUMPY_TYPES}
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    safetensors.numpy.save_file(arrays, theirs, {"note": "größe"})
    assert_same(kiln.load(f"{theirs}:layer.int8", device=BROAD), arrays["layer.int8"])
    kiln.save(ours, kiln.load(theirs, device=BROAD), metadata=kiln.load_metadata(theirs))
    np.testing.assert_equal(safetensors.numpy.load_file(ours), arrays)
    assert safetensors.safe_open(ours, "numpy").metadata() == {"note": "größe"}


def test_safetensors_with_floats_at_an_odd_address(tmp_path, device):
    header = {
        "bytes": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
        "floats": {"dtype": "F32", "shape": [2], "data_offsets": [3, 11]},
    }
    text = json.dumps(header).encode()
    text += b" " * (len(text) % 2)
    path = tmp_path / "odd.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"abc" + struct.pack("<2f", 1.5, 2.5))
    assert kiln.load(path, device=device)["floats"].sum().item() == 4


def test_file_errors_are_pythons(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        kiln.save(tmp_path / "absent" / "a.npy", tensor([1]))
    with pytest.raises(IsADirectoryError):
        kiln.load(tmp_path)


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
