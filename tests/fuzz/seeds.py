"""Writes the first samples of each fuzzer into FOLDER/NAME: python seeds.py FOLDER"""

import io
import itertools
import json
import sys
import tempfile
import warnings
from pathlib import Path

import gguf
import numpy as np
import onnx.parser
import safetensors.numpy
from onnx.backend.test.loader import load_model_tests
from sentencepiece import sentencepiece_model_pb2

import kiln

ROOT = Path(__file__).resolve().parents[2]
ARRAYS = [np.arange(6, dtype=t).reshape(2, 3) for t in ("f4", ">i2", "u1", "f2")]
NESTED = """
<ir_version: 10, opset_import: ["": 21, "local": 1]>
layers (float[n, 2] x, int64 turns) => (float[] y, int64[] at) <float[2, 2] w = {1, 2, 3, 4}> {
    a = local.Layer <slope = 0.5> (x, w)
    b = local.Layer <slope = 2.0> (a, w)
    c = local.Layer <slope = 2.0> (b, w)
    d = local.Layer <slope = 2.0> (c, w)
    at = NonZero (d)
    y = Loop (turns, "", d) <body = turn (int64 i, bool go, float[] h) => (bool go, float[] next) {
        next = local.Layer <slope = 0.5> (h, w)
    }>
}
<domain: "local", opset_import: ["": 21]>
Layer <slope> (x, w) => (y) {
    p = MatMul (x, w)
    q = LeakyRelu <alpha: float = @slope> (p)
    r = MatMul (q, w)
    y = MatMul (r, w)
}
"""


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz(save, arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def finished(writer, file):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file.read()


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
        return finished(writer, file)


PIECES = ["<unk>", "<s>", "</s>", "<t>", "<0x0A>", "▁", "a", "b", "ab", "▁ab", "Ġ", "Ġa", "e"]
KINDS = [2, 3, 3, 4, 6] + [1] * 8


def tokenizer_json(normalizer, *pre_tokenizers):
    model = {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(PIECES)}}
    model |= {"merges": ["a b", ["▁", "ab"], "Ġ a"], "unk_token": "<unk>", "ignore_merges": True}
    added = [
        {"id": 1, "content": "<s>", "special": True},
        {"id": 3, "content": "<t>", "lstrip": True},
    ]
    post = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {}]}
    root = {"model": model, "added_tokens": added, "normalizer": normalizer}
    root["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": pre_tokenizers}
    root["post_processor"] = post | {"special_tokens": {"<s>": {"ids": [1]}}}
    return json.dumps(root, ensure_ascii=False)


def sentencepiece_model():
    model = sentencepiece_model_pb2.ModelProto()
    for i, (piece, kind) in enumerate(zip(PIECES, KINDS, strict=True)):
        model.pieces.add(piece=piece, type=kind, score=-i)
    model.trainer_spec.model_type, model.normalizer_spec.add_dummy_prefix = 2, True
    return model.SerializeToString()


def language_model(tokenizer, template):
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        for key in "block_count", "attention.head_count", "attention.sliding_window":
            writer.add_uint32(f"llama.{key}", 1)
        for key in "embedding_length", "feed_forward_length", "context_length":
            writer.add_uint32(f"llama.{key}", 2)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(2)
        writer.add_tokenizer_model(tokenizer)
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list(PIECES)
        writer.add_token_types(KINDS)
        writer.add_token_merges(["a b", "Ġ a"])
        writer.add_eos_token_id(2)
        writer.add_chat_template(template)
        matrices = "attn_q attn_k attn_v attn_output ffn_gate ffn_up ffn_down".split()
        shapes = {f"blk.0.{name}": (2, 2) for name in matrices} | {"token_embd": (len(PIECES), 2)}
        for name in *shapes, "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
            writer.add_tensor(f"{name}.weight", np.ones(shapes.get(name, 2), np.float32))
        return finished(writer, file)


def onnx_models():
    """The node tests, and random nodes of every operator, both whole and damaged."""
    sys.path.append(str(ROOT / "tests" / "onnx"))
    from random_models import GENERATORS, damaged, random_model

    with warnings.catch_warnings(action="ignore"):
        models = [case.model for case in load_model_tests(kind="node")]
        for op, seed in itertools.product(GENERATORS, range(3)):
            model, rng = random_model(op, seed)[0], np.random.default_rng(len(models))
            models += [model, *(damaged(model, rng) for _ in range(3))]
    models.append(onnx.parser.parse_model(NESTED))
    return [model.SerializeToString() for model in models if model.ByteSize() < 4096]


def samples():
    chatml = r"'<|im_start|>system\nHi<|im_end|>' split('</think>') bos_token"
    llms = [language_model("gpt2", chatml), language_model("llama", "[INST] <<SYS>>")]
    split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r" ?\p{L}+|\s+"}}
    tokenizers = [
        tokenizer_json({"type": "NFC"}, split, {"type": "Digits"}, {"type": "ByteLevel"}),
        tokenizer_json({"type": "NFKC"}, {"type": "Metaspace", "replacement": "▁"}),
        sentencepiece_model(),
    ]
    kernels = [path.read_text() for path in ROOT.glob("examples/kernels/*.tc")]
    tensors = {"a": ARRAYS[0], "b": ARRAYS[2]}
    return {
        "language": kernels,
        "npy": [npy(x) for x in (*ARRAYS, ARRAYS[0].T, np.array(True))],
        "npz": [npz(save, tensors) for save in (np.savez, np.savez_compressed)],
        "safetensors": [safetensors.numpy.save(tensors, metadata={"key": "value"})],
        "gguf": [gguf_file(format) for format in ("F16", "Q4_0", "Q5_1", "Q6_K", "MXFP4")],
        "graph": [path.read_text() for path in ROOT.glob("workloads/*.json")],
        "onnx": onnx_models(),
        "tokenizer": tokenizers + llms,
        "llm": llms,
        "einsum": ["ij,jk->ik", "...ii->...i", "ab, bc ,cD", "i,i,i->"],
        "grid": ["(n + #TILE - 1) / #TILE, 2", "min(n, 3) % 2 ? m >> 60 & 3 : !n, -~1, 0x2 * 1"],
        "ir": [kiln.Kernel(source).compile("cpu", "ir") for source in kernels],
    }


if __name__ == "__main__":
    for name, items in samples().items():
        (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
        for i, item in enumerate(items):
            (folder / f"seed{i}").write_bytes(item.encode() if isinstance(item, str) else item)
