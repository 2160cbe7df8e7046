"""How costs grow: scheduling with the graph, concat with its parts, and jit with new lengths."""

import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kiln
from bench import fresh
from bench.report import Table
from bench.session import Case, Row, Session, WrongResult

_SIZES = 1_000, 10_000, 100_000
_NODE_COLUMNS = {f"{what} at {size}": ".2f" for what in ("us", "kB") for size in _SIZES}
_PARTS = 10_000, 40_000
_CONCAT_COLUMNS = {f"ms for {count}": ".1f" for count in _PARTS} | {
    "growth": ".2f",
    "if linear": "d",
}
_LENGTH_COLUMNS = {
    "compiles": "d",
    "limit": "d",
    "memory grown": ".1%",
    "its limit": ".0%",
    "ms each": ".1f",
}


def _chain(x: kiln.Tensor, others: list[kiln.Tensor]) -> kiln.Tensor:
    for _ in range(len(others) // 2):
        x = kiln.tanh(x) + x
    return x


def _many_buffers(x: kiln.Tensor, others: list[kiln.Tensor]) -> kiln.Tensor:
    return sum(others[: len(others) // 2], x)


def _layers(x: kiln.Tensor, others: list[kiln.Tensor]) -> kiln.Tensor:
    for weights in others[: len(others) // 8]:
        x = kiln.relu(x @ weights)
    return x


_GRAPHS: dict[str, Callable[[kiln.Tensor, list[kiln.Tensor]], kiln.Tensor]] = {
    "chain": _chain,
    "many buffers": _many_buffers,
    "layers": _layers,
}


def _cost_of_a_node(name: str, manner: str, nodes: int) -> tuple[float, float]:
    x, *others = (kiln.Tensor([[0.1] * 8] * 8, "float32", "cpu") for _ in range(nodes + 1))

    def evaluate(weights: list[kiln.Tensor]) -> None:
        def function(x: kiln.Tensor) -> kiln.Tensor:
            return _GRAPHS[name](x, weights)

        (kiln.jit(function) if manner == "jit" else function)(x).realize()

    evaluate(others[:400])
    before, start = fresh.kilobytes("VmHWM"), time.thread_time()
    evaluate(others)
    grown = fresh.kilobytes("VmHWM") - before
    return (time.thread_time() - start) / nodes * 1e6, grown / nodes


def _scheduling(session: Session, name: str, manner: str) -> Row:
    costs = [fresh.call(_cost_of_a_node, name, manner, nodes) for nodes in _SIZES]
    return dict(zip(_NODE_COLUMNS, sum(zip(*costs, strict=True), ()), strict=True))


def _concat_seconds(device: str, count: int, width: int) -> float:
    """The least of three. The count differs a little each time, so no schedule is found again."""
    values, times = np.random.default_rng(0).random((count + 2, width), np.float32), []
    parts = [kiln.Tensor(row, device=device) for row in values]
    for total in range(count, count + 3):
        start = time.perf_counter()
        whole = kiln.concat(parts[:total]).numpy()
        times.append(time.perf_counter() - start)
        if not np.array_equal(whole, values[:total].ravel()):
            raise WrongResult("the result differs from NumPy's")
    return min(times)


def _concat(session: Session, width: int) -> Row:
    few, many = (_concat_seconds(session.device, count, width) * 1e3 for count in _PARTS)
    return dict(zip(_CONCAT_COLUMNS, (few, many, many / few, _PARTS[1] // _PARTS[0]), strict=True))


def _cost_of_new_lengths(device: str, name: str) -> Row:
    """Of 30, after two. The memory is the process's on the host."""
    width, heads = 512, 8
    mixing, up = (kiln.randn(width, n * width, device=device) / width**0.5 for n in (3, 4))
    down = kiln.randn(4 * width, width, device=device) / width**0.5
    kiln.realize(mixing, up, down)

    def perceptron(x: kiln.Tensor) -> kiln.Tensor:
        return kiln.add(x, kiln.gelu(kiln.layer_norm(x) @ up) @ down)

    def transformer(x: kiln.Tensor) -> kiln.Tensor:
        mixed = (kiln.layer_norm(x) @ mixing).reshape(len(x), 3, heads, -1).permute(1, 2, 0, 3)
        attended = kiln.attention(mixed[0], mixed[1], mixed[2], causal=True)
        return perceptron(x + attended.permute(1, 0, 2).reshape(x.shape))

    function = {"perceptron": perceptron, "transformer layer": transformer}[name]
    replay, values = kiln.jit(function), np.random.default_rng(0).random((256, width), np.float32)

    def run(length: int) -> Any:
        return replay(kiln.Tensor(values[:length], device=device)).numpy()

    run(40), run(75)
    kiln.reset_counters()
    before, start = fresh.kilobytes("VmRSS"), time.perf_counter()
    for length in (lengths := range(20, 230, 7)):
        last = run(length)
    milliseconds = (time.perf_counter() - start) / len(lengths) * 1e3
    figures = kiln.counters().compiles, 4, fresh.kilobytes("VmRSS") / before - 1, 0.1, milliseconds
    if not np.allclose(
        last, function(kiln.Tensor(values[: len(last)], device=device)).numpy(), atol=1e-3
    ):
        raise WrongResult("the replay differs from the plain function")
    return dict(zip(_LENGTH_COLUMNS, figures, strict=True))


def _new_lengths(session: Session, name: str) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        return fresh.call(_cost_of_new_lengths, session.device, name, KILN_CACHE=cache)


def tables(session: Session) -> Iterator[Table]:
    if not session.on_gpu:
        manners = [(name, manner) for name in _GRAPHS for manner in ("eager", "jit")]
        cases = [Case(", ".join(pair), _scheduling, pair) for pair in manners]
        yield Table("scheduling, for each node", cases, (), _NODE_COLUMNS, f"us at {_SIZES[-1]}")
    cases = [Case(f"parts of {width}", _concat, (width,)) for width in (4, 256)]
    yield Table("concat", cases, (), _CONCAT_COLUMNS, f"ms for {_PARTS[-1]}")
    cases = [Case(name, _new_lengths, (name,)) for name in ("perceptron", "transformer layer")]
    yield Table(
        "30 new lengths under jit, from an empty cache", cases, (), _LENGTH_COLUMNS, "ms each"
    )
