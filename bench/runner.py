"""Runs cases. Compiling takes far longer than timing, so several processes each prepare a case.

When all are ready, they time theirs one after another, with nothing else running.
"""

import gc
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeAlias

import kiln
from bench import environment, method
from bench.report import Table
from bench.session import Case, Finish, Row, Session

Outcome: TypeAlias = Row | str
"""A row, or why the case failed."""

_prepared: list[Outcome | Finish] = []  # the case that this process holds


def _release_memory() -> None:
    """PyTorch keeps what it has freed on a GPU, which the other processes may need."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _prepare(session: Session, case: Case, is_short: bool = False) -> None:
    release_memory: Callable[[], None] = (lambda: None) if is_short else _release_memory
    try:
        release_memory()
        kiln.tuning.clear()
        kiln.seed(session.options.seed)
        prepared = case.function(session, *case.arguments)
        release_memory()
    except Exception as problem:
        _prepared.append(method.describe(problem))
    else:
        _prepared.append(prepared)


def _finish(session: Session) -> Outcome:
    prepared = _prepared.pop()
    try:
        return prepared() if callable(prepared) else prepared
    except Exception as problem:
        return method.describe(problem)
    finally:
        if not session.on_gpu:
            method.wait_until_idle()


def _start(threads: int, jobs: int) -> None:
    environment.prepare(threads)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(1, threads // jobs)))
    os.environ.setdefault("KILN_POOL_MB", "2048")  # the processes share one device's memory


def _processes(count: int, session: Session) -> ProcessPoolExecutor:
    settings = session.options.threads, session.options.jobs
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start, settings)


class _Worker:
    """A process, which is replaced after any trouble, since a fault on a GPU lasts."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pool: ProcessPoolExecutor | None = None

    def prepare(self, case: Case) -> Future[None]:
        self._pool = self._pool or _processes(1, self._session)
        return self._pool.submit(_prepare, self._session, case)

    def finish(self, preparing: Future[None]) -> Outcome:
        assert self._pool
        try:
            preparing.result()
            outcome = self._pool.submit(_finish, self._session).result()
        except BrokenExecutor:
            outcome = "its process died"
        if isinstance(outcome, str) or "notes" in outcome:
            self.close()
        return outcome

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _in_parallel(workers: Sequence[_Worker], cases: Sequence[Case]) -> Iterator[Outcome]:
    for first in range(0, len(cases), len(workers)):
        started = [(w, w.prepare(case)) for w, case in zip(workers, cases[first:], strict=False)]
        for _, preparing in started:
            preparing.exception()  # waits
        for worker, preparing in started:
            yield worker.finish(preparing)


def _in_this_process(session: Session, places: Sequence[tuple[Table, Case]]) -> Iterator[Outcome]:
    for table, case in places:
        _prepare(session, case, is_short=table.compile is not None)
        yield _finish(session)


def _fill_the_cache(session: Session, tables: Sequence[Table]) -> None:
    """A case that fails here is reported when it is run."""
    work = [(table.compile, case) for table in tables if table.compile for case in table.cases]
    if work and session.options.jobs > 1:
        with _processes(session.options.jobs, session) as pool:
            for compile_case, case in work:
                pool.submit(compile_case, session, *case.arguments)


def run(session: Session, tables: Sequence[Table], save: Callable[[], None]) -> None:
    """Fills the tables, and calls `save` after each row. A case that fails ends only itself."""
    _fill_the_cache(session, tables)
    workers = [_Worker(session) for _ in range(session.options.jobs)]
    for parallel, neighbours in itertools.groupby(tables, lambda table: table.parallel):
        places = [(table, case) for table in neighbours for case in table.cases]
        cases = [case for _, case in places]
        if parallel and len(workers) > 1:
            outcomes = _in_parallel(workers, cases)
        else:
            outcomes = _in_this_process(session, places)
        for (table, case), outcome in zip(places, outcomes, strict=True):
            table.add(case.name, outcome)
            if case is table.cases[-1]:
                table.conclude()
            save()
    with ThreadPoolExecutor(len(workers)) as closing:
        closing.map(_Worker.close, workers)
