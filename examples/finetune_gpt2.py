"""Fine-tunes GPT-2 on a text file, with AdamW, clipping and a falling learning rate.

pip install huggingface_hub tokenizers tqdm
python examples/finetune_gpt2.py book.txt --steps 200 --output tuned.safetensors
"""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import kiln
from kiln import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        self.mlp = {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}

    def forward(self, x: Tensor) -> Any:
        batch, tokens, _ = x.shape
        heads = self.attn["c_attn"](self.ln_1(x)).reshape(batch, tokens, 3, self.heads, -1)
        q, k, v = (heads[:, :, i].transpose(0, 2, 1, 3) for i in range(3))
        mixed = kiln.attention(q, k, v, causal=True).transpose(0, 2, 1, 3)
        x = x + self.attn["c_proj"](mixed.reshape(x.shape))
        hidden = kiln.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return x + self.mlp["c_proj"](hidden)


class GPT2(nn.Module):
    """Its tensors have the names of those in Hugging Face's files."""

    def __init__(self, config: dict[str, Any]) -> None:
        width = config["n_embd"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = [Block(width, config["n_head"]) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        for block in self.h:
            x = block(x)
        return kiln.linear(self.ln_f(x), self.wte.weight)


def _transposing_products(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those files hold a product's weights as [inputs, outputs], and `nn.Linear` the other way."""
    return {name: x.T if ".c_" in name else x for name, x in tensors.items()}


def load(config: dict[str, Any], path: str | Path, device: str) -> GPT2:
    stored = kiln.load(path)
    assert isinstance(stored, dict)
    stored = {name.removeprefix("transformer."): x for name, x in stored.items()}
    model = GPT2(config).to(device)
    model.load_state_dict(
        _transposing_products({name: stored[name] for name in model.state_dict()})
    )
    return model


def training_step(
    model: GPT2, optimizer: kiln.optim.AdamW, dtype: str
) -> Callable[[Tensor, Tensor], Tensor]:
    """From tokens, and those that follow them, to the loss before the update."""

    def loss_of(model: GPT2, tokens: Tensor, following: Tensor) -> Tensor:
        with kiln.autocast(dtype):
            return kiln.cross_entropy(model(tokens), following)

    @kiln.jit
    def step(tokens: Tensor, following: Tensor) -> Any:
        loss, gradients = kiln.value_and_grad(loss_of)(model, tokens, following)
        optimizer.step(kiln.optim.clip_grad_norm(gradients, 1.0)[0])
        return loss

    return step


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default="openai-community/gpt2", help="a repository or a folder")
    parser.add_argument("--steps", type=_positive, default=200)
    parser.add_argument("--batch", type=_positive, default=4)
    parser.add_argument("--length", type=_positive, default=128, help="of each sample, in tokens")
    parser.add_argument("--lr", type=float, default=5e-5, help="at the start")
    parser.add_argument(
        "--dtype", choices=("float32", "bfloat16"), help="of products (default: bfloat16 on CUDA)"
    )
    parser.add_argument("--output", type=Path, help="a safetensors file, in the model's own form")
    options = parser.parse_args()

    def fetch(name: str) -> str:
        folder = Path(options.model)
        return str(folder / name if folder.is_dir() else hf_hub_download(options.model, name))

    try:
        text = options.text.read_text("utf-8")
        config = json.loads(Path(fetch("config.json")).read_text())
    except (OSError, ValueError) as problem:
        parser.error(str(problem))
    tokens = np.array(Tokenizer.from_file(fetch("tokenizer.json")).encode(text).ids, np.int32)
    if options.length > config["n_positions"]:
        parser.error(f"the model takes at most {config['n_positions']} tokens")
    if len(tokens) <= options.length:
        parser.error(f"{options.text} has {len(tokens)} tokens, and needs over {options.length}")

    model = load(config, fetch("model.safetensors"), kiln.device())
    optimizer = kiln.optim.AdamW(model, options.lr, no_decay=lambda _, tensor: tensor.ndim < 2)
    dtype = options.dtype or ("bfloat16" if kiln.device().startswith("cuda") else "float32")
    step, dice, losses = training_step(model, optimizer, dtype), np.random.default_rng(0), []
    for done in (progress := trange(options.steps, unit="step", disable=None)):
        optimizer.lr = options.lr * (1 + math.cos(math.pi * done / options.steps)) / 2
        starts = dice.integers(len(tokens) - options.length, size=(options.batch, 1))
        samples = tokens[starts + np.arange(options.length + 1)]
        losses.append(step(Tensor(samples[:, :-1]), Tensor(samples[:, 1:])).item())
        progress.set_postfix_str(f"loss {losses[-1]:.3f}")
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    if options.output:
        kiln.save(options.output, _transposing_products(model.state_dict()))


if __name__ == "__main__":
    main()
