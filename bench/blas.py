"""OpenBLAS, MKL and BLIS as peers, which come with NumPy, PyTorch and the system."""

import ctypes
import ctypes.util
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch

Product: TypeAlias = Callable[[torch.Tensor, torch.Tensor], Callable[[], Any]]
"""Prepares a call that writes a product of float32 matrices into one made now, and returns that."""


def _output(a: Any, b: Any) -> Any:
    return torch.full((len(a), b.shape[1]), torch.nan)


def _numpy_product(a: Any, b: Any) -> Callable[[], Any]:
    out = _output(a, b)
    return functools.partial(np.matmul, a.numpy(), b.numpy(), out=out.numpy())


def _mkl_product(a: Any, b: Any) -> Callable[[], Any]:
    return functools.partial(torch.mm, a, b, out=_output(a, b))


def _blis_product(blis: ctypes.CDLL, a: Any, b: Any) -> Callable[[], Any]:
    def operand(matrix: Any) -> list[object]:
        pointer = matrix.numpy().ctypes.data_as(ctypes.c_void_p)  # which keeps it alive
        return [pointer, *map(ctypes.c_int64, matrix.stride())]

    out, as_stored = _output(a, b), 0  # the strides already say how each operand lies
    sizes = map(ctypes.c_int64, (*out.shape, a.shape[1]))
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    arguments = [as_stored, as_stored, *sizes, one, *operand(a), *operand(b), zero, *operand(out)]

    def call() -> Any:
        blis.bli_sgemm(*arguments)
        return out

    return call


@functools.cache
def libraries() -> dict[str, Product]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    name = "OpenBLAS" if "openblas" in blas["name"] else blas["name"]
    found: dict[str, Product] = {
        f"{name} {'.'.join(blas['version'].split('.')[:3])}": _numpy_product
    }
    if torch.backends.mkl.is_available():
        found["MKL"] = _mkl_product
    if path := ctypes.util.find_library("blis"):
        blis = ctypes.CDLL(path)
        blis.bli_info_get_version_str.restype = ctypes.c_char_p
        version = blis.bli_info_get_version_str().decode()
        found[f"BLIS {version}"] = functools.partial(_blis_product, blis)
    else:
        print("BLIS is left out: install libblis-dev")
    return found
