"""Products in llama.cpp's ggml, on the CPU, with the weights repacked as a model's would be."""

import ctypes
import functools
import importlib.util
import itertools
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from bench.quantized_weights import Array


class _Settings(ctypes.Structure):
    _fields_ = ("bytes", c_size_t), ("memory", c_void_p), ("has_no_data", c_bool)


_P = c_void_p
_SILENCE = ctypes.CFUNCTYPE(None, c_int, _P, _P)(lambda *_: None)
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "init": (_P, _Settings),
    "free": (None, _P),
    "type_name": (c_char_p, c_int),
    "new_tensor_2d": (_P, _P, c_int, c_int64, c_int64),
    "mul_mat": (_P, _P, _P, _P),
    "new_graph": (_P, _P),
    "build_forward_expand": (None, _P, _P),
    "backend_cpu_init": (_P,),
    "backend_cpu_reg": (_P,),
    "backend_cpu_buffer_type": (_P,),
    "backend_cpu_set_n_threads": (None, _P, c_int),
    "backend_get_device": (_P, _P),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_alloc_ctx_tensors_from_buft": (_P, _P, _P),
    "backend_supports_op": (c_bool, _P, _P),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "backend_graph_compute": (c_int, _P, _P),
    "backend_buffer_free": (None, _P),
    "backend_free": (None, _P),
}


def is_present() -> bool:
    return importlib.util.find_spec("llama_cpp") is not None


@functools.cache
def _library() -> Any:
    folder = Path(importlib.import_module("llama_cpp").__file__ or "").with_name("lib")
    library = ctypes.CDLL(str(folder / "libggml.so"))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    library.ggml_log_set(_SILENCE, None)
    return library


def _kinds_of_memory(backend: int) -> list[int]:
    """Those that repack weights, the best first, and then the plain one."""
    api = _library()
    name = b"ggml_backend_dev_get_extra_bufts"
    address = api.ggml_backend_reg_get_proc_address(api.ggml_backend_cpu_reg(), name)
    extra = ctypes.CFUNCTYPE(ctypes.POINTER(_P), _P)(address)(api.ggml_backend_get_device(backend))
    return [*itertools.takewhile(bool, extra), api.ggml_backend_cpu_buffer_type()]


class Products:
    """`x @ w.T` for `count` copies of the weights, whose bytes are `blocks`."""

    def __init__(self, format: str, blocks: Array, x: Array, count: int, threads: int) -> None:
        api = self._api = _library()
        self._backend, self._shape = api.ggml_backend_cpu_init(), (len(x), len(blocks))
        self._contexts: list[int] = []
        self._buffers: list[int] = []
        api.ggml_backend_cpu_set_n_threads(self._backend, threads)
        kind = next(i for i in range(40) if api.ggml_type_name(i).decode().lower() == format)
        for memory in _kinds_of_memory(self._backend):
            self._free()
            self._contexts = own, rest = [api.ggml_init(_Settings(1 << 20, 0, True)) for _ in "ab"]
            sizes = x.shape[1], len(blocks)
            weights = [api.ggml_new_tensor_2d(own, kind, *sizes) for _ in range(count)]
            given = api.ggml_new_tensor_2d(rest, 0, *x.shape[::-1])
            self._results = [api.ggml_mul_mat(rest, w, given) for w in weights]
            for context, where in (own, memory), (rest, api.ggml_backend_cpu_buffer_type()):
                self._buffers.append(api.ggml_backend_alloc_ctx_tensors_from_buft(context, where))
            if api.ggml_backend_supports_op(self._backend, self._results[0]):
                break
        for tensor, data in (given, x), *((w, blocks) for w in weights):
            api.ggml_backend_tensor_set(tensor, data.ctypes.data, 0, data.nbytes)
        self._graph = api.ggml_new_graph(rest)
        for result in self._results:
            api.ggml_build_forward_expand(self._graph, result)

    def _free(self) -> None:
        while self._buffers:
            self._api.ggml_backend_buffer_free(self._buffers.pop())
        while self._contexts:
            self._api.ggml_free(self._contexts.pop())

    def __del__(self) -> None:
        self._free()
        self._api.ggml_backend_free(self._backend)

    def run(self) -> None:
        if self._api.ggml_backend_graph_compute(self._backend, self._graph):
            raise RuntimeError("ggml could not compute the products")

    def result(self) -> Array:
        values = np.empty(self._shape, np.float32)
        self._api.ggml_backend_tensor_get(self._results[0], values.ctypes.data, 0, values.nbytes)
        return values
