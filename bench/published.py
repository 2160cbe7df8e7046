"""Trained ONNX models of many kinds, each with a stream of inputs that never repeats a length.

What nobody publishes as ONNX is exported, optimised or quantised once, into the build folder.
"""

import contextlib
import io
import logging
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bench.environment import BUILD
from bench.session import WrongResult

Feeds: TypeAlias = dict[str, Any]
Stream: TypeAlias = Iterator[Feeds]
_MINILM, _SMOLLM = "Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def _made(make: Callable[[Path], None], name: str = "model.onnx") -> Path:
    """The file of this name, in a folder that `make` fills when it is given that file's path."""
    folder = BUILD / "published" / make.__name__.strip("_")
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_suffix(".part"), ignore_errors=True)
        unfinished.mkdir(parents=True)
        logging.disable(logging.WARNING)
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                make(unfinished / name)
        finally:
            logging.disable(logging.NOTSET)
        unfinished.rename(folder)
    return folder / name


def _minilm_optimized(path: Path) -> None:
    from onnxruntime.transformers import optimizer

    source = str(_download(_MINILM, "onnx/model.onnx"))
    optimizer.optimize_model(source, "bert", 12, 384).save_model_to_file(str(path))


def _minilm_four_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    source = str(_download(_MINILM, "onnx/model.onnx"))
    quantizer = MatMulNBitsQuantizer(source, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def _kokoro() -> Path:
    return _download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def _kokoro_without_phases(path: Path) -> None:
    """It takes the phases of bins that hold only rounding errors, and its sound follows them. Two
    of ONNX Runtime's own levels of optimisation differ by 40%."""
    import onnx

    model = onnx.load(_kokoro())
    makers = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        sources = [makers[name].op_type for name in node.input if name in makers]
        if node.op_type == "Concat" and sources == ["Sqrt", "Where"]:
            node.input[1] = node.input[0]
    onnx.save(model, path)


def _picture(random: np.random.Generator, rows: int, columns: int) -> Any:
    """Patches of colour, from 0 to 1."""
    patches = random.random((3, rows // 16 + 1, columns // 16 + 1), np.float32)
    return np.ascontiguousarray(patches.repeat(16, 1).repeat(16, 2)[:, :rows, :columns])


def _ssdlite(path: Path) -> None:
    """The weights are random, and the batch norms are fitted so that the values stay lively."""
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    detector = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None).eval()
    random = np.random.default_rng(0)
    pictures = [torch.from_numpy(_picture(random, 320, 320)) for _ in range(4)]
    for layer in detector.requires_grad_(False).modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    detector(pictures)
    torch.onnx.export(
        detector.eval(),
        (pictures[:1],),
        path,
        input_names=["picture"],
        output_names=["boxes", "scores", "labels"],
        dynamic_axes={"picture": {1: "rows", 2: "columns"}},
        opset_version=17,
        dynamo=False,
    )


def _mobilenet(path: Path) -> None:
    import timm
    import torch
    from onnxruntime import quantization

    floats, prepared = path.with_name("floats.onnx"), path.with_name("prepared.onnx")
    torch.onnx.export(
        timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval(),
        (torch.zeros(1, 3, 224, 224),),
        floats,
        input_names=["pictures"],
        dynamic_axes={"pictures": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    quantization.quant_pre_process(floats, prepared, skip_symbolic_shape=True)
    samples = (feeds for feeds, _ in zip(_batches(np.random.default_rng(0)), "ab", strict=False))

    class Samples:
        def get_next(self) -> Feeds | None:
            return next(samples, None)

    quantization.quantize_static(prepared, path, Samples(), per_channel=True)
    floats.unlink()
    prepared.unlink()


def _whisper(path: Path) -> None:
    from examples import get_whisper

    get_whisper.export(path.parent)


def _smollm2(path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_SMOLLM, dtype=torch.float32)

    class WithPast(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.eval().requires_grad_(False)

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> list[Any]:
            cache = transformers.DynamicCache(config=model.config)
            for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
                layer.keys, layer.values, layer.is_initialized = keys, values, True
            logits = self.model(ids, mask, positions, cache, use_cache=True).logits
            return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    feeds = _smollm2_feeds(np.random.default_rng(0), 2, 3)
    present = [name.replace("past", "present") for name in feeds if "past" in name]
    torch.onnx.export(
        WithPast(),
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=["logits", *present],
        dynamic_axes={name: {2: "past"} if "past" in name else {1: name} for name in feeds},
        opset_version=17,
        dynamo=False,
    )


def _lengths(random: np.random.Generator, low: int, high: int) -> list[int]:
    return [int(length) for length in random.permutation(np.arange(low, high))]


def _sentences(random: np.random.Generator) -> Stream:
    for tokens in _lengths(random, 8, 129):
        ids = random.integers(1000, 30000, (1, tokens))
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _piper_phonemes(random: np.random.Generator) -> Stream:
    """The scales of the noise are zero, so that the sound can be compared."""
    for count in _lengths(random, 40, 160):
        ids = random.integers(14, 60, (1, count)) * (np.arange(count) % 2)
        yield {
            "input": ids,
            "input_lengths": np.array([count]),
            "scales": np.array([0, 1, 0], "f4"),
        }


def _kokoro_phonemes(random: np.random.Generator) -> Stream:
    style = random.normal(0, 0.1, (1, 256)).astype("f4")
    for count in _lengths(random, 10, 40):
        ids = np.pad(random.integers(43, 69, (1, count)), ((0, 0), (1, 1)))
        yield {"input_ids": ids, "style": style, "speed": np.ones(1, "f4")}


def _pictures(random: np.random.Generator) -> Stream:
    for rows, columns in zip(_lengths(random, 240, 480), _lengths(random, 400, 640), strict=True):
        yield {"picture": _picture(random, rows, columns)}


def _batches(random: np.random.Generator) -> Stream:
    for batch in _lengths(random, 1, 17):
        yield {"pictures": np.stack([_picture(random, 224, 224) * 4 - 2 for _ in range(batch)])}


def _caches(random: np.random.Generator, kind: str, layers: int, heads: int, tokens: int) -> Feeds:
    names = [f"{kind}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    return {name: random.standard_normal((1, heads, tokens, 64), "f4") for name in names}


def _whisper_tokens(random: np.random.Generator) -> Stream:
    sound = _caches(random, "sound", 4, 6, 1500)
    for past in range(4, 448):
        yield (
            {"ids": random.integers(0, 50000, (1, 1))} | sound | _caches(random, "past", 4, 6, past)
        )


def _smollm2_feeds(random: np.random.Generator, tokens: int, past: int) -> Feeds:
    return {
        "input_ids": random.integers(0, 49000, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), np.int64),
        "position_ids": np.arange(past, past + tokens)[None],
    } | _caches(random, "past", 30, 3, past)


def _smollm2_tokens(random: np.random.Generator) -> Stream:
    return (_smollm2_feeds(random, 1, past) for past in range(32, 512))


class Published(NamedTuple):
    path: Callable[[], Path]
    stream: Callable[[np.random.Generator], Stream]
    calls: int
    """That a benchmark makes."""
    tolerance: float = 1e-4
    """Of an output's error, over its norm. Rounding to integers magnifies a last bit."""
    comparable: Callable[[], Path] | None = None
    """What is checked in its place."""


MODELS = {
    "minilm int8": Published(
        lambda: _download(_MINILM, "onnx/model_quantized.onnx"), _sentences, 60, 0.15
    ),
    "minilm optimised": Published(lambda: _made(_minilm_optimized), _sentences, 60),
    "minilm 4-bit": Published(lambda: _made(_minilm_four_bits), _sentences, 60, 0.05),
    "piper": Published(lambda: _download(*PIPER), _piper_phonemes, 20, 1e-3),
    "kokoro": Published(_kokoro, _kokoro_phonemes, 6, 2e-2, lambda: _made(_kokoro_without_phases)),
    "ssdlite": Published(lambda: _made(_ssdlite), _pictures, 20, 1e-3),
    "mobilenetv2 int8": Published(lambda: _made(_mobilenet), _batches, 16, 0.15),
    "whisper decoder": Published(lambda: _made(_whisper, "decoder.onnx"), _whisper_tokens, 60),
    "smollm2": Published(lambda: _made(_smollm2), _smollm2_tokens, 40),
}


def checked_error(name: str, model: Any, peer: Any, feeds: Feeds) -> float:
    """The largest among the outputs, against ONNX Runtime's."""
    found, wanted = [y.numpy() for y in model(feeds).values()], peer.run(None, feeds)
    if [(y.shape, y.dtype) for y in found] != [(y.shape, y.dtype) for y in wanted]:
        raise WrongResult("the outputs differ in shape or type")
    if name == "ssdlite":  # detections of nearly equal scores may change places
        order = np.abs(np.c_[*wanted][:, None] - np.c_[*found]).sum(2).argmin(1)
        found = [y[order] for y in found]
    pairs = zip(found, wanted, strict=True)
    error = float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]))
    if not error <= MODELS[name].tolerance:
        raise WrongResult(f"an output is off by {error:.1e} of its norm")
    return error
