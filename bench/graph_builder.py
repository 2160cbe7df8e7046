"""Writing graph files in terms of named axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from bench.problem import Json, Pair


@dataclass(frozen=True)
class Stored:
    """An input. Axes are letters: `sizes` has them in logical order, and `order` as in memory."""

    name: str
    sizes: Mapping[str, int]
    order: str
    flipped: str = ""

    def logical(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """The stored array as the operation sees it."""
        array = np.flip(array, tuple(map(self.order.index, self.flipped)))
        return array.transpose([self.order.index(axis) for axis in self.sizes])


class Builder:
    """Each method adds nodes, and returns the name of the last."""

    def __init__(self) -> None:
        self._inputs: list[Json] = []
        self._nodes: list[Json] = []
        self._shapes: dict[str, list[int]] = {}

    def input(self, name: str, shape: list[int], **contents: list[float]) -> str:
        self._shapes[name] = shape
        contents = contents or {"uniform": [-1, 1]}
        self._inputs.append({"name": name, "dtype": "float32", "shape": shape, **contents})
        return name

    def node(self, op: str, *sources: str, shape: list[int] | None = None, **fields: Any) -> str:
        name = f"t{len(self._nodes)}"
        shape = self._shapes[name] = self._shapes[sources[0]] if shape is None else shape
        self._nodes.append({"name": name, "op": op, "src": list(sources), "shape": shape, **fields})
        return name

    def operand(
        self,
        stored: Stored,
        loops: Mapping[str, int],
        index: Mapping[str, Mapping[str, int]] | None = None,
        padding: Mapping[str, Pair] | None = None,
    ) -> str:
        """A new input, seen over `loops`.

        Each of its axes follows the loop of the same letter, unless `index` gives it as a weighted
        sum of loops. That index counts within any `padding`.
        """
        widths = [list((padding or {}).get(axis, (0, 0))) for axis in stored.order]
        shape = [stored.sizes[axis] for axis in stored.order]
        source = self.input(stored.name, shape)
        if any(map(any, widths)):
            for axis in stored.flipped:
                widths[stored.order.index(axis)].reverse()
            shape = [size + sum(width) for size, width in zip(shape, widths, strict=True)]
            source = self.node("pad", source, shape=shape, widths=widths)
        strides, offset = dict.fromkeys(loops, 0), 0
        for position, axis in enumerate(stored.order):
            step = prod(shape[position + 1 :])
            if axis in stored.flipped:
                offset, step = offset + step * (shape[position] - 1), -step
            for loop, weight in (index or {}).get(axis, {axis: 1}).items():
                strides[loop] += weight * step
        sizes = list(loops.values())
        return self.node("view", source, shape=sizes, strides=[*strides.values()], offset=offset)

    def sum(self, source: str, axes: Sequence[int]) -> str:
        shape = [size for axis, size in enumerate(self._shapes[source]) if axis not in axes]
        return self.node("sum", source, shape=shape, axes=sorted(axes), keepdims=False)

    def elu(self, source: str) -> str:
        one, strides = self.input("one", [1], values=[1.0]), [0] * len(self._shapes[source])
        ones = self.node("view", one, shape=self._shapes[source], strides=strides, offset=0)
        below = self.node("relu", self.node("sub", ones, self.node("exp", source)))
        return self.node("sub", self.node("relu", source), below)

    def graph(self, name: str, about: str) -> Json:
        """The file's contents, with the last node as the output."""
        parts = {"inputs": self._inputs, "nodes": self._nodes, "output": self._nodes[-1]["name"]}
        return {"format": 1, "name": name, "about": about, **parts}
