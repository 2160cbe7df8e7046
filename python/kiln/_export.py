"""Writing functions and kernels as source that needs no Kiln."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, Literal

from kiln import _arguments, _core, _tree
from kiln._errors import ArgumentError, DTypeError
from kiln._files import Path, encode_path
from kiln._kernel import Kernel
from kiln._tensor import Tensor
from kiln._typing import Shape

FORMATS = ("c", "tensorflow", "torch")  # in the order of the C API's kiln_export_format


def grid_text(grid: str | Shape) -> str:
    if callable(grid):
        raise DTypeError("the grid of an op or an export is a string or sizes, not a function")
    return grid if isinstance(grid, str) else ", ".join(map(str, _arguments.integers("grid", grid)))


def export(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    folder: Path,
    /,
    *,
    name: str | None = None,
    target: str | Iterable[str] | None = None,
    also: Iterable[tuple[Any, ...]] = (),
    threads: int | None = None,
) -> None:
    """Writes `function`, for tensors like those in `arguments`, as a .c or .cu, a .h and weights.

    It is captured as `jit` would, and may be a function that `jit` gave. The C function takes the
    tensors among the arguments, and then those among the results, in order. Any other tensor that
    it uses becomes a weight. `target` is by default the device of the tensors. It may be
    several CPUs, or "all", and a call then takes the best. `also` has the arguments for further
    sizes, which share the weights. Tiles are sized for `threads`, by default this machine's.
    """
    sizes = [arguments, *also]
    if not callable(function) or not all(isinstance(each, tuple | list) for each in sizes):
        raise DTypeError("export: expected a function, and a tuple of its arguments for each size")
    path = encode_path("export", folder)
    name = name or getattr(function, "__name__", "").strip("<>")
    targets = target if isinstance(target, str) else ",".join(target or ())
    exported = _core.export_begin(name, targets, threads or 0)
    for each in sizes:
        _add_size(exported, function, each)
    _core.export_write(exported, path)


def _add_size(exported: object, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    inputs, structure = _tree.flatten(tuple(arguments))
    from kiln import _jit_effects, _jit_state

    state = _jit_state.State((), {}, function)

    def trace(*placeholders: Tensor) -> tuple[Any, ...]:
        given = _tree.unflatten(structure, iter(placeholders))
        try:
            result = function(*given)
        finally:
            effects = _jit_effects.undo(state)
        is_rebound = list(map(id, _tree.flatten(given)[0])) != list(map(id, placeholders))
        if is_rebound or _jit_effects.has_tensors(state, [effect.value for effect in effects]):
            raise ArgumentError("export: the function stores a tensor outside itself; return it")
        return tuple(_tree.flatten(result, split=_jit_effects.split_new_object)[0])

    with contextlib.closing(state):
        # Copies, since an example may be given twice, or be a weight too.
        _core.export_add(exported, trace, tuple(x.copy() for x in inputs))


def export_kernel(
    kernel: Kernel,
    folder: Path,
    /,
    grid: str | Shape,
    *,
    to: Literal["c", "tensorflow", "torch"] = "c",
    outputs: Iterable[int] = (),
    name: str | None = None,
    target: str | None = None,
    cuda_target: str | None = None,
) -> None:
    """Writes a tile kernel as C or CUDA, or as an op that returns the pointers at `outputs`."""
    if not isinstance(kernel, Kernel):
        raise DTypeError(f"export_kernel: expected a Kernel, not {type(kernel).__name__}")
    if to not in FORMATS:
        raise ArgumentError(f"export_kernel: `to` is one of {', '.join(FORMATS)}, not {to!r}")
    options = (grid_text(grid), tuple(outputs), name or "", target or "", cuda_target or "")
    _core.export_kernel(kernel._handle, FORMATS.index(to), *options, encode_path("export", folder))
