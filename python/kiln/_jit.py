"""`jit`, for functions and methods."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from kiln import _core
from kiln._errors import DTypeError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _new_captures() -> _core.Captures:
    from kiln._jit_capture import Captures  # it would add a third to the time of `import kiln`

    return Captures()


class _Jit(_core.Jitted):
    """A function with its captures. As a method, it has separate ones for each instance."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(_new_captures(), function)
        functools.update_wrapper(self, function, updated=())
        self._instance_captures: dict[int, _core.Captures] = {}
        self._kept_alive: list[object] = []

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        key = id(instance)
        if key not in self._instance_captures:
            self._instance_captures[key] = _new_captures()
            try:
                weakref.finalize(instance, self._instance_captures.pop, key, None)
            except TypeError:  # it has no weak references, so its id must never be reused
                self._kept_alive.append(instance)
        return _core.Jitted(
            self._instance_captures[key], types.MethodType(self._function, instance)
        )

    def __repr__(self) -> str:
        return f"kiln.jit({self._function!r})"


def jit(function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """Captures the function's kernels once per signature, then replays them without running it.

    The signature is the shape, type and device of each tensor argument, and the value of every
    other argument and of the Python state that the function reads. Arguments and results may nest
    in tuples, lists, dicts and dataclasses. A replay reads the present values of all tensors,
    repeats the function's writes and assignments, draws new random numbers, and returns new
    tensors.

    During the capture the tensors have no values, so the function cannot branch on them.
    """
    if not callable(function):
        raise DTypeError(f"jit: expected a function, not {type(function).__name__}")
    return _Jit(function)
