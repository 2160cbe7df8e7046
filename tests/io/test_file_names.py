"""Content decides how a file is read, and saving neither misnames a format nor drops tensors."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import kiln
from bench.environment import ROOT

ONES = np.ones(2, np.float32)
GRAPH = ROOT / "workloads" / "1x1_6_24.json"
FOREIGN = "pt PT pth ckpt onnx gguf h5 json csv txt npy.gz pt:h.0.w npy:a".split()
pytestmark = pytest.mark.usefixtures("program")


@pytest.mark.parametrize("suffix", FOREIGN)
@pytest.mark.parametrize("data", [ONES, {"a": ONES}], ids=["tensor", "dict"])
def test_the_suffix_of_another_format_is_refused(suffix, data):
    with pytest.raises(kiln.ArgumentError, match=r"cannot save .*: use .*\.safetensors"):
        kiln.save(f"a.{suffix}", data)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "name", ["a.npy", "a.NPY", "a.safetensors:b", "a.safetensors:h.0.w", "a.npz:b", "link"]
)
def test_a_dict_needs_a_whole_checkpoint(name):
    Path("link").symlink_to("target.npy")
    with pytest.raises(kiln.ArgumentError):
        kiln.save(name, {"a": ONES})
    assert list(Path().iterdir()) == [Path("link")]


def test_suffixes_count_in_any_case_and_unknown_ones_hold_anything():
    Path("run.pt").mkdir()
    for name in ("A.NPY", "a", "a.tmp", "a.v2", "run.pt/a"):
        kiln.save(name, ONES)
        assert np.load(name).tolist() == [1, 1]
    for name in ("B.SafeTensors", "b", "b.bin", "b.safetensors.tmp"):
        kiln.save(name, {"b": ONES})
        assert list(load_file(name)) == list(kiln.load(name)) == ["b"]
    kiln.save("C.SAFETENSORS", ONES)
    assert list(load_file("C.SAFETENSORS")) == ["tensor"]


@pytest.mark.parametrize("name", ["m.safetensors", "M.SAFETENSORS", "m", "m.bin", "m.npy"])
def test_one_tensor_never_replaces_a_checkpoint(program, name):
    save_file({"a": ONES, "b": ONES}, name)
    before = Path(name).read_bytes()
    Path("link.npy").symlink_to(name)
    for target in (name, "link.npy"):
        with pytest.raises(kiln.ArgumentError, match="holds other tensors"):
            kiln.save(target, ONES)
    line = "einsum", "i->i", f"{name}:a", "--device=interp", "-o", name
    assert "holds other tensors" in program.error(*line)
    assert Path(name).read_bytes() == before


def test_nor_one_that_cannot_be_read():
    with zipfile.ZipFile("arrays.bin", "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(kiln.FormatError, match=r"zip archive.*not replaced"):
        kiln.save("arrays.bin", ONES)
    save_file({"a": ONES, "b": ONES}, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-1])
    with pytest.raises(kiln.FormatError, match=r"cut off.*not replaced"):
        kiln.save("cut.safetensors", ONES)


def test_a_dict_replaces_a_checkpoint_and_a_tensor_updates_its_only_one():
    save_file({"a": ONES, "b": ONES}, "m.safetensors")
    kiln.save("m.safetensors", {"w": ONES}, metadata={"step": "3"})
    kiln.save("m.safetensors", ONES * 2)
    assert {name: x.tolist() for name, x in load_file("m.safetensors").items()} == {"w": [2, 2]}
    assert kiln.load_metadata("m.safetensors") == {"step": "3"}


@pytest.mark.parametrize("name", ["G.JSON", "graph", "graph.onnx", "graph.tc"])
def test_a_graph_file_under_any_name(program, name):
    shutil.copy(GRAPH, name)
    assert program.report("run", name, "--random")["name"] == GRAPH.stem
    program("export", name, "--name", "graph")
    assert Path("graph.h").exists()


def test_a_wrong_file_is_called_what_it_is(program):
    np.save("a.npy", ONES)
    save_file({"a": ONES}, "b")
    Path("c.npy").write_text('{"nest":{"a": 1}}')
    for name, kind in [("a.npy", "a .npy file"), ("b", "a safetensors file")]:
        for read in (kiln.load_graph, kiln.load_onnx):
            with pytest.raises(kiln.FormatError, match=f"looks like {kind}"):
                read(name)
        for command in ("run", "bench", "export", "compile"):
            assert f"looks like {kind}" in program.error(command, name)
    with pytest.raises(kiln.FormatError, match="looks like JSON"):
        kiln.load("c.npy")
    assert "No such file" in program.error("export", "absent.model")
    Path("k").write_text("void f(){}")  # a brace, where a safetensors header would start
    program("compile", "k")
    assert "not for code" in program.error("compile", "k", "-o", "b", status=2)
