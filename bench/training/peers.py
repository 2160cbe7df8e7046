"""The same steps in PyTorch: SDPA, autocast and the fused AdamW, from Kiln's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional

from bench import pytorch
from bench.training import networks
from bench.training.networks import Job

Weights = Mapping[str, torch.Tensor]


def _gpt2(weights: Weights, tokens: torch.Tensor) -> Any:
    def linear(name: str, x: Any) -> Any:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        scale = weights[f"{name}.weight"]
        return functional.layer_norm(x, scale.shape, scale, weights[f"{name}.bias"])

    (batch, length), config = tokens.shape, networks.GPT2_124M
    x = functional.embedding(tokens, weights["wte.weight"]) + weights["wpe.weight"][:length]
    for block in (f"h.{layer}" for layer in range(config["n_layer"])):
        parts = linear(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x)).chunk(3, -1)
        q, k, v = (part.view(batch, length, config["n_head"], -1).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
        x = x + linear(f"{block}.attn.c_proj", mixed.reshape(x.shape))
        hidden = linear(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x = x + linear(f"{block}.mlp.c_proj", functional.gelu(hidden, approximate="tanh"))
    return functional.linear(norm("ln_f", x), weights["wte.weight"])


def _model_for(job: Job, state: Weights, layout: Any) -> tuple[Callable[[Any], Any], list[Any]]:
    """A function from inputs to logits, and its own copies of the parameters."""
    if job.network == "gpt2":
        weights = {name: x.clone().requires_grad_() for name, x in state.items()}
        return lambda tokens: _gpt2(weights, tokens), list(weights.values())
    import timm

    module: Any = timm.create_model("resnet18")
    module.to(state["fc.bias"].device, memory_format=layout).load_state_dict(state)
    return module, list(module.parameters())


def step_for(job: Job, state: Weights, compiles: bool, layout: Any) -> Callable[[], Any]:
    """Gives the loss before its update. Images are converted to the layout beforehand."""
    model, parameters = _model_for(job, state, layout)
    place = parameters[0].device
    inputs, labels = (torch.from_numpy(x).to(place) for x in networks.data_for(job))
    inputs = inputs.contiguous(memory_format=layout) if inputs.ndim == 4 else inputs
    optimizer = torch.optim.AdamW(
        parameters, networks.RATE, fused=True, capturable=place.type == "cuda"
    )

    def loss_of(inputs: Any, labels: Any) -> Any:
        with torch.autocast(place.type, torch.bfloat16, job.dtype == "bfloat16", False):
            return functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    forward = pytorch.compiled(loss_of) if compiles else loss_of

    def step() -> Any:
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = forward(inputs, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
