"""Prints src/codegen/preludes/cpu_polynomials.h, before `make format`: minimax fits, by Remez."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

mp.prec = 300
GRID, ROUNDS = 1500, 12
NEAR_ZERO = mp.mpf(2) ** -60


class Fit(NamedTuple):
    name: str
    meaning: str
    terms: tuple[int, int]
    """In float32 and in float64."""
    interval: tuple[Any, Any]
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    """Turns the polynomial's error into the relative error of what it is a part of."""


def odd(name: str, terms: tuple[int, int], end: Any, f: Callable[[Any], Any]) -> Fit:
    return Fit(
        name,
        f"{name}(x) = x + x^3 p(x^2)",
        terms,
        (NEAR_ZERO, end**2),
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)) + 1e-4,
    )


HALF_LN2, OCTANT, QUOTIENT = 0.3475, 0.85, 0.1716  # the first two with room for rounding
FITS = [
    Fit("exp", "expm1(x) = x + x^2 p(x)", (5, 11), (-HALF_LN2, HALF_LN2 + 1e-9),
        lambda x: (mp.expm1(x) - x) / x**2, lambda x: abs(x) + 1e-3),
    odd("atanh", (3, 7), QUOTIENT, mp.atanh),
    Fit("pow", "atanh(x) = x + x^3 / 3 + x^5 p(x^2)", (3, 7), (NEAR_ZERO, QUOTIENT**2),
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2, lambda z: z**2 + 1e-6),
    odd("sin", (4, 7), OCTANT, mp.sin),
    Fit("cos", "cos(x) = 1 - x^2 / 2 + x^4 p(x^2)", (3, 6), (NEAR_ZERO, OCTANT**2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2 + 1e-4),
    odd("asin", (5, 12), 0.5, mp.asin),
    odd("atan", (9, 20), 1, mp.atan),
    Fit("erf", "erf(x) = x + x p(x^2)", (7, 12), (NEAR_ZERO, 1),
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda _: 1),
    Fit("erfc", "erfc(1 + x) = exp(p(x))", (7, 18), (0, 5),
        lambda x: mp.log(mp.erfc(1 + x)), lambda x: mp.erfc(1 + x)),
]  # fmt: skip


def extremes(errors: list[Any], count: int) -> list[int]:
    """Where the error is largest in each run of one sign, without the lesser runs at the ends."""
    found: list[int] = []
    for i, error in enumerate(errors):
        if not found or (error > 0) != (errors[found[-1]] > 0):
            found.append(i)
        elif abs(error) > abs(errors[found[-1]]):
            found[-1] = i
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def remez(fit: Fit, terms: int) -> tuple[list[Any], Any]:
    """The coefficients, lowest first, and the largest weighted error."""
    low, high = fit.interval
    xs = [low + (high - low) * mp.sin(mp.pi / 2 * i / GRID) ** 2 for i in range(GRID + 1)]
    ys, weights = [fit.function(x) for x in xs], [fit.weight(x) for x in xs]
    points = [GRID * i // terms for i in range(terms + 1)]
    for _ in range(ROUNDS):
        rows = [
            [xs[i] ** power for power in range(terms)] + [(-1) ** k / mp.mpf(weights[i])]
            for k, i in enumerate(points)
        ]
        coefficients = list(mp.lu_solve(rows, [ys[i] for i in points]))[:terms]
        errors = [
            (mp.polyval(coefficients[::-1], x) - y) * weight
            for x, y, weight in zip(xs, ys, weights, strict=True)
        ]
        points = extremes(errors, terms + 1)
    return coefficients, max(map(abs, errors))


def main() -> None:
    print("/* From scripts/fit_polynomials.py. Each has its coefficients from the lowest power up,")
    print(" * and its relative error before they are rounded. */")
    for bits, real, suffix in (32, np.float32, "f"), (64, np.float64, ""):
        for fit in FITS:
            if fit.name == "erfc" and bits == 32:  # beyond this, erf rounds to 1
                fit = fit._replace(interval=(0, 3))
            coefficients, error = remez(fit, fit.terms[bits == 64])
            numbers = ", ".join(f"{real(c)!s}{suffix}" for c in coefficients)
            print(f"/* {fit.meaning}, to 2^{float(mp.log(error, 2)):.1f} */")
            print(f"#define {fit.name.upper()}_TERMS_{bits} {numbers}")


if __name__ == "__main__":
    main()
