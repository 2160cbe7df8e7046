"""Continues a text with GPT-2, written in Kiln's own operations, with a cache of keys and values.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The kiln was hot, and" --tokens 30
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import kiln
from kiln import Tensor


class GPT2:
    def __init__(self, repository: str, length: int) -> None:
        """Makes room for `length` tokens in all."""
        config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        if length > config["n_positions"]:
            raise ValueError(f"the model takes at most {config['n_positions']} tokens in all")
        stored = kiln.load(hf_hub_download(repository, "model.safetensors"))
        assert isinstance(stored, dict)
        self.weights: dict[str, Tensor] = {
            name.removeprefix("transformer."): value for name, value in stored.items()
        }
        self.end_of_text: int = config["eos_token_id"]
        self.heads: int = config["n_head"]
        shape = (length, self.heads, config["n_embd"] // self.heads)
        self.caches = [
            (kiln.zeros(shape, kiln.float32), kiln.zeros(shape, kiln.float32))
            for _ in range(config["n_layer"])
        ]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: Tensor) -> Tensor:
        return kiln.layer_norm(
            x, weight=self.weights[f"{name}.weight"], bias=self.weights[f"{name}.bias"]
        )

    def attend(self, layer: int, x: Tensor, positions: Tensor) -> Tensor:
        new = self.linear(f"h.{layer}.attn.c_attn", x).reshape(len(x), 3, self.heads, -1)
        keys, values = self.caches[layer]
        keys[positions], values[positions] = new[:, 1], new[:, 2]
        scores = kiln.einsum("qhd,khd->hqk", new[:, 0], keys) * keys.shape[-1] ** -0.5
        is_past = kiln.arange(len(keys)) <= positions[:, None]
        shares = kiln.softmax(kiln.where(is_past, scores, -kiln.inf), axis=-1)
        mixed = kiln.einsum("hqk,khd->qhd", shares, values)
        return self.linear(f"h.{layer}.attn.c_proj", mixed.reshape(x.shape))

    def next_token(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The likeliest after these, which join the cache."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][positions]
        for layer in range(len(self.caches)):
            x = x + self.attend(layer, self.norm(f"h.{layer}.ln_1", x), positions)
            hidden = self.linear(f"h.{layer}.mlp.c_fc", self.norm(f"h.{layer}.ln_2", x))
            x = x + self.linear(f"h.{layer}.mlp.c_proj", kiln.gelu(hidden, approximate="tanh"))
        return (self.weights["wte.weight"] @ self.norm("ln_f", x[-1])).argmax()


def generate(repository: str, prompt: list[int], count: int) -> Iterator[int]:
    model = GPT2(repository, len(prompt) + count)
    step = kiln.jit(model.next_token)  # one capture for the prompt, and one for all that follows
    tokens, positions = prompt, list(range(len(prompt)))
    for _ in range(count):
        token = int(step(Tensor(tokens), Tensor(positions)))
        if token == model.end_of_text:
            return
        yield token
        tokens, positions = [token], [positions[-1] + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add")
    parser.add_argument("--model", default="openai-community/gpt2")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    print(tokenizer.decode([*prompt, *generate(options.model, prompt, options.tokens)]))


if __name__ == "__main__":
    main()
