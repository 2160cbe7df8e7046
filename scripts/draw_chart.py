"""Draws the headline, which is the first table of docs/performance.md, as docs/performance.svg.

After the work, each column is a machine, and each cell is empty or "mean (lowest)".
"""

import html
import itertools
import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, PARITY, PER_DOUBLING, BAR, GAP, TOP = 900, 700, 52, 14, 9, 72
COLOURS = "#d9731a", "#1f6fb2", "#3b8a4a", "#8a4fa8"


def _table(page: str) -> list[list[str]]:
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    rows = itertools.takewhile(lambda line: line.startswith("|"), lines)
    return [[cell.strip() for cell in row[1:-1].split("|")] for row in rows]


def _ratios(cell: str) -> tuple[float, float]:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) \((\d+(?:\.\d+)?)\)", cell)
    if not found or not 0 < float(found[2]) <= float(found[1]):
        raise ValueError(f"expected a mean and then its lowest, as in '1.20 (0.85)', not '{cell}'")
    return float(found[1]), float(found[2])


def _x(ratio: float) -> float:
    """On a logarithmic scale, so that a loss is as long as the same win."""
    return PARITY + PER_DOUBLING * math.log2(ratio)


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    plain = html.escape(words.replace("`", ""))
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{plain}</text>'


def _bar(y: float, cell: str, colour: str) -> str:
    """From parity to the mean, with a whisker from there to the lowest."""
    mean, lowest = map(_x, _ratios(cell))
    size = f'width="{max(abs(mean - PARITY), 1):.0f}" height="{BAR - 2}"'
    whisker = f"M{mean:.0f} {y + BAR / 2 - 1:.0f}H{lowest:.0f}m0 -4v8"
    return (
        f'<rect x="{min(mean, PARITY):.0f}" y="{y}" {size} fill="{colour}"/>'
        f'<path d="{whisker}" stroke="#222" fill="none"/>'
        + _text(max(mean, PARITY) + 5, y + BAR - 3, cell, colour=colour)
    )


def chart(page: str) -> str:
    (_, *machines), _, *rows = _table(page)
    colours = COLOURS[: len(machines)]
    parts = [_text(10, 20, "The peer's time over Kiln's: the mean, and the lowest case.")]
    for place, (machine, colour) in enumerate(zip(machines, colours, strict=True)):
        parts.append(_text(10 + 170 * place, 40, f"■ {machine}", colour=colour))
    parts.append(_text(PARITY - 8, 40, "← Kiln is slower", "end"))
    parts.append(_text(PARITY + 8, 40, "Kiln is faster →"))
    y = TOP
    for work, *cells in rows:
        bars = [pair for pair in zip(cells, colours, strict=True) if pair[0]]
        parts.append(_text(10, y + len(bars) * BAR / 2 + 3, work))
        for cell, colour in bars:
            parts.append(_bar(y, cell, colour))
            y += BAR
        y += GAP
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
    ]
    for ratio in 0.25, 0.5, 1, 2, 4:
        stroke = "#222" if ratio == 1 else "#ddd"
        frame.append(f'<path d="M{_x(ratio):.0f} {TOP - 4}V{y - 4}" stroke="{stroke}"/>')
        frame.append(_text(_x(ratio), TOP - 9, f"{ratio:g}", "middle"))
    return "\n".join([*frame, *parts, "</svg>\n"])


if __name__ == "__main__":
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    (DOCS / "performance.svg").write_text(chart(page), encoding="utf-8")
