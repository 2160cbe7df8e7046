""".npy files, against NumPy."""

import io
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

import kiln

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def encoded(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


def with_header(text, body=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + body


@pytest.fixture
def load(tmp_path):
    def load_bytes(content, device="interp"):
        (tmp_path / "data.npy").write_bytes(content)
        return kiln.load(tmp_path / "data.npy", device=device)

    return load_bytes


@pytest.mark.parametrize("code", TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0, 3), (2, 3, 4), (1,) * 32])
def test_every_type_and_shape_is_read_and_written_as_numpy_does(load, tmp_path, code, shape):
    array = np.random.default_rng(0).uniform(-1, 120, shape).round().clip(0).astype(code)
    array = np.asarray(array)
    for order in "<>":
        tensor = load(encoded(array.astype(array.dtype.newbyteorder(order))))
        assert_array_equal(tensor.numpy(), array, strict=True)
    kiln.save(tmp_path / "out.npy", tensor)
    assert_array_equal(np.load(tmp_path / "out.npy"), array, strict=True)
    assert np.load(tmp_path / "out.npy", mmap_mode="r").offset % 64 == 0 or not array.size


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (encoded(np.asfortranarray(np.arange(6).reshape(2, 3))), [[0, 1, 2], [3, 4, 5]]),
        (encoded(np.array([1, -2], ">f4")), [1, -2]),
        (encoded(np.arange(3), (2, 0)), [0, 1, 2]),
        (encoded(np.arange(3), (3, 0)), [0, 1, 2]),
        (encoded(np.array(7)), 7),
        (with_header('{"shape":(2L,),"fortran_order":False,"descr":"|u1"}', b"\1\2"), [1, 2]),
    ],
    ids=["fortran", "big-endian", "version 2", "version 3", "scalar", "another writer"],
)
def test_less_common_forms(load, device, content, expected):
    assert load(content, device).tolist() == expected


def test_fortran_order_with_three_axes_and_swapped_bytes(load):
    array = np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4))
    assert_array_equal(load(encoded(array)).numpy(), array)


def test_bfloat16_is_exchanged_with_ml_dtypes(load, tmp_path):
    array = np.array([1.5, -2, 3e38], ml_dtypes.bfloat16)
    tensor = load(encoded(array))
    assert tensor.dtype == kiln.bfloat16
    kiln.save(tmp_path / "out.npy", tensor)
    assert_array_equal(np.load(tmp_path / "out.npy").view(ml_dtypes.bfloat16), array)


def test_any_nonzero_byte_is_true(load):
    content = with_header("{'descr':'|b1','fortran_order':False,'shape':(3,)}", b"\0\1\x80")
    assert load(content).sum().item() == 2


def test_a_view_is_saved_in_its_logical_order(device, tmp_path):
    array = np.arange(12, dtype="f4").reshape(3, 4)
    kiln.save(tmp_path / "out.npy", kiln.Tensor(array, device=device).T[::-1])
    assert_array_equal(np.load(tmp_path / "out.npy"), array.T[::-1], strict=True)


def header_for(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encoded(np.zeros((2, 3), "f4"))[:-5], "float32 [2, 3] needs 24 bytes, but only 19"),
        (encoded(np.zeros(3))[:40], "cut off: the header"),
        (b"\x93NUMPY\x01", "cut off"),
        (b"", "the file is empty"),
        (b"1,2,3\n4,5,6\n", "not a .npy, .npz, safetensors or GGUF file"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x93NUMPY\x04\x00" + bytes(40), "unknown .npy version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "the limit is"),
        (encoded(np.zeros(2, "M8[s]")), "the type '<M8[s]' is not supported"),
        (encoded(np.array([None])), "the type '|O' is not supported"),
        (encoded(np.zeros(2, [("a", "f4")])), "structured arrays"),
        (header_for((2**40, 2**40)), "overflows 64 bits"),
        (header_for((2**70,)), "overflows 64 bits"),
        (header_for((2**50,)), "needs 4503599627370496 bytes, but only 0"),
        (header_for((-1,)), "a size in the shape"),
        (header_for((1,) * 33), "more than 32 axes"),
        (with_header("{'descr': '<f4', 'shape': ()}"), "once each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(load, content, message):
    with pytest.raises(kiln.Error, match=rf"data\.npy: .*{re.escape(message)}"):
        load(content)


def test_an_absent_file_and_a_folder_give_the_systems_reason(tmp_path):
    with pytest.raises(OSError, match=r"absent\.npy: .*No such file"):
        kiln.load(tmp_path / "absent.npy")
    with pytest.raises(OSError, match="Is a directory"):
        kiln.load(tmp_path)
