"""Matmul over a range of sizes: against OpenBLAS, BLIS and MKL on the CPU, and cuBLAS on a GPU."""

from collections.abc import Iterator

from bench.layers import products
from bench.modes import Mode
from bench.report import Mean, Table, race_columns
from bench.session import Session

_CPU_SIZES = "8,16,32,64,128,256,512,1024,2048,4096,1023x1021x1025"
_GPU_SIZES = "256,512,1024,2048,4096,8192,1x4096x4096,16x4096x4096,128x4096x4096,4095x4093x4097"
_FORMS = "nn", "nt", "tn", "tt"
_LARGE_TARGETS = {"f32": 0.9, "tf32": 0.9, "split": 1.5, "f16": 0.95, "bf16": 0.95}
_COLUMNS = {"GFLOPS": ".0f", **race_columns("eager ratio")}


def _names(session: Session) -> list[str]:
    sizes = (session.options.size or (_GPU_SIZES if session.on_gpu else _CPU_SIZES)).split(",")
    in_every_form = sizes if session.options.size else ["4096" if session.on_gpu else "1024"]
    return [
        f"{size} {form}" for size in sizes for form in _FORMS[: 4 if size in in_every_form else 1]
    ]


def _from(least: int, target: float, lowest: float | None) -> Mean:
    label = f"from {least} up"
    return Mean(
        target, lowest, "ratio", label, lambda name: min(products.dimensions(name)) >= least
    )


def _means(session: Session, mode: Mode) -> list[Mean]:
    if not session.on_gpu:  # the smaller ones time little but a call
        return [Mean(1.0, 0.85), _from(128, 1.0, 0.85)]
    large = _LARGE_TARGETS[mode.name]
    return [Mean(None if mode.dtype == "float32" else 1.0), _from(4096, large, large)]


def tables(session: Session) -> Iterator[Table]:
    for mode in session.modes(" ".join(_LARGE_TARGETS) if session.on_gpu else "f32"):
        cases = products.cases(_names(session), mode, eager=not session.on_gpu)
        yield Table(f"matmul in {mode.name}", cases, _means(session, mode), _COLUMNS, parallel=True)
