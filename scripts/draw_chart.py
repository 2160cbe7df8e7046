"""Draws the first table of docs/performance.md as docs/performance.svg."""

import html
import itertools
import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, PARITY, PER_DOUBLING, BAR, GAP, TOP = 860, 620, 95, 13, 9, 52
COLOURS = "#1f6fb2", "#d9731a"


def _table(page: str) -> list[list[str]]:
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    rows = itertools.takewhile(lambda line: line.startswith("|"), lines)
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    plain = html.escape(words.replace("`", ""))
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{plain}</text>'


def _bar(y: float, ratio: str, colour: str) -> str:
    """From parity, on a logarithmic scale, so that a loss is as long as the same win."""
    length = PER_DOUBLING * math.log2(float(ratio))
    start, size = PARITY + min(length, 0), f'width="{max(abs(length), 1):.0f}" height="{BAR - 2}"'
    label = _text(PARITY + max(length, 0) + 5, y + BAR - 3, ratio, colour=colour)
    return f'<rect x="{start:.0f}" y="{y}" {size} fill="{colour}"/>{label}'


def chart(page: str) -> str:
    (_, *devices), _, *rows = _table(page)
    parts = [
        _text(PARITY, 20, "The peer's time over Kiln's: to the right, Kiln is faster", "middle")
    ]
    parts.append(_text(PARITY - 10, 40, devices[0], "end", COLOURS[0]))
    parts.append(_text(PARITY + 10, 40, devices[1], "start", COLOURS[1]))
    y = TOP
    for work, *ratios in rows:
        bars = [pair for pair in zip(ratios, COLOURS, strict=True) if pair[0]]
        parts.append(_text(10, y + len(bars) * BAR / 2 + 4, work))
        for ratio, colour in bars:
            parts.append(_bar(y, ratio, colour))
            y += BAR
        y += GAP
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
        f'<path d="M{PARITY} {TOP - 4}V{y - 4}" stroke="#222"/>',
    ]
    return "\n".join([*frame, *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "performance.svg").write_text(chart((DOCS / "performance.md").read_text()))
