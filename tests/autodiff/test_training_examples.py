"""The examples that train, for a few steps. The benchmark suite `training` runs them in full."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from bench.environment import BUILD, ROOT
from bench.training import fine_tuning

WORDS = "the kiln was hot and pots glowed all night".split()
FASHION = {
    "Python": [sys.executable, ROOT / "examples" / "fashion_mnist.py", "--steps", "60"],
    "C": [BUILD / "examples" / "fashion_mnist", "/usr/share/datasets/fashion-mnist", "60"],
}


def run(*words, device="cpu"):
    environment = os.environ | {"KILN_DEVICE": device}
    return subprocess.run(words, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("language", FASHION)
def test_fashion_mnist_is_learned(language):
    done = run(*FASHION[language])
    assert float(re.match(r"([\d.]+)% of the test set", done.stdout or done.stderr)[1]) > 75


@pytest.mark.parametrize("language", FASHION)
def test_a_folder_without_the_data_is_named(language, tmp_path):
    done = run(*FASHION[language][: 2 if language == "Python" else 1], tmp_path)
    assert done.returncode and str(tmp_path) in done.stderr and "Fashion-MNIST" in done.stderr


@pytest.fixture(scope="module")
def small_gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_positions": 12, "n_embd": 8, "n_head": 2, "n_layer": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.3, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)})
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def test_gpt2_follows_transformers_for_20_steps(small_gpt2, monkeypatch):
    monkeypatch.setattr(fine_tuning, "RATE", 1e-2)
    batches = np.random.default_rng(0).integers(3, size=(20, 2, 9))
    ours, theirs = fine_tuning.losses(small_gpt2, batches, "interp")
    assert theirs[-1] < 0.8 * theirs[0]
    np.testing.assert_allclose(ours, theirs, 1e-3)


def test_fine_tuning_saves_what_transformers_loads(small_gpt2, tmp_path):
    (tmp_path / "text").write_text(" ".join(WORDS * 3))
    line = [
        sys.executable,
        ROOT / "examples" / "finetune_gpt2.py",
        tmp_path / "text",
        "--model",
        small_gpt2,
    ]
    assert "at most 12 tokens" in run(*line).stderr
    options = "--steps", "30", "--length", "8", "--lr", "0.03", "--batch", "2"
    done = run(*line, *options, "--output", tmp_path / "model.safetensors", device="interp")
    assert done.returncode == 0, done.stderr
    (tmp_path / "config.json").write_text((small_gpt2 / "config.json").read_text())
    tuned = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    assert tuned(torch.arange(8)[None]).logits.argmax(-1).tolist() == [list(range(1, 9))]
