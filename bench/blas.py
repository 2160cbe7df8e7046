"""OpenBLAS, MKL and BLIS as peers, which come with NumPy, PyTorch and the system."""

import ctypes
import ctypes.util
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Matrix: TypeAlias = NDArray[np.float32]
Product: TypeAlias = Callable[[Matrix, Matrix, Matrix], Callable[[], object]]
"""Prepares a call that writes the product of the first two matrices into the third."""


def aligned(rows: int, columns: int) -> Matrix:
    """A matrix that starts on a cache line, as Kiln's buffers do, filled with NaN."""
    memory = np.full(rows * columns + 16, np.nan, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + rows * columns].reshape(rows, columns)


def _numpy_product(a: Matrix, b: Matrix, out: Matrix) -> Callable[[], object]:
    return functools.partial(np.matmul, a, b, out=out)


def _blis_product(blis: ctypes.CDLL, a: Matrix, b: Matrix, out: Matrix) -> Callable[[], object]:
    def operand(matrix: Matrix) -> list[object]:
        strides = (ctypes.c_int64(stride // matrix.itemsize) for stride in matrix.strides)
        return [matrix.ctypes.data_as(ctypes.c_void_p), *strides]

    as_stored = 0  # the strides already say how each operand lies
    sizes = map(ctypes.c_int64, (*out.shape, a.shape[1]))
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    arguments = [as_stored, as_stored, *sizes, one, *operand(a), *operand(b), zero, *operand(out)]
    return functools.partial(blis.bli_sgemm, *arguments)


def _mkl_product(a: Matrix, b: Matrix, out: Matrix) -> Callable[[], object]:
    import torch

    return functools.partial(
        torch.mm, torch.from_numpy(a), torch.from_numpy(b), out=torch.from_numpy(out)
    )


@functools.cache
def libraries() -> dict[str, Product]:
    """By name and version."""
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    name = "OpenBLAS" if "openblas" in blas["name"] else blas["name"]
    found: dict[str, Product] = {
        f"{name} {'.'.join(blas['version'].split('.')[:3])}": _numpy_product
    }
    import torch

    if torch.backends.mkl.is_available():
        found[f"MKL of PyTorch {torch.__version__}"] = _mkl_product
    if path := ctypes.util.find_library("blis"):
        blis = ctypes.CDLL(path)
        blis.bli_info_get_version_str.restype = ctypes.c_char_p
        version = blis.bli_info_get_version_str().decode()
        found[f"BLIS {version}"] = functools.partial(_blis_product, blis)
    else:
        print("BLIS is left out: install libblis-dev")
    return found
