"""A graph, with what it computes in the ordinary terms that a peer understands."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

Json: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Convolution:
    """Of `x` (NCHW) and `w` (OIHW), with any `bias`. With `dy` for either: that one's gradient."""

    window: Pair = (3, 3)
    stride: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((1, 1), (1, 1))  # before and after, for rows and for columns
    dilation: Pair = (1, 1)
    groups: int = 1
    image: Pair = (0, 0)  # the size of `x`, where that is not given


@dataclass(frozen=True)
class Linear:
    """`x @ w.T`, with any `bias`."""


@dataclass(frozen=True)
class Sum:
    """Of `x`, or of `x * w`, over these axes."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Formula:
    """Any other function of the operands, which are PyTorch's tensors."""

    function: Callable[[dict[str, Any]], Any]


@dataclass(frozen=True)
class Problem:
    graph: Json
    operation: Convolution | Linear | Sum | Formula
    operands: Callable[[Arrays], Arrays]
    """Those of the graph's inputs that the operation sees in another arrangement."""
    epilogue: str = "none"
    output_order: tuple[int, ...] | None = None
    """The operation's axes in the order that the graph's output has them."""

    @property
    def name(self) -> str:
        return str(self.graph["name"])

    def work(self) -> tuple[int, int]:
        """One operation per elementwise result and summed term; and elements read and written."""
        inputs, nodes = self.graph["inputs"], self.graph["nodes"]
        sizes = {node["name"]: prod(node["shape"]) for node in inputs + nodes}
        flops = sum(
            sizes[node["src"][0]] for node in nodes if node["op"] not in ("view", "pad", "reshape")
        )
        return flops, sum(sizes[node["name"]] for node in inputs) + sizes[self.graph["output"]]
