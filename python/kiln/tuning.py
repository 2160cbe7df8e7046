"""The autotuner, which times a kernel's configurations and keeps the winner for the device.

Stored winners are always used. All of these settings are process-wide.
"""

import contextlib
from collections.abc import Iterator

from kiln import _core
from kiln._files import Path, encode_path

__all__ = [
    "budget",
    "clear",
    "count",
    "enable",
    "enabled",
    "load",
    "save",
    "searching",
    "set_budget",
]


def enable(on: bool = True, /) -> None:
    """Sets whether a kernel with no stored winner is searched on first use, as $KILN_TUNE does."""
    _core.set_tuning(on)


def enabled() -> bool:
    """Whether a kernel with no stored winner is searched on first use."""
    return _core.tuning_enabled()


def set_budget(seconds: float, /) -> None:
    """Sets the time after which one search starts no more candidates. Infinity tries them all."""
    _core.set_tuning_budget(seconds)


def budget() -> float:
    """The seconds after which one search starts no more candidates."""
    return _core.tuning_budget()


@contextlib.contextmanager
def searching(seconds: float | None = None) -> Iterator[None]:
    """Enables the search within a `with` block, with a budget of `seconds` for each kernel."""
    was_enabled, old_budget = enabled(), budget()
    set_budget(old_budget if seconds is None else seconds)
    enable()
    try:
        yield
    finally:
        enable(was_enabled)
        set_budget(old_budget)


def save(path: Path, /) -> None:
    """Writes every known winner to a text file that can be shipped."""
    _core.tuning_save(encode_path("tuning.save", path))


def load(path: Path, /) -> None:
    """Adds the winners of a file that `save` wrote, for this process."""
    _core.tuning_load(encode_path("tuning.load", path))


def count() -> int:
    """How many winners are known, for all models of device."""
    return _core.tuning_count()


def clear() -> None:
    """Forgets every winner, and removes those in the cache folder."""
    _core.tuning_clear()
