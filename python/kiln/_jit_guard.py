"""Guards: what a later call's Python state must be like, for a capture to be replayed."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from kiln import _core
from kiln._errors import Error
from kiln._jit_state import Check, Node, State
from kiln._tensor import Tensor

_BY_VALUE = frozenset({Check.SAME, Check.EQUAL})
_OF_CONTAINERS = frozenset({Check.TYPE, Check.LENGTH, Check.ITEMS})


class Contents:
    """An array's values. Calling it tells whether another array has the same."""

    def __init__(self, array: Any) -> None:
        values = self._values(array)
        self._type, self._bytes = (values.dtype, values.shape), values.tobytes()

    @staticmethod
    def _values(array: Any) -> np.ndarray[Any, Any]:
        if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
            return Tensor(array.detach() if hasattr(array, "detach") else array).numpy()
        return np.asarray(array, order="C")

    def __call__(self, array: Any) -> bool:
        values = self._values(array)  # startswith compares buffers without copying them
        return (values.dtype, values.shape) == self._type and self._bytes.startswith(values)  # type: ignore[arg-type]


class Guard(NamedTuple):
    handle: object  # for extension/guard.c, which borrows from `rows`
    rows: tuple[tuple[Any, ...], ...]
    expected: dict[Hashable, tuple[Check, Any]]  # by path, in the order of the rows
    has_effects: bool

    def is_like(self, other: Guard) -> bool:
        """Whether the two check the same things, if not for the same values."""
        own, others = (
            [(p, c, e is True) for p, (c, e) in g.expected.items()] for g in (self, other)
        )
        return own == others and self.has_effects == other.has_effects

    def name_of(self, row: int) -> str:
        """As the function's source might spell it."""
        path, names = list(self.expected)[row], list[str]()
        while isinstance(path, tuple) and len(path) == 2:
            path, key = path
            names += [key] if isinstance(key, str) and not key.startswith("__") else []
        return ".".join(reversed(names)) or "an argument"


def take_snapshots(state: State, guards: Iterable[Guard]) -> None:
    """Notes what each node must be compared with. Guards share one copy of an unchanged array."""
    copies = {
        p: e for g in guards for p, (check, e) in g.expected.items() if check is Check.CONTENTS
    }
    for node in state.nodes:
        if node.check in _BY_VALUE:
            node.expected = node.value
        elif node.check in (Check.CONTENTS, Check.BITS):
            known = copies.get(node.path)
            try:
                node.expected = known if known and known(node.value) else Contents(node.value)
            except (Error, BufferError, RuntimeError, TypeError, ValueError):
                node.check, state.has_hidden_state = Check.TYPE, True  # such as a sparse tensor
        elif node.check is Check.WEAKLY_SAME:
            node.expected = weakref.ref(node.value)
        elif node.check is Check.LENGTH:
            node.expected = len(node.value)
        elif node.check is Check.ITEMS:
            node.expected = tuple(node.value)


def replaced_paths(guard: Guard, state: State) -> set[Hashable]:
    """Where the state has another weight, array or object than the guard expects. If an object is
    still alive, the guard is for that object and may be needed again: then there are none."""
    replaced = set()
    for node in state.nodes:
        if node.path not in guard.expected:
            continue
        check, expected = guard.expected[node.path]
        if check is Check.WEAKLY_SAME and expected() is not node.value:
            if expected() is not None:
                return set()
            replaced.add(node.path)
        is_data = check is Check.CONTENTS or isinstance(expected, Tensor)
        if is_data and node.check is check and node.expected is not expected:
            replaced.add(node.path)
    return replaced


def loosen(state: State, varying: Iterable[Node]) -> None:
    """Lets later calls have other tensors and objects in these places. A weight becomes an input,
    and then so must every other name for it, since the capture cannot tell them apart."""
    inputs = set()
    for node in varying:
        if node.check is Check.WEAKLY_SAME:
            node.check = Check.TYPE
        inputs.add(id(node.value))
    inputs.update(id(n.value) for n in state.nodes if n.check is Check.INPUT and not n.is_direct)
    for node in state.nodes:
        if node.check is Check.SAME and isinstance(node.value, Tensor) and id(node.value) in inputs:
            node.check, node.expected = Check.INPUT, None


def make_guard(state: State, has_effects: bool) -> Guard:
    index: dict[Node | None, int] = {None: -1} | {node: i for i, node in enumerate(state.nodes)}
    rows = []
    for node in state.nodes:
        check, operand = node.check, node.expected
        if check in _BY_VALUE:
            pass
        elif check is Check.WEAKLY_SAME:
            operand = id(node.value)
        elif check is Check.ALIAS:
            operand = index[node.alias]
        elif check is Check.BITS:
            check = Check.CONTENTS
        # Effects are right only if the containers that were distinct are so again.
        is_distinct = (
            has_effects and check in _OF_CONTAINERS and state.seen.get(id(node.value)) is node
        )
        source = index[node.parent], node.access, node.key
        rows.append((*source, type(node.original), check, operand, is_distinct))
    expected = {node.path: (node.check, node.expected) for node in state.nodes}
    return Guard(_core.guard(tuple(rows)), tuple(rows), expected, has_effects)
