"""Published models as ONNX files. Those without one are exported once, with their own weights."""

import contextlib
import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bench.environment import BUILD

REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "vit": "google/vit-base-patch16-224",
}
TOKENS = 128


def inputs_for(name: str, batch: int, tokens: int = TOKENS) -> dict[str, Any]:
    """Random ones. The last sentence of a batch is half padding."""
    generator = np.random.default_rng(batch)
    if name not in ("minilm", "distilbert"):
        return {"pixel_values": generator.standard_normal((batch, 3, 224, 224), np.float32)}
    ids = generator.integers(1000, 30000, (batch, tokens))
    mask = np.ones_like(ids)
    mask[1:][-1:, tokens // 2 :] = 0
    kinds = {"token_type_ids": np.zeros_like(ids)} if name == "minilm" else {}
    return {"input_ids": ids, "attention_mask": mask, **kinds}


def in_pytorch(name: str, pretrained: bool = True) -> Any:
    """A module from the inputs, in order, to the first output."""
    import torch

    if name.startswith("resnet"):
        import timm

        return timm.create_model(REPOSITORIES[name].split("/")[1], pretrained=pretrained).eval()
    import transformers

    names = list(inputs_for(name, 1))

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(names, inputs, strict=True)))[0]

    kind: Any = (
        transformers.AutoModelForImageClassification if name == "vit" else transformers.AutoModel
    )
    if pretrained:
        return FirstOutput(kind.from_pretrained(REPOSITORIES[name])).eval()
    if name == "minilm":
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        )
        return FirstOutput(kind.from_config(config, add_pooling_layer=False)).eval()
    sizes = (
        transformers.ViTConfig(num_labels=1000)
        if name == "vit"
        else transformers.DistilBertConfig()
    )
    return FirstOutput(kind.from_config(sizes)).eval()


def path_of(name: str) -> Path:
    """A file in the build folder's `models` comes first, for machines with no network."""
    path = BUILD / "models" / f"{name}.onnx"
    if path.exists():
        return path
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(REPOSITORIES[name], "onnx/model.onnx"))
    _export(name, path)
    return path


def _export(name: str, path: Path) -> None:
    import torch

    inputs = inputs_for(name, 2)
    varying = {0: "batch", 1: "tokens"} if "input_ids" in inputs else {0: "batch"}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            in_pytorch(name),
            tuple(map(torch.from_numpy, inputs.values())),
            unfinished,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dict.fromkeys(inputs, varying),
            opset_version=17,
            dynamo=False,
        )
    unfinished.replace(path)
