"""Small tokenisers and random models of each family, and their files."""

import functools
import io
import json
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import sentencepiece
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from bench import to_gguf
from bench.environment import ROOT

TEXTS = [
    "",
    " ",
    "The kiln was hot, and it's said THEY'LL fire 12345 pots for $6,789.50.",
    "def f(x):\n\treturn {'a': x**2}  # \\n\r\n\r\n    y = [i for i in range(1000)]\n",
    "🔥🏺 👨\u200d👩\u200d👧\u200d👦 🇯🇵 ❤\ufe0f \U0010ffff",
    "窑很热。陶器を焼く。가마가 뜨겁다 \u1100\u1161\u11a8 가\u11a7 ٣٤٥ ①②½",
    "  two  spaces\u00a0no-break\u3000wide\u2028\u180e \u180e\u200b\x0b\x0c\x1c\x85 \n \n\t  ",
    "e\u0301 \u00e9 a\u0323\u0307 a\u0307\u0323 \ufb01 \u212b \u2581low\u2581\u2581",
    "zero\x00byte \x04\x06\x13 \x7f",
    "<|im_start|><|im_end|> <|endoftext|><s></s><unk><|eot_id|>[INST] <0x41>",
    "<think>\n a </think><thin<think>k",
]
CORPUS = [*(ROOT / "docs" / "tutorial.md").read_text().splitlines(), *TEXTS[2:6]]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|"
WORDS += r"\s*[\r\n]+|\s+(?!\S)|\s+"
VOCABULARY = 600


@functools.cache
def smollm2():
    """The folder of the real model."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))


def _byte_level(digits, specials, **options):
    made = Tokenizer(models.BPE(**options))
    steps = [pre.Split(Regex(WORDS % digits), "isolated"), pre.ByteLevel(False, use_regex=False)]
    made.pre_tokenizer, made.decoder = pre.Sequence(steps), decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=560, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator(CORPUS, trainer)
    made.add_special_tokens(specials)
    return made


def _with_bos(made, name):
    pair = name, made.token_to_id(name)
    made.post_processor = processors.TemplateProcessing(f"{name} $A", special_tokens=[pair])
    return made


def _with_bytes(specials):
    """As Llama 2's: characters, with a piece for each byte of those that have none."""
    made = Tokenizer(models.BPE())
    made.pre_tokenizer = pre.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=320, limit_alphabet=90, show_progress=False)
    made.train_from_iterator(CORPUS, trainer)
    trained = json.loads(made.to_str())["model"]
    pieces = [*specials, *[f"<0x{byte:02X}>" for byte in range(256)], *trained["vocab"]]
    ids, merges = {p: i for i, p in enumerate(pieces)}, list(map(tuple, trained["merges"]))
    made = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    made.add_special_tokens(specials)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return _with_bos(made, "<s>")


@functools.cache
def tokenizer_like(family):
    """One of `tokenizers` that has the family's steps and special tokens."""
    if family == "smollm2":
        return Tokenizer.from_file(str(smollm2() / "tokenizer.json"))
    if family == "llama3":
        names = "begin_of_text", "start_header_id", "end_header_id", "eot_id"
        made = _byte_level(r"\p{N}{1,3}", [f"<|{name}|>" for name in names], ignore_merges=True)
        return _with_bos(made, "<|begin_of_text|>")
    if family == "qwen":
        made = _byte_level(r"\p{N}", ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        made.normalizer = normalizers.NFC()
        made.add_tokens(["<think>", "</think>"])
    elif family == "llama2":
        made = _with_bytes(["<unk>", "<s>", "</s>"])
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        made.normalizer = normalizers.Sequence(steps)
    else:
        made = _with_bytes(["<unk>", "<s>", "</s>", "[INST]", "[/INST]"])
        made.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return made


@functools.cache
def sentencepiece_model(**options):
    """The bytes of a tokenizer.model, by default with Llama 2's settings."""
    usual = {"model_type": "bpe", "byte_fallback": True, "remove_extra_whitespaces": False}
    usual |= {"normalization_rule_name": "identity", "allow_whitespace_only_pieces": True}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=(file := io.BytesIO()),
        vocab_size=500,
        character_coverage=0.99,
        minloglevel=2,
        num_threads=1,
        **usual | options,
    )
    return file.getvalue()


def _scaled(kind, **numbers):
    original = {"factor": 4.0, "original_max_position_embeddings": 32} if kind != "default" else {}
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **original, **numbers}}


FAMILIES = {
    "llama2": ("llama", "llama2", {"num_key_value_heads": 4}),
    "llama3": ("llama", "llama3", _scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
    "biased": ("llama", "llama2", {"attention_bias": True, "mlp_bias": True} | _scaled("default")),
    "mistral": ("mistral", "mistral", {"sliding_window": 5}),
    "qwen2": ("qwen2", "qwen", {"tie_word_embeddings": True} | _scaled("yarn")),
    "qwen3": ("qwen3", "qwen", {"head_dim": 16, "tie_word_embeddings": True}),
}
"""For each, its type in `transformers`, its tokeniser, and what sets it apart."""


def random_model(family, **changes):
    """Its norms and biases are random too, so that each one counts."""
    kind, _, own = FAMILIES[family]
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
    config = transformers.AutoConfig.for_model(
        kind, **{"vocab_size": VOCABULARY, "eos_token_id": None} | sizes | own | changes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        spread = weight.shape[1] ** -0.5 * 1.5 if weight.ndim == 2 else 0.3
        weight.normal_(float("norm" in name), spread)
    return model


def save(model, folder, family=None, **options):
    """As a Hugging Face folder, with the tokeniser of `family` if one is given."""
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder, **options)
    if family:
        tokenizer_like(FAMILIES[family][1]).save(str(folder / "tokenizer.json"))
    return folder


def expected_logits(model, ids):
    return model(torch.tensor([list(ids)])).logits[0].float().numpy()


def greedy(model, ids, count):
    """The next tokens by `transformers`."""
    given = torch.tensor([list(ids)])
    found = model.generate(given, attention_mask=given >= 0, max_new_tokens=count, do_sample=False)
    return found[0, len(ids) :].tolist()


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, count).tolist()


def write_gguf(path, architecture="llama", tensors=(), **metadata):
    """A file of just this metadata, in whose keys __ stands for a dot."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        writer.add_key_value(key.replace("__", "."), value, gguf.GGUFValueType.get_type(value))
    for name, array in dict(tensors).items():
        writer.add_tensor(name, array)
    return to_gguf.finish(writer, path)
