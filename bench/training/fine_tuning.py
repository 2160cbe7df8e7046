"""The fine-tuning example's losses, beside those of transformers from the same weights."""

import json
from pathlib import Path
from typing import Any

import torch

import kiln
from examples import finetune_gpt2

RATE = 5e-5


def losses(
    folder: Path, batches: Any, device: str, dtype: str = "float32"
) -> tuple[list[float], list[float]]:
    """Kiln's, and PyTorch's in float32 on the CPU. `batches` is [steps, samples, tokens + 1]."""
    import transformers

    config = json.loads((folder / "config.json").read_text())
    model = finetune_gpt2.load(config, folder / "model.safetensors", device)
    step = finetune_gpt2.training_step(model, kiln.optim.AdamW(model, RATE), dtype)
    ours = [
        step(*(kiln.Tensor(x, device=device) for x in (b[:, :-1], b[:, 1:]))).item()
        for b in batches
    ]
    del model, step
    library: Any = transformers
    module = library.GPT2LMHeadModel.from_pretrained(folder).eval()  # without dropout
    optimizer, theirs = torch.optim.AdamW(module.parameters(), RATE, fused=True), []
    for batch in torch.from_numpy(batches):
        with torch.enable_grad():
            loss = torch.nn.functional.cross_entropy(module(batch[:, :-1]).logits.mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        theirs.append(loss.item())
    return ours, theirs
