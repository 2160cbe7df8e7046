"""How the time and memory of scheduling grow with the graph, with its kernels compiled."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import kiln
from bench.environment import ROOT
from bench.session import Session

_SIZES = 1_000, 10_000, 100_000
_COLUMNS = {f"{what} at {size}": ".2f" for what in ("us", "kB") for size in _SIZES}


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


def _peak_kilobytes() -> int:
    """getrusage() would start from the peak of the parent process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _cost_of_a_node(name: str, manner: str, nodes: int) -> tuple[float, float]:
    x, *others = (kiln.Tensor([[0.1] * 8] * 8, "float32", "cpu") for _ in range(nodes + 1))

    def evaluate(weights: list[kiln.Tensor]) -> None:
        def function(x: kiln.Tensor) -> kiln.Tensor:
            return _GRAPHS[name](x, weights)

        (kiln.jit(function) if manner == "jit" else function)(x).realize()

    evaluate(others[:400])
    before, start = _peak_kilobytes(), time.thread_time()
    evaluate(others)
    grown = _peak_kilobytes() - before
    return (time.thread_time() - start) / nodes * 1e6, grown / nodes


def run(session: Session) -> None:
    table = session.table("scheduling, for each node", _COLUMNS)
    for name in _GRAPHS if not session.on_gpu else ():
        for manner in ("eager", "jit"):
            if session.wants(case := f"{name}, {manner}"):
                with session.case(case):
                    lines = ([sys.executable, "-m", __name__, name, manner, str(n)] for n in _SIZES)
                    costs = [json.loads(subprocess.check_output(line, cwd=ROOT)) for line in lines]
                    table.add(
                        case, dict(zip(_COLUMNS, sum(zip(*costs, strict=True), ()), strict=True))
                    )


if __name__ == "__main__":  # the peak of memory belongs to a process
    print(json.dumps(_cost_of_a_node(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
