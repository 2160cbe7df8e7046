"""Published models, as PyTorch's modules and as ONNX files that are exported from them once."""

import contextlib
import fcntl
import importlib.metadata
import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bench.environment import BUILD

REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "minilm": "Xenova/all-MiniLM-L6-v2",
}
"""The trained weights, for tests. Speed does not depend on them, so the benchmarks draw theirs."""
_IN_TIMM = {
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "vit": "vit_base_patch16_224",
    "convnext": "convnext_tiny",
    "mobilenetv3": "mobilenetv3_large_100",
}
_OF_TEXT = "minilm", "distilbert", "bert"
NAMES = *_IN_TIMM, *_OF_TEXT
TOKENS = 128


def inputs_for(name: str, batch: int, tokens: int = TOKENS) -> dict[str, Any]:
    """Random ones. The last sentence of a batch is half padding."""
    generator = np.random.default_rng(batch)
    if name not in _OF_TEXT:
        return {"pixel_values": generator.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = generator.integers(1000, 30000, (batch, tokens))
    mask = np.ones_like(ids)
    mask[1:][-1:, tokens // 2 :] = 0
    kinds = {} if name == "distilbert" else {"token_type_ids": np.zeros_like(ids)}
    return {"input_ids": ids, "attention_mask": mask, **kinds}


def _untrained_transformer(name: str) -> Any:
    import transformers as library

    kinds: Any = library
    if name == "distilbert":
        return kinds.DistilBertModel(library.DistilBertConfig())
    small = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    config = library.BertConfig(**small) if name == "minilm" else library.BertConfig()
    return kinds.BertModel(config, add_pooling_layer=False)


def in_pytorch(name: str, pretrained: bool = True) -> Any:
    """A module from the inputs, in order, to the first output."""
    import torch

    # Compiled, the ViT of transformers takes twice the time of timm's.
    if name in _IN_TIMM:
        import timm

        variant = REPOSITORIES[name].split("/")[1] if pretrained else _IN_TIMM[name]
        return timm.create_model(variant, pretrained=pretrained).eval()
    import transformers

    names = list(inputs_for(name, 1))

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(names, inputs, strict=True)))[0]

    if not pretrained:
        return FirstOutput(_untrained_transformer(name)).eval()
    return FirstOutput(transformers.AutoModel.from_pretrained(REPOSITORIES[name])).eval()


def with_random_weights(name: str) -> Any:
    """The same in every process, and with values as lively as a trained model's.

    A new module's biases and some of its scales are zero, which would silence whole branches and
    let the exporter drop them. Its batch norms have seen no data, and let the values die away.
    """
    import torch

    torch.manual_seed(0)
    module = in_pytorch(name, pretrained=False).requires_grad_(False)
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    if norms := [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
        module(*map(torch.from_numpy, inputs_for(name, 3).values()))
    return module.eval()


def random_path_of(name: str, module: Any = None) -> Path:
    """The export of `with_random_weights(name)`, which is `module` if the caller has it."""
    versions = map(importlib.metadata.version, ("torch", "timm", "transformers"))
    path = BUILD / "bench-models" / "-".join(versions) / f"{name}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # cases that are prepared at once share one export
        if not path.exists():
            _export(name, with_random_weights(name) if module is None else module, path)
    return path


def path_of(name: str) -> Path:
    """With the trained weights. A file in the build folder's `models` comes first."""
    path = BUILD / "models" / f"{name}.onnx"
    if path.exists():
        return path
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(REPOSITORIES[name], "onnx/model.onnx"))
    _export(name, in_pytorch(name), path)
    return path


def _export(name: str, module: Any, path: Path) -> None:
    import torch

    inputs = inputs_for(name, 2)
    varying = {0: "batch", 1: "tokens"} if "input_ids" in inputs else {0: "batch"}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            module,
            tuple(map(torch.from_numpy, inputs.values())),
            unfinished,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys(inputs, varying),
            opset_version=17,
            dynamo=False,
        )
    unfinished.replace(path)
