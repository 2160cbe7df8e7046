"""How things are timed: warm, in turns, by the median, with the other side's threads idle."""

import contextlib
import functools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import kiln
from bench.session import Row, Session, WrongResult

Clock: TypeAlias = Callable[[int], float]
"""Does some work this many times, and returns the seconds that each took."""
Entrant: TypeAlias = Callable[[], Clock]
"""Checks a peer and gives its clock. If it raises, the race goes on without that peer."""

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


def _others_are_running() -> bool:
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            state = Path("/proc/self/task", task, "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task) != threading.get_native_id():
                return True
    return False


def wait_until_idle() -> None:
    deadline = time.perf_counter() + 0.5
    while _others_are_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def in_turns(
    session: Session, ours: Mapping[str, Clock], peers: Mapping[str, Clock]
) -> dict[str, Timing]:
    """Times all for about the session's seconds, or three rounds. Each must have run before."""

    def sample(clock: Clock, calls: int) -> float:
        if not session.on_gpu:
            wait_until_idle()
        if calls > 1:
            clock(1 + calls // 8)  # wakes the threads and refills the caches
        return clock(calls)

    running = {**ours, **peers}
    turn = session.seconds / _MOST_ROUNDS / len(running)
    calls, samples = {}, {}
    for name, clock in running.items():
        first = sample(clock, 1)
        samples[name] = [first] if first > 10 * turn else []
        calls[name] = 1 if first > turn else math.ceil(turn / sample(clock, 3))
    deadline = time.perf_counter() + session.seconds
    for rounds in range(1, _MOST_ROUNDS + 1):
        for name, clock in running.items():
            if len(samples[name]) < rounds:
                samples[name].append(sample(clock, calls[name]))
        if rounds == 2 and peers:
            limit = _HOPELESS * min(min(samples[name]) for name in peers)
            for name in peers:
                if min(samples[name]) > limit:
                    del running[name]
        if rounds >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
    return {name: Timing.of(times) for name, times in samples.items()}


def describe(problem: Exception) -> str:
    return f"{type(problem).__name__}: {' '.join(str(problem).split())[:400]}"


def race(
    session: Session,
    ours: Clock | Mapping[str, Clock],
    entrants: Mapping[str, Entrant],
    yardsticks: Mapping[str, Clock] | None = None,
) -> Row:
    """Kiln against the fastest of the entrants, of which there are none with --alone.

    Of several clocks of `ours`, the first is Kiln's, and each other gives the column "NAME ratio".
    Each yardstick, such as a copy, gives the column of its name: its time over Kiln's.
    """
    ours = {"Kiln": ours} if callable(ours) else ours
    peers, notes = {}, {}
    for name, enter in () if session.options.alone else entrants.items():
        try:
            peers[name] = enter()
        except Exception as problem:
            notes[f"{name} is left out"] = describe(problem)
    if notes and not peers:
        raise WrongResult(f"no peer is left: {notes}")
    timings = in_turns(session, {**ours, **(yardsticks or {})}, peers)
    own, *others = ours
    seconds = timings[own].seconds
    row: Row = {"Kiln (us)": seconds * 1e6, "spread": timings[own].spread}
    row |= {name: timings[name].seconds / seconds for name in yardsticks or {}}
    row |= {f"{name} (us)": timings[name].seconds * 1e6 for name in others}
    if peers:
        best = min(peers, key=timings.__getitem__)
        peer, spread = timings[best]
        row |= {
            "peer": best,
            "peer (us)": peer * 1e6,
            "peer spread": spread,
            "ratio": peer / seconds,
        }
        row |= {f"{name} ratio": peer / timings[name].seconds for name in others}
        row["all peers (us)"] = {name: timings[name].seconds * 1e6 for name in peers}
    return row | ({"notes": notes} if notes else {})


def host_entrant(
    call: Callable[[], Any], check: Callable[[Any], None], wait: Callable[[], object] | None = None
) -> Entrant:
    """A peer that is timed by the host's clock. `check` is given the result of a call."""

    def enter() -> Clock:
        check(call())
        return finishing_clock(call, wait) if wait else host_clock(call)

    return enter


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


def graph_repeats(session: Session, flops: float, size: float) -> int:
    """How often work that moves `size` bytes is repeated in a graph, to hide the graph's launch.

    The rates are those of a fast GPU. They are fixed, so that every run repeats alike.
    """
    least_seconds = max(flops / 5e14, size / 4e12)
    return max(1, min(20, int(200e-6 / least_seconds))) if session.on_gpu else 1


class Captured:
    """A function under `kiln.jit`, run once. Tensors that it is not passed are its weights."""

    def __init__(
        self,
        device: str,
        function: Callable[..., kiln.Tensor],
        arguments: Sequence[kiln.Tensor],
        repeats: int = 1,
    ) -> None:
        replay = functools.partial(kiln.jit(function), *arguments)
        kiln.reset_counters()
        self.output = replay()
        extra_bytes = max(0, kiln.counters().bytes_allocated - self.output.nbytes)
        kernels = _launches(replay)
        self.facts: Row = {"kernels": kernels, "extra MB": extra_bytes / 1e6}
        self.clock = kiln_clock(device, replay)
        self.repeats = 1
        if repeats > 1:
            repeated = _repeated(function, arguments, repeats)
            if _launches(repeated) == repeats * kernels:  # or they were fused, and do not count
                self.clock, self.repeats = kiln_clock(device, repeated, repeats), repeats
        kiln.synchronize(device)


def _repeated(
    function: Callable[..., kiln.Tensor], arguments: Sequence[kiln.Tensor], repeats: int
) -> Callable[[], object]:
    """Each repeat has its own names for the same memory, so that none is a common subexpression."""
    count = len(arguments)

    def all_repeats(*given: kiln.Tensor) -> list[kiln.Tensor]:
        return [function(*given[first : first + count]) for first in range(0, len(given), count)]

    names = [x.copy() for _ in range(repeats) for x in arguments]
    replay = functools.partial(kiln.jit(all_repeats), *names)
    replay()
    return replay


def _launches(replay: Callable[[], object]) -> int:
    kiln.reset_counters()
    replay()
    return kiln.counters().kernels
