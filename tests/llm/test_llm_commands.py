"""`kiln generate`, `kiln bench` of a language model, the C example and the benchmark's models."""

import os
import pty
import re
import signal
import subprocess

import gguf
import numpy as np
import pytest

import kiln
from bench import random_llm
from bench.environment import BUILD
from small_llms import greedy, random_model, save


@pytest.fixture(scope="module")
def model():
    return random_model("llama3", max_position_embeddings=100)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save(model, tmp_path_factory.mktemp("llama3"), "llama3")


def test_generate_prints_the_text_and_then_its_speed(program, model, folder):
    tokenizer = kiln.load_llm(folder, "interp").tokenizer
    expected = tokenizer.decode(greedy(model, tokenizer.encode("The kiln"), 64)) + "\n"
    done = program("generate", folder, "--prompt", "The kiln", "--tokens", 64, text=False)
    assert done.stdout.decode() == expected
    assert re.fullmatch(rb"\[prompt: .*generated: 64 tokens, [\d.]+ tokens/s; .*]\n", done.stderr)
    piped = program.report("generate", folder, "-n", 64, input="\ufeffThe kiln")
    assert (piped["text"] + "\n", piped["stop"]) == (expected, "tokens")
    line, on_cpu = [BUILD / "examples" / "generate", folder, "The kiln"], {"KILN_DEVICE": "cpu"}
    printed = subprocess.run(line, capture_output=True, check=True, env=os.environ | on_cpu).stdout
    assert printed.decode() == expected.replace("\0", "")


def test_a_conversation_reuses_its_cache(program, folder):
    words = "generate", folder, "--chat", "--system", "S", "-n", 3
    first, second = program.report(*words, input="a\r\n\nb")["replies"]
    assert second["reused_tokens"] >= first["prompt_tokens"]
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "a"}]
    expected = "".join(kiln.load_llm(folder, "cpu").chat(messages, 3))
    assert first["text"] == program.report(*words, "--prompt", "a")["text"] == expected


def test_ctrl_c(program, folder):
    """It ends a text, with its report. In a conversation it ends only the reply."""

    def interrupted(*words, **options):
        line = [program.path, "generate", folder, "--device", "interp", "--context", "40", *words]
        child = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        assert child.stdout.read(1)
        child.send_signal(signal.SIGINT)
        assert child.stderr.readline().endswith(b"; interrupted]\n")
        return child

    assert interrupted("--prompt", "a").wait(60) == -signal.SIGINT
    ours, theirs = pty.openpty()
    os.write(ours, b"a\n")
    child = interrupted("--chat", stdin=theirs)
    assert child.stderr.read(2) == b"> "
    os.write(ours, b"\x04")
    assert child.wait(60) == 0


def test_bench(program, folder):
    words = "bench", folder, "--prompt-tokens", 20, "--tokens", 5, "--depth", 9, "--seconds", 0
    report = program.report(*words, "--kernels")
    assert report["prefill_tokens_per_second"] > 0 < report["decode_tokens_per_second"]
    assert (report["prompt_tokens"], report["tokens"], report["depth"]) == (20, 5, 9)
    assert 12 < sum(kernel["launches"] for kernel in report["decode_kernels"]) < 30
    assert "with 29 behind" in program(*words).stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("generate absent.gguf -p a", 1, "absent.gguf: cannot open"),
        ("generate MODEL -p a,b,c,d --context 4", 1, "more than the context of 4"),
        ("generate MODEL -p a --top-p 2", 2, "--top-p must be above 0"),
        ("generate MODEL -p a --system S", 2, "--system applies to --chat"),
        ("generate MODEL -p a --quantize q9", 1, "quantize must be"),
        ("bench MODEL --context 64", 2, "need a context of 641"),
        ("bench MODEL --size 64", 2, "--size does not apply to a language model"),
        ("bench matmul --tokens 1", 2, "--tokens applies only to a language model"),
    ],
)
def test_errors(program, folder, words, status, message):
    assert message in program.error(*words.replace("MODEL", str(folder)).split(), status=status)


@pytest.mark.parametrize("format", random_llm.FORMATS)
def test_the_random_models_of_the_benchmarks(format, tmp_path):
    sizes = random_llm.Sizes(2, 256, 256, heads=4, kv_heads=2, vocabulary=64)
    for tensor in gguf.GGUFReader(random_llm.write(sizes, format, tmp_path / "a.gguf")).tensors:
        weights = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert np.all(weights == 1) if weights.ndim == 1 else 0.015 < weights.std() < 0.025
    split = kiln.load_llm(random_llm.write(sizes, format, tmp_path / "b.gguf", 3), "interp", 16)
    assert split.parameters == 2 * 64 * 256 + 5 * 256 + 2 * 6 * 256 * 256


@pytest.mark.parametrize("options", [[], ["--prompt-tokens", 8]], ids=["step", "prompt"])
def test_explain_names_the_layer_of_each_attention(program, model, folder, options):
    launches = program.report("explain", folder, *options)["launches"]
    origins = {launch.get("origin") for launch in launches}
    assert origins >= {f"layer {i}" for i in range(model.config.num_hidden_layers)}
