"""Tables that print each row as it arrives, so that a run that is cut short still shows them."""

from collections.abc import Mapping
from typing import Any

_LEAST_WIDTH, _NAME_WIDTH = 7, 22


class Table:
    """`columns` maps each heading after the case's name to a format, such as ".2f" or "12s"."""

    def __init__(self, title: str, columns: Mapping[str, str]) -> None:
        self.title, self.columns = title, columns
        self.rows: list[dict[str, Any]] = []
        self.summary: dict[str, Any] = {}

    def _print(self, name: str, cells: Mapping[str, str]) -> None:
        line = name.ljust(_NAME_WIDTH)
        for heading, form in self.columns.items():
            if form.endswith("s"):
                line += "  " + cells[heading].ljust(max(len(heading), int(form[:-1] or 0)))
            else:
                line += "  " + cells[heading].rjust(max(len(heading), _LEAST_WIDTH))
        print(line.rstrip(), flush=True)

    def add(self, name: str, values: Mapping[str, Any]) -> None:
        """A column without a value stays empty, and a value without a column goes to JSON only."""
        if not self.rows:
            print(f"\n{self.title}")
            self._print("case", {heading: heading for heading in self.columns})
        self.rows.append({"case": name, **values})
        cells = {
            heading: format(values[heading], form) if heading in values else "-"
            for heading, form in self.columns.items()
        }
        self._print(name, cells)

    def conclude(self, label: str, value: float, least: float) -> None:
        """Prints a figure for the whole table beside its target."""
        self.summary[label] = {"value": value, "target": least, "met": value >= least}
        print(f"  {label}: {value:.2f} ({'meets' if value >= least else 'MISSES'} {least:g})")
