"""Elementwise, transposing and reducing kernels, against PyTorch and a copy."""

from collections.abc import Iterator

from bench.layers import streams
from bench.report import Mean, Table
from bench.session import Session

_WHOLE = "add", "scale and shift", "transpose", "sum"
_ALONG_AN_AXIS = ("sum", 1), ("sum", 0), ("max", 1)
_SHAPE = 8192, 8192


def tables(session: Session) -> Iterator[Table]:
    cases = [streams.case(name, _SHAPE) for name in _WHOLE]
    cases += [streams.case(name, _SHAPE, axis) for name, axis in _ALONG_AN_AXIS]
    means = [Mean(), Mean(lowest=0.85, heading=streams.OF_A_COPY)]
    yield Table("bandwidth", cases, means, streams.COLUMNS, parallel=True)
