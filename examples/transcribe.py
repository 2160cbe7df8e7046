"""Turns the speech in a WAV file into text with Whisper, thirty seconds at a time.

pip install huggingface_hub tokenizers torch transformers onnx
python examples/transcribe.py speech.wav
"""

import argparse
import json
import subprocess
import sys
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import kiln

REPOSITORY = "openai/whisper-tiny"
RATE, FRAME, HOP, CHUNK = 16000, 400, 160, 30 * 16000
MOST_TOKENS = 224


def read_sound(path: str) -> Any:
    """One channel at Whisper's rate, from -1 to 1."""
    with wave.open(path) as file:
        width, channels, rate = file.getsampwidth(), file.getnchannels(), file.getframerate()
        samples = np.frombuffer(file.readframes(file.getnframes()), np.uint8).reshape(-1, width)
    wide = np.pad(samples ^ (128 if width == 1 else 0), ((0, 0), (4 - width, 0))).view("<i4")
    sound = wide.reshape(-1, channels).mean(1) / 2**31
    count = len(sound) * RATE // rate
    if rate != RATE and count:
        sound = np.fft.irfft(np.fft.rfft(sound), count) * RATE / rate
    return sound[:count].astype(np.float32)


def spectrogram(sound: Any, filters: kiln.Tensor) -> kiln.Tensor:
    padded = np.pad(np.pad(sound, (0, CHUNK - len(sound))), FRAME // 2, "reflect")
    window = kiln.Tensor(np.hanning(FRAME + 1)[:-1].astype(np.float32))
    frames = kiln.windows(kiln.Tensor(padded), FRAME, stride=HOP)[:-1]
    power = kiln.abs(kiln.fft.rfft(frames * window)) ** 2
    level = kiln.log10(kiln.maximum(filters @ power.T, 1e-10))
    return (kiln.maximum(level, level.max() - 8)[None] + 4) / 4


def transcribe(sound: Any, folder: Path, language: str) -> Iterator[str]:
    encoder, decoder = (kiln.load_onnx(folder / f"{part}.onnx") for part in ("encoder", "decoder"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    features, generation = (
        json.loads(Path(hf_hub_download(REPOSITORY, f"{name}_config.json")).read_text())
        for name in ("preprocessor", "generation")
    )
    filters, end = kiln.Tensor(features["mel_filters"], kiln.float32), generation["eos_token_id"]
    words = "startoftranscript", language, "transcribe", "notimestamps"
    prompt = [tokenizer.token_to_id(f"<|{word}|>") for word in words]
    if None in prompt:
        sys.exit(f"Whisper knows no language '{language}'")
    for start in range(0, len(sound), CHUNK):
        heard = encoder(features=spectrogram(sound[start : start + CHUNK], filters))
        past = {name.replace("sound", "past"): x[:, :, :0] for name, x in heard.items()}
        tokens: list[int] = []
        while tokens[-1:] != [end] and len(tokens) < MOST_TOKENS:
            outputs = decoder(heard | past, ids=[tokens[-1:] or prompt])
            logits = outputs.pop("logits").numpy()[0, : end + 1].copy()  # later tokens are not text
            logits[[token for token in generation["suppress_tokens"] if token < end]] = -np.inf
            tokens.append(int(logits.argmax()))
            past = {name.replace("present", "past"): x for name, x in outputs.items()}
        yield tokenizer.decode(tokens).strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a WAV file of integer samples, at any rate")
    parser.add_argument("--language", default="en")
    parser.add_argument("--folder", type=Path, default=Path("whisper"), help="of the ONNX files")
    arguments = parser.parse_args()
    try:
        sound = read_sound(arguments.file)
    except (OSError, EOFError, wave.Error) as problem:
        sys.exit(f"cannot read {arguments.file} as a WAV file: {problem}")
    if not (arguments.folder / "decoder.onnx").exists():
        exporter = Path(__file__).with_name("get_whisper.py")
        subprocess.run([sys.executable, exporter, arguments.folder, REPOSITORY], check=True)
    for text in transcribe(sound, arguments.folder, arguments.language):
        print(text, flush=True)
