"""Published models against ONNX Runtime, and the examples that use them."""

import json
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import kiln
from bench import models, onnx_runtime, published
from bench.environment import BUILD, ROOT


def error_of(model, name, inputs):
    """As a share of the output's range."""
    session = onnxruntime.InferenceSession(models.path_of(name), providers=["CPUExecutionProvider"])
    expected, found = session.run(None, inputs)[0], next(iter(model(inputs).values())).numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return np.abs(found - expected).max() / np.ptp(expected)


@pytest.mark.parametrize("name", models.REPOSITORIES)
def test_models_on_the_cpu(name):
    model = kiln.load_onnx(models.path_of(name), "cpu")
    assert error_of(model, name, models.inputs_for(name, 2, 20)) < 1e-4


@pytest.mark.parametrize("name", ["minilm int8", "minilm 4-bit", "whisper decoder"])
def test_published_models(name):
    """`python -m bench published` checks the others, which take minutes to make and compile."""
    case = published.MODELS[name]
    model, peer = kiln.load_onnx(case.path(), "cpu"), onnx_runtime.load(case.path(), 1)
    feeds = next(case.stream(np.random.default_rng(0)))
    assert published.checked_error(name, model, peer, feeds) <= case.tolerance


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_an_empty_batch(name):
    inputs = {key: x[:0] for key, x in models.inputs_for(name, 1, 20).items()}
    found = next(iter(kiln.load_onnx(models.path_of(name), "cpu")(inputs).values()))
    assert found.numpy().shape == {"resnet18": (0, 1000), "minilm": (0, 20, 384)}[name]


@pytest.mark.parametrize("gpu", ["cuda", "opencl", "vulkan"])
@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_models_on_gpus(name, gpu, present):
    model = kiln.load_onnx(models.path_of(name), present(gpu))
    assert error_of(model, name, models.inputs_for(name, 1, 20)) < 1e-4


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_half_precision_with_a_padded_sentence(kind, present):
    model = kiln.load_onnx(models.path_of("minilm"), present(kind), dtype="f16")
    assert 1e-6 < error_of(model, "minilm", models.inputs_for("minilm", 2, 20)) < 1e-2


def test_new_lengths_seldom_compile(tmp_path, monkeypatch):
    program = """
import kiln
from bench import models
model = kiln.load_onnx(models.path_of("minilm"), "cpu")
for tokens in range(20, 60):
    kiln.reset_counters()
    model(models.inputs_for("minilm", 1, tokens))
    print(kiln.counters().compiles)
"""
    monkeypatch.setenv("KILN_CACHE", str(tmp_path))
    first, *later = map(int, run(sys.executable, "-c", program, cwd=ROOT).split())
    assert first > 0
    assert np.count_nonzero(later) <= 4, later


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_classifier_agrees_with_timm(tmp_path):
    import timm
    import torch
    from PIL import Image

    run(sys.executable, ROOT / "examples" / "get_resnet.py", cwd=tmp_path)
    rows, columns = np.mgrid[:300, :400]
    rings = np.sin(np.hypot(rows - 150, columns - 200) / 6)[..., None] * [120, 100, 20] + 128
    picture = Image.fromarray(rings.astype(np.uint8))
    picture.save(tmp_path / "rings.png")
    words = "resnet18.onnx", "labels.txt", "rings.png"
    chance, label = (
        run(BUILD / "examples" / "classify", *words, cwd=tmp_path).split("\n")[0].split("%")
    )

    model = models.in_pytorch("resnet18")
    settings = {**timm.data.resolve_model_data_config(model), "interpolation": "bilinear"}
    with torch.no_grad():
        chances = model(timm.data.create_transform(**settings)(picture)[None])[0].softmax(0)
    assert label.strip() == timm.data.ImageNetInfo().index_to_description(int(chances.argmax()))
    assert float(chance) / 100 == pytest.approx(float(chances.max()), abs=0.05)


def test_like_sentences_have_like_embeddings():
    sentences = "A cat sits on the mat.", "A kitten rests on a small rug.", "Taxes are due."
    lines = run(sys.executable, ROOT / "examples" / "embed.py", *sentences).splitlines()
    like, unlike = (float(line.split()[0]) for line in lines)
    assert like > 0.5 > 0.2 > unlike


def test_gpt2_writes_what_transformers_does():
    import transformers

    prompt, name = "The kiln was hot, and", "openai-community/gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = transformers.AutoModelForCausalLM.from_pretrained(name).generate(
        **tokenizer(prompt, return_tensors="pt"), max_new_tokens=20, do_sample=False
    )
    text = run(sys.executable, ROOT / "examples" / "gpt2.py", prompt, "--tokens", "20")
    assert text == tokenizer.decode(tokens[0]) + "\n"


def test_whisper_writes_down_what_piper_says(tmp_path):
    voice = json.loads(
        Path(hf_hub_download(published.PIPER[0], published.PIPER[1] + ".json")).read_text()
    )
    phonemes = "_".join("^ðə wˈɛðɚɹ ɪz vˈɛɹi nˈaɪs tədˈeɪ.$")  # noqa: RUF001
    ids = np.array([[voice["phoneme_id_map"][phoneme][0] for phoneme in phonemes]])
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    (sound,) = onnx_runtime.load(hf_hub_download(*published.PIPER), 1).run(None, feeds)
    with wave.open(str(tmp_path / "speech.wav"), "w") as file:
        file.setparams((1, 2, voice["audio"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((sound * 30000).astype("<i2").tobytes())
    command = sys.executable, ROOT / "examples" / "transcribe.py", tmp_path / "speech.wav"
    folder = published.MODELS["whisper decoder"].path().parent
    assert run(*command, "--folder", folder).endswith("weather is very nice today.\n")
