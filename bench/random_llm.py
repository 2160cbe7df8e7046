"""Llamas of random weights as GGUF, for timing: python -m bench.random_llm 1B Q4_K_M FILE

Every tensor repeats one pool of random blocks, so that writing goes at the speed of the disk.
"""

import functools
import math
import struct
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256
    is_tied: bool = False


MODELS = {"1B": Sizes(16, 2048, 8192, is_tied=True), "8B": Sizes(32, 4096, 14336)}
"""Those of Llama 3.2 1B and Llama 3.1 8B."""
FORMATS = "Q4_K_M", "Q4_0", "Q8_0", "F16"


class _Type(NamedTuple):
    number: int
    weights: int
    size: int
    scales: dict[int, float]
    """By their offsets in a block. They give the weights a deviation of about 0.02."""


_TYPES = {
    "F32": _Type(0, 1, 4, {}),
    "F16": _Type(1, 1, 2, {}),
    "Q4_0": _Type(2, 32, 18, {0: 0.004}),
    "Q8_0": _Type(8, 32, 34, {0: 0.00027}),
    "Q4_K": _Type(12, 256, 144, {0: 0.00008, 2: 0.0006}),
    "Q6_K": _Type(14, 256, 210, {208: 0.000015}),
}
_ALIGNMENT, _POOL_BYTES = 32, 8 << 20


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: str

    @property
    def size(self) -> int:
        return math.prod(self.shape) // _TYPES[self.type].weights * _TYPES[self.type].size


@functools.cache
def _pool(name: str) -> memoryview:
    """An odd number of blocks, so that it does not repeat with the rows."""
    random, kind = np.random.default_rng(0), _TYPES[name]
    count = _POOL_BYTES // kind.size | 1
    if name == "F32":
        return memoryview(np.ones(count, np.float32).tobytes())
    if name == "F16":
        return memoryview((random.standard_normal(count) / 50).astype(np.float16).tobytes())
    blocks = np.frombuffer(random.bytes(count * kind.size), np.uint16).reshape(count, -1).copy()
    signs = random.choice([-1, 1], count)  # or the weights would have a mean
    for offset, scale in kind.scales.items():
        blocks[:, offset // 2] = (signs * scale).astype(np.float16).view(np.uint16)
    return memoryview(blocks.tobytes())


def _tensors(sizes: Sizes, format: str) -> Iterator[_Tensor]:
    """Q4_K_M is llama.cpp's mixture: six bits for the output, and for half of v and of down."""
    usual, finer = ("Q4_K", "Q6_K") if format == "Q4_K_M" else (format, format)
    layers, width, hidden = sizes[:3]
    yield _Tensor("token_embd", (sizes.vocabulary, width), finer if sizes.is_tied else usual)
    yield _Tensor("output_norm", (width,), "F32")
    if not sizes.is_tied:
        yield _Tensor("output", (sizes.vocabulary, width), finer)
    keys, edge = width // sizes.heads * sizes.kv_heads, layers // 8
    for i in range(layers):
        mixed = finer if not edge <= i < layers - edge or (i - edge) % 3 == 2 else usual
        yield from (_Tensor(f"blk.{i}.{name}_norm", (width,), "F32") for name in ("attn", "ffn"))
        yield from (_Tensor(f"blk.{i}.attn_{n}", (width, width), usual) for n in ("q", "output"))
        yield from (_Tensor(f"blk.{i}.ffn_{n}", (hidden, width), usual) for n in ("gate", "up"))
        yield _Tensor(f"blk.{i}.attn_k", (keys, width), usual)
        yield _Tensor(f"blk.{i}.attn_v", (keys, width), mixed)
        yield _Tensor(f"blk.{i}.ffn_down", (width, hidden), mixed)


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _number(key: str, code: str, value: float) -> bytes:
    return _string(key) + struct.pack(f"<I{code}", "BbHhIif".index(code), value)


def _metadata(sizes: Sizes) -> list[bytes]:
    texts = {"general.architecture": "llama", "tokenizer.ggml.model": "none"}
    counts = {
        "block_count": sizes.layers,
        "embedding_length": sizes.width,
        "feed_forward_length": sizes.hidden,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "vocab_size": sizes.vocabulary,
        "context_length": 131072,
    }
    return [
        *(_string(key) + struct.pack("<I", 8) + _string(text) for key, text in texts.items()),
        *(_number(f"llama.{key}", "I", count) for key, count in counts.items()),
        _number("llama.attention.layer_norm_rms_epsilon", "f", 1e-5),
        _number("llama.rope.freq_base", "f", 5e5),
    ]


def _write_file(path: Path, metadata: Sequence[bytes], tensors: Sequence[_Tensor]) -> None:
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
        file.writelines(metadata)
        offset = 0
        for tensor in tensors:
            rank, kind = len(tensor.shape), _TYPES[tensor.type].number
            file.write(_string(f"{tensor.name}.weight"))
            file.write(struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], kind, offset))
            offset += tensor.size + -tensor.size % _ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            pool = _pool(tensor.type)
            for done in range(0, tensor.size, len(pool)):
                file.write(pool[: tensor.size - done])


def write(sizes: Sizes, format: str, path: Path, parts: int = 1) -> Path:
    """Gives the file to open. Several `parts` are a split file, and are written side by side."""
    tensors = list(_tensors(sizes, format))
    if parts == 1:
        _write_file(path, _metadata(sizes), tensors)
        return path

    def write_part(number: int) -> Path:
        own = path.with_name(f"{path.stem}-{number + 1:05}-of-{parts:05}.gguf")
        split = [_number("split.no", "H", number), _number("split.count", "H", parts)]
        split.append(_number("split.tensors.count", "i", len(tensors)))
        _write_file(own, split if number else _metadata(sizes) + split, tensors[number::parts])
        return own

    for tensor in tensors:
        _pool(tensor.type)
    with ThreadPoolExecutor(parts) as threads:
        first, *_ = threads.map(write_part, range(parts))
    return first


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in MODELS or sys.argv[2] not in FORMATS:
        sys.exit(f"usage: python -m bench.random_llm {'|'.join(MODELS)} {'|'.join(FORMATS)} FILE")
    write(MODELS[sys.argv[1]], sys.argv[2], Path(sys.argv[3]))
