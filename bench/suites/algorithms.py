"""Sorts, top-k and FFTs: against their peers, as they grow, and what new sizes compile."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import kiln
from bench import fresh, method
from bench.report import Mean, Table
from bench.session import Case, Row, Session, WrongResult

Shape = tuple[int, ...]

_K = 50
_OURS: dict[str, Callable[[kiln.Tensor], Any]] = {
    "sort": kiln.sort,
    "argsort": kiln.argsort,
    "topk": lambda x: kiln.topk(x, _K),
    "fft": kiln.fft.fft,
    "rfft": kiln.fft.rfft,
    "irfft": kiln.fft.irfft,
}
_GROWTH_COLUMNS = {"us": ".1f", "us for 10 times": ".1f", "growth": ".1f", "if n log n": ".1f"}
_SIZE_COLUMNS = {"sizes": "d", "compiles": "d"}


def _data(name: str, shape: Shape, dtype: str) -> Any:
    draw = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.dtype(dtype))
    if name == "irfft":
        # A real signal's spectrum: NumPy and cuFFT treat other first and last bins differently.
        return np.fft.rfft(draw(shape), norm="ortho")
    return draw(shape) + 1j * draw(shape) if name == "fft" else draw(shape)


def _call(name: str, x: kiln.Tensor) -> Any:
    result = _OURS[name](x)
    kiln.realize(*result) if name == "topk" else result.realize()
    return result


def _clock(session: Session, name: str, x: kiln.Tensor) -> method.Clock:
    return method.finishing_clock(functools.partial(_call, name, x), session.device.synchronize)


def _checker(name: str, array: Any) -> Callable[[Any], None]:
    """A peer's sort need not be stable, so positions are checked by the values there."""
    is_fft = name.endswith("fft")
    wanted = getattr(np.fft, name)(array) if is_fft else np.sort(array)

    def check(result: Any) -> None:
        result = result[0] if name == "topk" else result
        found = np.asarray(result.to("cpu") if hasattr(result, "to") else result)
        if is_fft:
            error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
            is_right = error < 16 * np.finfo(array.dtype).eps
        else:
            found = np.take_along_axis(array, found, -1) if name == "argsort" else found
            is_right = np.array_equal(
                found, wanted[..., : -_K - 1 : -1] if name == "topk" else wanted
            )
        if not is_right:
            raise WrongResult("the result differs from NumPy's")

    return check


def _peer(session: Session, name: str, array: Any) -> tuple[str, Callable[[], Any]]:
    if session.on_gpu or name == "topk":
        import torch

        torch.set_num_threads(session.options.threads)
        x = torch.from_numpy(array).to("cuda" if session.on_gpu else "cpu")
        own = {
            "sort": lambda x: x.sort().values,
            "argsort": torch.argsort,
            "topk": lambda x: x.topk(_K),
        }
        return "PyTorch", functools.partial(own.get(name) or getattr(torch.fft, name), x)
    if name.endswith("sort"):
        return "NumPy", functools.partial(getattr(np, name), array)
    import scipy.fft

    return "SciPy", functools.partial(
        getattr(scipy.fft, name), array, workers=session.options.threads
    )


def _race(session: Session, name: str, shape: Shape, dtype: str) -> Row:
    array = _data(name, shape, dtype)
    x, check = kiln.Tensor(array, device=session.device), _checker(name, array)
    check(_call(name, x))
    peer, call = _peer(session, name, array)
    wait = None
    if session.on_gpu:
        import torch

        wait = torch.cuda.synchronize
    return method.race(
        session, _clock(session, name, x), {peer: method.host_entrant(call, check, wait)}
    )


def _growth(session: Session, name: str, shape: Shape) -> Row:
    clocks, lengths = {}, (shape[-1], 10 * shape[-1])
    for length in lengths:
        x = kiln.Tensor(_data(name, (*shape[:-1], length), "float32"), device=session.device)
        _call(name, x)
        clocks[str(length)] = _clock(session, name, x)
    small, large = (
        timing.seconds * 1e6 for timing in method.in_turns(session, clocks, {}).values()
    )
    figures = small, large, large / small, 10 * math.log(lengths[1], lengths[0])
    return dict(zip(_GROWTH_COLUMNS, figures, strict=True))


def _count_compiles(device: str, name: str, shapes: list[Shape]) -> Row:
    for number, shape in enumerate(shapes):
        _call(name, kiln.Tensor(_data(name, shape, "float32"), device=device))
        if number == 1:
            kiln.reset_counters()
    return {"sizes": len(shapes) - 2, "compiles": kiln.counters().compiles}


def _new_sizes(session: Session, name: str, shapes: list[Shape]) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        return fresh.call(_count_compiles, session.device, name, shapes, KILN_CACHE=cache)


def _cases(names: str, shapes: list[Shape], dtype: str = "float32") -> list[Case]:
    return [
        Case(f"{name} of {'x'.join(map(str, shape))} in {dtype}", _race, (name, shape, dtype))
        for name in names.split()
        for shape in shapes
    ]


def tables(session: Session) -> Iterator[Table]:
    on_gpu, drawn = session.on_gpu, np.random.default_rng(session.options.seed)
    total = 1 << (24 if on_gpu else 20)

    def batches(*lengths: int) -> list[Shape]:
        return [(total // length, length) for length in lengths]

    def sizes(low: int, high: int, count: int) -> list[int]:
        return [int(size) for size in drawn.integers(low, high, count)]

    sorts = _cases("sort argsort", [(4_000_000,), *batches(1000), (*sizes(10**5, 10**7, 1),)])
    sorts += _cases("sort argsort", [(4_000_000,)], "float64")
    yield Table("sorts", sorts, [Mean(0.7)])
    rows = [(128_000,), (32, 128_000), (*sizes(2, 16, 1), *sizes(30_000, 260_000, 1))]
    yield Table(f"top-{_K}", _cases("topk", rows), [Mean(0.7 if on_gpu else 1.5)])
    usual = batches(400, 1024, 4096)
    ffts = _cases("fft rfft irfft", usual) + _cases("fft rfft", usual, "float64")
    yield Table("batched FFTs", ffts, [Mean(0.7 if on_gpu else 1.0)])
    others = batches(64, 1009, 44_100, total, *sizes(100, 10_000, session.options.count or 2))
    yield Table("other FFTs", _cases("fft rfft", others), [Mean()])

    grown: list[tuple[str, Shape]] = [
        ("sort", (4_000_000,)),
        ("argsort", (4_000_000,)),
        ("topk", (128_000,)),
    ]
    grown += [("fft", shape) for shape in usual]
    cases = [Case(f"{name} of {shape[-1]}", _growth, (name, shape)) for name, shape in grown]
    yield Table("ten times the length", cases, (), _GROWTH_COLUMNS, "us for 10 times")
    lengths: list[Shape] = [(size,) for size in sizes(50_000, 500_000, 22)]
    series = {f"{name}, lengths": lengths for name in ("sort", "argsort", "topk")}
    series["fft, batches"] = [(rows, 400) for rows in sizes(10, 2000, 22)]
    series["fft, lengths"] = [(64, length) for length in sizes(300, 3000, 22)]
    cases = [
        Case(name, _new_sizes, (name.split(",")[0], shapes)) for name, shapes in series.items()
    ]
    yield Table("new sizes after two, from an empty cache", cases, (), _SIZE_COLUMNS, "compiles")
