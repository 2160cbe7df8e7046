"""The benchmark's own parts: its method, its report, and a run from end to end."""

import json
import subprocess
import sys

import pytest
import torch

import kiln
from bench import method, pytorch
from bench.environment import ROOT
from bench.report import Mean, Table
from bench.session import Case, WrongResult
from scripts import draw_chart


def test_sides_take_turns_and_a_hopeless_peer_drops_out(session):
    turns = []

    def clock(name, seconds):
        return lambda _: turns.append(name) or seconds

    session.options.seconds = 1e-9
    peers = {"slow": lambda: clock("s", 9.0), "fast": lambda: clock("f", 3.0)}
    row = method.race(session, clock("o", 2.0), peers)
    assert "".join(turns) == "osf" + "osf" + "of"
    assert (row["peer"], row["Kiln (us)"], row["ratio"]) == ("fast", 2e6, 1.5)


def test_a_form_that_throws_or_is_wrong_leaves_the_race(session):
    wanted = torch.ones(3)
    forms = {"throws": lambda: 1 / 0, "wrong": lambda: -wanted, "right": lambda: wanted}
    entrants = pytorch.entrants(session, forms, pytorch.close_to(wanted, 1e-6))
    row = method.race(session, lambda _: 1.0, entrants)
    assert list(row["all peers (us)"]) == ["right"]
    assert [why.split(":")[0] for why in row["notes"].values()] == [
        "ZeroDivisionError",
        "WrongResult",
    ]
    del entrants["right"]
    with pytest.raises(WrongResult, match="no peer is left"):
        method.race(session, lambda _: 1.0, entrants)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf, 1.1])
def test_one_wrong_element_fails_a_check(fault):
    result = torch.ones(10_000)
    check = pytorch.close_to(result.double(), 1e-2)
    check(result, False)
    result[-1] = fault
    with pytest.raises(WrongResult):
        check(result, False)


def test_repeats_each_run_and_weights_are_prepared_once(session):
    x, w = (pytorch.to_kiln(session, torch.rand(32, 32)) for _ in range(2))
    captured = method.Captured("cpu", lambda x: x @ kiln.softmax(w), [x], repeats=5)
    assert (captured.repeats, captured.facts["kernels"]) == (5, 1)


def test_a_mean_comes_with_its_lowest_and_with_what_failed(capsys):
    ratios = {"a": 4.0, "b": 0.25, "c": 8.0, "call": 100.0}
    cases = [Case(name, print) for name in (*ratios, "broken")]
    table = Table("title", cases, [Mean(1.5, 0.5, counts=lambda name: name != "call")])
    for name, ratio in ratios.items():
        table.add(name, {"ratio": ratio})
    table.add("broken", "why")
    table.conclude()
    assert capsys.readouterr().out.splitlines()[-1] == (
        "  ratio: geometric mean 2.00 (meets 1.5) over 3, lowest 0.25 (MISSES 0.5) in b;"
        " 1 more FAILED"
    )


def bench(*words):
    line = [sys.executable, "-m", "bench", *words, "--seconds=0.01", "--device=cpu"]
    return subprocess.run(line, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_run_prints_tables_and_writes_json_that_a_later_one_compares_with(tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    chosen = "--size=65x64x63", "-k", "63 tn|^1x1_6_24|warm"
    text = bench("matmul", "workloads", "start", *chosen, "--json", first)
    (matmul,), (workload,), (start,) = (t["rows"] for t in json.loads(first.read_text())["tables"])
    assert matmul["ratio"] == pytest.approx(matmul["peer (us)"] / matmul["Kiln (us)"])
    assert workload["peer (us)"] == min(workload["all peers (us)"].values())
    assert start["compiles"] == 0
    assert all(f"\n{row['case']} " in text for row in (matmul, workload, start))

    text = bench("matmul", *chosen, "--alone", "--against", first, "--json", second)
    (alone,) = json.loads(second.read_text())["tables"][0]["rows"]
    assert "ratio" not in alone and "to earlier peer: geometric mean" in text
    assert alone["to earlier peer"] == pytest.approx(matmul["peer (us)"] / alone["Kiln (us)"])
    assert alone["to earlier Kiln"] == pytest.approx(matmul["Kiln (us)"] / alone["Kiln (us)"])


def test_the_chart_is_that_of_the_headline_table():
    page = (ROOT / "docs" / "performance.md").read_text()
    assert draw_chart.chart(page) == (ROOT / "docs" / "performance.svg").read_text()


@pytest.mark.parametrize("cell", ["1.2", "0.5 (0.7)", "0 (0)"])
def test_a_headline_needs_a_mean_and_its_lowest(cell):
    with pytest.raises(ValueError, match="a mean and then its lowest"):
        draw_chart.chart(f"| Work | CPU |\n|---|--:|\n| sums | {cell} |")
