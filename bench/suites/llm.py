"""Random Llamas of 1B and 8B weights, in tokens a second, against llama.cpp.

On Vulkan the peer is Kiln on CUDA. Kiln's times include sampling, and llama.cpp's do not.
"""

import collections
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import kiln
from bench import fresh, llama_cpp_peer, method, random_llm
from bench.environment import BUILD
from bench.report import Mean, Table
from bench.session import Case, Finish, Row, Session, WrongResult


class Work(NamedTuple):
    """`tokens` are timed, in a prompt or one by one, after others that are in the cache."""

    name: str
    behind: int
    tokens: int
    is_prompt: bool = False


Speed = Callable[[Work], float]
"""Does the work once, and gives its tokens a second."""

_firsts = itertools.count(1)


def _ids(count: int) -> list[int]:
    return [i * 31 % 997 for i in range(count)]


def _speed_of_kiln(model: kiln.LanguageModel) -> Speed:
    def speed(work: Work) -> float:
        """A new first token keeps the cache from holding the prompt."""
        prompt = [*_ids(work.behind), next(_firsts) % 997, *_ids(work.tokens * work.is_prompt)[1:]]
        generation = model.generate(prompt, 1 if work.is_prompt else work.tokens + 1)
        collections.deque(generation, 0)
        report = generation.report
        if work.is_prompt:
            return (report.prompt_tokens - report.reused_tokens) / report.prefill_seconds
        return work.tokens / report.decode_seconds

    return speed


def _speed_of_peer(peer: llama_cpp_peer.Model) -> Speed:
    cached = 0

    def speed(work: Work) -> float:
        nonlocal cached
        peer.keep(cached := min(cached, work.behind))
        if cached < work.behind:
            peer.feed(_ids(work.behind)[cached:])
        cached, ids = work.behind, _ids(work.tokens)
        return work.tokens / (
            peer.feed(ids) if work.is_prompt else sum(peer.feed([i]) for i in ids)
        )

    return speed


def _check(model: kiln.LanguageModel, peer: llama_cpp_peer.Model) -> None:
    """Each token that Kiln chooses must be among the peer's very likeliest."""
    collections.deque(generation := model.generate(prompt := _ids(8), 4), 0)
    rows = peer.logits(prompt + generation.ids)[len(prompt) - 1 :]
    if any(row[i] < row.max() - row.std() for row, i in zip(rows, generation.ids, strict=False)):
        raise WrongResult("the tokens differ from llama.cpp's")


def _load(session: Session, path: Path, context: int) -> list[Speed]:
    model = kiln.load_llm(path, session.device, context)
    sides = [_speed_of_kiln(model)]
    if session.options.alone:
        return sides
    if llama_cpp_peer.runs_on(session.device):
        peer = llama_cpp_peer.Model(path, session.device, context, session.options.threads)
        _check(model, peer)
        sides.append(_speed_of_peer(peer))
    elif session.device == "vulkan" and "cuda" in kiln.devices():
        sides.append(_speed_of_kiln(kiln.load_llm(path, "cuda", context)))
    return sides


def _prepare(
    session: Session, sizes: random_llm.Sizes, format: str, works: Sequence[Work]
) -> Finish:
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        path = random_llm.write(sizes, format, Path(folder, "random.gguf"), session.options.threads)
        sides = _load(session, path, max(work.behind + work.tokens for work in works) + 256)
    for speed in sides:
        speed(Work("warming", 1, 2))

    def timed(speed: Speed, work: Work) -> float:
        method.wait_until_idle()
        return speed(work)

    def finish() -> Row:
        row: Row = {}
        for work in works:
            rounds = [[timed(speed, work) for speed in sides] for _ in range(3)]
            ours, *peer = map(statistics.median, zip(*rounds, strict=True))
            row[work.name] = ours
            if peer:
                row |= {f"peer's {work.name}": peer[0], f"{work.name} ratio": ours / peer[0]}
        return row | {"us a token": 1e6 / row[works[0].name]}

    return finish


def _table(
    title: str, names: Sequence[str], works: Sequence[Work], targets: dict[str, float]
) -> Table:
    cases = [
        Case(f"{name} {format}", _prepare, (random_llm.MODELS[name], format, works))
        for name in names
        for format in random_llm.FORMATS
    ]
    columns: dict[str, str] = {}
    for work in works:
        columns |= {work.name: ".1f", f"peer's {work.name}": ".1f", f"{work.name} ratio": ".2f"}
    means = [
        Mean(None, targets.get(f"{work.name} {label}"), f"{work.name} ratio", label, counts)
        for work in works
        for label, counts in [("quantised", lambda n: "Q" in n), ("16 bits", lambda n: "F16" in n)]
    ]
    return Table(f"{title}, in tokens a second", cases, means, columns, "us a token", parallel=True)


def _start(path: str, device: str) -> tuple[float, float]:
    """The seconds to the first token, and the host's peak memory over the file and the cache."""
    start, before = time.perf_counter(), fresh.kilobytes("VmRSS")
    model = kiln.load_llm(path, device, 640)
    next(model.generate(_ids(8)))
    seconds = time.perf_counter() - start
    kiln.reset_counters()
    collections.deque(model.generate(_ids(600), 4), 0)
    if kiln.counters().compiles:
        raise WrongResult("a longer prompt compiled kernels")
    peak = (fresh.kilobytes("VmHWM") - before) * 1024
    return seconds, peak / (Path(path).stat().st_size + model.cache_bytes)


def _measure_start(session: Session, format: str) -> Row:
    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        path = str(random_llm.write(random_llm.MODELS["1B"], format, Path(folder, "random.gguf")))
        (cold, _), (warm, memory) = (
            fresh.call(_start, path, session.device, KILN_CACHE=f"{folder}/cache") for _ in range(2)
        )
    return {"cold": cold, "warm": warm} | ({"memory": memory} if session.device == "cpu" else {})


def tables(session: Session) -> Iterator[Table]:
    """A few cores would take many minutes over the 8B, and lavapipe over either."""
    if "llvmpipe" in session.device.description:
        return
    cases = [Case(f"1B {format}", _measure_start, (format,)) for format in ("Q4_K_M", "F16")]
    columns = {"cold": ".2f", "warm": ".2f", "memory": ".3f"}
    yield Table("seconds to the first token, and peak memory", cases, (), columns, "warm")
    if session.device == "cpu":
        names = ["1B", "8B"] if session.options.threads >= 8 else ["1B"]
        works = [Work("decode", 1, 32), Work("prefill", 0, 512, is_prompt=True)]
        yield _table("Llama", names, works, {"decode quantised": 1.05, "prefill quantised": 1.3})
        yield _table("Llama with 8192 tokens behind", ["1B"], [Work("decode", 8192, 16)], {})
    else:
        works = [Work("decode", 1, 64), Work("prefill", 0, 2048, True), Work("at 8192", 8192, 64)]
        targets = {"decode quantised": 1.4, "at 8192 quantised": 1.4, "prefill quantised": 2.0}
        targets |= {f"{work.name} 16 bits": 1.1 for work in works}
        yield _table(
            "Llama", ["1B", "8B"], works, targets if session.on_gpu else {"decode quantised": 0.6}
        )
