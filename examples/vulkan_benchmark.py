"""Squares a triangle of ones with three hand-written shaders, and with Kiln's own kernel."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import kiln

# The side of the block that one work group of each shader computes.
SHADERS = {"naive": 16, "tiled": 16, "several_outputs": 32}


def contenders(a: kiln.Tensor, b: kiln.Tensor) -> Iterator[tuple[str, Callable[[], kiln.Tensor]]]:
    """Names, each with a function that queues a @ b for square float32 matrices on Vulkan."""
    size = a.shape[0]
    for name, side in SHADERS.items():
        source = (Path(__file__).parent / "shaders" / f"{name}.comp").read_text()
        shader = kiln.Shader(source, "glsl", a.device, spec_constants=[size])
        c, groups = kiln.zeros_like(a), -(-size // side)
        sequence = kiln.Sequence(a.device).dispatch(shader, [a, b, c], (groups, groups))

        def replay(sequence: kiln.Sequence = sequence, c: kiln.Tensor = c) -> kiln.Tensor:
            sequence.run(wait=False)
            return c

        yield name, replay
    yield "kiln", lambda: (a @ b).realize()


def report(device: str, size: int, runs: int) -> bool:
    ones = np.triu(np.ones((size, size), np.float32))
    a, b = kiln.Tensor(ones, device=device), kiln.Tensor(ones, device=device)
    # Element (i, j) counts the k from i to j.
    expected = np.maximum(np.arange(size) - np.arange(size)[:, None] + 1, 0)
    print(f"{size} by {size}, {runs} runs")
    print(f"{'':16}{'ms':>12}{'products/s':>12}{'GFLOPS':>12}")
    all_right = True
    for name, multiply in contenders(a, b):
        multiply()
        kiln.synchronize(device)
        start = time.perf_counter()
        for _ in range(runs):
            product = multiply()
            kiln.synchronize(device)
        seconds = time.perf_counter() - start
        if np.array_equal(product.numpy(), expected):
            gflops = runs * size * size * (2 * size - 1) / seconds / 1e9
            print(f"{name:16}{seconds * 1e3:12.2f}{runs / seconds:12.2f}{gflops:12.2f}")
        else:
            print(f"{name:16}wrong result")
            all_right = False
    return all_right


def case(text: str) -> tuple[int, int]:
    size, runs = map(int, text.split(":"))
    if size < 1 or runs < 1:
        raise ValueError(text)
    return size, runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", type=case, metavar="SIZE:RUNS", help="default: 512:1000 4096:5"
    )
    parser.add_argument("--device", default="vulkan")
    arguments = parser.parse_args()
    try:
        print(kiln.device(arguments.device).description)
        cases = arguments.cases or [(512, 1000), (4096, 5)]
        outcomes = [report(arguments.device, size, runs) for size, runs in cases]
    except kiln.Error as problem:
        sys.exit(f"vulkan_benchmark: {problem}")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
