"""What the forward pass saves for the backward one, and in which layout."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from kiln._torch import strides
from kiln._torch.table import is_ordinary

_aten = torch.ops.aten
_FEWEST_CHANNELS = 16  # as in Kiln's own choice of layouts


def _drop_pooling_indices(joint: Graph) -> None:
    """Finding the maxima again, in an input that is saved anyway, beats int64 indices."""
    backward = _aten.max_pool2d_with_indices_backward.default
    for node in joint.find_nodes(op="call_function", target=backward):
        sources = node.args[-1].all_input_nodes
        is_own = [source.target for source in sources] == [_aten.max_pool2d_with_indices.default]
        if is_own and sources[0].args[0] is node.args[1] and is_ordinary(node.meta["val"]):
            node.update_arg(len(node.args) - 1, None)


def _respell_views(joint: Graph) -> None:
    """The partitioner would save whatever passes through a view that it does not know."""
    for node in joint.nodes:
        if node.target is _aten.detach.default:
            node.target = _aten.alias.default
        elif node.target is _aten.transpose.int and (rank := node.meta["val"].ndim):
            source, a, b = node.args
            order = list(range(rank))
            order[a], order[b] = order[b], order[a]
            node.target, node.args = _aten.permute.default, (source, order)


def _share_casts(joint: Graph) -> None:
    """Autocast rounds an activation for each layer that reads it, and each copy would be saved."""
    outputs = set(map(strides.base_of, joint.find_nodes(op="output")[0].all_input_nodes))
    first: dict[Any, Node] = {}
    for node in joint.find_nodes(op="call_function", target=_aten._to_copy.default):
        if node not in outputs and node.args[0].op != "placeholder":  # which may be written between
            key = (
                node.args,
                *node.kwargs.items(),
                node.meta.get("recompute"),
                node.meta.get("partitioner_tag"),
            )
            if first.setdefault(key, node) is not node:
                node.replace_all_uses_with(first[key])
                joint.erase_node(node)


def _is_image(node: Node) -> bool:
    fake = node.meta.get("val")
    sizes = strides.hints(fake.shape) if isinstance(fake, torch.Tensor) else None
    return bool(sizes and len(sizes) == 4 and sizes[1] >= _FEWEST_CHANNELS)


def _near_convolutions(graph: Graph) -> set[Node]:
    """Their images, and those that are made from them without changing their axes."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.target is _aten.convolution.default:
            found.update(filter(_is_image, (node, node.args[0])))
            continue
        holds_images = _is_image(node) or any(u.target is operator.getitem for u in node.users)
        if holds_images and not strides.is_view(node) and found.intersection(node.all_input_nodes):
            found.add(node)
    return set(filter(_is_image, found))


def _save_channels_last(forward: GraphModule, backward: GraphModule, own_count: int) -> None:
    """No user sees a saved tensor's strides, but a view of it that PyTorch makes would."""
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    outputs = forward.graph.find_nodes(op="output")[0].args[0]
    for node in _near_convolutions(forward.graph).intersection(outputs[own_count:]):
        if node.name in inputs and node not in outputs[:own_count]:
            uses = *node.users, *inputs[node.name].users
            if not any(map(strides.needs_strides, uses)):
                node.meta["kiln_order"] = 0, 2, 3, 1


def split(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Gives the two passes. The backward one recomputes what is cheap."""
    _drop_pooling_indices(joint.graph)
    _respell_views(joint.graph)
    _share_casts(joint.graph)
    with config.patch(cse=False):  # which would spend seconds importing the default backend
        forward, backward = min_cut_rematerialization_partition(joint, *arguments, **options)
    _save_channels_last(forward, backward, options["num_fwd_outputs"])
    return forward, backward
