""".npz files, against NumPy's reader and writer."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import kiln

pytestmark = pytest.mark.usefixtures("program")

GRID = np.arange(6).reshape(2, 3)
ARRAYS = {
    "long": np.arange(50_000, dtype=np.float32),
    "folder/größe.npy": np.asfortranarray(GRID.astype(">i2")),
    "": np.array(1 + 2j),
    "none": np.zeros((0, 3), bool),
}


def assert_holds(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(
            np.asarray(found[name]), array.astype(array.dtype.name), strict=True
        )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrays", [ARRAYS, {}], ids=["some", "none"])
def test_reading_what_numpy_wrote(save, arrays):
    save("a.npz", **arrays)
    assert_holds(kiln.load("a.npz", device="interp"), arrays)


@pytest.mark.parametrize("device", ["interp", "cpu", "opencl"])
@pytest.mark.parametrize("arrays", [ARRAYS, {}], ids=["some", "none"])
def test_numpy_reads_what_was_written(device, arrays):
    kiln.save("a.NPZ", {name: kiln.Tensor(x, device=device) for name, x in arrays.items()})
    assert zipfile.ZipFile("a.NPZ").testzip() is None
    assert_holds(dict(np.load("a.NPZ")), arrays)
    assert os.listdir() == ["a.NPZ"]


def test_one_tensor_by_its_name(program):
    kiln.save("a.npz", GRID), kiln.save("b.npz:x", GRID), kiln.save("b.npz", -GRID)
    assert_holds(dict(np.load("a.npz")), {"arr_0": GRID})
    assert_holds(dict(np.load("b.npz")), {"x": -GRID})
    np.savez("c.npz", x=GRID, text=np.array(["a"]))
    assert kiln.load_sharded("c.npz", "x", ["interp:0", "interp:1"], 1).tolist() == GRID.tolist()
    program("einsum", "ij->ji", "c.npz:x", "--device=interp", "-o", "d.npz")
    assert kiln.load("d.npz:arr_0", device="interp").tolist() == GRID.T.tolist()
    with pytest.raises(TypeError, match=r"c\.npz: tensor 'text' has the type <U1"):
        kiln.load("c.npz")
    with pytest.raises(ValueError, match="holds other tensors"):
        kiln.save("c.npz:x", GRID)


def test_a_failure_leaves_the_old_file():
    np.savez("a.npz", x=GRID)
    before = Path("a.npz").read_bytes()
    with pytest.raises(ValueError, match="has no metadata"):
        kiln.save("a.npz", {"x": GRID}, metadata={"a": "b"})
    with pytest.raises(kiln.LimitError, match="too long"):
        kiln.save("a.npz", {"x" * 70_000: GRID})
    with pytest.raises((MemoryError, kiln.LimitError)):
        kiln.save("a.npz", {"x": GRID, "huge": kiln.zeros(2**50, device="cpu")})
    with pytest.raises(FileNotFoundError):
        kiln.save("absent/a.npz", {"x": GRID})
    assert (os.listdir(), Path("a.npz").read_bytes()) == (["a.npz"], before)


def archive(*members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as writer:
        for name, content in members:
            writer.writestr(name, content)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


SOUND = npy(np.frombuffer(b"elements", np.uint8))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(("x.npy", SOUND))[:-30], "zip archive"),
        (archive(("x.npy", SOUND)).replace(b"elements", b"elephant"), "CRC"),
        (archive(("x.npy", SOUND[:-1])), "x: cut off"),
        (archive(("x.npy", SOUND + b"!")), "more data"),
        (
            archive(("x.npy", SOUND.replace(b"(8,), }" + b" " * 15, b"(8000000000000000,), }"))),
            "only 8",
        ),
        (archive(("x.npy", b"0123456789")), r"x\.npy: not a \.npy file"),
        (archive(("model/data.pkl", b"")), r"PyTorch \.pt file, and holds 'model/data\.pkl'"),
        (
            archive(("x.npy", SOUND), ("y.npy", SOUND)).replace(b"y.npy", b"x.npy"),
            "two tensors|exists",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(content, message):
    Path("a.npz").write_bytes(content)
    with pytest.raises(kiln.FormatError, match=rf"a\.npz: .*({message})"):
        kiln.load("a.npz", device="interp")
