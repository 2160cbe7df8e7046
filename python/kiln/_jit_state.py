"""The Python state that a call depends on: all that it can reach from its arguments, closure and
globals, by the names that appear in its code and in the code that it can reach."""

from __future__ import annotations

import builtins
import copy
import dataclasses
import enum
import functools
import io
import os
import pickle
import random
import sys
import time
import types
from array import array
from collections import deque
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np

from kiln import _core, _jit_code, _tree
from kiln._jit_code import ANY_ATTRIBUTE, ENTROPY, Use, is_library, is_library_class
from kiln._tensor import Tensor

MISSING = object()  # the value of an absent key, an unset attribute or an empty cell


class Access(enum.IntEnum):
    """How a node's value is found. In the order of extension/guard.c."""

    ROOT = 0  # the key is the position among the arguments, the options and the function
    CONSTANT = 1  # the key is the value
    ATTRIBUTE = 2
    ITEM = 3
    INSTANCE_DICT = 4  # the attribute __dict__, by a faster way


class Check(enum.IntEnum):
    """What a later call's value must have, besides its type. In the order of extension/guard.c."""

    TYPE = 0
    ABSENT = 1
    SAME = 2  # the same object
    WEAKLY_SAME = 3  # the same address, so that the guard does not keep the object alive
    ALIAS = 4  # the same object as an earlier node's
    EQUAL = 5
    LENGTH = 6
    ITEMS = 7  # equal items, or a dict's keys, in the same order
    INPUT = 8  # nothing: it is an input of the capture
    CONTENTS = 9  # an array with the same values
    BITS = 10  # a NumPy float with the same bits, since 0.0 == -0.0


_ITEM, _SAME = Access.ITEM, Check.SAME  # an enum is slow to look its members up
_ATOMS = (type(None), int, float, complex, str, bytes, range, types.CodeType)
# The attributes through which Python's own objects hold others.
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    _core.Jitted: ("_function",),  # a method of `jit`, once it is bound
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
# A decorator's function, and the version of a Sequence's recording.
_ALWAYS_READ = ("__wrapped__", "_recording_version")
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
# The special methods that computing with an object does not call.
_IDLE_METHODS = {"__repr__", "__str__", "__eq__", "__hash__", "__del__", "__init_subclass__"}
_IDLE_METHODS |= {"__getstate__", "__setstate__", "__reduce__", "__annotate_func__", "__replace__"}
_CLOCKS = ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
_VOLATILE = {id(os.urandom), *(id(getattr(time, name)) for name in _CLOCKS)}
_REFLECTIVE = {id(copy.copy), id(copy.deepcopy), id(dataclasses.replace)}
_REFLECTIVE |= {id(dataclasses.asdict), id(dataclasses.astuple)}


def _item(owner: Any, key: Any) -> Any:
    """Without any __getitem__ that a subclass of list or tuple has."""
    base = list if isinstance(owner, list) else tuple if isinstance(owner, tuple) else type(owner)
    return base.__getitem__(owner, key)


def fetch(owner: Any, access: Access, key: Any) -> Any:
    if access is Access.ITEM:
        return dict.get(owner, key, MISSING) if isinstance(owner, dict) else _item(owner, key)
    try:
        return getattr(owner, key)
    except (AttributeError, ValueError):
        return MISSING


@dataclasses.dataclass(slots=True, eq=False)
class Node:
    """A value that the function can reach, and how."""

    parent: Node | None
    access: Access
    key: Any
    path: Hashable  # what stands for the same place in another call
    value: Any  # as the function sees it
    original: Any  # as the caller has it: arrays among the arguments are not yet tensors
    use: Use = Use.READ
    is_argument: bool = False  # or within one, through containers alone
    is_log: bool = False  # a variable that is only counted in or appended to, or part of one
    check: Check = Check.TYPE
    expected: Any = None  # what the check compares with
    alias: Node | None = None
    children: dict[Any, Node] = dataclasses.field(default_factory=dict)
    before: Any = None  # of a mutable container: its contents before the call
    owner: Any = None  # of a namespace: the class, or the globals themselves

    @property
    def is_direct(self) -> bool:
        """Whether it is itself an argument of the call."""
        return self.is_argument and self.parent is not None and self.parent.parent is None

    @property
    def target(self) -> Any:
        """What to write to. A class's own dict is read-only."""
        return self.value if self.owner is None else self.owner


class State:
    """The nodes of one call, each after its parent. Those of the direct arguments come first."""

    def __init__(self, arguments: tuple[Any, ...], options: dict[str, Any], function: Any) -> None:
        tensors = _core.tensors(tuple(_tree.flatten((arguments, options))[0]))
        originals = arguments, options, function
        roots = *_tree.replace_arrays((arguments, options), iter(tensors)), function
        self.nodes: list[Node] = []
        self.uses = dict.fromkeys(_ALWAYS_READ, Use.READ)
        known = None
        while known != self.uses:  # new code brings new names, which may reach more code
            known = dict(self.uses)
            self._walk(originals, roots)
        for node, key, weight in self._weights:  # they bring no names, so they wait for the end
            if key not in node.children:
                self._link_weight(node, key, weight)
        self._random_before = self._random_state()

    def _walk(self, originals: tuple[Any, ...], roots: tuple[Any, ...]) -> None:
        self.close()
        self.seen: dict[int, Node] = {}  # the first node of each object, by its id
        self._generators: list[object] = []
        self._weights: list[tuple[Node, Any, Tensor]] = []  # in containers, and not yet linked
        self._namespaces: dict[int, Node] = {}
        self.has_hidden_state = ENTROPY in self.uses  # that no guard can check
        # What is read comes first, so that an object with two names gets the stronger use.
        self._queues: list[deque[Node]] = [deque() for _ in Use]
        for i, (original, root) in enumerate(zip(originals, roots, strict=True)):
            node = Node(None, Access.ROOT, i, (i,), root, original, is_argument=i < 2)
            self.nodes.append(node)
            self._queues[Use.READ].append(node)
        while queue := next(filter(None, reversed(self._queues)), None):
            node = queue.popleft()
            node.check = self._visit(node, node.value)

    def close(self) -> None:
        """Lets go of the values now. The nodes form cycles, which would wait for a collection."""
        for node in self.nodes:
            node.children.clear()
        self.nodes, self._weights = [], []

    def _random_state(self) -> bytes:
        states = [random.getstate(), np.random.get_state(legacy=False), *self._generators]
        if torch := sys.modules.get("torch"):
            states.append(torch.get_rng_state().numpy())
        return pickle.dumps(states)

    def is_volatile(self) -> bool:
        """After the call: whether the same state may give another result the next time."""
        return self.has_hidden_state or self._random_state() != self._random_before

    def may_name(self, attribute: str) -> bool:
        return attribute in self.uses or ANY_ATTRIBUTE in self.uses

    def _link(self, parent: Node, access: Access, key: Any) -> Node:
        """A new child, for the caller to look into."""
        value = original = fetch(parent.value, access, key)
        if parent.original is not parent.value:
            original = fetch(parent.original, access, key)
        flags = parent.use, parent.is_argument, parent.is_log
        parent.children[key] = Node(
            parent, access, key, (parent.path, key), value, original, *flags
        )
        self.nodes.append(parent.children[key])
        return parent.children[key]

    def _link_weight(self, parent: Node, key: Any, weight: Tensor) -> None:
        """As `_follow` and `_visit` would, but a model may have thousands."""
        node = Node(parent, _ITEM, key, (parent.path, key), weight, weight, parent.use)
        node.check, node.is_log = _SAME, parent.is_log and parent.use < Use.READ
        parent.children[key] = node
        self.nodes.append(node)
        self.seen.setdefault(id(weight), node)

    def _follow(self, parent: Node, access: Access, key: Any, use: Use | None = None) -> Node:
        """A child that will be visited. An item is used as its container is."""
        if key not in parent.children:
            node = self._link(parent, access, key)
            node.use = parent.use if use is None else use
            node.is_log &= node.use < Use.READ
            self._queues[node.use].append(node)
        return parent.children[key]

    def _follow_variable(self, parent: Node, access: Access, key: str, name: str) -> None:
        use = self.uses.get(name, Use.READ)
        self._follow(parent, access, key, use).is_log = use < Use.READ

    def _follow_attributes(self, parent: Node, access: Access, names: Any, every: bool) -> None:
        for name in names:
            if every or name in self.uses:
                self._follow(parent, access, name, Use.READ if every else self.uses[name])

    def _namespace(self, owner: Any, names: Any) -> Node:
        """The node for a module's globals, or for a class's attributes."""
        if id(owner) not in self._namespaces:
            node = Node(None, Access.CONSTANT, names, (id(owner),), names, names)
            node.before, node.owner = dict(names), owner
            self._namespaces[id(owner)] = node
            self.nodes.append(node)
        return self._namespaces[id(owner)]

    def _visit(self, node: Node, value: Any) -> Check:
        """Follows what the value holds, and gives the check for the value itself."""
        if value is MISSING:
            return Check.ABSENT
        if isinstance(value, np.inexact) and not isinstance(value, float):
            return Check.BITS
        if isinstance(value, (*_ATOMS, np.generic)) or _is_library_code(value):
            self._note_library_code(value)
            return Check.EQUAL
        if isinstance(value, Tensor):
            if self.seen.setdefault(id(value), node) is node and type(value) is not Tensor:
                self._visit_attributes(node, value, every=False)
            return Check.INPUT if node.is_argument else Check.SAME
        if isinstance(value, type):
            self._visit_class(value, node, is_called=True)
            return Check.SAME
        if isinstance(value, types.ModuleType):
            self._visit_module(value)
            return Check.SAME
        if not isinstance(value, tuple) and self.seen.setdefault(id(value), node) is not node:
            node.alias = self.seen[id(value)]
            return Check.ALIAS
        if _tree.is_array(value):
            return Check.SAME if _is_frozen(value) else Check.CONTENTS
        node.is_argument &= _tree.split(value) is not None
        if isinstance(value, types.FunctionType):
            self._visit_function(node, value)
        elif type(value) in _PARTS:
            for name in _PARTS[type(value)]:
                self._follow(node, Access.ATTRIBUTE, name, Use.READ)
        else:
            return self._visit_object(node, value)
        return Check.TYPE

    def _note_library_code(self, value: Any) -> None:
        self.has_hidden_state |= id(value) in _VOLATILE
        if id(value) in _REFLECTIVE:
            self.uses[ANY_ATTRIBUTE] = Use.READ

    def _visit_module(self, module: types.ModuleType) -> None:
        names = vars(module)
        named = [name for name in list(names) if name in self.uses]
        if not is_library(module.__name__):
            self._follow_attributes(self._namespace(names, names), Access.ITEM, named, False)
        for name in named:
            self._note_library_code(names.get(name))

    def _visit_class(self, kind: type, referrer: Node, is_called: bool) -> None:
        for base in kind.__mro__:
            if is_library_class(base):
                continue
            node = self._namespace(base, vars(base))
            node.check, node.is_log = Check.LENGTH, referrer.is_log
            for name, value in node.before.items():
                if name in _CONSTRUCTORS:
                    is_wanted = is_called
                elif name.startswith("__") and name.endswith("__"):
                    is_wanted = callable(value) and name not in _IDLE_METHODS
                else:
                    is_wanted = self.may_name(name)
                if is_wanted:
                    self._follow(node, Access.ITEM, name, self.uses.get(name, Use.READ))

    def _visit_function(self, node: Node, function: types.FunctionType) -> None:
        """A library's function may wrap one of the user's, so its closure is searched for those."""
        code, is_wrapper = function.__code__, is_library(function.__globals__.get("__name__"))
        self._follow(node, Access.ATTRIBUTE, "__code__", Use.READ)
        if function.__closure__:
            closure = self._link(node, Access.ATTRIBUTE, "__closure__")
            for i, name in enumerate(code.co_freevars):
                contents = fetch(function.__closure__[i], Access.ATTRIBUTE, "cell_contents")
                if callable(contents) or not is_wrapper:
                    cell = self._link(closure, Access.ITEM, i)
                    cell.before = {"cell_contents": contents}
                    self._follow_variable(cell, Access.ATTRIBUTE, "cell_contents", name)
        if is_wrapper:
            return
        names = _jit_code.names_in(code)
        _jit_code.merge(self.uses, iter(names.uses.items()))
        for name in sorted(names.globals):
            if name in function.__globals__ or not hasattr(builtins, name):
                namespace = self._namespace(function.__globals__, function.__globals__)
                self._follow_variable(namespace, Access.ITEM, name, name)
        for name in sorted(names.imports & sys.modules.keys()):
            self._visit_module(sys.modules[name])
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._follow(node, Access.ATTRIBUTE, name, Use.READ)
        self._visit_attributes(node, function, every=False)

    def _visit_attributes(self, node: Node, value: Any, every: bool) -> None:
        is_data = _tree.is_record(value) or not is_library_class(type(value))
        every |= is_data and ANY_ATTRIBUTE in self.uses
        if slots := _tree.slot_names(type(value)):
            self._follow_attributes(node, Access.ATTRIBUTE, slots, every)
            node.before = node.before or {key: child.value for key, child in node.children.items()}
        if isinstance(getattr(value, "__dict__", None), dict):
            access = Access.INSTANCE_DICT if type(value).__dictoffset__ else Access.ATTRIBUTE
            names = self._link(node, access, "__dict__")
            names.check, names.before = Check.LENGTH, dict(names.value)
            self._follow_attributes(names, Access.ITEM, names.before, every)

    def _visit_object(self, node: Node, value: Any) -> Check:
        """An object that `==` compares by identity is checked by identity, so that each of several
        layers gets a capture with its own packed weights."""
        kind: Any = type(value)
        is_foreign, has_equality = is_library_class(kind), kind.__eq__ is not object.__eq__
        is_value = has_equality and kind.__hash__ is not None
        self._visit_class(kind, node, is_called=False)
        if isinstance(value, dict | list | tuple | deque | set | frozenset | bytearray | array):
            check = self._visit_items(node, value)
            if not is_foreign:
                self._visit_attributes(node, value, every=False)
            return check
        if isinstance(value, random.Random | np.random.RandomState) or kind.__name__ == "Generator":
            self.has_hidden_state |= isinstance(value, random.SystemRandom)
            self._generators += [value] if is_foreign and not self.has_hidden_state else []
        elif isinstance(value, Iterator) and is_foreign:
            self.has_hidden_state |= not isinstance(value, io.IOBase)
        if is_foreign and is_value:
            return Check.EQUAL
        every = is_value or (is_foreign and isinstance(value, Collection))
        self._visit_attributes(node, value, every)
        if not node.children and is_foreign:  # an object of an extension, with nothing to see
            self.has_hidden_state |= kind.__hash__ is None
            return Check.SAME
        has_identity = not has_equality and not _tree.is_record(value)
        return Check.WEAKLY_SAME if has_identity and hasattr(kind, "__weakref__") else Check.TYPE

    def _visit_items(self, node: Node, value: Any) -> Check:
        """Sets, and sequences of plain numbers or text, are compared whole."""
        if isinstance(value, dict):
            node.before = dict(value)
        elif isinstance(value, list | deque):
            node.before = list(value)
        elif not isinstance(value, tuple):
            return Check.ITEMS
        if isinstance(value, list) and node.use is Use.APPEND:
            return Check.TYPE
        is_sequence = not isinstance(value, dict)
        if is_sequence and node.use is Use.READ and all(type(item) in _ATOMS for item in value):
            return Check.ITEMS
        items = value if node.before is None else node.before
        for key, item in enumerate(items) if is_sequence else items.items():
            if type(item) is Tensor and not node.is_argument and node.original is value:
                self._weights.append((node, key, item))
            else:
                self._follow(node, Access.ITEM, key)
        return Check.LENGTH if is_sequence else Check.ITEMS


def _is_library_code(value: Any) -> bool:
    """A library's function that holds nothing of the user's."""
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | type | None)
    is_plain = isinstance(value, types.FunctionType) and not value.__closure__
    return is_plain and is_library(value.__globals__.get("__name__"))


def _is_frozen(value: Any) -> bool:
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    return is_read_only and (not isinstance(value.base, np.ndarray) or _is_frozen(value.base))
