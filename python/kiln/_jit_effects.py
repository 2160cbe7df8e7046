"""What a function did to its Python state while it was captured, as steps that a replay repeats."""

from __future__ import annotations

import enum
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kiln import _tree
from kiln._errors import ArgumentError, LimitError
from kiln._jit_code import Use, is_library_class
from kiln._jit_state import MISSING, Access, Check, Node, State, fetch
from kiln._tensor import Tensor

_INDEXED = (dict, list, deque)


class Effect(NamedTuple):
    """A replay calls `apply(target, key, value)`, on its own counterparts of the first and last."""

    apply: Callable[[Any, Any, Any], None]
    target: Node
    key: Any
    value: Any


def _store(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, _INDEXED):
        operator.delitem(target, key) if value is MISSING else operator.setitem(target, key, value)
    else:  # not through the class's own __setattr__, whose work is among the effects already
        base: Any = type if isinstance(target, type) else object
        base.__delattr__(target, key) if value is MISSING else base.__setattr__(target, key, value)


def _increase(target: Any, key: Any, amount: int) -> None:
    access = Access.ITEM if isinstance(target, _INDEXED) else Access.ATTRIBUTE
    _store(target, key, fetch(target, access, key) + amount)


def _extend(target: Any, _: None, items: list[Any]) -> None:
    list.extend(target, items)


def _refill(target: Any, _: None, items: list[Any]) -> None:
    target.clear()
    target.extend(items)


def write_back(array: Any, _: None, tensor: Tensor) -> None:
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        kind = "read-only array" if isinstance(array, np.ndarray) else type(array).__qualname__
        raise ArgumentError(
            f"jit: the function writes to an argument that is another library's {kind}. Pass"
            " kiln.Tensor(argument), or write `x = x + 1` in place of `x += 1`"
        )
    array[...] = tensor.numpy()


def split_new_object(value: Any) -> _tree.Parts | None:
    """As `_tree.split`, and also the instances of the user's own classes."""
    kind = type(value)
    is_plain = all(base is object or not is_library_class(base) for base in kind.__mro__)
    if is_plain and kind is not object and not isinstance(value, type | enum.Enum):
        return _tree.split_instance(value)
    return _tree.split(value)


def has_tensors(state: State, value: Any) -> bool:
    try:
        leaves, _ = _tree.flatten(
            value, lambda v: isinstance(v, Tensor) or id(v) in state.seen, split_new_object
        )
    except LimitError:  # which Plan raises again, once the state is restored
        return True
    return any(isinstance(leaf, Tensor) for leaf in leaves)


def _changed_entries(state: State, node: Node) -> Iterator[tuple[Any, Any, Any]]:
    """The keys of a container whose values are other objects now, each with the old and the new."""
    before, value = node.before, node.value
    if isinstance(before, list):
        if all(map(operator.is_, before, value)):
            return
        before, after = dict(enumerate(before)), dict(enumerate(value))
    elif isinstance(value, dict) or node.owner:
        after = dict(value)
    else:
        after = {key: fetch(value, Access.ATTRIBUTE, key) for key in before}
    is_filtered = node.owner or node.key == "__dict__"
    for key in {**before, **after}:
        old, new = before.get(key, MISSING), after.get(key, MISSING)
        if old is not new and (not is_filtered or key in node.children or state.may_name(key)):
            yield key, old, new


def _undo_entries(state: State, node: Node) -> Iterator[Effect]:
    for key, old, new in list(_changed_entries(state, node)):
        child = node.children.get(key)
        if (child or node).is_log and not has_tensors(state, [old, new]):
            (child or node).check = Check.TYPE
            continue
        _store(node.target, key, old)
        if child and child.use < Use.READ and type(old) is type(new) is int:
            child.check = Check.TYPE
            yield Effect(_increase, node, key, new - old)
        else:
            yield Effect(_store, node, key, new)


def _undo_resize(state: State, node: Node) -> Iterator[Effect]:
    before, after = node.before, list(node.value)
    has_grown = len(after) > len(before) and all(map(operator.is_, before, after))
    if has_grown and node.is_log and not has_tensors(state, after[len(before) :]):
        node.check = Check.TYPE
        return
    _refill(node.value, None, before)
    if has_grown and node.check is Check.TYPE:
        yield Effect(_extend, node, None, after[len(before) :])
    else:
        state.has_hidden_state |= node.check is Check.TYPE  # no guard looks at its items
        yield Effect(_refill, node, None, after)


def undo(state: State) -> list[Effect]:
    """Puts the state back as it was before the capture, whose tensors have no values, and gives the
    changes. A count or a log in a variable that the function never reads is left as it is: like
    `print`, it tells when the function's own code runs."""
    effects: list[Effect] = []
    for node in state.nodes:
        if isinstance(node.before, list) and len(node.before) != len(node.value):
            effects += _undo_resize(state, node)
        elif node.before is not None:
            effects += _undo_entries(state, node)
    return effects


def overwritten(state: State, effects: list[Effect]) -> set[Node]:
    """The nodes that will hold something else in the next call."""
    nodes: set[Node] = set()
    for apply, target, key, _ in effects:
        if apply is _refill:
            nodes.update(target.children.values())
        elif key in target.children:
            nodes.add(target.children[key])
    for node in state.nodes:
        if node.parent in nodes:
            nodes.add(node)
    return nodes


class Plan:
    """How a replay's outputs become the call's result and effects.

    Its leaves are the capture's `outputs`, followed by the values of the state's `needed` nodes.
    """

    def __init__(self, state: State, result: Any, effects: list[Effect]) -> None:
        self.is_repeatable = True

        def is_in_result(value: Any) -> bool:
            return _tree.is_array(value) or id(value) in state.seen

        def is_in_effects(value: Any) -> bool:
            if isinstance(value, Tensor) or id(value) in state.seen:
                return True
            # A new array or set would be shared by all replays, and any of them might change it.
            self.is_repeatable &= type(value).__hash__ is not None or bool(split_new_object(value))
            return False

        # A tensor in the result is new, but one that an effect stores may be one that was there.
        arrays = [effect.value for effect in effects if effect.apply is write_back]
        found, self._result = _tree.flatten([result, *arrays], is_in_result, split_new_object)
        sources = [v if _tree.is_array(v) else state.seen[id(v)] for v in found]
        changes = [effect for effect in effects if effect.apply is not write_back]
        found, self._values = _tree.flatten(
            [e.value for e in changes], is_in_effects, split_new_object
        )
        sources += [state.seen.get(id(value), value) for value in found]
        effects = [effect for effect in effects if effect.apply is write_back] + changes
        sources += [effect.target for effect in effects]

        unique = {id(source): source for source in sources}.values()
        self.outputs = tuple(source for source in unique if not isinstance(source, Node))
        self.needed = [source for source in unique if isinstance(source, Node)]
        position = {id(source): i for i, source in enumerate([*self.outputs, *self.needed])}
        self._order = [position[id(source)] for source in sources]
        self._steps = [(apply, target.owner, key) for apply, target, key, _ in effects]

    def finish(self, leaves: tuple[Any, ...]) -> Any:
        ordered = map(leaves.__getitem__, self._order)
        result, *values = _tree.unflatten(self._result, ordered)
        if self._steps:
            values += _tree.unflatten(self._values, ordered)
            for (apply, owner, key), value, target in zip(
                self._steps, values, ordered, strict=True
            ):
                apply(target if owner is None else owner, key, value)
        return result
