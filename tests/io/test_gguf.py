"""GGUF files, as the `gguf` package writes and reads them."""

import os
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest

import kiln

KINDS = gguf.GGMLQuantizationType
WEIGHTS = np.random.default_rng(0).standard_normal((5, 64), np.float32)
BLOCKS = gguf.quants.quantize(WEIGHTS, KINDS.Q4_0)
DECODED = gguf.quants.dequantize(BLOCKS, KINDS.Q4_0)


def write(path, fill=None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if fill:
        fill(writer)
    writer.add_tensor("packed", BLOCKS, raw_dtype=KINDS.Q4_0)
    writer.add_tensor("plain", WEIGHTS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "model.gguf")


def test_tensors_keep_their_types_and_shapes(tmp_path, device):
    arrays = {name: (WEIGHTS * 9).astype(name) for name in ("f2", "f8", "i1", "i2", "i4", "i8")}
    arrays["cube"] = WEIGHTS.reshape(5, 2, 4, 8)
    halves = WEIGHTS.astype(ml_dtypes.bfloat16)

    def fill(writer):
        writer.add_custom_alignment(8)
        for name, array in arrays.items():
            writer.add_tensor(name, array)
        writer.add_tensor("bf", halves.view(np.uint8), raw_dtype=KINDS.BF16)

    tensors = kiln.load(write(tmp_path / "a", fill), device=device)
    assert tensors.keys() == {*arrays, "bf", "packed", "plain"}
    for name, array in {**arrays, "bf": halves, "packed": DECODED}.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)
    assert [name for name, x in tensors.items() if x.quantization] == ["packed"]


def test_one_tensor_by_name_and_in_shards(path):
    np.testing.assert_array_equal(kiln.load(f"{path}:packed").numpy(), DECODED)
    cut = kiln.load_sharded(path, "packed", ["interp", "cpu"], 0)
    assert [part.quantization for part in cut.shards] == ["q4_0"] * 2
    np.testing.assert_array_equal(cut.numpy(), DECODED)


def test_a_loaded_tensor_does_not_depend_on_its_file(path):
    tensors = kiln.load(path, device="interp")
    os.truncate(path, 0)
    np.testing.assert_array_equal(tensors["packed"].numpy(), DECODED)


def test_metadata_keeps_its_types(tmp_path):
    values = {"uint8": 200, "int8": -3, "uint16": 60000, "int16": -300, "uint32": 2**32 - 1}
    values |= {"int32": -(2**31), "uint64": 2**64 - 1, "int64": -(2**63), "bool": True}
    values |= {"float32": 0.5, "float64": 0.1, "string": "窯 \0 kiln"}
    lists = {"words": ["a", "", "é"], "numbers": [1, -2], "nested": [[1.5], ["x", "y"]]}

    def fill(writer):
        for kind, value in values.items():
            getattr(writer, f"add_{kind}")(kind, value)
        for key, value in {**lists, "bytes": [b"\xff"]}.items():
            writer.add_array(key, value)

    found = kiln.load_metadata(write(tmp_path / "a", fill))
    assert found.pop("bytes")[0].encode(errors="surrogateescape") == b"\xff"
    assert found == {"general.architecture": "test", **values, **lists}
    assert found["bool"] is True


@pytest.fixture
def parts(tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=1, small_first_shard=True)
    return sorted(tmp_path.iterdir())


def test_any_part_of_a_split_file_opens_all(parts):
    assert len(parts) == 3
    for part in parts:
        assert kiln.load_metadata(part)["general.architecture"] == "test"
        tensors = kiln.load(part, device="interp")
        np.testing.assert_array_equal(tensors["packed"].numpy(), DECODED)
        np.testing.assert_array_equal(tensors["plain"].numpy(), WEIGHTS)


def test_parts_must_be_there_and_in_their_places(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(kiln.FormatError, match=r"00003-of-00003.*part 3 of 3"):
        kiln.load(parts[0])
    parts[2].unlink()
    with pytest.raises(OSError, match="00003-of-00003"):
        kiln.load(parts[0])
    with pytest.raises(kiln.FormatError, match="must end in -00001-of-00003"):
        kiln.load(parts[0].rename(parts[0].with_name("renamed.gguf")))


def test_a_file_that_is_cut_anywhere_is_refused(path):
    for size in range(path.stat().st_size - 1, 3, -1):
        os.truncate(path, size)
        with pytest.raises(kiln.FormatError, match=r"model\.gguf: cut off"):
            kiln.load(path)


def text(data):
    return struct.pack("<Q", len(data)) + data


def record(name=b"w", dims=(32, 2), kind=KINDS.Q8_0, offset=0):
    return text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


def crafted(records=(), keys=(), version=3, counts=None):
    counts = counts or (len(records), len(keys))
    return b"".join([b"GGUF", struct.pack("<IQQ", version, *counts), *keys, *records, bytes(512)])


def key(name, kind, data):
    return text(name) + struct.pack("<I", kind) + data


DAMAGED = {
    "version 1 is not supported": crafted(version=1),
    "big-endian": crafted(version=3 << 24),
    "limit of each": crafted(counts=(2**60, 0)),
    "13 is not a type of value, at the key 'k'": crafted(keys=[key(b"k", 13, b"")]),
    "ends inside its header": crafted(keys=[key(b"k", 9, struct.pack("<IQ", 10, 2**61))]),
    "nest more than 8": crafted(keys=[key(b"k", 9, struct.pack("<IQ", 9, 1) * 9)]),
    "'k' appears twice": crafted(keys=[key(b"k", 0, b"1")] * 2),
    "power of two": crafted(keys=[key(b"general.alignment", 4, bytes(4))]),
    "do not name a part": crafted(keys=[key(b"split.count", 0, b"\2")]),
    "after a zero byte": crafted([record(b"a\0b")]),
    "33 axes": crafted([record(dims=(1,) * 33)]),
    "impossible shape": crafted([record(dims=(2**40, 2**40))]),
    "has blocks of 32": crafted([record(dims=(48, 2))]),
    "not aligned": crafted([record(offset=4)]),
    "beyond any file": crafted([record(offset=2**63)]),
    "overlaps another": crafted([record(b"a"), record(b"b", offset=32)]),
    "two tensors are named 'w'": crafted([record(), record(offset=96)]),
    "type iq2_xs, which is not supported": crafted([record(kind=KINDS.IQ2_XS)]),
    "type 999, which is not supported": crafted([record(kind=999)]),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_an_inconsistent_file_is_refused(tmp_path, message):
    (path := tmp_path / "bad.gguf").write_bytes(DAMAGED[message])
    with pytest.raises(kiln.Error, match=f"bad.gguf: .*{message}"):
        kiln.load(path)
