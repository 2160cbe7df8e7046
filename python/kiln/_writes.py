"""The errors for writes that nobody could see. extension/writes.c finds those writes."""

from __future__ import annotations

import functools
import opcode
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NoReturn

from kiln import _core
from kiln._errors import ArgumentError

if TYPE_CHECKING:
    from kiln._tensor import Tensor

_UNPACKING_CALL = opcode.opmap["CALL_FUNCTION_EX"]
_READERS = {"locals", "vars", "eval", "exec"}  # of variables, without naming them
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


@functools.lru_cache(maxsize=1024)
def _unread_target(code: CodeType, offset: int) -> str | None:
    """The parameter that the instruction at `offset` writes to, if no later one can read it."""
    import dis  # few programs get here, and `import kiln` stays quick

    instructions = list(dis.get_instructions(code))

    def start(instruction: dis.Instruction) -> tuple[int | None, ...]:
        place = instruction.positions or dis.Positions()
        return place.lineno, place.col_offset

    def is_write(instruction: dis.Instruction) -> bool:
        in_place = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
        return in_place or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE")

    # A write starts at the same place in the source as the load of its target does.
    writes = {start(each): each.offset for each in instructions if is_write(each)}
    loads = [each for each in instructions if "LOAD_FAST" in each.opname]
    here = next(start(each) for each in reversed(instructions) if each.offset <= offset)
    name = next((each.argrepr.split(",")[0] for each in loads if start(each) == here), None)
    is_parameter = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not is_parameter or here not in writes or None in here or _READERS & set(code.co_names):
        return None
    for jump in reversed(instructions):  # a loop leads back to earlier instructions
        if "BACKWARD" in jump.opname and jump.argval <= offset <= jump.offset:
            offset = jump.argval
    later = (each for each in loads if each.offset >= offset and name in each.argrepr.split(", "))
    return name if all(start(each) in writes for each in later) else None


def is_unread_parameter(view: object) -> bool:
    """Whether the write in progress is to a parameter, which nothing will read afterwards."""
    frame = _caller()
    name = _unread_target(frame.f_code, frame.f_lasti)
    if name is None or frame.f_locals.get(name) is not view:
        return False
    return not frame.f_back or id(view) not in map(id, frame.f_back.f_locals.values())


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
    if not view._is_temporary:
        raise ArgumentError(
            "a write to a view that was passed to this function would be lost, since tensors are"
            " values. Pass the whole tensor and the index; or return the view, and assign it"
            " back: `x[i] = f(x[i])`"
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
