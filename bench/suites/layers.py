"""Products, attention, convolutions, scans and softmax: listed cases, and others from a seed."""

from collections.abc import Iterator

import kiln
from bench.layers import attention, convolutions, products, streams
from bench.report import Mean, Table, race_columns
from bench.session import Case, Session

_COLUMNS = {"GFLOPS": ".0f", **race_columns()}
_SQUARES = "2048", "4096", "8192"
_SHAPES = [f"{size} nn" for size in ("1024", *_SQUARES, "4095x4093x4097")]
_SHAPES += [f"{size} nt" for size in ("16x4096x4096", "8192x3072x768", "4096x4096x14336")]
_LARGE = Mean(0.9, label="from 2048 up", counts=lambda name: min(products.dimensions(name)) >= 2048)


def _table(title: str, cases: list[Case], *means: Mean) -> Table:
    return Table(title, cases, means, _COLUMNS, parallel=True)


def _products(session: Session) -> Iterator[Table]:
    if not session.on_gpu:
        for mode in session.modes("f32 bf16 int8", "f64", "f16"):
            sizes = ("2048", "4096") if mode.name == "f32" else ("1024", "2048")
            names = [f"{size} {'nt' if mode.name == 'int8' else 'nn'}" for size in sizes]
            target = Mean(1.0 if mode.name == "f32" else 0.9)
            yield _table(f"products in {mode.name}", products.cases(names, mode), target)
        return
    for mode in session.modes("f16 bf16 tf32 f32 f64 int8 f8", "split"):
        if not hasattr(kiln, mode.dtype):
            print(f"This Kiln has no {mode.dtype}, so those products are left out")
        elif mode.name in ("f16", "bf16", "tf32"):
            yield _table(f"products in {mode.name}", products.cases(_SHAPES, mode), Mean(), _LARGE)
        else:  # cuBLAS wants both operands of 8 bits contiguous along K
            names = [f"{size} {'nt' if mode.name in ('int8', 'f8') else 'nn'}" for size in _SQUARES]
            yield _table(f"products in {mode.name}", products.cases(names, mode), Mean(0.9))


def _attention(session: Session, count: int) -> Iterator[Table]:
    for mode in session.modes("f16 bf16") if session.on_gpu else session.modes("f32", "bf16"):
        listed = attention.ON_GPUS * (mode.name == "f16") if session.on_gpu else attention.ON_CPUS
        drawn = attention.generate(f"{session.options.seed} {mode.name}", count, session.on_gpu)
        causal = Mean(1.3, label="causal", counts=lambda name: "causal" in name)
        means = [Mean(1.0, 0.8)] if session.on_gpu else [Mean(), causal]
        yield _table(f"attention in {mode.name}", attention.cases(listed + drawn, mode), *means)


def _convolutions(session: Session, count: int) -> Iterator[Table]:
    on_gpu = session.on_gpu
    for mode in session.modes("f16 bf16 tf32", "f32") if on_gpu else session.modes("f32", "bf16"):
        listed = convolutions.listed(64 if on_gpu else 4) * (mode.name != "bf16")
        drawn = convolutions.generate(f"{session.options.seed} {mode.name}", count, on_gpu)
        target = Mean(1.05, 0.75) if on_gpu else Mean(1.1, 0.8)
        yield _table(
            f"convolutions in {mode.name}", convolutions.cases(listed + drawn, mode), target
        )


def _streams(session: Session) -> Table:
    """Every case is far larger than the caches."""
    side, rows = (8192, 1024) if session.on_gpu else (4096, 256)
    half, brain = ("f16", "bf16") if session.on_gpu else ("f32", "f32")
    cases = [
        streams.case("cumsum", (side * side,), 0),
        streams.case("cumsum", (side, side), 1),
        streams.case("cumsum", (side, side), 0),
        streams.case("cumsum", (side // 128, side, 128), 1),
        streams.case("cumsum", (side * side // 50, 50), 1),
        streams.case("log_softmax", (rows, 50257), 1, half),
        streams.case("log_softmax", (rows // 2, 128256), 1, brain),
        streams.case("softmax", (rows, 50257), 1, half),
        streams.case("softmax", (rows * 2, 32000), 1),
        streams.case("softmax", (rows // 4, 151936), 1, brain),
    ]
    if session.options.dtype:
        cases = [case for case in cases if case.name.split()[-1] in session.options.dtype]
    means = [Mean(), Mean(0.75, heading=streams.OF_A_COPY)]
    return Table("scans and softmax", cases, means, streams.COLUMNS, parallel=True)


def tables(session: Session) -> Iterator[Table]:
    count = session.options.count or 12
    yield from _products(session)
    yield from _attention(session, count)
    yield from _convolutions(session, count)
    yield _streams(session)
