"""The names that a case's expression may use, besides the library's own. This loads no peer."""

import functools
import math
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

import kiln

_DRAWN = (1 << 20) + 1  # larger operands repeat their values


class Operand(NamedTuple):
    shape: Callable[[int], tuple[int, ...]]
    """For the side `n`, which is a multiple of 32."""
    values: str = "normal"
    dtype: str | None = None
    """If it is not that of the case."""


OPERANDS = {
    "x": Operand(lambda n: (n, n)),
    "same": Operand(lambda n: (n, n), "normal again"),  # equal to x, in other memory
    "y": Operand(lambda n: (n, n), "nonzero"),
    "unit": Operand(lambda n: (n, n), "unit"),  # floats between 0 and 1; integers from 1 to 5
    "large": Operand(lambda n: (n, n), "above one"),
    "ones_or_so": Operand(lambda n: (n, n), "near one"),
    "flat": Operand(lambda n: (n * n,)),
    "tall": Operand(lambda n: (n * n // 4, 4)),
    "wide": Operand(lambda n: (4, n * n // 4)),
    "odd": Operand(lambda n: (n * n // 50, 50)),
    "cube": Operand(lambda n: (n // 16, n // 4, 64)),
    "row": Operand(lambda n: (n,), "nonzero"),
    "column": Operand(lambda n: (n, 1), "nonzero"),
    "small": Operand(lambda n: (n // 4, n // 4)),
    "pixels": Operand(lambda n: (n // 2, n // 2, 3)),
    "signals": Operand(lambda n: (n // 32, 32, n)),
    "images": Operand(lambda n: (n * n // 65536 or 1, 16, min(n, 64), min(n, 64))),
    "taps": Operand(lambda _: (32, 32, 3)),
    "filters": Operand(lambda _: (16, 16, 3, 3)),
    "heads": Operand(lambda n: (1, n // 32, n // 4, 64)),
    "mask": Operand(lambda n: (n, n), dtype="bool"),
    "sparse": Operand(lambda n: (n, n), "rare", "bool"),
    "rows": Operand(lambda n: (n,), "below n", "i64"),
    "columns": Operand(lambda n: (n, n), "below n", "i64"),
    "places": Operand(lambda n: (n * n // 4,), "below n * n", "i64"),
}
_LONG_NAMES = {"i8": "int8", "u8": "uint8"}  # NumPy's count bytes


def dtype_of(name: str) -> kiln.DType:
    return kiln.promote_types(*[_LONG_NAMES.get(name, name)] * 2)


def _draw(values: str, kind: str, n: int, count: int) -> Any:
    generator = np.random.default_rng(list(values.removesuffix(" again").encode()))
    if values.startswith("below"):
        return generator.integers(n if values == "below n" else n * n, size=count)
    if kind == "c":
        return _draw(values, "f", n, count) + 1j * generator.permutation(
            _draw(values, "f", n, count)
        )
    unit = generator.random(count)
    if kind == "b":
        return unit < (0.01 if values == "rare" else 0.5)
    if values in ("unit", "above one", "near one") and kind != "f":
        return 1 + (5 * unit).astype(int)
    if values in ("unit", "above one", "near one"):
        return {"unit": 0.01 + 0.98 * unit, "above one": 1 + 99 * unit}.get(
            values, np.exp((unit - 0.5) / n)
        )
    drawn = generator.standard_normal(count) * (1 if kind == "f" else 25)
    drawn = abs(drawn) if kind == "u" else drawn
    return drawn + np.copysign(0.25 if kind == "f" else 1, drawn) * (values == "nonzero")


@functools.cache
def _vector(device: str, values: str, dtype: kiln.DType, n: int, size: int) -> kiln.Tensor:
    drawn = _draw(values, dtype.kind, n, min(size, _DRAWN)).astype(dtype.dtype)
    return kiln.Tensor(np.resize(drawn, size), device=device).realize()


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from names_in(inner) if isinstance(inner, CodeType) else ()


def bind(
    expression: str,
    library: Callable[[str], Any],
    convert: Callable[[kiln.Tensor], Any],
    device: str,
    dtype: str,
    n: int,
) -> Callable[[], Any]:
    """The expression as a call. `library` gives what a name means, or None; `convert` gives the
    library's form of a vector, and is asked for the same ones many times."""
    code = compile(f"lambda: {expression}", "<case>", "eval")
    scope = {"n": n, "dtype": library(dtype_of(dtype).name), "device": device}
    if library is not _in_kiln and not device.startswith("cuda"):
        scope["device"] = "cpu"
    for name in set(names_in(code)) - scope.keys():
        if operand := OPERANDS.get(name):
            shape, own = operand.shape(n), dtype_of(operand.dtype or dtype)
            vector = _vector(device, operand.values, own, n, math.prod(shape))
            scope[name] = convert(vector).reshape(shape)
        elif (meaning := library(name)) is not None:
            scope[name] = meaning
    call: Callable[[], Any] = eval(code, scope)
    return call


def _in_kiln(name: str) -> Any:
    return getattr(kiln, name, None)


def kiln_call(expression: str, device: str, dtype: str, n: int) -> Callable[[], list[Any]]:
    """It builds the expression anew, and computes its results."""
    build = bind(expression, _in_kiln, lambda x: x, device, dtype, n)

    def call() -> list[Any]:
        results = build()
        results = list(results) if isinstance(results, tuple | list) else [results]
        kiln.realize(*(x for x in results if isinstance(x, kiln.Tensor)))
        return results

    return call
