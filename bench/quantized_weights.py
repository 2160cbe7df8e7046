"""Random weights in each of GGUF's block formats, made as bytes so that large ones cost little."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


class Format(NamedTuple):
    block_size: int
    block_bytes: int
    scales: dict[int, float]  # float16 fields by their offset, and sizes that give weights near 1


FORMATS = {
    "q4_0": Format(32, 18, {0: 0.2}),
    "q4_1": Format(32, 20, {0: 0.2, 2: 1}),
    "q5_0": Format(32, 22, {0: 0.1}),
    "q5_1": Format(32, 24, {0: 0.1, 2: 1}),
    "q8_0": Format(32, 34, {0: 0.01}),
    "q2_k": Format(256, 84, {80: 0.1, 82: 0.1}),
    "q3_k": Format(256, 110, {108: 0.02}),
    "q4_k": Format(256, 144, {0: 0.005, 2: 0.03}),
    "q5_k": Format(256, 176, {0: 0.002, 2: 0.03}),
    "q6_k": Format(256, 210, {208: 0.001}),
    "iq4_nl": Format(32, 18, {0: 0.01}),
    "iq4_xs": Format(256, 136, {0: 0.001}),
    "mxfp4": Format(32, 17, {}),
}


def random_blocks(name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """The bytes of weights of this shape, with a row of bytes for each of theirs."""
    size, length, scales = FORMATS[name]
    count = int(np.prod(shape)) // size
    blocks = np.frombuffer(bytearray(random.bytes(count * length)), np.uint8).reshape(count, length)
    for offset, scale in scales.items():
        values = (random.uniform(-scale, scale, (count, 1))).astype(np.float16)
        blocks[:, offset : offset + 2] = values.view(np.uint8)
    if not scales:
        blocks[:, 0] = blocks[:, 0] % 4 + 124
    return blocks.reshape(*shape[:-1], -1)


def decoded(blocks: Array, name: str) -> Array:
    """Their values, by the `gguf` package."""
    import gguf

    values: Array = gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
    return values
