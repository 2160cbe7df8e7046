"""Keeping attention whole.

PyTorch would choose among its own kernels, or write attention out, before a backend sees it. So in
Dynamo's graph each call is replaced by an operator of Kiln's, which has another for its gradient.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node

import kiln
from kiln import Tensor, _core
from kiln._torch import strides
from kiln._torch.table import Op, gradients, is_ordinary, lowers

F = torch.nn.functional
_INLINED = "tag_activation_checkpoint", "autograd_function_apply", "wrap"
_TF32 = 1  # the C API's kiln_precision
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale"

_library = torch.library.Library("kiln_backend", "DEF")
_library.define(f"attention({_OPERANDS}, int[] order) -> (Tensor result, Tensor log_sum_exp)")
_library.define(
    f"attention_backward(Tensor g, Tensor result, Tensor log_sum_exp, {_OPERANDS}, bool of_mask)"
    " -> (Tensor, Tensor, Tensor, Tensor?)"
)


def _fake_forward(q: Any, k: Any, v: Any, mask: Any, causal: Any, scale: Any, order: Any) -> Any:
    rows, sums = q.shape[:-1], torch.promote_types(q.dtype, torch.float32)
    result = torch.empty_permuted((*rows, v.shape[-1]), order, dtype=q.dtype, device=q.device)
    return result, q.new_empty((*rows, 1), dtype=sums)


def _fake_backward(*arguments: Any) -> Any:
    *operands, mask, _, _, of_mask = arguments[3:]
    return *map(torch.empty_like, operands), torch.empty_like(mask) if of_mask else None


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[4:6]


def _differentiate(ctx: Any, g: torch.Tensor, unused: Any) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    of_mask = saved[-1] is not None and ctx.needs_input_grad[3]
    found = torch.ops.kiln_backend.attention_backward(g, *saved, *ctx.options, of_mask)
    return *found, None, None, None


torch.library.register_fake("kiln_backend::attention", _fake_forward, lib=_library)
torch.library.register_fake("kiln_backend::attention_backward", _fake_backward, lib=_library)
torch.library.register_autograd(
    "kiln_backend::attention", _differentiate, setup_context=_save, lib=_library
)


def _attend(
    op: Op,
    function: Callable[..., Any],
    causal: bool,
    scale: Any,
    kept: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
) -> Any:
    """PyTorch's causal mask aligns the first query and key, and Kiln's the last."""
    queries, keys = q.shape[-2], k.shape[-2]
    if causal and queries > keys:
        causal, mask = False, kiln.tril(op.full((queries, keys), True, kiln.bool))
    if causal and queries < keys:
        k, v = k[..., :queries, :], v[..., :queries, :]
    before = _core.set_default_precision(_TF32 if op.trace.matmul_precision else 0)
    try:
        mask, scale = 0 if mask is None else mask, math.nan if scale is None else scale
        return function(q, k, v, mask, causal, scale, *kept)
    finally:
        _core.set_default_precision(before)


@lowers("kiln_backend::attention")
def _forward(op: Op, *arguments: Any) -> Any:
    *operands, causal, scale, _ = arguments
    return _attend(op, _core.attention_forward, causal, scale, (), *operands)


@lowers("kiln_backend::attention_backward")
def _backward(op: Op, g: Tensor, *arguments: Any) -> Any:
    *operands, mask, causal, scale, of_mask = arguments[2:]
    attend = functools.partial(_attend, op, _core.attention_resume, causal, scale, arguments[:2])
    if of_mask:
        return gradients(attend, g, *operands, mask)
    return *gradients(functools.partial(attend, mask=mask), g, *operands), None


def _for_each_query_head(x: Any, q: Any) -> Any:
    return x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) if q.ndim > 2 else x


def _probabilities(q: Any, k: Any, mask: Any, causal: bool, scale: float | None) -> Any:
    scores = (q @ _for_each_query_head(k, q).mT).to(torch.promote_types(q.dtype, torch.float32))
    scores = scores * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    if mask is None:
        return scores.softmax(-1).to(q.dtype)
    scores = scores.where(mask, -math.inf) if mask.dtype is torch.bool else scores + mask
    return torch.ops.aten._safe_softmax(scores, -1).to(q.dtype)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    order: list[int] | None = None,
) -> Any:
    """`scaled_dot_product_attention`, whose result has its axes in this order in memory."""
    operands = [query, key, value]
    if torch.is_autocast_enabled(query.device.type) and query.dtype is not torch.float64:
        operands = [x.to(torch.get_autocast_dtype(query.device.type)) for x in operands]
    order = order or strides.order_of(query.stride())
    if not dropout_p:
        return torch.ops.kiln_backend.attention(*operands, attn_mask, is_causal, scale, order)[0]
    q, k, v = operands  # written out, since the backward pass needs what was dropped
    weights = F.dropout(_probabilities(q, k, attn_mask, is_causal, scale), dropout_p)
    result = weights @ _for_each_query_head(v, q)
    return result.permute(order).contiguous().permute(strides.inverse(order))


def _multi_head_attention(*arguments: Any, **options: Any) -> Any:
    """PyTorch's own code, which Dynamo does not enter, with Kiln's attention in it."""
    original = F.multi_head_attention_forward
    names = {**original.__globals__, "scaled_dot_product_attention": _attention}
    names[original.__name__] = types.FunctionType(
        original.__code__, names, None, original.__defaults__
    )
    return names[original.__name__](*arguments, **options)


def _fused_multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls in inference. A nonzero mask hides a key."""
    projections = map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projections)
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0
    result = F.linear(_attention(q, k, v, mask).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    weights = _probabilities(q, k, mask, False, None)
    return result, weights.mean(1) if average_attn_weights else weights


def _fused_encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    projections, (uses_gelu, norms_first, eps), norms = rest[:4], rest[4:7], (rest[7:9], rest[9:11])
    up, down, (mask, mask_type) = rest[11:13], rest[13:15], (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        options: Any = {"mask": mask, "need_weights": False, "mask_type": mask_type}
        return _fused_multi_head_attention(x, x, x, width, heads, *projections, **options)[0]

    def feed_forward(x: Any) -> Any:
        return F.linear((F.gelu if uses_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _multi_head_attention,
    torch._native_multi_head_attention: _fused_multi_head_attention,
    torch._transformer_encoder_layer_fwd: _fused_encoder_layer,
}


def _is_plain(node: Node) -> bool:
    """Tensor subclasses and `vmap` have rules only for PyTorch's operator."""
    values = [each.meta.get("example_value") for each in (node, *node.all_input_nodes)]
    tensors = (x for x in values if x is None or isinstance(x, torch.Tensor))
    return all(type(x) is FakeTensor and is_ordinary(x) for x in tensors)


def _fits_kiln(
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Any = None,
    dropout_p: Any = 0,
    is_causal: Any = False,
    **options: Any,
) -> bool:
    """PyTorch also broadcasts the queries, and lets keys and values differ in their heads."""
    q, k, v = (strides.hints(x.meta["example_value"].shape[:-2]) for x in (query, key, value))
    if q is None or k is None or (attn_mask is not None and is_causal is not False):
        return False
    return k == v and len(q) == len(k) and q[:-1] == k[:-1] and q[-1:] >= k[-1:]


def _replace(node: Node) -> bool:
    replacement = _REPLACEMENTS.get(node.target) if node.op == "call_function" else None
    if not replacement or not _is_plain(node):
        return False
    if replacement is _attention:
        if not _fits_kiln(*node.args, **node.kwargs):
            return False
        node.update_kwarg("order", strides.order_of(node.meta["example_value"].stride()))
    node.target = replacement
    return True


def keep_whole(module: GraphModule) -> None:
    """Rewrites Dynamo's graph, and the parts of it that AOTAutograd will inline."""
    if sum(map(_replace, module.graph.nodes)):
        module.recompile()
    for node in module.graph.find_nodes(op="get_attr"):
        part = getattr(module, node.target, None)
        if isinstance(part, GraphModule) and all(
            str(user.target).startswith(_INLINED) for user in node.users
        ):
            keep_whole(part)
