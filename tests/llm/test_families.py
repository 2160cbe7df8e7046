"""Each family against `transformers`, from a folder and from GGUF; and files that are wrong."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import kiln
from bench import to_gguf
from small_llms import FAMILIES, expected_logits, greedy, random_ids, random_model, save, smollm2

IDS = random_ids(21)


def as_gguf(model, folder, matrices="F32"):
    return to_gguf.finish(to_gguf.start(model, folder / "a.gguf", matrices), folder / "a.gguf")


def error_of(ours, model, ids=IDS):
    """As a share of the logits' range."""
    expected, found = expected_logits(model, ids), ours.logits(ids)
    assert (found.shape, found.dtype) == (expected.shape, kiln.float32)
    return np.abs(found.numpy() - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("write", [save, as_gguf])
@pytest.mark.parametrize("family", FAMILIES)
def test_families(family, write, tmp_path):
    model = random_model(family)
    ours = kiln.load_llm(write(model, tmp_path), "interp", context=32)
    assert error_of(ours, model) < 1e-5
    list(generation := ours.generate(IDS[:8], 4))
    assert generation.ids == greedy(model, IDS[:8], 4)


@pytest.mark.parametrize(
    "changes",
    [
        {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}},
        {"num_hidden_layers": 1, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 6},
    ],
)
def test_other_settings_in_shards(changes, tmp_path):
    model = random_model("qwen3", **changes)
    folder = save(model, tmp_path, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert error_of(kiln.load_llm(folder, "interp", context=32), model) < 1e-5


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if v != "gone"})
    )
    return folder


def test_the_config_of_older_transformers(tmp_path):
    model = random_model("llama3")
    scaling = dict(model.config.rope_parameters)
    theta, scaling["type"] = scaling.pop("rope_theta"), scaling.pop("rope_type")
    old = {
        "rope_parameters": "gone",
        "head_dim": "gone",
        "rope_theta": theta,
        "rope_scaling": scaling,
    }
    ours = kiln.load_llm(edit_config(save(model, tmp_path), **old), "interp", context=32)
    assert error_of(ours, model) < 1e-5


@pytest.mark.parametrize("gpu", ["cuda", "opencl", "vulkan"])
def test_on_gpus(gpu, present, tmp_path):
    device = present(gpu)
    model = random_model("qwen3", num_hidden_layers=1 + (gpu == "cuda")).to(torch.float16)
    ours = kiln.load_llm(save(model, tmp_path), device, context=48)
    list(generation := ours.generate(IDS, 20))
    logits = expected_logits(model.float(), IDS + generation.ids)[len(IDS) - 1 : -1]
    assert (logits.max(1) - logits[range(20), generation.ids]).max() < 0.02


def round_to_int8(_, inputs):
    blocks = inputs[0].unflatten(-1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scales).round() * scales).flatten(-2)


def error_of_int8_activations(model):
    exact = expected_logits(model, IDS)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(round_to_int8)
    return np.abs(expected_logits(model, IDS) - exact).max() / np.ptp(exact)


@pytest.mark.parametrize("matrices", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_narrow_weights_in_gguf(matrices, tmp_path):
    model, kind = random_model("qwen2"), gguf.GGMLQuantizationType[matrices]
    ours = kiln.load_llm(as_gguf(model, tmp_path, matrices), "interp", context=32)
    for weight in model.parameters():
        if weight.ndim == 2:
            weight[:] = torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
    error = error_of(ours, model)
    assert error < (2 * error_of_int8_activations(model) if "Q" in matrices else 1e-5)


def test_quantizing_at_load(tmp_path):
    """Rows that are too short for a format's blocks take the next best, or stay as they are."""
    model = random_model("llama2", hidden_size=256, intermediate_size=40, num_hidden_layers=1)
    folder, sizes = save(model, tmp_path), []
    for name, tolerance in ("q8_0", 0.02), ("q4_k", 0.2):
        ours = kiln.load_llm(folder, "interp", context=16, quantize=name)
        assert 1e-4 < error_of(ours, model, IDS[:3]) < tolerance
        sizes.append(ours.weight_bytes / ours.parameters)
    assert 1.2 > sizes[0] > 1 > sizes[1] > 0.7
    with pytest.raises(kiln.ArgumentError, match="q8_0, q4_0 or q4_k, not 'int3'"):
        kiln.load_llm(folder, "interp", quantize="int3")


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_smollm2_gives_the_text_of_transformers(name, present):
    ours = kiln.load_llm(smollm2(), present(name), context=60)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2(), dtype=torch.float32)
    question = [{"role": "user", "content": "What is a kiln for?"}]
    for generation, prompt in [
        (ours.generate("The kiln was hot, and", 16), ours.encode("The kiln was hot, and")),
        (ours.chat(question, 16), ours.tokenizer.encode_chat(question)),
    ]:
        assert "".join(generation) == ours.decode(greedy(model, prompt, 16))


@pytest.fixture(scope="module")
def llama():
    return random_model("llama2")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model_type": "gemma"}, kiln.UnavailableError, "unknown architecture 'gemma'"),
        ({"hidden_act": "gelu"}, kiln.UnavailableError, "hidden_act"),
        ({"quantization_config": {}}, kiln.UnavailableError, "quantization_config"),
        ({"rope_scaling": {"type": "dynamic"}}, kiln.UnavailableError, "scaling 'dynamic'"),
        ({"rope_scaling": {"type": "linear"}}, kiln.FormatError, "factor must be a positive"),
        ({"hidden_size": "gone"}, kiln.FormatError, '"hidden_size" is missing'),
        ({"hidden_size": "32"}, kiln.FormatError, '"hidden_size" must be a whole number'),
        ({"num_attention_heads": 0}, kiln.FormatError, "heads must be from 1"),
        ({"num_key_value_heads": 3}, kiln.FormatError, "4 heads cannot share 3"),
        ({"num_hidden_layers": 10**9}, kiln.LimitError, "layers must be from 1 to 1024"),
        ({"num_hidden_layers": 3}, kiln.FormatError, "layers.2.input_layernorm.weight is missing"),
        ({"num_hidden_layers": 1}, kiln.FormatError, "layers.1.* no part of a llama of 1 layers"),
        ({"model_type": "qwen2"}, kiln.FormatError, "q_proj.bias is missing"),
        ({"vocab_size": 7}, kiln.FormatError, r"is \[600, 32\], but .* call for \[7, 32\]"),
    ],
)
def test_bad_configs(changes, error, message, llama, tmp_path):
    with pytest.raises(error, match=f"^{tmp_path}: .*{message}"):
        kiln.load_llm(edit_config(save(llama, tmp_path), **changes), "interp")


def test_bad_folders(llama, tmp_path):
    def refuses(error, message):
        with pytest.raises(error, match=message):
            kiln.load_llm(tmp_path, "interp")

    refuses(kiln.FormatError, "has no config.json")
    llama.config.save_pretrained(tmp_path)
    refuses(kiln.FormatError, "neither model.safetensors nor")
    for name, error, message in [
        ("../a", kiln.FormatError, "names no file of the folder"),
        ("absent", FileNotFoundError, "absent: cannot open"),
    ]:
        index = json.dumps({"weight_map": {"lm_head.weight": name}})
        (tmp_path / "model.safetensors.index.json").write_text(index)
        refuses(error, message)
    weights = {name: x.numpy().astype(np.int8) for name, x in llama.state_dict().items()}
    safetensors.numpy.save_file(weights, path := tmp_path / "model.safetensors")
    refuses(kiln.DTypeError, "embed_tokens.weight is of the type int8")
    path.write_bytes(path.read_bytes()[:-1])
    refuses(kiln.FormatError, "model.safetensors: .*cut off")
    (tmp_path / "config.json").write_text("{")
    refuses(kiln.FormatError, "config.json: invalid JSON")
    with pytest.raises(kiln.FormatError, match="name the folder"):
        kiln.load_llm(path, "interp")
    with pytest.raises(FileNotFoundError):
        kiln.load_llm(tmp_path / "absent", "interp")


@pytest.mark.parametrize(
    ("key", "value", "error", "message"),
    [
        ("general.architecture", "phi3", kiln.UnavailableError, "unknown architecture 'phi3'"),
        ("llama.expert_count", 8, kiln.UnavailableError, "mixture of experts"),
        ("llama.rope.dimension_count", 4, kiln.UnavailableError, "rope.dimension_count"),
        ("llama.block_count", "2", kiln.FormatError, "block_count"),
        ("llama.feed_forward_length", 65, kiln.FormatError, r"ffn_gate.weight is \[64, 32\]"),
    ],
)
def test_bad_gguf_metadata(key, value, error, message, llama, tmp_path):
    writer = to_gguf.start(llama, path := tmp_path / "a.gguf")
    writer.kv_data[0][key] = gguf.GGUFValue(value, gguf.GGUFValueType.get_type(value))
    with pytest.raises(error, match=message):
        kiln.load_llm(to_gguf.finish(writer, path), "interp")


def test_a_gguf_file_that_is_cut_off(llama, tmp_path):
    whole = (path := as_gguf(llama, tmp_path)).read_bytes()
    for length in 0, 3, 30, 700, 2000, len(whole) - 1:
        path.write_bytes(whole[:length])
        with pytest.raises(kiln.FormatError, match=r"cut off|not a GGUF"):
            kiln.load_llm(path, "interp")


def test_a_model_that_is_too_large(device, tmp_path):
    """Here it is the cache, of over 1 TB, which is refused before anything is allocated."""
    folder = save(random_model("qwen3", head_dim=1024, num_key_value_heads=4), tmp_path)
    kiln.reset_counters()
    with pytest.raises(kiln.OutOfMemoryError, match=f"too large for {device}, which has .* GB"):
        kiln.load_llm(folder, device, context=2**24)
    assert kiln.counters().bytes_allocated == 0
    with pytest.raises(kiln.LimitError, match="context must be from 1 to 16777216"):
        kiln.load_llm(folder, device, context=2**24 + 1)
