"""Safetensors files, against the package of that name."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
import safetensors
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import kiln

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]
ARRAYS = {
    **{np.dtype(code).name: np.arange(15).reshape(3, 5).astype(code) for code in TYPES},
    "scalar": np.array(7, "f4"),
    "empty": np.zeros((2, 0), "f2"),
    'a "name":\twith/ü and 名': np.ones(1, "u1"),
}
METADATA = {"format": "pt", "note": "two\nlines"}


def encoded(header, body=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + body


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_reads_what_the_package_writes(path, device):
    save_file(ARRAYS, path, METADATA)
    tensors = kiln.load(path, device=device)
    assert tensors.keys() == ARRAYS.keys()
    assert kiln.load_metadata(path) == METADATA
    for name, array in ARRAYS.items():
        assert_array_equal(tensors[name].numpy(), array, strict=True)
        assert_array_equal(kiln.load(f"{path}:{name}", device=device).numpy(), array, strict=True)


def test_the_package_reads_what_is_written(path, device):
    tensors = {name: kiln.Tensor(array, device=device) for name, array in ARRAYS.items()}
    kiln.save(path, tensors, metadata=METADATA)
    arrays = load_file(path)
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        assert_array_equal(arrays[name], array, strict=True)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata() == METADATA


def test_floats_at_an_odd_address(path, device):
    header = json.dumps({"bytes": entry("U8", [3], 0, 3), "floats": entry("F32", [2], 3, 11)})
    header += " " * (len(header) % 2)
    path.write_bytes(encoded(header, b"abc" + np.array([1.5, 2.5], "f4").tobytes()))
    assert kiln.load(f"{path}:floats", device=device).sum().item() == 4


def test_an_unsupported_type_stops_only_its_own_tensor(path):
    header = {"small": entry("F8_E8M0", [2], 0, 2), "bytes": entry("U8", [1], 2, 3)}
    path.write_bytes(encoded(header, b"\0\0\7"))
    assert kiln.load(f"{path}:bytes").tolist() == [7]
    with pytest.raises(kiln.Error, match="'small' has the type F8_E8M0"):
        kiln.load(f"{path}:small")


def test_a_misspelt_name_is_shown_the_nearest(path):
    save_file({"h.0.attn.weight": np.ones(1), "h.0.mlp.weight": np.ones(1)}, path)
    with pytest.raises(kiln.Error, match=r"named 'h\.0\.mlp\.wieght'.* 'h\.0\.mlp\.weight'"):
        kiln.load(f"{path}:h.0.mlp.wieght")


def test_saving_one_name_never_drops_the_other_tensors(path):
    save_file({"a": np.ones(1), "b": np.ones(1)}, path)
    with pytest.raises(kiln.Error, match="holds other tensors"):
        kiln.save(f"{path}:a", kiln.Tensor(np.zeros(1)))
    assert load_file(path) == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encoded({"a": entry("F32", [2], 0, 8)}, bytes(5)), "need 8 bytes, but 5 are there"),
        (encoded({"a": entry("F32", [2], 0, 8)}, bytes(9)), "too long"),
        (encoded({"a": entry("F32", [2], 0, 8)})[:20], "cut off: the header"),
        (encoded({"a": entry("F32", [3], 0, 8)}, bytes(8)), "needs 12 bytes"),
        (encoded({"a": entry("U8", [2], 0, 2), "b": entry("U8", [2], 1, 3)}, b"abc"), "overlaps"),
        (encoded({"a": entry("U8", [2], 1, 3)}, b"abc"), "follows a gap"),
        (encoded({"a": entry("U8", [0], 3, 1)}, b"abc"), "0 <= begin <= end"),
        (encoded({"a": entry("U8", [-1], 0, 0)}), "negative size"),
        (encoded({"a": entry("F32", [2**40, 2**40], 0, 0)}), "overflows 64 bits"),
        (encoded({"a": {"dtype": "U8", "shape": []}}), '"data_offsets" is missing'),
        (encoded({"__metadata__": {"step": 3}}), '"step" must be a string'),
        (encoded('{"a": 1, "a": 2}'), "duplicate"),
        (encoded('{"a": ' + "[" * 100_000), "invalid JSON"),
        ((2**62).to_bytes(8, "little") + b"{}", "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(safetensors.SafetensorError):
        load_file(path)
    with pytest.raises(kiln.Error, match=rf"model\.safetensors: .*{re.escape(message)}"):
        kiln.load(path)
