"""A model of `transformers` as a GGUF file, by the conventions of llama.cpp's converter."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def finish(writer: Any, path: Path) -> Path:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_byte_level_tokenizer(writer: Any, tokenizer: Any, name: str, count: int = 0) -> None:
    """From one of `tokenizers`, padded to `count`. `name` stands for its patterns."""
    added = tokenizer.get_added_tokens_decoder()
    tokens, types = [], []
    for i in range(max(count, tokenizer.get_vocab_size())):
        tokens.append(tokenizer.id_to_token(i) or f"[PAD{i}]")
        kind = "NORMAL" if i not in added else "CONTROL" if added[i].special else "USER_DEFINED"
        types.append(gguf.TokenType[kind if tokenizer.id_to_token(i) else "UNUSED"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    for first in tokenizer.encode("").ids:
        writer.add_bos_token_id(first)


def _add_sizes(writer: Any, config: Any, head_width: int) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if getattr(config, "sliding_window", None):
        writer.add_sliding_window(config.sliding_window)


def _add_rotary_scaling(writer: Any, rope: dict[str, Any], frequencies: Any) -> None:
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(len(frequencies)) / len(frequencies))
        writer.add_tensor("rope_freqs.weight", (plain / frequencies).astype(np.float32))
    elif rope["rope_type"] != "default":
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def start(model: Any, path: Path, matrices: str = "F32") -> Any:
    """A writer with the model's sizes and weights, to which a tokeniser can be added."""
    config = model.config
    architecture = config.model_type.replace("mistral", "llama")
    writer, head_width = (
        gguf.GGUFWriter(path, architecture),
        model.model.layers[0].self_attn.head_dim,
    )
    _add_sizes(writer, config, head_width)
    _add_rotary_scaling(writer, config.rope_parameters, model.model.rotary_emb.inv_freq.numpy())
    names = gguf.TensorNameMap(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for name, weight in model.named_parameters():
        array = weight.detach().float().numpy()
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = array.reshape(-1, 2, head_width // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType[matrices if array.ndim == 2 else "F32"]
        own = names.get_name(name, (".weight", ".bias"))
        assert own
        writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
    return writer
