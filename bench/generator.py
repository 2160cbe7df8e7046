"""Draws convolutions and reductions from a seed, and writes them as graph files."""

import argparse
import json
import random
from collections.abc import Callable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import TypeVar

from bench.graph_builder import Builder, Stored
from bench.problem import Arrays, Convolution, Linear, Pair, Problem, Sum

Item = TypeVar("Item")

# The least and most terms that a graph sums: one to be timed, and one to be checked in full.
_TIMED_TERMS, _SMALL_TERMS = (2e6, 1e9), (2e3, 3e5)
_MOST_ELEMENTS = 2e7


class _Dice(random.Random):
    small = False

    def size(self, *usual: int) -> int:
        """One of the usual sizes, or sometimes an awkward one near it."""
        size = self.choice(usual)
        if self.small and size > 4:
            return self.randint(3, 2 * round(size**0.5))
        return size + self.choice((-3, -1, 1, 5)) if size > 8 and self.random() < 0.25 else size

    def mostly(self, usual: Item, *others: Item) -> Item:
        return usual if self.random() < 0.6 else self.choice(others)

    def shuffled(self, letters: str) -> str:
        return "".join(self.sample(letters, len(letters)))


def _operands(*inputs: Stored) -> Callable[[Arrays], Arrays]:
    return lambda arrays: {stored.name: stored.logical(arrays[stored.name]) for stored in inputs}


def _describe(stored: Stored) -> str:
    sizes = "x".join(str(stored.sizes[axis]) for axis in stored.order)
    flipped = f" flipped in {stored.flipped}" if stored.flipped else ""
    return f"{stored.name} {stored.order} {sizes}{flipped}"


def _contract(
    builder: Builder, factors: Sequence[str], loops: Mapping[str, int], summed: str
) -> str:
    terms = builder.node("mul", *factors) if len(factors) > 1 else factors[0]
    return builder.sum(terms, [list(loops).index(loop) for loop in summed])


def _finish(
    dice: _Dice, builder: Builder, y: str, kept: Mapping[str, int], channel: Mapping[str, int]
) -> str:
    """Adds any bias and activation, and returns the name of the latter."""
    epilogue = dice.choice(("none", "bias", "relu", "elu"))
    if epilogue == "none":
        return epilogue
    bias = Stored("bias", {"o": prod(kept[loop] for loop in channel)}, "o")
    y = builder.node("add", y, builder.operand(bias, kept, {"o": channel}))
    if epilogue == "relu":
        builder.node("relu", y)
    elif epilogue == "elu":
        builder.elu(y)
    return "none" if epilogue == "bias" else epilogue


def _geometry(dice: _Dice, groups: int) -> Convolution:
    window = dice.mostly((3, 3), (1, 1), (5, 5), (7, 7), (1, 7), (3, 1), (2, 2))
    stride = dice.mostly((1, 1), (2, 2), (2, 2), (1, 2))
    dilation = dice.mostly((1, 1), (2, 2), (3, 1))
    padding = dice.mostly("same", "none", "after")

    def widths(axis: int) -> Pair:
        reach = 0 if padding == "none" else (window[axis] - 1) * dilation[axis]
        return (0, reach // 2) if padding == "after" else (reach // 2, reach - reach // 2)

    return Convolution(window, stride, (widths(0), widths(1)), dilation, groups)


def _convolution(dice: _Dice, name: str, groups: int, inputs: int, outputs: int) -> Problem | None:
    """Loops: n image, g group, o and i channels within it, y and x outputs, r and s the window."""
    gradient, operation = name.startswith("gradient"), _geometry(dice, groups)
    batch, height = dice.size(*(8, 32) if gradient else (1, 1, 4, 16)), dice.size(14, 28, 56, 112)
    image = height, dice.mostly(height, 2 * height, height + 3)
    rows, columns = (
        (size + sum(operation.padding[axis]) - (operation.window[axis] - 1) * step - 1)
        // operation.stride[axis]
        + 1
        for axis, (size, step) in enumerate(zip(image, operation.dilation, strict=True))
    )
    if min(rows, columns) < 1:
        return None
    sizes = dict(zip("rs", operation.window, strict=True))
    sizes |= {"n": batch, "g": groups, "o": outputs, "i": inputs, "y": rows, "x": columns}
    channels_last = dice.random() < 0.5
    kept = "goirs" if gradient else "nyxgo" if channels_last else "ngoyx"
    loops = {loop: sizes[loop] for loop in kept + ("nyx" if gradient else "irs")}

    x_sizes = {"n": batch, "c": groups * inputs, "h": image[0], "w": image[1]}
    x_order = dice.mostly(*["nhwc" if channels_last else "nchw"] * 3, "cnhw", "ncwh")
    x = Stored("x", x_sizes, x_order, dice.mostly("", "", "", "w"))
    if gradient:
        dy_sizes = {"n": batch, "o": groups * outputs, "y": rows, "x": columns}
        other = Stored("dy", dy_sizes, "nyxo" if channels_last else dice.mostly("noyx", "onyx"))
    else:
        w_sizes = {"o": groups * outputs, "i": inputs, "r": sizes["r"], "s": sizes["s"]}
        w_order = dice.choice(("oirs", "orsi", "rsio", "iors"))
        other = Stored("w", w_sizes, w_order, dice.mostly("", "rs"))

    builder, channel = Builder(), {"g": outputs, "o": 1}
    index = {
        "c": {"g": inputs, "i": 1},
        "h": {"y": operation.stride[0], "r": operation.dilation[0]},
        "w": {"x": operation.stride[1], "s": operation.dilation[1]},
    }
    padding = dict(zip("hw", operation.padding, strict=True))
    factors = (
        builder.operand(x, loops, index, padding),
        builder.operand(other, loops, {"o": channel}),
    )
    y = _contract(builder, factors, loops, "nyx" if gradient else "irs")
    kept_loops = {loop: sizes[loop] for loop in kept}
    epilogue = "none" if gradient else _finish(dice, builder, y, kept_loops, channel)
    about = f"{_describe(x)}, {_describe(other)}, {_describe_geometry(operation)}"
    order = (0, 2, 3, 1) if kept == "nyxgo" else None
    return Problem(builder.graph(name, about), operation, _operands(x, other), epilogue, order)


def _describe_geometry(operation: Convolution) -> str:
    pairs = {"window": operation.window, "stride": operation.stride, "dilation": operation.dilation}
    parts = [f"{name} {a}x{b}" for name, (a, b) in pairs.items() if name == "window" or a * b > 1]
    return ", ".join([*parts, f"groups {operation.groups}"])


def _dense(dice: _Dice, name: str) -> Problem | None:
    inputs, outputs = dice.size(3, 16, 32, 64, 128, 256), dice.size(16, 32, 64, 96, 128, 256)
    return _convolution(dice, name, 1, inputs, outputs)


def _grouped(dice: _Dice, name: str) -> Problem | None:
    return _convolution(
        dice, name, dice.size(2, 4, 8, 32), dice.size(4, 8, 32), dice.size(4, 8, 32)
    )


def _depthwise(dice: _Dice, name: str) -> Problem | None:
    return _convolution(dice, name, dice.size(32, 96, 144, 384), 1, dice.mostly(1, 1, 2))


def _gradient(dice: _Dice, name: str) -> Problem | None:
    return dice.mostly(_dense, _dense, _grouped, _depthwise)(dice, name)


def _linear(dice: _Dice, name: str) -> Problem:
    """A product that is not a big matmul: by a vector, narrow, or with few outputs and a long K."""
    wide, narrow = dice.size(512, 1000, 4096), dice.size(4, 10, 24, 48)
    depth, long = dice.size(64, 256, 768, 2048), dice.size(20_000, 100_000)
    m, n, k = dice.choice(
        [(1, wide, depth), (narrow, wide, depth), (wide, narrow, depth), (narrow, narrow, long)]
    )
    x = Stored("x", {"m": m, "k": k}, dice.mostly("mk", "km"))
    w = Stored("w", {"n": n, "k": k}, dice.shuffled("nk"), dice.mostly("", "", "k", "n"))
    builder, loops = Builder(), {"m": m, "n": n, "k": k}
    y = _contract(builder, [builder.operand(stored, loops) for stored in (x, w)], loops, "k")
    epilogue = _finish(dice, builder, y, {"m": m, "n": n}, {"n": 1})
    graph = builder.graph(name, f"{_describe(x)}, {_describe(w)}")
    return Problem(graph, Linear(), _operands(x, w), epilogue)


def _reduction(dice: _Dice, name: str) -> Problem:
    """A sum of one operand, or of the product of two, over any of their axes."""
    letters = "abcd"[: dice.randint(2, 4)]
    loops = {axis: dice.size(3, 8, 32, 56, 256, 1024, 4096) for axis in letters}
    summed = "".join(sorted(dice.sample(letters, dice.randint(1, len(letters) - 1))))
    order = dice.mostly(letters, dice.shuffled(letters))
    inputs = [
        Stored(operand, loops, order, dice.mostly("", "", dice.choice(letters)))
        for operand in dice.mostly("x", "xw")
    ]
    builder = Builder()
    _contract(builder, [builder.operand(stored, loops) for stored in inputs], loops, summed)
    graph = builder.graph(name, f"{', '.join(map(_describe, inputs))}, summed over {summed}")
    return Problem(graph, Sum(tuple(map(letters.index, summed))), _operands(*inputs))


_FAMILIES: dict[str, Callable[[_Dice, str], Problem | None]] = {
    "conv": _dense,
    "grouped": _grouped,
    "depthwise": _depthwise,
    "gradient": _gradient,
    "linear": _linear,
    "reduction": _reduction,
}


def draw(seed: int, position: int, small: bool = False) -> Problem:
    family = list(_FAMILIES)[position % len(_FAMILIES)]
    dice = _Dice(f"{seed} {position}")
    dice.small = small
    least, most = _SMALL_TERMS if small else _TIMED_TERMS
    while True:
        if problem := _FAMILIES[family](dice, f"{family}_{position}"):
            terms = max(prod(node["shape"]) for node in problem.graph["nodes"])
            if least <= terms <= most and problem.work()[1] <= _MOST_ELEMENTS:
                return problem


def problems(seed: int, count: int, small: bool = False) -> list[Problem]:
    """The families take turns, and a graph does not depend on `count`."""
    return [draw(seed, position, small) for position in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.generator", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=18)
    parser.add_argument("--small", action="store_true", help="sizes for checking, not for timing")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for problem in problems(arguments.seed, arguments.count, arguments.small):
        path = arguments.folder / f"{problem.name}.json"
        path.write_text(json.dumps(problem.graph, indent=1) + "\n")
        print(f"{path}: {problem.graph['about']}")


if __name__ == "__main__":
    main()
