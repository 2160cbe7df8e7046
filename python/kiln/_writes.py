"""The errors for writes that nobody could see. extension/writes.c finds those writes."""

from __future__ import annotations

import opcode
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from kiln import _core
from kiln._errors import ArgumentError

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_UNPACKING_CALL = opcode.opmap["CALL_FUNCTION_EX"]
_OWN_MODULES = ("kiln._writes", "kiln._shader")


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _OWN_MODULES:
        frame = frame.f_back
    return frame


def is_local(value: object) -> bool:
    return id(value) in map(id, _caller().f_locals.values())


def is_unpacking(_: None) -> bool:
    """Whether the call in progress is written with * or **."""
    frame = _caller()
    return frame.f_code.co_code[frame.f_lasti] == _UNPACKING_CALL


def rows(x: Tensor, positions: Iterable[int]) -> Iterator[Tensor]:
    """A row refuses writes until the loop moves on, so those of `a, b = x` are ordinary values."""
    for position in positions:
        row = x[position]
        row._is_loop_row = True
        try:
            yield row
        finally:
            row._is_loop_row = False


def refuse_write(view: Tensor) -> NoReturn:
    if view._is_loop_row:
        raise ArgumentError(
            "a write to the row of a loop would not change the tensor, since tensors are values."
            " Write `for i in range(len(x)): x[i] += 1`; or, for a new row, `row = row + 1`"
        )
    raise ArgumentError(
        "a write to a temporary view would be lost, since tensors are values. Index once, as in"
        " `x[i, j] = v`; or name the view and assign it back: `t = x.T; t[0] = v; x[...] = t.T`"
    )


def refuse_store(name: str, parameter: str, advice: str = "") -> NoReturn:
    raise ArgumentError(
        f"{name}: {parameter} is a temporary view or the row of a loop, so what is stored to it"
        " would be lost. Name the view and assign it back: `row = x[i]`, launch on `row`, then"
        f" `x[i] = row`{advice}"
    )


def refuse_if_changed(position: int, view: Tensor, before: Tensor) -> None:
    """Many shaders do not declare their inputs read-only, so only a real change is an error."""
    if _core.capturing() or ((view != before) & ~(_core.isnan(view) & _core.isnan(before))).any():
        advice = ". If the shader only reads it, declare it readonly or const"
        refuse_store("Shader", f"buffer {position}", advice)
