"""Costs that must follow the work: a write to a cache, attention over part of one, and scatter."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import onnx
import torch

import kiln
from bench import method, onnx_runtime, pytorch
from bench.layers import attention
from bench.method import Clock
from bench.modes import MODES, Mode
from bench.report import Mean, Table, race_columns
from bench.session import Case, Finish, Session, WrongResult

_HEADS, _WIDTH, _LENGTH = 8, 128, 1024
_OF_SMALL, _OF_EXACT = "of 16 MB", "of an exact fit"
_UPDATES = 32_000


def _clock(session: Session, replay: Callable[[], object]) -> Clock:
    """By the host's clock, since a replay that checks an index waits for the answer."""
    return method.finishing_clock(replay, session.device.synchronize)


def _write_row(cache: Any, position: kiln.Tensor, row: kiln.Tensor) -> None:
    cache[:, position] = row


def _write_embedding(cache: Any, position: kiln.Tensor, table: Any, token: kiln.Tensor) -> None:
    cache[:, position] = table[token]


def _cache_writer(session: Session, megabytes: int, looks_up: bool) -> Callable[[], object]:
    mode, position, token = MODES["f32"], 1000, 77
    cache = pytorch.normal(
        session, mode, _HEADS, (megabytes << 20) // (_HEADS * _WIDTH * 4), _WIDTH
    )
    table = pytorch.normal(session, mode, 1000, _HEADS, _WIDTH)
    ours, where = pytorch.to_kiln(session, cache), kiln.Tensor([position], device=session.device)[0]
    if looks_up:
        source = [pytorch.to_kiln(session, table), kiln.Tensor([token], device=session.device)[0]]
    else:
        source = [pytorch.to_kiln(session, table[token])]
    kiln.realize(where, *source)
    write: Any = _write_embedding if looks_up else _write_row
    replay = functools.partial(kiln.jit(write), ours, where, *source)
    replay()
    cache[:, position] = table[token]
    if not torch.equal(pytorch.copy_from_kiln(ours), cache):
        raise WrongResult("the cache differs from PyTorch's")
    return replay


def _cache_write(session: Session, looks_up: bool) -> Finish:
    pytorch.configure(session, MODES["f32"])
    small, large = (_cache_writer(session, megabytes, looks_up) for megabytes in (16, 256))
    large()
    kiln.reset_counters()
    large()
    allocated = {"MB allocated": kiln.counters().bytes_allocated / 1e6}
    beside = {_OF_SMALL: _clock(session, small)}
    return lambda: method.race(session, _clock(session, large), {}, beside) | allocated


def _attention_by_length(session: Session, queries: int, capacity: int, mode: Mode) -> Finish:
    pytorch.configure(session, mode)
    q = pytorch.normal(session, mode, 1, 4 * _HEADS, queries, _WIDTH)
    k, v = pytorch.normal(session, mode, 2, 1, _HEADS, capacity, _WIDTH)
    used = [q, k[:, :, :_LENGTH], v[:, :, :_LENGTH]]
    length = kiln.Tensor([_LENGTH], device=session.device)[0].realize()
    roomy = method.Captured(
        session.device,
        lambda q, k, v, length: kiln.attention(q, k, v, causal=True, length=length),
        [*(pytorch.to_kiln(session, x) for x in (q, k, v)), length],
    )
    exact = method.Captured(
        session.device,
        lambda q, k, v: kiln.attention(q, k, v, causal=True),
        [pytorch.to_kiln(session, x) for x in used],
    )
    check = attention.check(used[0], used[1], used[2], mode, causal=True)
    for captured in roomy, exact:
        check(pytorch.from_kiln(captured.output), False)
    return lambda: method.race(session, roomy.clock, {}, {_OF_EXACT: exact.clock})


class _Scatter(NamedTuple):
    """Updates to a tensor of `shape`, at rows that are drawn from the first `distinct`."""

    shape: tuple[int, ...]
    distinct: int

    @property
    def name(self) -> str:
        few = f", at {self.distinct} rows" * (self.distinct < self.shape[0])
        return f"into {'x'.join(map(str, self.shape))}{few}"


_SCATTERS = [
    _Scatter((32000, 256), 32000),
    _Scatter((50257, 768), 50257),
    _Scatter((1000, 256), 1000),
    _Scatter((32000, 256), 8),
    _Scatter((32000, 4), 32000),
    _Scatter((32000,), 32000),
    _Scatter((32000,), 8),
]


def _scatter_nd(session: Session, x: Any, index: Any, values: Any) -> Callable[[], Any]:
    helper, feeds = (
        onnx.helper,
        {"x": x.numpy(), "index": index[:, None].numpy(), "values": values.numpy()},
    )
    *inputs, output = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in {**feeds, "y": feeds["x"]}.items()
    )
    node = helper.make_node("ScatterND", list(feeds), ["y"], reduction="add")
    graph = helper.make_graph([node], "scatter", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    runtime = onnx_runtime.load(model.SerializeToString(), session.options.threads)
    return lambda: runtime.run(None, feeds)[0]


def _add_in_place(x: Any, index: kiln.Tensor, values: kiln.Tensor) -> None:
    x[...] = x.at[index].add(values)


def _scatter_add(session: Session, case: _Scatter, in_place: bool) -> Finish:
    pytorch.configure(session, mode := MODES["f32"])
    x = pytorch.normal(session, mode, *case.shape)
    values = pytorch.normal(session, mode, _UPDATES, *case.shape[1:])
    index = torch.randint(case.distinct, (_UPDATES,), device=x.device)
    check = pytorch.close_to(x.double().index_add_(0, index, values.double()), mode.tolerance)
    arguments = [pytorch.to_kiln(session, tensor) for tensor in (x, index, values)]
    repeats = method.graph_repeats(session, 0, 3 * values.nbytes)
    if not in_place:
        replay = functools.partial(kiln.jit(lambda x, i, v: x.at[i].add(v)), *arguments)
        check(pytorch.from_kiln(replay()), False)
        forms: pytorch.Forms = {"index_add": lambda: x.index_add(0, index, values)}
        if not session.on_gpu:
            forms["ONNX Runtime"] = _scatter_nd(session, x, index, values)
        peers = pytorch.entrants(session, forms, check, repeats)
        return lambda: method.race(session, _clock(session, replay), peers)
    update = functools.partial(kiln.jit(_add_in_place), *arguments)
    update()
    check(pytorch.copy_from_kiln(arguments[0]), False)

    def index_add() -> Clock:
        check(x.index_add_(0, index, values), True)
        return pytorch.clock(session, lambda: x.index_add_(0, index, values), repeats)

    return lambda: method.race(session, _clock(session, update), {"index_add_": index_add})


def tables(session: Session) -> Iterator[Table]:
    rows = {"a row": False, "an embedding's row": True}
    yield Table(
        "cache[:, position] = row, into 256 MB",
        [Case(name, _cache_write, (looks_up,)) for name, looks_up in rows.items()],
        [Mean(lowest=0.9, heading=_OF_SMALL)],
        {**race_columns(_OF_SMALL), "MB allocated": ".1f"},
        parallel=True,
    )
    mode = MODES["f16" if session.on_gpu else "f32"]
    cases = [
        Case(
            f"{queries} over a capacity of {capacity}",
            _attention_by_length,
            (queries, capacity, mode),
        )
        for queries in (1, 128)
        for capacity in (2048, 8192, 65536)
    ]
    title, means = f"attention with a length of {_LENGTH}", [Mean(lowest=0.9, heading=_OF_EXACT)]
    yield Table(f"{title} in {mode.name}", cases, means, race_columns(_OF_EXACT), parallel=True)
    for manner, in_place in {"in place": True, "to a new tensor": False}.items():
        cases = [Case(case.name, _scatter_add, (case, in_place)) for case in _SCATTERS]
        yield Table(f"scatter-add of {_UPDATES} rows, {manner}", cases, [Mean(1, 1)], parallel=True)
