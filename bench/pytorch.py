"""PyTorch as a peer and as the reference: its settings, its tensors and its clock."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

import kiln
from bench.method import Clock, Entrant, host_clock
from bench.modes import Mode
from bench.session import Session, WrongResult

Forms: TypeAlias = dict[str, Callable[[], Any]]
"""The ways in which PyTorch can compute one result, by name. The fastest is the peer."""
Check: TypeAlias = Callable[[Any, bool], None]
"""Raises WrongResult unless this result is right. The flag says that it is a peer's."""

_PEER_SLACK = 4  # Winograd's method and sums in half precision round more than Kiln may


def configure(session: Session, mode: Mode) -> None:
    """Starts a case: gives PyTorch Kiln's precision and threads, and seeds it."""
    torch.set_grad_enabled(False)
    torch.manual_seed(session.options.seed)
    threads, jobs = session.options.threads, session.options.jobs
    torch.set_num_threads(max(1, threads // jobs) if session.on_gpu else threads)
    if session.on_gpu:
        torch.cuda.set_device(torch.device(session.device).index or 0)
        torch.backends.cudnn.allow_tf32 = mode.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = mode.precision == "tf32"
        let_cudnn_search(False)


def let_cudnn_search(on: bool) -> None:
    """Its search must wait until no other case uses the GPU. PyTorch keeps the choice for each
    convolution under a key that has `deterministic` in it, so those made until then go unused."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = on, not on


def place(session: Session) -> torch.device:
    return torch.device(session.device if session.on_gpu else "cpu")


def normal(session: Session, mode: Mode, *shape: int, scale: float = 1) -> torch.Tensor:
    """Random numbers, made on the device."""
    if mode.dtype == "int8":
        return torch.randint(-128, 128, shape, dtype=torch.int8, device=place(session))
    values = torch.empty(shape, device=place(session)).normal_(std=scale)
    return values.to(getattr(torch, mode.dtype))


def to_kiln(session: Session, x: torch.Tensor) -> kiln.Tensor:
    """A row-major copy in memory of Kiln's own, which a replay returns: a weight in memory that
    is shared with another library is neither packed nor folded."""
    shared = kiln.from_dlpack(x.contiguous())
    own: kiln.Tensor = kiln.jit(lambda values: values)(shared)
    return own.to(session.device).realize()


def from_kiln(x: kiln.Tensor) -> torch.Tensor:
    """Shares its memory."""
    return torch.from_dlpack(x)


def copy_from_kiln(x: kiln.Tensor) -> torch.Tensor:
    """For a tensor that is written later: Kiln would not write shared memory in place."""
    return torch.from_dlpack(x, copy=True)


def close_to(
    wanted: torch.Tensor, tolerance: float, sample: Callable[[Any], Any] = lambda x: x
) -> Check:
    """`sample` takes what `wanted` stands for from a result, which must be finite throughout.

    The error is relative, in the 2-norm or at the worst element, whichever is more.
    """

    def check(result: torch.Tensor, is_peer: bool) -> None:
        allowed = tolerance * (_PEER_SLACK if is_peer else 1)
        if (found := sample(result)).shape != wanted.shape:
            raise WrongResult(f"a result has the shape {list(result.shape)}")
        difference = found.double() - wanted
        error = max(difference.norm() / wanted.norm(), difference.abs().max() / wanted.abs().max())
        if not result.isfinite().all():
            raise WrongResult("a result is not finite")
        if not error <= allowed:
            raise WrongResult(f"the error is {error:.2g}, and {allowed:.2g} is allowed")

    return check


def compiled(function: Callable[..., Any], mode: str = "default") -> Callable[..., Any]:
    """It is compiled at its first call, for those shapes. `clock` adds the graph replay."""
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)  # type: ignore[no-any-return]


_side_stream = functools.cache(torch.cuda.Stream)


def _on_side_stream(call: Callable[[], Any]) -> Any:
    """The default stream cannot be captured. Every call of a form uses this one, so that what
    PyTorch sets up for a stream is ready by the capture."""
    torch.cuda.synchronize()
    with torch.cuda.stream(_side_stream(torch.cuda.current_device())):
        result = call()
    torch.cuda.synchronize()
    return result


class _Replays:
    """Device events around replays of a graph. It keeps the operands and results alive."""

    def __init__(self, call: Callable[[], object], repeats: int) -> None:
        self._call, self._graph = call, torch.cuda.CUDAGraph()
        _on_side_stream(call)  # searches and workspaces stay out of the graph
        self._outputs = _on_side_stream(lambda: self._capture(repeats))
        _on_side_stream(self._graph.replay)

    def _capture(self, repeats: int) -> list[object]:
        self._graph.capture_begin()
        try:
            return [self._call() for _ in range(repeats)]
        finally:
            self._graph.capture_end()

    def __call__(self, calls: int) -> float:
        count = math.ceil(calls / len(self._outputs))
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / (count * len(self._outputs))


def run_once(session: Session, form: Callable[[], Any]) -> Any:
    """Runs it once, as `clock` will."""
    return _on_side_stream(form) if session.on_gpu else form()


def clock(session: Session, call: Callable[[], object], repeats: int = 1) -> Clock:
    """Times plain calls on a CPU, and on a GPU a graph that holds `repeats` of them."""
    return _Replays(call, repeats) if session.on_gpu else host_clock(call)


def _entrant(session: Session, call: Callable[[], Any], check: Check, repeats: int) -> Entrant:
    run, failure = functools.partial(run_once, session, call), None
    try:
        run()
    except Exception as problem:
        failure = problem

    def enter() -> Clock:
        if failure:
            raise failure
        if session.on_gpu:
            let_cudnn_search(True)
        check(result if isinstance(result := run(), tuple) else torch.as_tensor(result), True)
        return clock(session, call, repeats)

    return enter


def entrants(
    session: Session, forms: Mapping[str, Callable[[], Any]], check: Check, repeats: int = 1
) -> dict[str, Entrant]:
    """Runs each form now, so that it compiles while the case is being prepared."""
    if session.options.alone:
        return {}
    return {name: _entrant(session, call, check, repeats) for name, call in forms.items()}
