"""What the ops of TensorFlow and PyTorch share: their outputs, and how a gradient is matched up."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from kiln import _arguments
from kiln._errors import ArgumentError, DTypeError, UnavailableError
from kiln._export import grid_text
from kiln._kernel import Define, Kernel
from kiln._typing import Shape

Source: TypeAlias = str | Kernel
Defines: TypeAlias = Mapping[str, Define] | None

_PREFIX = "grad_"


def framework(name: str) -> Any:
    try:
        return sys.modules.get(name) or importlib.import_module(name)
    except ImportError as problem:
        raise UnavailableError(f"kiln.{name} needs the package {name}: {problem}") from None


class Definition:
    """A kernel with its grid, and the positions of the pointers that its op returns."""

    def __init__(
        self, source: Source, outputs: Iterable[int] | None, grid: str | Shape, defines: Defines
    ) -> None:
        self.kernel = source if isinstance(source, Kernel) else Kernel(source, defines)
        self.name, self.parameters = self.kernel.name, self.kernel.parameters
        self.grid = grid_text(grid)
        self.written = [i for i, parameter in enumerate(self.parameters) if parameter.is_written]
        self.outputs = _arguments.integers("op", self.written if outputs is None else outputs)
        pointers = [i for i, parameter in enumerate(self.parameters) if parameter.is_pointer]
        if not self.outputs or not set(self.outputs) <= set(pointers):
            raise ArgumentError(
                f"{self.name}: the outputs must be among its pointers, {pointers}, "
                f"not {list(self.outputs)}"
            )
        if len(set(self.outputs)) < len(self.outputs):
            raise ArgumentError(f"{self.name}: an output is repeated in {list(self.outputs)}")

    def check_count(self, arguments: Sequence[Any]) -> None:
        wanted, given = len(self.parameters), len(arguments)
        if given != wanted:
            raise DTypeError(f"{self.name} takes {wanted} arguments, but was given {given}")

    def misfit(self, position: int, found: object) -> DTypeError:
        name, dtype, is_pointer, _ = self.parameters[position]
        wanted = f"a tensor of {dtype}" if is_pointer else f"one {dtype}"
        return DTypeError(f"{self.name}: {name} takes {wanted}, not {found}")


class Gradient(Definition):
    """A second kernel, whose parameters are matched with the first one's by name."""

    def __init__(
        self, forward: Definition, source: Source, grid: str | Shape | None, defines: Defines
    ) -> None:
        super().__init__(source, None, forward.grid if grid is None else grid, defines)
        known = {parameter.name: i for i, parameter in enumerate(forward.parameters)}
        self._forward = forward
        self._sources: list[tuple[int, bool]] = []  # a position, and whether it is its gradient
        for name, dtype, is_pointer, is_written in self.parameters:
            position = known.get(name, known.get(name.removeprefix(_PREFIX)))
            if position is None or forward.parameters[position][1:3] != (dtype, is_pointer):
                raise ArgumentError(
                    f"{self.name}: {name} must have the name and type of a parameter of "
                    f"{forward.name}, or that with {_PREFIX} before it"
                )
            if is_written != (name not in known) and (is_written or not is_pointer):
                raise ArgumentError(
                    f"{self.name}: a gradient stores only to {_PREFIX} pointers, not {name}"
                )
            self._sources.append((position, name not in known))
        self.saved = [position for position, is_gradient in self._sources if not is_gradient]

    def apply(
        self,
        run: Callable[..., Sequence[Any]],
        values: Mapping[int, Any],
        incoming: Sequence[Any],
        zeros: Callable[[int], Any],
    ) -> list[Any]:
        """A gradient or None for each argument, given the `saved` values and the outputs' own."""
        given = dict(zip(self._forward.outputs, incoming, strict=True))
        arguments = [
            values[i] if not is_gradient else given[i] if i in given else zeros(i)
            for i, is_gradient in self._sources
        ]
        gradients: list[Any] = [None] * len(self._forward.parameters)
        for own, result in zip(self.outputs, run(*arguments), strict=True):
            gradients[self._sources[own][0]] = result
        return gradients


def one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
