"""Shaders that the user wrote for one back end, and sequences of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kiln import _core, _devices, _writes
from kiln._errors import ArgumentError, DTypeError
from kiln._tensor import Tensor
from kiln._typing import Shape

# In the order of the C API's kiln_shader_language, each with its device.
_LANGUAGES = {"glsl": "vulkan", "spirv": "vulkan", "opencl": "opencl", "cuda": "cuda"}

_Watched = tuple[int, Tensor, Tensor]  # a buffer's position, its tensor, and its earlier values


def _items(name: str, values: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(values, Tensor | str) or not isinstance(values, Iterable):
        raise DTypeError(f"{name} is a list, not {type(values).__name__}")
    return tuple(values)


def _dispatch(
    shader: Shader, buffers: Iterable[Tensor], groups: Shape, push_constants: Iterable[float]
) -> tuple[tuple[object, ...], list[_Watched]]:
    """The arguments for the extension, and the buffers in which a store would be lost."""
    if not isinstance(shader, Shader):
        raise DTypeError(f"dispatch: expected a kiln.Shader, not {type(shader).__name__}")
    tensors = _items("buffers", buffers)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"a buffer is a kiln.Tensor, not {type(tensor).__name__}")
    lost = _core.shader_lost_stores(shader._handle, tensors)
    watched = [(i, tensors[i], tensors[i].copy()) for i in lost]
    return (shader._handle, tensors, groups, _items("push_constants", push_constants)), watched


class Shader(_core.Launcher):
    """A compute shader in GLSL or SPIR-V (for vulkan), OpenCL C or CUDA C++.

    The language is by default SPIR-V for bytes, and else that of the device, or GLSL. Each of
    `spec_constants` has its position as its id; in OpenCL C and CUDA it is the macro
    `KILN_CONSTANT_<id>`. `local_size` is for source that declares none.

    Calling it queues one dispatch, with the `buffers`, `groups` and `push_constants` of
    `Sequence.dispatch`.
    """

    __module__ = "kiln"

    device: _devices.Device
    local_size: tuple[int, int, int]

    def __init__(
        self,
        source: str | bytes | np.ndarray[Any, Any],
        language: Literal["glsl", "spirv", "opencl", "cuda"] | None = None,
        device: str | None = None,
        *,
        spec_constants: Iterable[float] = (),
        local_size: Shape = (),
        entry: str | None = None,
    ) -> None:
        if not isinstance(source, str | bytes | bytearray | memoryview | np.ndarray):
            raise DTypeError(f"Shader: the source is text or bytes, not {type(source).__name__}")
        chosen: object = language
        if chosen is None:
            kind = str(device).partition(":")[0]
            chosen = kind if kind in _LANGUAGES else "glsl" if isinstance(source, str) else "spirv"
        if not isinstance(chosen, str) or chosen not in _LANGUAGES:
            raise ArgumentError(f"Shader: the language is {', '.join(_LANGUAGES)}, not {chosen!r}")
        self.device = _devices.device(_LANGUAGES[chosen] if device is None else device)
        self._handle = _core.shader_create(
            self.device,
            list(_LANGUAGES).index(chosen),
            source.encode(errors="replace") if isinstance(source, str) else bytes(source),
            "" if entry is None else entry,
            local_size,
            _items("spec_constants", spec_constants),
        )
        self.local_size = _core.shader_local_size(self._handle)

    def _launch(
        self, buffers: Iterable[Tensor], groups: Shape, push_constants: Iterable[float] = ()
    ) -> None:
        arguments, watched = _dispatch(self, buffers, groups, push_constants)
        _core.shader_launch(*arguments)
        for buffer in watched:
            _writes.refuse_if_changed(*buffer)

    if TYPE_CHECKING:
        __call__ = _launch

    def __repr__(self) -> str:
        return f"<kiln.Shader on {self.device}, local size {self.local_size}>"


class Sequence:
    """Dispatches that are recorded once and run many times, each after the one before."""

    __module__ = "kiln"

    device: _devices.Device

    def __init__(self, device: str | None = None) -> None:
        self.device = _devices.device(device)
        self._handle = _core.sequence_create(self.device)
        self._watched: list[_Watched] = []
        self._has_run = False
        self._recording_version = 0  # by which `jit` sees that a capture of `run` is out of date

    def dispatch(
        self,
        shader: Shader,
        buffers: Iterable[Tensor],
        groups: Shape,
        push_constants: Iterable[float] = (),
    ) -> Sequence:
        """Records a dispatch, and gives this sequence. After a run, it starts a new recording.

        On Vulkan, `buffers[n]` has binding n, and `push_constants` has a number for each scalar
        of the block. Elsewhere they are the pointer arguments and the others, each in order.
        """
        probe = object()
        _core.mark_temporaries(buffers, probe)
        arguments, watched = _dispatch(shader, buffers, groups, push_constants)
        _core.sequence_dispatch(*arguments, self._handle)
        if self._has_run:
            self._watched, self._has_run = [], False
        self._watched += watched
        self._recording_version += not _core.capturing()
        return self

    def run(self, wait: bool = True) -> None:
        """Runs the recording on the values that its tensors have now."""
        _core.sequence_run(self._handle, wait)
        self._has_run = True
        for buffer in self._watched:
            _writes.refuse_if_changed(*buffer)

    def wait(self) -> None:
        """Waits for runs that were started with `wait=False`. Reading a tensor does so too."""
        self.device.synchronize()

    def clear(self) -> None:
        """Forgets the recording, and lets go of its tensors."""
        _core.sequence_clear(self._handle)
        self._watched = []
        self._recording_version += not _core.capturing()
