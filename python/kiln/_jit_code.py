"""What Python code can touch, from its bytecode, and whose code is worth looking into."""

from __future__ import annotations

import dis
import enum
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import NamedTuple


class Use(enum.IntEnum):
    """How code uses a variable or an attribute. Each includes those before it."""

    APPEND = 0  # only as in `log.append(v)` or `self.log.append(v)`
    COUNT = 1  # only as in `calls += 1` or `calls[0] += 1`
    READ = 2


class Names(NamedTuple):
    uses: dict[str, Use]
    globals: set[str]
    imports: set[str]


ANY_ATTRIBUTE = "<any>"  # the code computes the names of attributes
ENTROPY = "<entropy>"  # the code makes a random generator with no seed

_REFLECTION = {"getattr", "setattr", "delattr", "vars", "__dict__", "attrgetter"}
_STDLIB = os.path.dirname(os.__file__)
_HEAP_TYPE = 1 << 9  # in type.__flags__
_GENERATORS = {"default_rng", "RandomState", "Random", "SystemRandom", "SeedSequence", "seed"}


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset


def _uses(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[tuple[str, Use]]:
    """In `a.b += c` and `a.b.append(c)`, the loads of a and b start at the same place in the source
    as the operation does, and that of c does not."""
    targets = {_start(i): Use.APPEND for i in instructions if i.argval == "append"}
    targets |= {_start(i): Use.COUNT for i in instructions if i.argrepr == "+="}
    for this, following in itertools.pairwise(instructions):
        name = this.argval
        if not isinstance(name, str) or "FAST" in this.opname:
            continue
        is_store = this.opname == "STORE_ATTR" or name in ("setattr", "vars", "__dict__")
        if is_store and code.co_name == "__init__":  # the object is new, so it is no state
            continue
        if this.opname not in ("LOAD_CLOSURE", "MAKE_CELL"):
            yield name, Use.READ if None in _start(this) else targets.get(_start(this), Use.READ)
        if name in _REFLECTION:
            yield ANY_ATTRIBUTE, Use.READ
        if name in _GENERATORS and following.opname in ("PRECALL", "CALL") and not following.arg:
            yield ENTROPY, Use.READ


def merge(uses: dict[str, Use], more: Iterator[tuple[str, Use]]) -> None:
    for name, use in more:
        uses[name] = max(use, uses.get(name, use))


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Those of the code and of the functions inside it. A string constant counts as a name."""
    instructions = [i for i in dis.get_instructions(code) if i.opname != "PUSH_NULL"]
    names = Names(
        {},
        {i.argval for i in instructions if i.opname.endswith(("_GLOBAL", "LOAD_NAME"))},
        {i.argval for i in instructions if i.opname == "IMPORT_NAME"},
    )
    merge(names.uses, _uses(code, instructions))
    for inner in (names_in(c) for c in code.co_consts if isinstance(c, CodeType)):
        merge(names.uses, iter(inner.uses.items()))
        names.globals.update(inner.globals)
        names.imports.update(inner.imports)
    return names


@functools.cache
def _is_unrelated_package(package: str) -> bool:
    loaded = sys.modules.copy().items()
    modules = [getattr(m, "__dict__", {}) for name, m in loaded if name.split(".")[0] == package]
    if package in sys.stdlib_module_names:  # unless a module of the user's has that name
        return all((names.get("__file__") or _STDLIB).startswith(_STDLIB) for names in modules)
    if not any("-packages/" in str(names.get("__file__")) for names in modules):
        return False
    values = (value for names in modules for value in list(names.values()))
    return not any(_home(value).split(".")[0] == "kiln" for value in values)


def _home(value: object) -> str:
    """The module that a global was imported from, without running any lazy loader."""
    kind = type(value)
    if kind is ModuleType:
        return str(vars(value).get("__name__"))
    has_module = kind is type or kind.__name__.endswith(("function", "function_or_method"))
    return str(getattr(value, "__module__", "")) if has_module else ""


def is_library(module: object) -> bool:
    """Whether the module of this name is trusted to keep no state that a capture depends on: Kiln's
    own core, the standard library, and installed packages that do not import Kiln."""
    package, _, rest = str(module).partition(".")
    return rest[:1] in ("", "_") if package == "kiln" else _is_unrelated_package(package)


def is_library_class(kind: type) -> bool:
    """A class that `exec` or `make_dataclass` made claims to be from one of Python's modules."""
    is_made = kind.__module__ in ("builtins", "types") and kind.__flags__ & _HEAP_TYPE
    return not is_made and is_library(kind.__module__)
