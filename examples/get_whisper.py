"""Downloads Whisper, and writes encoder.onnx and decoder.onnx for transcribe.py.

Its authors publish PyTorch weights only, so this needs: pip install torch transformers onnx
python examples/get_whisper.py FOLDER [openai/whisper-tiny]
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional


def heads(attention: Any, x: Any) -> Any:
    return x.unflatten(2, (attention.num_heads, attention.head_dim)).transpose(1, 2)


def keys_and_values(attention: Any, x: Any) -> list[Any]:
    return [heads(attention, project(x)) for project in (attention.k_proj, attention.v_proj)]


def attend(attention: Any, x: Any, keys_values: list[Any], mask: Any = None) -> Any:
    queries = heads(attention, attention.q_proj(x))
    y = functional.scaled_dot_product_attention(queries, keys_values[0], keys_values[1], mask)
    return attention.out_proj(y.transpose(1, 2).flatten(2))


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = whisper.encoder, whisper.decoder


class Encoder(Part):
    """From a spectrogram to the keys and values of the sound, for each layer of the decoder."""

    def forward(self, features: Any) -> list[Any]:
        sound = self.encoder(features)[0]
        layers = self.decoder.layers
        return [x for layer in layers for x in keys_and_values(layer.encoder_attn, sound)]


class Decoder(Part):
    """From new tokens, the sound and the past, to the next token's logits and a longer past."""

    def forward(self, ids: Any, sound: list[Any], past: list[Any]) -> list[Any]:
        everyone = torch.arange(past[0].shape[2] + ids.shape[1])
        positions = everyone[past[0].shape[2] :]
        mask = torch.where(everyone <= positions[:, None], 0.0, -torch.inf)
        x = self.decoder.embed_tokens(ids) + self.decoder.embed_positions.weight[positions]
        present: list[Any] = []
        for i, layer in enumerate(self.decoder.layers):
            own, normed = slice(2 * i, 2 * i + 2), layer.self_attn_layer_norm(x)
            pairs = zip(past[own], keys_and_values(layer.self_attn, normed), strict=True)
            present += [torch.cat(pair, 2) for pair in pairs]
            x = x + attend(layer.self_attn, normed, present[own], mask)
            x = x + attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x), sound[own])
            x = x + layer.fc2(functional.gelu(layer.fc1(layer.final_layer_norm(x))))
        return [self.decoder.layer_norm(x[:, -1]) @ self.decoder.embed_tokens.weight.T, *present]


def export(folder: Path, repository: str = "openai/whisper-tiny") -> None:
    whisper = transformers.WhisperModel.from_pretrained(repository).eval().requires_grad_(False)
    config = whisper.config
    sound, past, present = (
        [f"{kind}.{i}.{part}" for i in range(config.decoder_layers) for part in ("key", "value")]
        for kind in ("sound", "past", "present")
    )
    count = config.decoder_attention_heads
    sounds, pasts = (
        [torch.zeros(1, count, length, config.d_model // count) for _ in past]
        for length in (config.max_source_positions, 3)
    )
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Encoder(whisper),
            (torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions),),
            folder / "encoder.onnx",
            input_names=["features"],
            output_names=sound,
            dynamo=False,
        )
        torch.onnx.export(
            Decoder(whisper),
            (torch.zeros(1, 2, dtype=torch.int64), sounds, pasts),
            folder / "decoder.onnx",
            input_names=["ids", *sound, *past],
            output_names=["logits", *present],
            dynamic_axes={"ids": {1: "new"}}
            | {name: {2: "past"} for name in past}
            | {name: {2: "present"} for name in present},
            dynamo=False,
        )


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    export(Path(sys.argv[1]), *sys.argv[2:])
