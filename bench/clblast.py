"""CLBlast's sgemm, in a context of its own on the OpenCL device that Kiln uses."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_uint, c_ulong, c_void_p
from typing import Any

import numpy as np

from bench.session import WrongResult

_LIBRARY = "libclblast.so.1"
_ALL_DEVICES, _DEVICE_NAME, _COPY_HOST_MEMORY = 0xFFFFFFFF, 0x102B, 32
_ROW_MAJOR, _NOT_TRANSPOSED = 101, 111


def is_installed() -> bool:
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return False
    return True


def _find_device(cl: ctypes.CDLL, description: str) -> c_void_p:
    platforms, devices, name = (c_void_p * 16)(), (c_void_p * 16)(), (ctypes.c_char * 256)()
    count = c_uint()
    cl.clGetPlatformIDs(16, platforms, byref(count))
    for platform in platforms[: count.value]:
        if cl.clGetDeviceIDs(c_void_p(platform), c_ulong(_ALL_DEVICES), 16, devices, byref(count)):
            continue
        for device in map(c_void_p, devices[: count.value]):
            cl.clGetDeviceInfo(device, _DEVICE_NAME, c_size_t(len(name)), name, None)
            if description.startswith(name.value.decode()):
                return device
    raise WrongResult(f"CLBlast cannot find {description}")


class Product:
    """Queues a @ b when it is called, for square float32 matrices."""

    def __init__(self, description: str, a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> None:
        self._cl = cl = ctypes.CDLL("libOpenCL.so.1")
        self._sgemm = ctypes.CDLL(_LIBRARY).CLBlastSgemm
        for function in cl.clCreateContext, cl.clCreateCommandQueue, cl.clCreateBuffer:
            function.restype = c_void_p
        device = _find_device(cl, description)
        context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
        self._queue = c_void_p(cl.clCreateCommandQueue(context, device, c_ulong(0), None))
        self._result, flags, size = np.zeros_like(a), c_ulong(_COPY_HOST_MEMORY), c_size_t(a.nbytes)
        self._buffers = [
            c_void_p(cl.clCreateBuffer(context, flags, size, c_void_p(m.ctypes.data), None))
            for m in (a, b, self._result)
        ]

    def __call__(self) -> None:
        n = c_size_t(len(self._result))
        a, b, c = ((buffer, c_size_t(0), n) for buffer in self._buffers)
        forms = _ROW_MAJOR, _NOT_TRANSPOSED, _NOT_TRANSPOSED
        if self._sgemm(
            *forms, n, n, n, c_float(1), *a, *b, c_float(0), *c, byref(self._queue), None
        ):
            raise WrongResult("CLBlast failed")

    def wait(self) -> None:
        self._cl.clFinish(self._queue)

    def result(self) -> np.ndarray[Any, Any]:
        place = c_size_t(0), c_size_t(self._result.nbytes), c_void_p(self._result.ctypes.data)
        self._cl.clEnqueueReadBuffer(self._queue, self._buffers[2], 1, *place, 0, None, None)
        return self._result
