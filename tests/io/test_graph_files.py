"""Graph files: what each op means, how a file may be spelt, and each way it can be wrong."""

import copy
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kiln


def node(name, op, sources, shape, **fields):
    return {"name": name, "op": op, "src": sources.split(), "shape": shape, **fields}


GRAPH = {
    "format": 1,
    "name": "every op",
    "inputs": [
        {"name": "x", "dtype": "float32", "shape": [2, 3], "uniform": [-1, 1]},
        {"name": "c", "dtype": "float32", "shape": [2], "values": [2, 0.5]},
    ],
    "nodes": [
        node("padded", "pad", "x", [3, 4], widths=[[1, 0], [0, 1]]),
        node("turned", "view", "padded", [4, 2], strides=[-1, 4], offset=7),
        node("columns", "view", "c", [4, 2], strides=[0, 1], offset=0),
        node("e", "exp", "turned", [4, 2]),
        node("power", "pow", "e columns", [4, 2]),
        node("r", "reciprocal", "power", [4, 2]),
        node("positive", "relu", "turned", [4, 2]),
        node("larger", "max", "r columns", [4, 2]),
        node("difference", "sub", "larger positive", [4, 2]),
        node("more", "add", "difference e", [4, 2]),
        node("product", "mul", "more columns", [4, 2]),
        node("total", "sum", "product", [4], axes=[1], keepdims=False),
        node("out", "reshape", "total", [2, 2]),
    ],
    "output": "out",
}
TEXT = json.dumps(GRAPH, indent=1)
X = np.array([[0.5, -1, 0.25], [-0.75, 1, 2]], "f4")


def expected():
    turned, c = np.pad(X, [(1, 0), (0, 1)])[1:, ::-1].T, np.array([2, 0.5])
    more = np.maximum(1 / np.exp(turned) ** c, c) - np.maximum(turned, 0) + np.exp(turned)
    return (more * c).sum(1).reshape(2, 2)


@pytest.fixture
def load(tmp_path):
    def load_content(content):
        content = json.dumps(content).encode() if isinstance(content, dict) else content
        (tmp_path / "graph.json").write_bytes(content)
        return kiln.load_graph(tmp_path / "graph.json")

    return load_content


@pytest.mark.parametrize("precision", [None, "tf32"])
def test_every_op_means_what_numpy_gives(load, device, precision):
    output = load(GRAPH)(x=kiln.Tensor(X, device=device), precision=precision)
    assert_allclose(output.numpy(), expected(), rtol=2e-3 if precision else 1e-6)


SPELLINGS = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "sorted keys": json.dumps(GRAPH, sort_keys=True).encode(),
    "reversed keys": json.loads(TEXT, object_pairs_hook=lambda pairs: dict(reversed(pairs))),
    "integers as reals": json.loads(TEXT, parse_int=float),
    "nodes in another order": {**GRAPH, "nodes": GRAPH["nodes"][::-1]},
    "other keys": {**GRAPH, "about": "text", "saved by": {"tool": [1]}},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_another_spelling_reads_the_same(load, spelling):
    output = load(SPELLINGS[spelling])(x=kiln.Tensor(X, device="interp"))
    assert_allclose(output.numpy(), expected(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("e", {"op": "expm1"}, "unknown op 'expm1'; the ops are view, pad"),
        ("e", {"src": ["e"]}, "a cycle"),
        ("e", {"src": ["nowhere"]}, "no input or node is named 'nowhere'"),
        ("e", {"src": ["turned", "turned"]}, "exp takes 1 source"),
        ("e", {"shape": [2, 4]}, "its shape is [2, 4], but its source 'turned' has shape [4, 2]"),
        ("padded", {"shape": [3, 5]}, "declared as [3, 5], but pad gives [3, 4]"),
        ("padded", {"widths": [[1, 0]]}, "1 widths for the 2 axes"),
        ("padded", {"widths": [[2, -1], [0, 1]]}, '"widths" must be'),
        ("padded", {"widths": [[2**62, 2**62], [0, 1]]}, "overflows 64 bits"),
        ("turned", {"offset": 8}, "out of bounds: it reads elements 5 to 12 of 'padded'"),
        ("turned", {"offset": 2}, "out of bounds: it reads elements -1 to 6"),
        ("turned", {"offset": 0.5}, '"offset" must be an integer'),
        ("turned", {"strides": [1]}, "1 strides for 2 axes"),
        ("turned", {"strides": [2**62, 4]}, "overflows 64 bits"),
        ("columns", {"shape": [2**40, 2**40]}, "overflows 64 bits"),
        ("columns", {"shape": [-4, 2]}, "negative size"),
        ("columns", {"shape": [1] * 33}, "the limit is 32"),
        ("total", {"axes": [2]}, "axes [2] must ascend"),
        ("total", {"axes": [1, 1]}, "axes [1, 1] must ascend"),
        ("total", {"keepdims": True}, "declared as [4], but sum gives [4, 1]"),
        ("out", {"shape": [5]}, "cannot reshape 'total' from shape [4] to [5]"),
        ("x", {"dtype": "int32"}, '"dtype" must be'),
        ("x", {"uniform": [1, -1]}, "low <= high"),
        ("c", {"values": [1]}, "it has 1 values, but shape [2] holds 2"),
    ],
)
def test_a_bad_node_is_named_with_the_file_and_the_cause(load, name, change, message):
    graph = copy.deepcopy(GRAPH)
    next(item for item in graph["inputs"] + graph["nodes"] if item["name"] == name).update(change)
    with pytest.raises(kiln.Error, match=rf"graph\.json: \w+ '{name}': .*{re.escape(message)}"):
        load(graph)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\x93NUMPY\x01\x00", "it looks like a .npy file"),
        (TEXT[:200].encode(), "invalid JSON at line"),
        (b'{"a": ' * 100_000, "invalid JSON"),
        ({"name": "a package"}, 'no "format" number'),
        ({"format": "1"}, '"format" must be an integer'),
        ({**GRAPH, "format": 2}, "unknown format 2"),
        ({**GRAPH, "output": "nothing"}, "no input or node is named 'nothing'"),
        ({**GRAPH, "nodes": GRAPH["nodes"] * 2}, "the name 'padded' is taken"),
        ({**GRAPH, "nodes": [{}] * 100_001}, "the limit is 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(load, content, message):
    with pytest.raises(kiln.Error, match=rf"graph\.json: .*{re.escape(message)}"):
        load(content)


def test_a_long_cycle_is_found_without_recursion(load):
    ring = [node(f"n{i}", "relu", f"n{(i + 1) % 50_000}", [1]) for i in range(50_000)]
    with pytest.raises(kiln.Error, match="node 'n49999': a cycle"):
        load({**GRAPH, "nodes": ring, "output": "n0"})


def test_an_input_of_the_wrong_shape_is_named(load):
    with pytest.raises(ValueError, match=r"input 'x': expected shape \[2, 3\], got \[3, 2\]"):
        load(GRAPH)(x=kiln.Tensor(X.T))
