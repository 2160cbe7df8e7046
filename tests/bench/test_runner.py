"""The processes that prepare cases. They import this file, so it loads no peer."""

import os

from bench import report, runner
from bench.report import Table
from bench.session import Case


def note_and_finish(_, log, name):
    def note(event):
        with log.open("a") as file:
            print(event, file=file)
        return {"process": os.getpid()}

    note("prepared")
    if name == "dies":
        os._exit(1)
    return lambda: note("timed")


def test_cases_are_prepared_together_timed_apart_and_saved_one_by_one(session, tmp_path):
    log, saved = tmp_path / "log", []
    cases = [Case(name, note_and_finish, (log, name)) for name in ("a", "b", "dies", "c", "d")]
    table, session.options.jobs = Table("title", cases, parallel=True), 2

    def save():
        report.save(tmp_path / "rows.json", {}, [table])
        saved.append("".join(report.load(tmp_path / "rows.json")[1]["title"]))

    runner.run(session, [table], save)
    assert "".join(event[0] for event in log.read_text().split()) == "pptt" + "ppt" + "pt"
    assert saved == ["a", "ab", "ab", "abc", "abcd"]
    assert table.failures == {"dies": "its process died"}
    assert len({row["process"] for row in table.rows} - {os.getpid()}) == 3
