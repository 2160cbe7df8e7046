"""Kernels written in the tile language."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from kiln import _arguments, _core, _dtypes, _locations
from kiln._dtypes import DType
from kiln._errors import ArgumentError, DTypeError, KernelWarning
from kiln._tensor import Tensor
from kiln._typing import Shape


class Tunables(dict[str, int]):
    """The value of each tunable, as `tunables["TM"]` or `tunables.TM`."""

    def __getattr__(self, name: str) -> int:
        if name not in self:
            raise AttributeError(f"there is no tunable {name}; there are {list(self)}")
        return self[name]


Grid: TypeAlias = str | Shape | Callable[[Tunables], Shape]
Define: TypeAlias = "str | float | DType | Iterable[int]"

_EMITS = ("ir", "source", "binary")  # in the order of the C API's kiln_emit
_SPELLINGS = {"float16": "half", "float32": "float", "float64": "double"}


class KernelParameter(NamedTuple):
    """One parameter of a kernel. `dtype` is that of the scalar, or of the elements pointed to."""

    name: str
    dtype: DType
    is_pointer: bool
    is_written: bool


def _macro_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, DType | np.dtype | type):
        name = _dtypes.as_dtype(value).name
        return _SPELLINGS.get(name, name)
    if isinstance(value, float | np.floating):
        return repr(float(value))
    text = ", ".join(str(int(integer)) for integer in _arguments.integers("Kernel", value))
    return f"{{{text}}}" if isinstance(value, Iterable) else text


class Kernel(_core.Launcher):
    """A kernel in the tile language. It is compiled for the device of its tensors when called.

    Each of `defines` is a macro: text, a number or a data type. A list of integers makes it a
    tunable instead. `entry` is by default the `__global__` function, or else the last one, and
    `file_name` appears in messages.

    `kernel(*arguments, grid=grid)` launches a grid of instances, which change the tensors that the
    kernel stores to. `grid` is up to three sizes; or their expressions in one string, over the
    scalar parameters and with `#TM` for a tunable; or a function of the tunables that gives them.
    A grid of fixed sizes uses the first value of each tunable.
    """

    __module__ = "kiln"

    name: str
    parameters: tuple[KernelParameter, ...]
    tunables: dict[str, tuple[int, ...]]
    """The values that each tunable may take."""

    def __init__(
        self,
        source: str,
        defines: Mapping[str, Define] | None = None,
        *,
        entry: str | None = None,
        file_name: str = "<kernel>",
    ) -> None:
        if not isinstance(defines, Mapping | None):
            raise DTypeError(f"Kernel: defines is a dict, not {type(defines).__name__}")
        texts = [text for n, value in (defines or {}).items() for text in (n, _macro_text(value))]
        self._handle = _core.kernel_create(
            source, file_name, "" if entry is None else entry, tuple(texts)
        )
        self.name, report, parameters, tunables = _core.kernel_describe(self._handle)
        self.parameters = tuple(
            KernelParameter(name, _dtypes.BY_NAME[dtype], *rest)
            for name, dtype, *rest in parameters
        )
        self.tunables = {name: tuple(values) for name, values in tunables}
        if report:
            warnings.warn(report.decode(errors="replace").rstrip(), KernelWarning, stacklevel=2)

    def _launch(self, *arguments: Tensor | float, grid: Grid) -> None:
        if _core.differentiating():
            _locations.note_launch(self.name)
        _core.kernel_launch(
            self._handle, arguments, self._by_name(grid) if callable(grid) else grid
        )

    if TYPE_CHECKING:
        __call__ = _launch

    def _by_name(self, grid: Callable[[Tunables], Shape]) -> Callable[[list[int]], Shape]:
        return lambda values: grid(Tunables(zip(self.tunables, values, strict=True)))

    @overload
    def compile(self, target: str, emit: Literal["ir", "source"] = "source") -> str: ...
    @overload
    def compile(self, target: str, emit: Literal["binary"]) -> bytes: ...
    def compile(self, target: str, emit: str = "source") -> str | bytes:
        """The IR, source or binary for a target such as "avx2" or "sm_80". It needs no device."""
        if not isinstance(emit, str) or emit not in _EMITS:
            raise ArgumentError(f"compile: emit is one of {', '.join(_EMITS)}, not {emit!r}")
        code = _core.kernel_compile(self._handle, target, _EMITS.index(emit))
        return code if emit == "binary" else code.decode(errors="replace")

    def __repr__(self) -> str:
        parameters = (f"{p.dtype} {'*' * p.is_pointer}{p.name}" for p in self.parameters)
        return f"<kiln.Kernel {self.name}({', '.join(parameters)})>"
