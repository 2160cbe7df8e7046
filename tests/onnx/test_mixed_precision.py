"""Language models in half precision, held to PyTorch's own error in that type."""

import contextlib
import functools
import io
import os
import warnings

import numpy as np
import pytest
import torch
import transformers

import kiln
from bench.environment import BUILD

TEXT = (
    "translate English to German: The kiln was fired on Tuesday, and by Friday morning the pots had"
    " cooled enough to be taken out. Two of the large jars had cracked, but the rest were sound."
)
REPOSITORIES = {"t5": "google-t5/t5-small", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}


class Logits(torch.nn.Module):
    def __init__(self, name, dtype):
        super().__init__()
        family = (
            transformers.AutoModelForSeq2SeqLM
            if name == "t5"
            else transformers.AutoModelForCausalLM
        )
        depth = {} if name == "t5" else {"num_hidden_layers": 4}  # of 30, which take long to export
        self.model = family.from_pretrained(
            REPOSITORIES[name], dtype=dtype, attn_implementation="eager", **depth
        ).eval()

    def forward(self, ids, mask):
        decoder = {"decoder_input_ids": ids} if self.model.config.is_encoder_decoder else {}
        return self.model(
            input_ids=ids, attention_mask=mask, use_cache=False, **decoder
        ).logits.float()


@functools.cache
def inputs_of(name):
    ids = transformers.AutoTokenizer.from_pretrained(REPOSITORIES[name])(
        TEXT, return_tensors="pt"
    ).input_ids
    mask = torch.ones_like(ids)
    mask[:, -3:] = 0
    return ids, mask


@functools.cache
def in_pytorch(name, dtype):
    with torch.no_grad():
        return Logits(name, getattr(torch, dtype))(*inputs_of(name)).numpy()[0, :-3]


def exported(name):
    path = BUILD / "models" / f"{name}-for-precision.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                Logits(name, torch.float32).eval(),
                inputs_of(name),
                unfinished,
                input_names=["ids", "mask"],
                opset_version=17,
                dynamo=False,
            )
        unfinished.rename(path)
    return path


def error(found, exact):
    """Of the log-probabilities, since a shift of all logits changes nothing."""
    found, exact = (torch.from_numpy(x).log_softmax(-1).numpy() for x in (found, exact))
    return np.sqrt(np.mean((found - exact) ** 2))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", REPOSITORIES)
def test_half_precision_is_as_close_as_pytorchs(name, dtype):
    ids, mask = inputs_of(name)
    model = kiln.load_onnx(exported(name), "cpu", dtype=dtype)
    found = next(iter(model(ids=ids.numpy(), mask=mask.numpy()).values())).numpy()[0, :-3]
    exact = in_pytorch(name, "float32")
    ours, theirs = error(found, exact), error(in_pytorch(name, dtype), exact)
    assert 1e-5 < ours <= theirs
