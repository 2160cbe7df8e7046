"""SmolLM2-135M-Instruct in the formats of llama.cpp's quantiser: perplexity on the same file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import kiln
from bench import llama_cpp_peer
from bench.report import Table
from bench.session import Case, Row, Session, WrongResult

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LENGTH, _PASSAGES = 512, 4


def write_f16(path: Path) -> Path:
    import huggingface_hub
    import transformers

    from bench import to_gguf

    folder = huggingface_hub.snapshot_download(
        _REPOSITORY, allow_patterns=["*.json", "*.safetensors"]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    writer = to_gguf.start(transformers.AutoModelForCausalLM.from_pretrained(folder), path, "F16")
    to_gguf.add_byte_level_tokenizer(writer, tokenizer.backend_tokenizer, "smollm")
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_chat_template(tokenizer.chat_template)
    return to_gguf.finish(writer, path)


def _perplexity(logits_of: Callable[[Sequence[int]], Any], passages: Sequence[list[int]]) -> float:
    losses = []
    for ids in passages:
        logits = np.asarray(logits_of(ids))[:-1]
        logits = logits - logits.max(1, keepdims=True)
        losses += list(np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), ids[1:]])
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def _measure(session: Session, format: str) -> Row:
    """The text is that of Python's own reference, which needs no download."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_f16(Path(folder, "f16.gguf"))
        if format != "F16":
            path = llama_cpp_peer.quantize(path, Path(folder, "quantised.gguf"), format)
        model = kiln.load_llm(path, session.device, _LENGTH)
        peer = llama_cpp_peer.Model(path, "cpu", _LENGTH, session.options.threads)
    ids = model.encode("".join(topics[name] for name in ("execmodel", "objects", "types")))
    passages = [ids[i * _LENGTH :][:_LENGTH] for i in range(_PASSAGES)]
    ours, theirs = (_perplexity(side.logits, passages) for side in (model, peer))
    if not abs(ours / theirs - 1) < 0.01:
        raise WrongResult(f"the perplexity is {ours:.4f}, and llama.cpp's {theirs:.4f}")
    return {"Kiln": ours, "llama.cpp": theirs, "difference": ours / theirs - 1}


def tables(session: Session) -> Iterator[Table]:
    if llama_cpp_peer.runs_on("cpu"):
        formats = "F16 Q8_0 Q6_K Q5_K_M Q4_K_M Q4_0 IQ4_XS Q3_K_M Q2_K".split()
        columns = {"Kiln": ".3f", "llama.cpp": ".3f", "difference": "+.2%"}
        cases = [Case(format, _measure, (format,)) for format in formats]
        yield Table("perplexity of SmolLM2-135M-Instruct", cases, (), columns, "Kiln")
