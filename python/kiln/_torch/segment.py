"""A part of a graph that is all Kiln's: capturing it, and replaying it in PyTorch's memory."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

import kiln
from kiln import Tensor, _core
from kiln._torch import strides, weights
from kiln._torch.strides import ALIGNMENT, Layout
from kiln._torch.table import DTYPES, Op, Precision, Settings, Trace, cast, row_of

_MOST_CAPTURES = 256
_address, _strides, _shape = torch.Tensor.data_ptr, torch.Tensor.stride, torch.Tensor.size
_offset = torch.Tensor.storage_offset
_COPY = torch.ops.aten.copy_.default


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _precisions() -> tuple[Precision, Precision]:
    """PyTorch's settings for float32 products and convolutions on a GPU."""
    matmul, convolution = (
        torch._C._get_fp32_precision_getter("cuda", kind) == "tf32" for kind in ("matmul", "conv")
    )
    return "tf32" if matmul else None, "tf32" if convolution else None


def _next_seed(device: torch.device) -> int:
    """From PyTorch's generator for the device, so that seeding it and restoring it both work."""
    if device.type == "cpu":
        return int(torch.randint(1 << 62, (), device="cpu"))
    generator = torch.cuda.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return int(generator.initial_seed() * 0x9E3779B97F4A7C15 + offset) % (1 << 63)


def _moved(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    """CUDA stages pageable memory at once, so the host need not wait."""
    return x.to(device, non_blocking=x.is_cpu and not x.is_pinned())


def _constant(tensor: torch.Tensor, device: str) -> Tensor:
    dtype = DTYPES[tensor.dtype]
    if tensor.numel() == 1:
        return kiln.full(tensor.shape, tensor.item(), dtype, device=device)
    data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return _core.from_data(device, dtype, tensor.shape, data)


def _conformed(value: Any, fake: Any) -> Any:
    if isinstance(fake, tuple | list):
        return [_conformed(*pair) for pair in zip(value, fake, strict=True)]
    is_tensor = isinstance(value, Tensor) and isinstance(fake, torch.Tensor)
    return cast(value, DTYPES[fake.dtype]) if is_tensor else value


def _lower(module: GraphModule, node: Node, trace: Trace) -> Any:
    if node.op == "get_attr":
        return _constant(operator.attrgetter(node.target)(module), trace.device)
    arguments, options = torch.fx.node.map_arg((node.args, node.kwargs), trace.values.__getitem__)
    if not (row := row_of(node.target)):
        return node.target(*arguments, **options)
    fake = node.meta.get("val")
    try:
        return _conformed(row.lower(Op(trace, node, fake), *arguments, **options), fake)
    except Exception as problem:
        problem.add_note(f"while Kiln lowered {node.format_node()}")
        raise


class _Allocation(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype


class _Capture:
    """A segment for one set of shapes, strides and numbers.

    It is made with stand-ins for the weights. `bound` has one for each set of real weights, since
    Dynamo gives one graph to all modules that are alike.
    """

    def __init__(
        self, segment: Segment, arguments: Sequence[Any], earlier: _Capture | None
    ) -> None:
        self._segment = segment
        self.allocations: list[_Allocation] = []  # for the tensor outputs, and then these two:
        self.late_writes: list[int] = []  # the arguments that Kiln cannot write in place
        self.messages: list[str] = []  # of the conditions
        self.numbers: list[tuple[int, Any]] = []  # the other outputs, with their positions
        self.bound: dict[Hashable, tuple[object, list[Any]]] = {}
        self.workspace, self.draws = 0, False
        self._layouts = {
            i: Layout.of(arguments[i], weights.address_of(arguments[i]))
            for i in (*segment.tensors, *segment.weights)
        }
        self.stand_ins = tuple(self._memory(i, arguments) for i in segment.weights)
        self.handle: object = _core.foreign_capture(
            functools.partial(self._trace, arguments),
            tuple(self._memory(i, arguments) for i in segment.tensors),
            earlier and earlier.handle,
        )

    def _memory(self, i: int, arguments: Sequence[Any]) -> Tensor:
        shape, dtype = self._layouts[i].memory_shape, DTYPES[arguments[i].dtype]
        return kiln.zeros(shape, dtype, device=self._segment.kiln_device)

    def _trace(self, arguments: Sequence[Any], *placeholders: Tensor) -> tuple[Tensor, ...]:
        segment = self._segment
        precisions = _precisions() if segment.is_on_gpu else (None, None)
        trace = Trace(segment.kiln_device, *precisions)
        memory = dict(
            zip((*segment.tensors, *segment.weights), placeholders + self.stand_ins, strict=True)
        )
        for i, node in enumerate(segment.inputs):
            trace.values[node] = (
                self._input(i, memory[i], arguments[i]) if i in memory else arguments[i]
            )
        for node in segment.nodes:
            trace.values[node] = _lower(segment.module, node, trace)
        results = []
        for position, node in enumerate(segment.outputs):
            if isinstance(value := trace.values[node], Tensor):
                results.append(self._output(value, node))
            else:
                self.numbers.append((position, value))
        for node in (node for node in segment.nodes if node.target is _COPY):
            i = segment.inputs.index(node.args[0])
            if self._layouts[i].is_whole:
                memory[i][...] = strides.permuted(trace.values[node], self._layouts[i].order)
            else:
                self.late_writes.append(i)
                results.append(self._output(trace.values[node], node))
        self.messages, self.draws = list(trace.conditions), trace.draws
        self.allocations += [_Allocation((), (), torch.bool)] * len(self.messages)
        return *results, *trace.conditions.values()

    def _input(self, i: int, memory: Tensor, argument: torch.Tensor) -> Tensor:
        value = self._layouts[i].view(memory.copy())  # which a later write leaves alone
        value = kiln.conj(value) if argument.is_conj() else value
        return -value if argument.is_neg() else value

    def _output(self, value: Tensor, node: Node) -> Tensor:
        """It gets the strides that PyTorch's own result would have, unless it is only saved."""
        fake, order = node.meta["val"], node.meta.get("kiln_order")
        wanted = fake.stride()
        is_static = all(isinstance(n, int) for n in (*wanted, *fake.shape))
        if order or not is_static or not strides.is_dense(value.shape, wanted):
            wanted = strides.dense_strides(value.shape, order or strides.order_of(wanted))
        self.allocations.append(_Allocation(value.shape, wanted, fake.dtype))
        return strides.permuted(value, Layout(value.shape, wanted, 0).order)

    def bind(self, key: Hashable, parameters: Sequence[torch.Tensor], own: Sequence[Tensor]) -> Any:
        """The capture with these weights, which lasts until one of them is freed."""
        if key not in self.bound:
            handle = _core.foreign_with_weights(self.handle, self.stand_ins, tuple(own))
            forget = functools.partial(_forget, weakref.ref(self), key)
            self.workspace = _core.foreign_workspace(handle)
            self.bound[key] = handle, [weakref.ref(x.untyped_storage(), forget) for x in parameters]
        if len(self.bound) > _MOST_CAPTURES:
            del self.bound[next(iter(self.bound))]
        return self.bound[key]


def _forget(capture: weakref.ref[_Capture], key: Hashable, storage: object) -> None:
    if owner := capture():
        owner.bound.pop(key, None)


class Segment:
    """`run` takes the values of the `inputs`, and gives those of the `outputs`."""

    def __init__(
        self,
        module: GraphModule,
        nodes: list[Node],
        inputs: list[Node],
        outputs: list[Node],
        parameters: set[Node],
        device: torch.device,
        settings: Settings,
    ) -> None:
        self.module, self.nodes, self.inputs, self.outputs = module, nodes, inputs, outputs
        self._device, self.is_on_gpu = device, device.type == "cuda"
        self.kiln_device = f"cuda:{device.index}" if self.is_on_gpu else settings.host
        fakes = {
            i: node.meta["val"]
            for i, node in enumerate(inputs)
            if isinstance(node.meta.get("val"), torch.Tensor)
        }
        self._elsewhere = [i for i, fake in fakes.items() if fake.device != device]
        varying = {
            i
            for i, x in fakes.items()
            if not all(isinstance(n, int) for n in (*x.shape, *x.stride()))
        }
        self._pick_varying = _picker(sorted(varying))
        self._pick_numbers = _picker([i for i in range(len(inputs)) if i not in fakes])
        self._lock = threading.RLock()
        self._all_tensors = list(fakes)
        self._set_weights(
            [i for i in fakes if inputs[i] in parameters and i not in (*varying, *self._elsewhere)]
        )

    def _set_weights(self, positions: list[int]) -> None:
        self.weights, self.tensors = positions, sorted(set(self._all_tensors).difference(positions))
        self._plan = _picker(self.tensors), _picker(self.weights), dict[Hashable, _Capture]()

    def run(self, *arguments: Any) -> list[Any]:
        """Each call comes this way, so it leaves the loops over tensors to `map`."""
        if self._elsewhere:
            arguments = tuple(
                _moved(x, self._device) if i in self._elsewhere else x
                for i, x in enumerate(arguments)
            )
        pick_tensors, pick_weights, captures = self._plan
        tensors, parameters = pick_tensors(arguments), pick_weights(arguments)
        addresses, offsets = list(map(_address, tensors)), None
        if functools.reduce(operator.or_, addresses, 0) % ALIGNMENT:
            offsets = tuple(address % ALIGNMENT for address in addresses)
            addresses = list(map(operator.sub, addresses, offsets))
        key = (
            tuple(map(_strides, tensors)),
            tuple(map(_shape, self._pick_varying(arguments))),
            repr(self._pick_numbers(arguments)),  # which tells 0.0 from -0.0, and NaN from none
            offsets,
            self.is_on_gpu and _precisions(),
        )
        place = *map(weights.storage_address, parameters), *map(_offset, parameters)
        capture = captures.get(key)
        bound = capture and capture.bound.get(place)
        if not bound or not all(map(weights.is_unchanged, parameters)):
            with self._lock:
                if captures is self._plan[2]:
                    capture, bound = self._prepare(arguments, key, place)
            if captures is not self._plan[2]:
                return self.run(*arguments)
        assert capture
        assert bound
        return self._replay(capture, bound[0], addresses, arguments)

    def _prepare(self, arguments: Sequence[Any], key: Hashable, place: Hashable) -> Any:
        """A parameter that cannot be a weight becomes an input, and the call starts anew."""
        followed = {i: weights.follow(arguments[i], self.kiln_device) for i in self.weights}
        own = [weight for weight in followed.values() if weight is not None]
        if len(own) < len(followed):
            self._set_weights([i for i, weight in followed.items() if weight is not None])
            return None, None
        captures = self._plan[2]
        if key not in captures:
            captures[key] = _Capture(self, arguments, next(reversed(captures.values()), None))
            if len(captures) > _MOST_CAPTURES:
                del captures[next(iter(captures))]
        return captures[key], captures[key].bind(place, [arguments[i] for i in self.weights], own)

    def _replay(
        self, capture: _Capture, handle: object, addresses: list[int], arguments: Sequence[Any]
    ) -> list[Any]:
        device, stream, workspace = self._device, 0, None
        results = [
            torch.empty_strided(shape, wanted, dtype=dtype, device=device)
            for shape, wanted, dtype in capture.allocations
        ]
        if self.is_on_gpu:
            stream = torch._C._cuda_getCurrentRawStream(device.index)
            workspace = torch.empty(capture.workspace, dtype=torch.uint8, device=device)
        _core.foreign_replay(
            handle,
            addresses,
            list(map(_address, results)),
            0 if workspace is None else workspace.data_ptr(),
            stream,
            _next_seed(device) if capture.draws else 0,
        )
        for message in reversed(capture.messages):
            torch._assert_async(results.pop(), message)
        for i in reversed(capture.late_writes):
            arguments[i].copy_(results.pop())
        for position, number in capture.numbers:
            results.insert(position, number)
        return results
