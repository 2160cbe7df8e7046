"""Writes the first samples of each fuzzer into FOLDER/NAME: python seeds.py FOLDER"""

import io
import sys
import tempfile
import warnings
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from onnx.backend.test.loader import load_model_tests

import kiln

ROOT = Path(__file__).resolve().parents[2]
ARRAYS = [np.arange(6, dtype=t).reshape(2, 3) for t in ("f4", ">i2", "u1", "f2")]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def gguf_file(format):
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "seed")
        writer.add_array("words", ["a", "bc"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_uint16("split.count", 1)
        writer.add_custom_alignment(8)
        kind = gguf.GGMLQuantizationType[format]
        blocks = np.ones((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        writer.add_tensor("weights", blocks, raw_dtype=kind)
        writer.add_tensor("bias", ARRAYS[0])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return file.read()


def samples():
    kernels = [path.read_text() for path in ROOT.glob("examples/kernels/*.tc")]
    with warnings.catch_warnings(action="ignore"):
        models = [case.model.SerializeToString() for case in load_model_tests(kind="node")]
    tensors = {"a": ARRAYS[0], "b": ARRAYS[2]}
    return {
        "language": kernels,
        "npy": [npy(x) for x in (*ARRAYS, ARRAYS[0].T, np.array(True))],
        "safetensors": [safetensors.numpy.save(tensors, metadata={"key": "value"})],
        "gguf": [gguf_file(format) for format in ("F16", "Q4_0", "Q5_1", "Q6_K", "MXFP4")],
        "graph": [path.read_text() for path in ROOT.glob("workloads/*.json")],
        "onnx": [model for model in models if len(model) < 4096],
        "einsum": ["ij,jk->ik", "...ii->...i", "ab, bc ,cD", "i,i,i->"],
        "grid": ["(n + #TILE - 1) / #TILE, 2", "min(n, 3) % 2 ? m >> 60 & 3 : !n, -~1, 0x2 * 1"],
        "ir": [kiln.Kernel(source).compile("cpu", "ir") for source in kernels],
    }


if __name__ == "__main__":
    for name, items in samples().items():
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        for i, item in enumerate(items):
            (folder / f"seed{i}").write_bytes(item.encode() if isinstance(item, str) else item)
