"""Tables, which print each row as it arrives, and the JSON file that holds them."""

import json
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bench.session import Case, Row

FORMAT = 2
_LEAST_WIDTH = 7
_TO_KILN, _TO_PEER = "to earlier Kiln", "to earlier peer"


def race_columns(*others: str) -> dict[str, str]:
    """The headings of a race, with any `others` that are ratios, each with its format."""
    times = {"Kiln (us)": ".1f", "spread": ".0%", "peer (us)": ".1f", "peer spread": ".0%"}
    return times | dict.fromkeys(("ratio", "tuned ratio", *others), ".2f") | {"peer": "22s"}


class Mean(NamedTuple):
    """The geometric mean and the lowest of a column, with their targets."""

    target: float | None = None
    lowest: float | None = None
    heading: str = "ratio"
    label: str = ""
    counts: Callable[[str], bool] = lambda _: True
    """Whether the case of this name is in it."""


def _verdict(value: float, target: float | None) -> str:
    if target is None:
        return f"{value:.2f}"
    return f"{value:.2f} ({'meets' if value >= target else 'MISSES'} {target:g})"


@dataclass
class Table:
    """The `title` and the names of the cases say what is measured, the same in every run."""

    title: str
    cases: Sequence[Case]
    means: Sequence[Mean] = ()
    columns: Mapping[str, str] = field(default_factory=race_columns)
    """Each heading with a format, such as ".2f" or "12s". Other values go to JSON only."""
    cost: str = "Kiln (us)"
    """The column that --against compares."""
    parallel: bool = False
    compile: Callable[..., None] | None = None
    """For many short cases: fills the kernel cache for one, given what its function is given."""
    rows: list[Row] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    summary: list[Row] = field(default_factory=list)
    earlier: Mapping[str, Row] = field(default_factory=dict)
    """The rows of an earlier run, by name."""

    def _shown(self) -> dict[str, str]:
        """The columns that have a value, with text last."""
        columns = {**self.columns, _TO_KILN: ".2f", _TO_PEER: ".2f"}
        filled = [name for name in columns if any(name in row for row in self.rows)]
        return {name: columns[name] for name in sorted(filled, key=lambda n: "s" in columns[n])}

    def _print(self, name: str, cells: Mapping[str, str]) -> None:
        line = name.ljust(max(len(case.name) for case in self.cases))
        for heading, form in self._shown().items():
            if form.endswith("s"):
                line += "  " + cells[heading].ljust(max(len(heading), int(form[:-1] or 0)))
            else:
                line += "  " + cells[heading].rjust(max(len(heading), _LEAST_WIDTH))
        print(line.rstrip(), flush=True)

    def _against_earlier(self, name: str, row: Row) -> Row:
        earlier, ratios = self.earlier.get(name, {}), {}
        if earlier.get(self.cost) and row.get(self.cost):
            ratios[_TO_KILN] = earlier[self.cost] / row[self.cost]
        if "peer (us)" in earlier and "peer (us)" not in row:
            ratios[_TO_PEER] = earlier["peer (us)"] / row["Kiln (us)"]
        return ratios

    def add(self, name: str, outcome: Row | str) -> None:
        """A row, or why there is none."""
        if not self.rows and not self.failures:
            print(f"\n{self.title}")
        if isinstance(outcome, str):
            self.failures[name] = outcome
            print(f"{name}: FAILED: {outcome}", flush=True)
            return
        before = self._shown()
        self.rows.append(row := {"case": name, **outcome, **self._against_earlier(name, outcome)})
        if (shown := self._shown()) != before:
            self._print("case", {heading: heading for heading in shown})
        self._print(
            name, {h: format(row[h], form) if h in row else "-" for h, form in shown.items()}
        )
        for what, why in row.get("notes", {}).items():
            print(f"  note: {what}: {why}", flush=True)

    def _all_means(self) -> Iterator[Mean]:
        for mean in self.means:
            yield mean
            if mean.heading == "ratio":
                yield mean._replace(heading=_TO_PEER)
                yield mean._replace(heading="tuned ratio", target=None, lowest=None)
        yield Mean(heading=_TO_KILN)

    def conclude(self) -> None:
        for mean in self._all_means():
            counted = [row for row in self.rows if mean.heading in row and mean.counts(row["case"])]
            if not (values := {row["case"]: row[mean.heading] for row in counted}):
                continue
            value, worst = (
                statistics.geometric_mean(values.values()),
                min(values, key=values.__getitem__),
            )
            label = ", ".join(filter(None, (mean.heading, mean.label)))
            failed = sum(map(mean.counts, self.failures))
            self.summary.append(
                {"of": label, "cases": len(values), "failed": failed}
                | {"mean": value, "target": mean.target}
                | {"lowest": values[worst], "lowest case": worst, "lowest target": mean.lowest}
            )
            print(
                f"  {label}: geometric mean {_verdict(value, mean.target)} over {len(values)},"
                f" lowest {_verdict(values[worst], mean.lowest)} in {worst}"
                + (f"; {failed} more FAILED" if failed else ""),
                flush=True,
            )


def save(path: Path, about: Mapping[str, Any], tables: Sequence[Table]) -> None:
    """Replaces the file in one step, so that a run that is cut short leaves a whole one."""
    begun = [
        {"title": t.title, "rows": t.rows, "failures": t.failures, "summary": t.summary}
        for t in tables
        if t.rows or t.failures
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps({"format": FORMAT, **about, "tables": begun}, indent=1) + "\n")
    unfinished.replace(path)


def load(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Row]]]:
    """What `save` was told about the run, and its rows by title and name."""
    about = json.loads(path.read_text())
    if not isinstance(about, dict) or about.pop("format", None) != FORMAT:
        raise ValueError(f"expected what --json writes, of format {FORMAT}")
    tables = about.pop("tables")
    return about, {table["title"]: {row["case"]: row for row in table["rows"]} for table in tables}
