"""Language models, and their tokenisers."""

from __future__ import annotations

import array
import operator
import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple, SupportsIndex, TypedDict, Unpack

from kiln import _core, _creation, _devices
from kiln._devices import Device
from kiln._errors import ArgumentError, DTypeError, IndexingError
from kiln._files import Path, encode_path
from kiln._tensor import Tensor

Ids = Iterable[SupportsIndex]
Messages = Iterable[Mapping[str, str]]


def _packed(operation: str, ids: Ids) -> bytes:
    try:
        if isinstance(ids, str | bytes):
            raise TypeError
        listed = ids.tolist() if isinstance(ids, Tensor) else ids
        return array.array("i", map(operator.index, listed)).tobytes()
    except OverflowError:
        raise IndexingError(f"{operation}: a token's id is beyond the vocabulary") from None
    except TypeError:
        raise DTypeError(f"{operation}: expected a flat sequence of token ids") from None


def _utf8(operation: str, text: str) -> bytes:
    if not isinstance(text, str):
        raise DTypeError(f"{operation}: expected a str, not {type(text).__name__}")
    return text.encode(errors="surrogatepass")  # which the tokeniser then refuses


def _flattened(messages: Messages) -> tuple[bytes, ...]:
    try:
        texts = [message[key] for message in messages for key in ("role", "content")]
    except (KeyError, TypeError):
        raise DTypeError('chat: expected messages as dicts of "role" and "content"') from None
    return tuple([_utf8("chat", text) for text in texts])


class Tokenizer:
    """What `load_tokenizer` gives, and a model's `tokenizer`."""

    __module__ = "kiln"

    def __init__(self, handle: object, owner: object = None) -> None:
        self._handle, self._owner = handle, owner

    def encode(self, text: str, /, *, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text, after the BOS if the model expects one. The text itself never becomes
        a special token."""
        return _core.tokenizer_encode(self._handle, _utf8("encode", text), add_special_tokens)

    def encode_chat(self, messages: Messages, /) -> list[int]:
        """The ids of a conversation in the model's format, up to where the reply starts."""
        return _core.tokenizer_encode_chat(self._handle, _flattened(messages))

    def decode(self, ids: Ids, /) -> str:
        """Their text. Special tokens have none, and bytes that are not UTF-8 become U+FFFD."""
        return _core.tokenizer_decode(self._handle, _packed("decode", ids))


class Sampling(TypedDict, total=False):
    top_k: int | None
    top_p: float | None
    seed: int | None


def _sampling(
    max_tokens: int | None,
    temperature: float,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
) -> tuple[int, float, int, float, int]:
    if top_p is not None and not 0 < top_p <= 1:
        raise ArgumentError(f"generate: top_p must be above 0 and at most 1, not {top_p}")
    if seed is None:
        seed = int(_creation.randint(0, 2**63 - 1, (), device="interp")) if temperature else 0
    as_int64 = (operator.index(seed) + 2**63) % 2**64 - 2**63
    return max_tokens or 0, temperature, top_k or 0, top_p or 0, as_int64


class GenerationReport(NamedTuple):
    prompt_tokens: int
    reused_tokens: int
    """Of the prompt, which the cache held already."""
    generated_tokens: int
    compile_seconds: float
    prefill_seconds: float
    decode_seconds: float


class Generation:
    """An iterator over the text of each new token, which is empty for a part of a character."""

    __module__ = "kiln"

    ids: list[int]
    """The tokens so far, with the one that ended the text."""
    stop: str | None
    """Why it has stopped: "end", "tokens" or "context"."""

    def __init__(self, handle: object, model: LanguageModel, max_tokens: int | None) -> None:
        self._handle, self._model, self._lock = handle, model, threading.Lock()
        self.ids, self.stop = [], "tokens" if max_tokens == 0 else None

    def __iter__(self) -> Generation:
        return self

    def __next__(self) -> str:
        with self._lock:
            if self.stop:
                raise StopIteration
            token, text, stop = _core.generation_next(self._handle)
            self.ids.append(token)
            self.stop = (None, "end", "tokens", "context")[stop]
        if self.stop == "end" and not text:
            raise StopIteration
        return text

    @property
    def report(self) -> GenerationReport:
        """Its counts and times so far."""
        return GenerationReport(*_core.generation_describe(self._handle))


class LanguageModel:
    """What `load_llm` gives: weights, a tokeniser and one key-value cache."""

    __module__ = "kiln"

    def __init__(self, handle: object, device: Device) -> None:
        self._handle, self.device = handle, device
        (
            self.architecture,
            self.parameters,
            self.layers,
            self.vocabulary,
            self.context,
            self.weight_bytes,
            self.cache_bytes,
        ) = _core.llm_describe(handle)

    @property
    def tokenizer(self) -> Tokenizer:
        """Raises `UnavailableError` if the model's files hold none."""
        return Tokenizer(_core.llm_tokenizer(self._handle), self)

    def encode(self, text: str, /, *, add_special_tokens: bool = True) -> list[int]:
        """As `Tokenizer.encode`."""
        return self.tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def decode(self, ids: Ids, /) -> str:
        """As `Tokenizer.decode`."""
        return self.tokenizer.decode(ids)

    def logits(self, ids: Ids, /) -> Tensor:
        """Those of the token after each, as float32 [tokens, vocabulary], from an empty context."""
        return _core.llm_logits(self._handle, _packed("logits", ids))

    def generate(
        self,
        prompt: str | Ids,
        max_tokens: int | None = 512,
        temperature: float = 0,
        **sampling: Unpack[Sampling],
    ) -> Generation:
        """Continues a text, or its ids. Also takes `top_k`, `top_p` and `seed`."""
        ids = _packed("generate", self.encode(prompt) if isinstance(prompt, str) else prompt)
        settings = _sampling(max_tokens, temperature, **sampling)
        return Generation(_core.llm_generate(self._handle, ids, *settings), self, max_tokens)

    def chat(
        self,
        messages: Messages,
        max_tokens: int | None = 512,
        temperature: float = 0,
        **sampling: Unpack[Sampling],
    ) -> Generation:
        """Replies to messages such as `{"role": "user", "content": "Hello"}`, as `generate`."""
        settings = _sampling(max_tokens, temperature, **sampling)
        handle = _core.llm_chat(self._handle, _flattened(messages), *settings)
        return Generation(handle, self, max_tokens)

    def __repr__(self) -> str:
        return f"<kiln.LanguageModel {self.architecture}, {self.parameters:,} weights>"


def load_llm(
    path: Path,
    device: str | None = None,
    context: int | None = None,
    quantize: str | None = None,
) -> LanguageModel:
    """Reads a GGUF file or a Hugging Face folder onto a device.

    `context` is the most tokens of a prompt and its continuation. `quantize` is "q8_0", "q4_0" or
    "q4_k", for the matrices that are stored as floats.
    """
    if context == 0:
        raise ArgumentError("load_llm: the context must be at least 1")
    home, formats = _devices.device(device), () if quantize is None else (quantize,)
    handle = _core.llm_load(home, encode_path("load_llm", path), context or 0, formats)
    return LanguageModel(handle, home)


def load_tokenizer(path: Path, /) -> Tokenizer:
    """Reads that of a model, without its weights; or a tokenizer.json or tokenizer.model."""
    return Tokenizer(_core.tokenizer_load(encode_path("load_tokenizer", path)))
