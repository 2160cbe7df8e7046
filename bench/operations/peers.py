"""A case's expression in NumPy and in PyTorch, and the race against them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import kiln
from bench import method, pytorch
from bench.modes import MODES
from bench.operations import operands
from bench.operations.cases import Op
from bench.session import Row, Session, WrongResult


def _rotary(x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    half = x.shape[-1] // 2
    angles = positions[:, None] * 10000.0 ** (-torch.arange(half, device=x.device) / half)
    (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


# PyTorch's spelling of what many cases use.
_TORCH: dict[str, Callable[..., Any]] = {
    "astype": torch.Tensor.to,
    "batch_norm": torch.nn.functional.batch_norm,
    "dropout": torch.nn.functional.dropout,
    "bitwise_invert": torch.bitwise_not,
    "count_nonzero": lambda x, axis=None: torch.count_nonzero(x, axis),
    "equal": torch.eq,
    "expand_dims": torch.unsqueeze,
    "matrix_transpose": lambda x: x.mT,
    "max": torch.amax,
    "min": torch.amin,
    "nonzero": functools.partial(torch.nonzero, as_tuple=True),
    "permute_dims": torch.permute,
    "repeat": torch.repeat_interleave,
    "rotary": _rotary,
    "sort": lambda x, axis=-1: torch.sort(x, axis).values,
    "std": functools.partial(torch.std, correction=0),
    "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices),
    "unique_values": torch.unique,
    "var": functools.partial(torch.var, correction=0),
}
_NUMPY = {"generator": np.random.default_rng(0)}
_TOLERANCES = {1: 0.13, 2: 2e-2, 4: 1e-3, 8: 1e-9}  # by size. A peer's long sums are rough.
_copies: dict[int, torch.Tensor] = {}  # of the vectors of operands.py, which are never freed


def _in_torch(name: str) -> Any:
    return _TORCH.get(name) or getattr(torch, name, getattr(torch.nn.functional, name, None))


def _to_torch(vector: kiln.Tensor) -> torch.Tensor:
    if id(vector) not in _copies:
        _copies[id(vector)] = pytorch.copy_from_kiln(vector)
    return _copies[id(vector)]


def _dense(x: Any) -> Any:
    """Kiln's results are row-major and have memory of their own, so a peer's views are copied."""
    if isinstance(x, torch.Tensor):
        x = x.resolve_conj()
        is_view = x._base is not None and any(x._base is vector for vector in _copies.values())
        return x.clone(memory_format=torch.contiguous_format) if is_view else x.contiguous()
    return np.array(
        x, order="C", copy=not getattr(x, "flags", None) or not x.flags.writeable or None
    )


def _peer_call(build: Callable[[], Any]) -> Callable[[], list[Any]]:
    def call() -> list[Any]:
        results = build()
        return [_dense(x) for x in (results if isinstance(results, tuple | list) else [results])]

    return call


def _read_only(vector: kiln.Tensor) -> Any:
    array = _to_torch(vector).numpy()
    array.flags.writeable = False
    return array


def _check(op: Op, found: list[Any], wanted: list[Any]) -> None:
    for pair in zip(found, wanted, strict=True):
        a, b = (
            pytorch.copy_from_kiln(x) if isinstance(x, kiln.Tensor) else torch.as_tensor(x)
            for x in pair
        )
        if a.shape != b.shape:
            raise WrongResult(f"a result has the shape {list(a.shape)}, not {list(b.shape)}")
        if op.is_random or not b.numel():
            continue
        if b.is_complex():
            a, b = torch.view_as_real(a), torch.view_as_real(b)
        if b.is_floating_point():
            error = (a.double() - b.double()).abs().max() / b.double().abs().max().clamp(min=1e-30)
            if not error <= _TOLERANCES[b.element_size()]:
                raise WrongResult(f"the error is {error:.2g}")
        elif not torch.equal(a.to(b), b):
            raise WrongResult("a result differs from PyTorch's")


def race(session: Session, op: Op, dtype: str, n: int) -> Row:
    """Plain calls on every side, by the host's clock. PyTorch is the reference too."""
    pytorch.configure(session, MODES["f32"])
    torch.set_num_threads(session.options.threads)
    where = session.device, dtype, n
    ours = operands.kiln_call(op.expression, *where)
    theirs = _peer_call(operands.bind(op.torch or op.expression, _in_torch, _to_torch, *where))
    exact = op.reference and _peer_call(operands.bind(op.reference, _in_torch, _to_torch, *where))
    wanted = (exact or theirs)()
    _check(op, ours(), wanted)
    wait = torch.cuda.synchronize if session.on_gpu else None
    entrants = {"PyTorch": method.host_entrant(theirs, lambda _: None, wait)}
    has_numpy = op.numpy is not None and dtype not in ("bf16", "f8e4m3") and not session.on_gpu
    if has_numpy:
        library = lambda name: _NUMPY.get(name, getattr(np, name, None))  # noqa: E731
        call = _peer_call(operands.bind(op.numpy or op.expression, library, _read_only, *where))
        try:
            call()
        except NameError:
            pass
        else:  # its sums in float16 are too rough to check
            check = functools.partial(_check, op._replace(is_random=True), wanted=wanted)
            entrants["NumPy"] = method.host_entrant(call, check)
    clock = method.finishing_clock(ours, functools.partial(kiln.synchronize, session.device))
    return method.race(session, clock, entrants)
