"""Tile kernels: against the built-in operations, and on a GPU cuBLAS, cuDNN, PyTorch and Triton."""

import functools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import kiln
from bench import first_result, fresh, method, pytorch
from bench.environment import ROOT
from bench.layers import attention
from bench.modes import MODES, Mode
from bench.pytorch import Check, Forms
from bench.report import Table, race_columns
from bench.session import Case, Finish, Row, Session

_ORIGINAL = ROOT.parent / "shared" / "originals" / "matmul_2019.tc"
_TILES = "(M + #TM - 1) / #TM, (N + #TN - 1) / #TN"
_BUILT_IN = "of the built-in"
_SEARCH_SECONDS = 15
_ROWS, _WIDTH = 16384, 4096
_CHECKED_ROWS = slice(None, None, 61)


def _example(name: str, **defines: Any) -> kiln.Kernel:
    return kiln.Kernel((ROOT / "examples" / "kernels" / f"{name}.tc").read_text(), defines)


class _Launch(NamedTuple):
    """Of a kernel that takes its inputs, one output, and numbers."""

    kernel: kiln.Kernel
    inputs: Sequence[Any]
    numbers: Sequence[float]
    grid: str


def _prepare(
    session: Session,
    launch: _Launch,
    check: Check,
    forms: Forms,
    built_in: Callable[..., kiln.Tensor],
    target: str,
) -> Finish:
    """The kernel is tuned over its own tunables. Its output is like its first input."""
    inputs = [pytorch.to_kiln(session, x) for x in launch.inputs]
    output = pytorch.to_kiln(session, launch.inputs[0])
    peers = pytorch.entrants(session, forms, check)
    own = method.Captured(session.device, built_in, inputs)
    check(pytorch.from_kiln(own.output), False)

    kernel, _, numbers, grid = launch  # jit would compare PyTorch's inputs at every replay

    def run() -> None:
        kernel(*inputs, output, *numbers, grid=grid)

    def finish() -> Row:
        with kiln.tuning.searching(_SEARCH_SECONDS):
            run()
        replay = kiln.jit(run)
        output[...] = kiln.nan
        replay()
        check(pytorch.copy_from_kiln(output), False)
        clock = method.kiln_clock(session.device, replay)
        return method.race(session, clock, peers, {_BUILT_IN: own.clock}) | {"target": target}

    return finish


def _triton(launches: Callable[..., Mapping[str, Callable[[], object]]], *inputs: Any) -> Forms:
    """`launches` is given the module of Triton's kernels, then the inputs and an output."""
    from bench import triton_peers

    def form(setting: str) -> Callable[[], Any]:
        output = torch.full_like(inputs[0], torch.nan)
        launch = launches(triton_peers, *inputs, output)[setting]
        return lambda: (launch(), output)[1]

    return {f"Triton, {name}": form(name) for name in launches(triton_peers, *inputs, inputs[0])}


def _in_rows(wanted: Any, mode: Mode) -> Check:
    return pytorch.close_to(wanted, mode.tolerance, lambda result: result[_CHECKED_ROWS])


def _matmul(session: Session) -> Finish:
    size, mode = (4096, MODES["f16"]) if session.on_gpu else (1024, MODES["f32"])
    pytorch.configure(session, mode)
    a, b, bias = (pytorch.normal(session, mode, *[size] * rank) for rank in (2, 2, 1))
    return _prepare(
        session,
        _Launch(
            _example("matmul", TYPE=getattr(kiln, mode.dtype)), (a, b, bias), [size] * 3, _TILES
        ),
        _in_rows((a[_CHECKED_ROWS].double() @ b.double() + bias).relu(), mode),
        {"cuBLAS" if session.on_gpu else "MKL": lambda: torch._addmm_activation(bias, a, b)},
        lambda a, b, bias: kiln.relu(a @ b + bias),
        f"{0.9 if session.on_gpu else 0.8} of the built-in",
    )


def _original(session: Session) -> Finish:
    pytorch.configure(session, mode := MODES["f16"])
    with warnings.catch_warnings(action="ignore", category=kiln.KernelWarning):
        kernel = kiln.Kernel(_ORIGINAL.read_text())
    a, b = (pytorch.normal(session, mode, 4096, 4096) for _ in range(2))
    return _prepare(
        session,
        _Launch(kernel, (a, b), [4096] * 6, _TILES),
        _in_rows(b.T[_CHECKED_ROWS].double() @ a.double(), mode),
        {"cuBLAS": lambda: b.T @ a},
        lambda a, b: b.T @ a,
        "0.6",
    )


def _softmax(session: Session) -> Finish:
    pytorch.configure(session, mode := MODES["f32"])
    x = pytorch.normal(session, mode, _ROWS, _WIDTH)
    return _prepare(
        session,
        _Launch(_example("softmax", WIDTH=_WIDTH, NUM_WARPS=(4, 8, 16)), [x], [_WIDTH], str(_ROWS)),
        _in_rows(x[_CHECKED_ROWS].double().softmax(1), mode),
        {"PyTorch": lambda: x.softmax(1)}
        | _triton(lambda peer, *tensors: peer.by_rows("softmax", *tensors), x),
        kiln.softmax,
        "0.95",
    )


def _layer_norm(session: Session) -> Finish:
    pytorch.configure(session, mode := MODES["f32"])
    x, affine = (
        pytorch.normal(session, mode, _ROWS, _WIDTH),
        pytorch.normal(session, mode, 2, _WIDTH),
    )
    kernel = _example("layer_norm", WIDTH=_WIDTH, NUM_WARPS=(4, 8, 16))
    return _prepare(
        session,
        _Launch(kernel, [x, *affine], [_WIDTH, 1e-5], str(_ROWS)),
        _in_rows(
            functional.layer_norm(x[_CHECKED_ROWS].double(), [_WIDTH], *affine.double()), mode
        ),
        {"PyTorch": functools.partial(functional.layer_norm, x, [_WIDTH], *affine)}
        | _triton(lambda peer, *tensors: peer.by_rows("layer_norm", *tensors), x, *affine),
        lambda x, scale, shift: kiln.layer_norm(x, _WIDTH, scale, shift),
        "0.95",
    )


def _attention(session: Session) -> Finish:
    pytorch.configure(session, mode := MODES["f16"])
    heads, tokens, width = 32, 4096, 128
    (q, k, v), scale = pytorch.normal(session, mode, 3, 1, heads, tokens, width), width**-0.5
    return _prepare(
        session,
        _Launch(_example("attention"), (q, k, v), (tokens, scale), f"tokens / #TM, {heads}"),
        attention.check(q, k, v, mode),
        attention.forms(session, q, k, v)
        | _triton(lambda peer, *tensors: peer.attention(scale, *(x[0] for x in tensors)), q, k, v),
        kiln.attention,
        "0.85 of the built-in",
    )


def _first_launch(session: Session) -> Row:
    def seconds(side: Callable[[str], float]) -> float:
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(("KILN_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
            return fresh.call(side, session.device, **caches)

    row: Row = {"Kiln (us)": seconds(first_result.of_tile_kernel) * 1e6, "target": "3"}
    if session.options.alone:
        return row
    peer = seconds(first_result.of_triton) * 1e6
    return row | {"peer (us)": peer, "ratio": peer / row["Kiln (us)"], "peer": "Triton"}


def tables(session: Session) -> Iterator[Table]:
    cases = [Case("matmul.tc", _matmul)]
    if session.on_gpu:
        cases += [Case("matmul_2019.tc", _original)] * _ORIGINAL.exists()
        cases += [Case("softmax.tc", _softmax), Case("layer_norm.tc", _layer_norm)]
        cases += [Case("attention.tc", _attention)]
    columns = {**race_columns(_BUILT_IN), "target": "s"}
    yield Table("tile kernels", cases, (), columns, parallel=True)
    if session.on_gpu:
        title = "from source to a result, once, with empty caches"
        yield Table(title, [Case("first launch", _first_launch)], (), columns)
