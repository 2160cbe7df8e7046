"""llama.cpp, through the C API of llama-cpp-python, called as its own llama-bench calls it."""

import ctypes
import functools
import importlib.util
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


@functools.cache
def _library() -> Any:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def runs_on(device: str) -> bool:
    if not importlib.util.find_spec("llama_cpp"):
        return False
    return device == "cpu" or (device == "cuda" and _library().llama_supports_gpu_offload())


def quantize(source: Path, target: Path, format: str) -> Path:
    api = _library()
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{format}")
    if api.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot make {format}")
    return target


class Model:
    """On a GPU, with flash attention and a whole prompt in one batch; on a CPU, as it chooses."""

    def __init__(self, path: Path, device: str, context: int, threads: int) -> None:
        api = self._api = _library()
        self._model = self._context = None
        placing, running = api.llama_model_default_params(), api.llama_context_default_params()
        placing.n_gpu_layers = 0 if device == "cpu" else 999
        running.n_ctx = running.n_batch = context
        running.n_threads = running.n_threads_batch = threads
        if device != "cpu":
            running.n_ubatch, running.flash_attn_type = 2048, api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self._model = api.llama_model_load_from_file(bytes(path), placing)
        self._context = self._model and api.llama_init_from_model(self._model, running)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))

    def __del__(self) -> None:
        if self._context:
            self._api.llama_free(self._context)
        if self._model:
            self._api.llama_model_free(self._model)

    def keep(self, count: int) -> None:
        """Drops all later tokens from its cache."""
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._context), 0, count, -1)

    def feed(self, ids: Sequence[int], wants_all_logits: bool = False) -> float:
        """Adds tokens to its cache, and gives the seconds that it took."""
        tokens, flags = (ctypes.c_int32 * len(ids))(*ids), (ctypes.c_int8 * len(ids))()
        batch = self._api.llama_batch_get_one(tokens, len(ids))
        if wants_all_logits:
            flags[:], batch.logits = [1] * len(ids), flags
        start = time.perf_counter()
        if self._api.llama_decode(self._context, batch):
            raise RuntimeError("llama_decode failed")
        self._api.llama_synchronize(self._context)
        return time.perf_counter() - start

    def logits(self, ids: Sequence[int]) -> Any:
        self.keep(0)
        self.feed(ids, wants_all_logits=True)
        rows = self._api.llama_get_logits(self._context)
        return np.ctypeslib.as_array(rows, (len(ids), self._vocabulary)).copy()
