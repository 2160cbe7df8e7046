"""Cutting a graph into Kiln's segments, and what PyTorch runs between them.

Views, constants and arithmetic on sizes are *free*: they belong to no segment, and are repeated
wherever they are used. So only whole tensors pass between the two sides, and a result that aliases
another, or an input, still does.
"""

from __future__ import annotations

import functools
import logging
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from kiln._errors import UnavailableError
from kiln._torch import strides
from kiln._torch.segment import Segment
from kiln._torch.table import Settings, fake_arguments, is_ordinary, row_of, takes_complex

_log = logging.getLogger("kiln.torch")
_aten = torch.ops.aten
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_READS_STORAGE = (
    _aten.as_strided.default,
    _aten.as_strided_scatter.default,
    _aten.as_strided_copy.default,
)
_BOOKKEEPING = "assert", "sym_", "_local_scalar_dense"  # in names that are not worth listing


def _fakes(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    values = value if isinstance(value, tuple | list) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


def _is_arithmetic(node: Node) -> bool:
    """On sizes and other numbers."""
    return not isinstance(node.target, torch._ops.OperatorBase) and all(
        isinstance(each.meta.get("val"), _NUMBERS) for each in (node, *node.all_input_nodes)
    )


def _has_lowering(node: Node) -> bool:
    row, fakes = row_of(node.target), [x for n in (node, *node.all_input_nodes) for x in _fakes(n)]
    if not row or not all(map(is_ordinary, fakes)):
        return False
    if any(x.is_complex() for x in fakes) and not takes_complex(node.target):
        return False
    if any(x.is_conj() or x.is_neg() for x in _fakes(node)) and not strides.is_view(node):
        return False
    if node.target is _aten.copy_.default and node.args[0].op != "placeholder":
        return False
    if node.target in _READS_STORAGE:
        base = strides.base_of(node.args[0])
        if base.op == "placeholder" or not strides.fills_its_storage(base.meta["val"]):
            return False
    arguments, options = fake_arguments(node)
    return row.accepts is None or bool(row.accepts(node, *arguments, **options))


class _Partition:
    def __init__(self, graph: Graph) -> None:
        self.lowered = {n for n in graph.nodes if n.op == "call_function" and _has_lowering(n)}
        for node in graph.nodes:
            if node.target in _READS_STORAGE and node not in self.lowered:
                self._keep_strides(node)
        self.free: set[Node] = set()
        for node in graph.nodes:
            if self._is_free(node):
                self.free.add(node)
        self.devices: dict[Node, torch.device] = {}
        for node in reversed(graph.nodes):
            self._choose_device(node)
        self.group_of: dict[Node, list[Node]] = {}
        self.steps: list[Node | list[Node]] = []
        self._make_steps(n for n in graph.nodes if n not in self.free)

    def _keep_strides(self, reader: Node) -> None:
        """Kiln's results are dense, so PyTorch makes any other whose storage is read."""
        for base in map(strides.base_of, reader.all_input_nodes):
            if base in self.lowered and not all(map(strides.fills_its_storage, _fakes(base))):
                self.lowered.remove(base)
                self._keep_strides(base)

    def _is_free(self, node: Node) -> bool:
        if node.op == "get_attr":
            return bool(_fakes(node)) and all(map(is_ordinary, _fakes(node)))
        if node.target is operator.getitem:
            return node.args[0] in self.free
        if node.op != "call_function":
            return False
        return _is_arithmetic(node) or (node in self.lowered and strides.is_view(node))

    def _choose_device(self, node: Node) -> None:
        """A number on the CPU that only a GPU uses is computed there too."""
        if (
            node not in self.lowered
            and node not in self.free
            and node.target is not operator.getitem
        ):
            return
        own = next((x.device for n in (node, *node.all_input_nodes) for x in _fakes(n)), None)
        users = {self.devices.get(user) for user in node.users}
        is_small = all(x.ndim == 0 or node.op == "get_attr" for x in _fakes(node))
        is_pure = node.target is not _aten.copy_.default
        if len(users) == 1 and None not in users and is_small and is_pure and str(own) == "cpu":
            own = users.pop()
        if own is not None:
            self.devices[node] = own

    def sources(self, nodes: Iterable[Node]) -> tuple[set[Node], set[Node]]:
        """The free nodes that these need, and the others that any of those read."""
        free, others, pending = set(), set(), [s for n in nodes for s in n.all_input_nodes]
        while pending:
            node = pending.pop()
            if node not in self.free:
                others.add(node)
            elif node not in free:
                free.add(node)
                pending += node.all_input_nodes
        return free, others

    def _make_steps(self, nodes: Iterable[Node]) -> None:
        """What PyTorch runs goes before the open segment, unless it has to follow that."""
        group: list[Node] = []
        for node in nodes:
            if node.target is operator.getitem and node.args[0] in self.group_of:
                self._join(node, self.group_of[node.args[0]])
                continue
            if node in self.lowered:
                closes = bool(group) and self.devices[node] != self.devices[group[0]]
            else:
                closes = node.op != "placeholder" and self._must_follow(node, group)
            if closes and group:
                self.steps.append(group)
                group = []
            if node in self.lowered:
                self._join(node, group)
            else:
                self.steps.append(node)

    def _join(self, node: Node, group: list[Node]) -> None:
        group.append(node)
        self.group_of[node] = group

    def _must_follow(self, node: Node, group: list[Node]) -> bool:
        if node.op == "output" or (node.is_impure() and not _is_random(node)):
            return True
        if group and group[-1].target is _aten.copy_.default:
            return True
        return any(self.group_of.get(source) is group for source in self.sources([node])[1])

    def left_to_pytorch(self) -> list[str]:
        calls = (n for n in self.steps if isinstance(n, Node) and n.op == "call_function")
        names = {
            str(n.target)
            for n in calls
            if n.target is not operator.getitem and not strides.is_view(n)
        }
        return sorted(name for name in names if not any(part in name for part in _BOOKKEEPING))


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not (
        node.target._schema.is_mutable
    )


class _Builder:
    """Writes the graph that PyTorch runs, in which each segment is one call."""

    def __init__(
        self, module: GraphModule, partition: _Partition, settings: Settings, weights: set[Node]
    ) -> None:
        self._module, self._partition, self._settings, self._weights = (
            module,
            partition,
            settings,
            weights,
        )
        self._position = {node: i for i, node in enumerate(module.graph.nodes)}
        self._wanted: set[Node] = set()
        for step in partition.steps:
            group = step if isinstance(step, list) else [step]
            self._wanted |= partition.sources(group)[1].difference(group)
        self.graph, self._copies = Graph(), dict[Node, Node]()
        for step in partition.steps:
            if isinstance(step, list):
                self._add_segment(step)
            else:
                self._copy(step)

    def _in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._position.__getitem__)

    def _copy(self, node: Node) -> None:
        for each in (*self._in_order(self._partition.sources([node])[0]), node):
            if each not in self._copies:
                self._copies[each] = self.graph.node_copy(each, self._copies.__getitem__)

    def _add_segment(self, group: list[Node]) -> None:
        free, sources = self._partition.sources(group)
        inputs = self._in_order(sources.difference(group))
        writes = [node for node in group if node.target is _aten.copy_.default]
        outputs = [node for node in group if node in self._wanted and node not in writes]
        segment = Segment(
            self._module,
            self._in_order(free.union(group)),
            inputs,
            outputs,
            self._weights,
            self._partition.devices[group[0]],
            self._settings,
        )
        call = self.graph.call_function(segment.run, tuple(self._copies[node] for node in inputs))
        for i, node in enumerate(outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, i))
        for node in writes:
            self._copies[node] = self._copies[node.args[0]]


@functools.cache
def _report(names: tuple[str, ...]) -> None:
    _log.warning("kiln: these operators run in PyTorch: %s", ", ".join(names))


def compile_pass(
    settings: Settings, module: GraphModule, inputs: Any, parameters: Collection[int] = ()
) -> Callable[[list[Any]], Any]:
    """A forward or backward pass. The inputs at `parameters` are weights, unless it writes them."""
    partition = _Partition(module.graph)
    if missing := partition.left_to_pytorch():
        if not settings.allows_fallback:
            raise UnavailableError(f"Kiln lacks these operators: {', '.join(missing)}")
        _report(tuple(missing))
    placeholders = module.graph.find_nodes(op="placeholder")
    written = {
        strides.base_of(source)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        for source in node.all_input_nodes[:1]
    }
    weights = {node for i, node in enumerate(placeholders) if i in parameters} - written
    forward = GraphModule(module, _Builder(module, partition, settings, weights).graph).forward

    def run(arguments: list[Any]) -> Any:
        results = forward(*arguments)
        arguments.clear()
        return results

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
