"""Capturing a Python function, with the state that it reads and changes.

extension/jit.c replays a capture whose guard the call passes. This module makes one otherwise.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from kiln import _core, _jit_effects, _jit_guard
from kiln._errors import UnavailableError
from kiln._jit_effects import Effect, Plan
from kiln._jit_guard import Guard
from kiln._jit_state import Check, Node, State
from kiln._tensor import Tensor

_MANY_CAPTURES = 32


class _Payload(NamedTuple):
    """What the cache keeps with a capture. extension/jit.c reads it by position."""

    guard: Guard
    finish: Callable[[tuple[Any, ...]], Any] | None  # None if the result is the only output
    needed: tuple[int, ...]  # the rows of the guard whose values `finish` takes


class _Trace:
    """One run of the function's own code, on placeholders."""

    def __init__(self, state: State, varying: set[Hashable], passed: list[Guard]) -> None:
        self._state, self._varying, self._passed = state, varying, passed
        self.direct = [node for node in state.nodes if node.check is Check.INPUT and node.is_direct]

    def __call__(self, *placeholders: Tensor) -> tuple[Any, ...]:
        """Gives the outputs, the inputs, and the payload."""
        state = self._state
        tensors = {node: node.value for node in state.nodes if isinstance(node.value, Tensor)}
        for node, placeholder in zip(self.direct, placeholders, strict=True):
            tensors[node] = placeholder
            placeholder._is_loop_row = node.value._is_loop_row
            state.seen[id(placeholder)] = node
        try:
            result = self._call(tensors)
        finally:
            effects = _jit_effects.undo(state)

        varying = _jit_effects.overwritten(state, effects)
        _jit_guard.loosen(state, varying.union(n for n in state.nodes if n.path in self._varying))
        inputs = [node for node in state.nodes if node.check is Check.INPUT]
        for node in inputs:
            node.expected = tensors[node]._is_written
            if node.expected and node.original is not node.value:
                effects.append(Effect(_jit_effects.write_back, node, None, tensors[node]))
        guard = _jit_guard.make_guard(state, bool(effects))
        self.guard = next(filter(guard.is_like, self._passed), guard)
        self.plan = Plan(state, result, effects)
        outputs, self.plan.outputs = self.plan.outputs, ()
        row = {node: i for i, node in enumerate(state.nodes)}
        self.leaves = tuple(node.original for node in self.plan.needed)
        needed, self.plan.needed = tuple(row[node] for node in self.plan.needed), []
        finish = None if isinstance(result, Tensor) and not effects else self.plan.finish
        return outputs, tuple(node.value for node in inputs), _Payload(self.guard, finish, needed)

    def _call(self, tensors: dict[Node, Tensor]) -> Any:
        arguments, options, function = self._state.nodes[:3]
        given = [dict(enumerate(arguments.value)), dict(options.value)]
        for node in self.direct:
            given[node.parent is options][node.key] = tensors[node]
        return function.value(*given[0].values(), **given[1])


class Captures(_core.Captures):
    """The captures of one function. `guards` has their guards, the most recently used first."""

    def __init__(self) -> None:
        self._varying: set[Hashable] = set()  # the paths at which a weight or object was replaced
        self._misses = 0

    def capture(self, *roots: Any) -> Any:
        """Makes a call that no capture fits. It is given the arguments, options and function."""
        with contextlib.closing(State(*roots)) as state:
            return self._capture(state, roots)

    def _capture(self, state: State, roots: tuple[Any, ...]) -> Any:
        _jit_guard.take_snapshots(state, self.guards)
        passed = [guard for guard in self.guards if _core.first_mismatch(guard, roots) < 0]
        if self.guards and not passed:
            self._note_miss(
                roots[2], self.guards[0].name_of(_core.first_mismatch(self.guards[0], roots))
            )
        self._drop_stale_captures(state)
        trace = _Trace(state, self._varying, passed)
        try:
            outputs = _core.capture(self, trace, tuple(node.value for node in trace.direct))
        except UnavailableError:
            if not hasattr(trace, "plan"):
                raise
            arguments, options, function = roots  # its kernels alias through shared memory
            return function(*arguments, **options)
        finally:
            self._keep_if_repeatable(trace, state, roots)
        return trace.plan.finish(outputs + trace.leaves)

    def _drop_stale_captures(self, state: State) -> None:
        """They would keep replaced weights and copies of old arrays in memory."""
        for guard in self.guards:
            if replaced := _jit_guard.replaced_paths(guard, state):
                self._varying |= replaced
                _core.forget_captures(self, guard)

    def _keep_if_repeatable(self, trace: _Trace, state: State, roots: tuple[Any, ...]) -> None:
        """A function that drew NumPy's random numbers, or changed what `undo` cannot put back, such
        as an array or a set, has to run again at the next call."""
        if hasattr(trace, "plan"):
            is_undone = _core.first_mismatch(trace.guard, roots) < 0
            if state.is_volatile() or not (is_undone and trace.plan.is_repeatable):
                _core.forget_captures(self, trace.guard)
                self._note_miss(roots[2], "an array, iterator, clock or random generator")
        guards = (payload.guard for payload in _core.payloads(self))
        self.guards = tuple({id(guard): guard for guard in guards}.values())

    def _note_miss(self, function: Any, cause: str) -> None:
        self._misses += 1
        if self._misses == _MANY_CAPTURES:
            name = getattr(function, "__qualname__", "the function")
            warnings.warn(
                f"jit: {name} has been captured {_MANY_CAPTURES} times, most recently because"
                f" {cause} changed. To replay it instead, keep what changes in a tensor",
                RuntimeWarning,
                stacklevel=5,
            )
