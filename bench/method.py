"""How things are timed: warm, in turns, by the median, with the other side's threads idle."""

import contextlib
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import kiln
from bench.session import Session, WrongResult

Clock: TypeAlias = Callable[[int], float]
"""Does some work this many times, and returns the seconds that each took."""

_LEAST_ROUNDS, _MOST_ROUNDS = 3, 15
_HOPELESS = 1.5  # a peer this much slower than another leaves the race after two rounds


class Timing(NamedTuple):
    """The median, and the interquartile range as a share of it."""

    seconds: float
    spread: float

    @staticmethod
    def of(samples: list[float]) -> "Timing":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        return Timing(median, (high - low) / median)


class Result(NamedTuple):
    ours: dict[str, Timing]
    peers: dict[str, Timing]

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name].seconds)


def _others_are_running() -> bool:
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            state = Path("/proc/self/task", task, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task) != threading.get_native_id():
                return True
    return False


def _wait_until_idle() -> None:
    deadline = time.perf_counter() + 0.5
    while _others_are_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _sample(clock: Clock, calls: int) -> float:
    _wait_until_idle()
    if calls > 1:
        clock(1 + calls // 8)  # wakes the threads and refills the caches
    return clock(calls)


def race(ours: Mapping[str, Clock], peers: Mapping[str, Clock], seconds: float) -> Result:
    """Times all in turns for about `seconds`, or three rounds. Each must have run before."""
    running = {**ours, **peers}
    turn = seconds / _MOST_ROUNDS / len(running)
    calls, samples = {}, {}
    for name, clock in running.items():
        first = _sample(clock, 1)
        samples[name] = [first] if first > 10 * turn else []
        calls[name] = 1 if first > turn else math.ceil(turn / _sample(clock, 3))
    deadline = time.perf_counter() + seconds
    for rounds in range(1, _MOST_ROUNDS + 1):
        for name, clock in running.items():
            if len(samples[name]) < rounds:
                samples[name].append(_sample(clock, calls[name]))
        if rounds == 2 and peers:
            limit = _HOPELESS * min(min(samples[name]) for name in peers)
            for name in peers:
                if min(samples[name]) > limit:
                    del running[name]
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
    return Result(*({name: Timing.of(samples[name]) for name in side} for side in (ours, peers)))


def host_clock(call: Callable[[], object]) -> Clock:
    """For work that is finished when `call` returns."""

    def clock(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    return clock


def finishing_clock(call: Callable[[], object], wait: Callable[[], object]) -> Clock:
    """Calls that only queue work, by the host's clock, up to the end of the last one's."""
    queue = host_clock(call)

    def clock(calls: int) -> float:
        start = time.perf_counter()
        queue(calls)
        wait()
        return (time.perf_counter() - start) / calls

    return clock


def kiln_clock(device: str, call: Callable[[], object], repeats: int = 1) -> Clock:
    """By the device's own clock, for a `call` that does the work `repeats` times."""

    def clock(calls: int) -> float:
        count = math.ceil(calls / repeats)

        def work() -> None:
            for _ in range(count):
                call()

        return kiln.elapsed(work, device) / (count * repeats)

    return clock


def graph_repeats(session: Session, least_seconds: float) -> int:
    """How often short work is repeated in a captured graph, so that its launch is not timed."""
    return max(1, min(20, int(200e-6 / least_seconds))) if session.on_gpu else 1


class Captured:
    """A lazy computation, captured and run once, with what that took."""

    def __init__(self, device: str, build: Callable[[], kiln.Tensor], repeats: int = 1) -> None:
        replay = kiln.jit(build)
        kiln.reset_counters()
        start = time.perf_counter()
        self.output = replay()
        kiln.synchronize(device)
        self.first_seconds = time.perf_counter() - start
        self.extra_bytes = max(0, kiln.counters().bytes_allocated - self.output.nbytes)
        self.kernels = _launches(replay)
        if repeats == 1:
            self.clock = kiln_clock(device, replay)
            return
        repeated = kiln.jit(lambda: [build() for _ in range(repeats)])
        repeated()
        if _launches(repeated) != repeats * self.kernels:
            raise WrongResult("the repeats in the captured graph were merged")
        self.clock = kiln_clock(device, repeated, repeats)


def _launches(replay: Callable[[], object]) -> int:
    kiln.reset_counters()
    replay()
    return kiln.counters().kernels


def capture_forms(
    session: Session, build: Callable[[], kiln.Tensor], repeats: int
) -> dict[str, Captured]:
    """The "untuned" form and, with --tune, the "tuned" one."""
    forms = {"untuned": Captured(session.device, build, repeats)}
    if session.options.tune:
        with kiln.tuning.searching(session.options.tune):
            forms["tuned"] = Captured(session.device, build, repeats)
    return forms
