"""`jit`: sorting a call's arguments into tensors and a signature, for the captures of the C API."""

from __future__ import annotations

import functools
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from kiln import _core
from kiln._errors import DTypeError, LimitError
from kiln._tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MAX_CAPTURES = 256
_MAX_NESTING = 64
_ONLY_TENSORS = {Tensor}

# A nest of values with its tensors taken out. None stands for a tensor; any other node is
# (rebuild, detail, children), and two nests are alike if their outlines are equal.
Outline: TypeAlias = "tuple[Callable[..., Any], Any, tuple[Outline, ...]] | None"


def _constant(detail: Any, _: list[Any]) -> Any:
    return detail[0]


def _float(detail: Any, _: list[Any]) -> Any:
    """Floats are kept as text, since 0.0 == -0.0 and NaN equals nothing."""
    kind, text = detail
    return kind(float.fromhex(text))


def _sequence(kind: Any, children: list[Any]) -> Any:
    return kind._make(children) if hasattr(kind, "_make") else kind(children)


def _mapping(detail: Any, children: list[Any]) -> Any:
    kind, keys = detail
    return kind(zip(keys, children, strict=True))


def _dataclass(detail: Any, children: list[Any]) -> Any:
    kind, names = detail
    instance = object.__new__(kind)
    for name, child in zip(names, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def _outline(value: Any, tensors: list[Any], depth: int = 0) -> Outline:
    """Appends the nest's tensors and arrays to `tensors`."""
    if isinstance(value, Tensor | np.ndarray):
        tensors.append(value)
        return None
    if depth > _MAX_NESTING:
        raise LimitError(f"jit: lists, tuples and dicts nest deeper than {_MAX_NESTING}")
    kind = type(value)
    if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return _sequence, kind, tuple([_outline(item, tensors, depth + 1) for item in value])
    if kind in (dict, OrderedDict):
        children = tuple([_outline(item, tensors, depth + 1) for item in value.values()])
        return _mapping, (kind, tuple(value)), children
    if hasattr(kind, "__dataclass_fields__"):
        names = tuple(name for name in kind.__dataclass_fields__ if hasattr(value, name))
        children = tuple([_outline(getattr(value, name), tensors, depth + 1) for name in names])
        return _dataclass, (kind, names), children
    if isinstance(value, float | np.floating):
        return _float, (kind, float(value).hex()), ()
    return _constant, (value, kind), ()  # with the type, since 1 == True


def _fill(outline: Outline, tensors: Iterator[Tensor]) -> Any:
    if outline is None:
        return next(tensors)
    rebuild, detail, children = outline
    return rebuild(detail, [_fill(child, tensors) for child in children])


class _Capture(NamedTuple):
    handle: object
    result: Outline


class _Jit:
    """A function with its captures. As a method, it has separate ones for each instance."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._captures: dict[Hashable, tuple[_Capture, ...]] = {}
        self._instance_captures: dict[int, dict[Hashable, tuple[_Capture, ...]]] = {}
        self._kept_alive: list[object] = []

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        # The commonest call, from tensors to a tensor, costs less than a small kernel this way.
        if not options and (alike := self._captures.get(len(arguments))):
            handle, result = alike[0]
            if result is None and (outputs := _core.replay_plain(handle, arguments)):
                return outputs[0]
        return _run(self._function, self._captures, arguments, options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        key = id(instance)
        if key not in self._instance_captures:
            self._instance_captures[key] = {}
            try:
                weakref.finalize(instance, self._instance_captures.pop, key, None)
            except TypeError:  # its end cannot be seen, so its id must never be used again
                self._kept_alive.append(instance)
        method, captures = types.MethodType(self._function, instance), self._instance_captures[key]
        return lambda *arguments, **options: _run(method, captures, arguments, options)

    def __repr__(self) -> str:
        return f"kiln.jit({self._function!r})"


def _capture(function: Callable[..., Any], signature: Outline, inputs: tuple[Any, ...]) -> _Capture:
    result: Outline = None

    def trace(*placeholders: Tensor) -> tuple[Any, ...]:
        nonlocal result
        arguments, options = _fill(signature, iter(placeholders))
        outputs: list[Any] = []
        result = _outline(function(*arguments, **options), outputs)
        return tuple(outputs)

    handle = _core.capture(trace, inputs)
    return _Capture(handle, result)


def flattened(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Callable[..., tuple[Any, ...]], tuple[Any, ...]]:
    """The function as one from tensors to tensors, and the tensors among these arguments."""
    inputs: list[Any] = []
    signature = _outline(arguments, inputs)

    def trace(*placeholders: Tensor) -> tuple[Any, ...]:
        outputs: list[Any] = []
        _outline(function(*_fill(signature, iter(placeholders))), outputs)
        return tuple(outputs)

    return trace, _core.tensors(tuple(inputs))


def _run(
    function: Callable[..., Any],
    captures: dict[Hashable, tuple[_Capture, ...]],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    if _core.capturing():
        return function(*arguments, **options)
    key: Hashable
    if not options and _ONLY_TENSORS.issuperset(map(type, arguments)):
        inputs, key = arguments, len(arguments)
    else:
        found: list[Any] = []
        key = _outline((arguments, options), found)
        inputs = _core.tensors(tuple(found))
    try:
        alike = captures.get(key, ())
    except TypeError as problem:
        raise DTypeError(f"jit: an argument is neither a tensor nor hashable: {problem}") from None
    for capture in alike:
        if (outputs := _core.replay(capture.handle, inputs)) is not None:
            break
    else:
        capture = _capture(function, _outline((arguments, options), []), inputs)
        _remember(captures, key, capture)
        outputs = _core.replay(capture.handle, inputs)
        assert outputs is not None
    return outputs[0] if capture.result is None else _fill(capture.result, iter(outputs))


def _remember(captures: dict[Hashable, tuple[_Capture, ...]], key: Hashable, new: _Capture) -> None:
    """Adds a capture, and forgets the oldest if there are too many."""
    captures[key] = (new, *captures.pop(key, ()))[:_MAX_CAPTURES]
    if sum(map(len, list(captures.values()))) > _MAX_CAPTURES:
        oldest, *_ = captures  # in one step, since other threads may be adding
        captures.pop(oldest, None)


def jit(function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """Captures the function's kernels once per signature, then replays them without running it.

    The signature is the shape, type and device of each tensor argument, and the value of every
    other. Arguments and results may nest in tuples, lists, dicts and dataclasses. A replay reads
    the present values of the arguments and of any other tensor that the function used, repeats
    its writes to them, draws new random numbers, and returns new tensors.

    During the capture the arguments have no values, so the function cannot branch on them.
    """
    if not callable(function):
        raise DTypeError(f"jit: expected a function, not {type(function).__name__}")
    return _Jit(function)
