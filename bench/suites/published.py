"""Trained ONNX models of many kinds against ONNX Runtime, with a new length at every call."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kiln
from bench import method, onnx_runtime, published
from bench.report import Mean, Table
from bench.session import Case, Row, Session

_FIRST_CALLS, _CALLS_PER_TURN = 3, 10
_COLUMNS = {"Kiln (us)": ".0f", "peer (us)": ".0f", "ratio": ".2f", "error": ".0e"}
_COLUMNS |= {"first compiles": "d", "later calls": "d", "that compile": "d"}


def _times(run: Callable[[published.Feeds], Any], calls: list[published.Feeds]) -> list[float]:
    """NaN for a call that compiles."""
    method.wait_until_idle()
    times = []
    for feeds in calls:
        kiln.reset_counters()
        start = time.perf_counter()
        run(feeds)
        times.append(np.nan if kiln.counters().compiles else time.perf_counter() - start)
    return times


def _measure(session: Session, name: str) -> Row:
    case, threads = published.MODELS[name], session.options.threads
    stream = case.stream(np.random.default_rng(session.options.seed))
    first = list(itertools.islice(stream, _FIRST_CALLS))
    later = list(itertools.islice(stream, session.options.count or case.calls))
    model = kiln.load_onnx(case.path(), session.device)
    peer = onnx_runtime.load(case.path(), threads)
    sides = [lambda feeds: [np.from_dlpack(y) for y in model(feeds).values()]]
    sides += [lambda feeds: peer.run(None, feeds)] * (not session.options.alone)
    kiln.reset_counters()
    for feeds, run in itertools.product(first, sides):
        run(feeds)
    row: Row = {"first compiles": kiln.counters().compiles, "later calls": len(later)}
    turns = [later[i : i + _CALLS_PER_TURN] for i in range(0, len(later), _CALLS_PER_TURN)]
    times = np.concatenate([[_times(run, turn) for run in sides] for turn in turns], axis=1)
    compiled = np.isnan(times[0])
    means = times[:, ~compiled].mean(1) * 1e6
    row |= {"Kiln (us)": means[0], "that compile": int(compiled.sum())}
    if not session.options.alone:
        row |= {"peer (us)": means[1], "ratio": means[1] / means[0]}
    if case.comparable:
        model = kiln.load_onnx(case.comparable(), session.device)
        peer = onnx_runtime.load(case.comparable(), threads)
    return row | {"error": published.checked_error(name, model, peer, first[0])}


def tables(session: Session) -> Iterator[Table]:
    if not session.on_gpu:
        cases = [Case(name, _measure, (name,)) for name in published.MODELS]
        yield Table("published models at new lengths", cases, [Mean(1.2, 0.9)], _COLUMNS)
