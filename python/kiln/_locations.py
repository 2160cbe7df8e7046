"""Naming the user's own line: for its kernels, and in errors of a differentiated function."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from kiln._errors import ArgumentError

_thread = threading.local()


def call_site() -> tuple[str, str]:
    """The function of Kiln's that the user's code is in a call of, and where that call is."""
    frame, name = sys._getframe(1), ""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("kiln."):
        frame, name = frame.f_back, frame.f_code.co_name
    return name.strip("_"), f"{frame.f_code.co_filename}:{frame.f_lineno}"


def refused_read() -> ArgumentError:
    operation, line = call_site()
    return ArgumentError(
        f"{operation}: at {line}, a function that is being differentiated reads the values of a"
        " tensor that depends on its arguments, and no gradient could follow them. For a condition,"
        " use `kiln.where`. To see the values, return them, with `has_aux=True`"
    )


def note_launch(kernel: str) -> None:
    getattr(_thread, "launches", {})[kernel] = call_site()[1]


@contextlib.contextmanager
def of_kernels(launches: dict[str, str] | None = None) -> Iterator[dict[str, str]]:
    """A kernel without a gradient is found only in the backward pass. This adds its launch."""
    before = getattr(_thread, "launches", {})
    own = _thread.launches = {} if launches is None else launches
    try:
        yield own
    except ArgumentError as error:
        for kernel, line in own.items():
            error.args = (
                str(error).replace(
                    f"kernel {kernel} has", f"kernel {kernel}, launched at {line}, has"
                ),
            )
        raise
    finally:
        before.update(own)
        _thread.launches = before
