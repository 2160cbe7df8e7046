"""Flattening nested tuples, lists, dicts and dataclasses to their tensors, and rebuilding them."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from kiln._errors import LimitError

_MAX_NESTING = 64

# A function that makes a container from a list of children, and the children that it has now.
Parts: TypeAlias = tuple[Callable[[list[Any]], Any], Iterable[Any]]
Splitter: TypeAlias = Callable[[Any], Parts | None]
# A nest without its leaves: None for a leaf, or else a rebuilding function and the children.
Structure: TypeAlias = "tuple[Callable[[list[Any]], Any], list[Structure]] | None"


def is_array(value: Any) -> bool:
    """Whether it is a tensor of Kiln or of another library. NumPy's scalars are numbers."""
    kind = type(value)
    is_tensor = hasattr(kind, "__dlpack__") or hasattr(kind, "__array__")
    return is_tensor and not isinstance(value, np.generic)


def is_record(value: Any) -> bool:
    kind = type(value)
    is_gradient = hasattr(kind, "_is_value") and value._is_value  # of a module
    return is_gradient or hasattr(kind, "__dataclass_fields__") or kind is SimpleNamespace


def _instance(kind: type, names: tuple[str, ...], children: list[Any]) -> Any:
    instance = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def attribute_names(value: Any) -> list[str]:
    """From both its __dict__ and its slots."""
    slots = [name for name in slot_names(type(value)) if hasattr(value, name)]
    return [*getattr(value, "__dict__", ()), *slots]


def split_instance(value: Any) -> Parts:
    names = attribute_names(value)
    rebuild = functools.partial(_instance, type(value), tuple(names))
    return rebuild, [getattr(value, name) for name in names]


def slot_names(kind: type) -> list[str]:
    slotted = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (item for base in slotted for item in vars(base).items())
    return [name for name, member in members if type(member).__name__ == "member_descriptor"]


def split(value: Any) -> Parts | None:
    """The parts of a container, or None for anything else."""
    kind: Any = type(value)
    if kind in (tuple, list):
        return kind, value
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make, value
    if kind is deque:
        return functools.partial(deque, maxlen=value.maxlen), value
    if kind in (dict, OrderedDict, defaultdict):
        make = functools.partial(kind, value.default_factory) if kind is defaultdict else kind
        keys = tuple(value)
        return lambda children: make(zip(keys, children, strict=True)), value.values()
    return split_instance(value) if is_record(value) else None


def flatten(
    nest: Any, is_leaf: Callable[[Any], bool] = is_array, split: Splitter = split
) -> tuple[list[Any], Structure]:
    """The leaves in order, and the rest. What is neither a leaf nor a container is a constant."""
    leaves: list[Any] = []
    return leaves, _flatten(nest, leaves, is_leaf, split, 0)


def _flatten(
    value: Any, leaves: list[Any], is_leaf: Callable[[Any], bool], split: Splitter, depth: int
) -> Structure:
    if is_leaf(value):
        leaves.append(value)
        return None
    if depth > _MAX_NESTING:
        raise LimitError(f"lists, tuples and dicts nest deeper than {_MAX_NESTING}")
    rebuild, children = split(value) or (lambda _: value, ())
    return rebuild, [_flatten(child, leaves, is_leaf, split, depth + 1) for child in children]


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    """A new nest, with its leaves taken from `leaves`."""
    if structure is None:
        return next(leaves)
    rebuild, children = structure
    return rebuild([next(leaves) if c is None else unflatten(c, leaves) for c in children])


def replace_arrays(nest: Any, arrays: Iterator[Any]) -> Any:
    """The nest with other arrays. A container is copied only if something in it changes."""
    if is_array(nest):
        return next(arrays)
    rebuild, children = split(nest) or (list, ())
    replaced = [replace_arrays(child, arrays) for child in children]
    return nest if all(map(operator.is_, replaced, children)) else rebuild(replaced)
