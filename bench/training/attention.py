"""Attention's backward pass alone, against the fused kernels behind PyTorch's."""

import functools
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln
from bench import method, pytorch
from bench.layers import attention
from bench.layers.attention import Attention
from bench.modes import Mode
from bench.session import Case, Finish, Session

ON_GPUS = [
    Attention(4, 16, 16, 4096, 4096, 128, "causal"),
    Attention(16, 12, 12, 1024, 1024, 64, "causal"),
    Attention(4, 16, 16, 4096, 4096, 128),
    Attention(2, 32, 8, 2048, 2048, 128, "causal"),
    Attention(64, 12, 12, 197, 197, 64),
]
_KERNELS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention": SDPBackend.FLASH_ATTENTION}


@torch.enable_grad()  # type: ignore[untyped-decorator]
def _forward(backend: SDPBackend, causal: bool, *operands: Any) -> tuple[Any, list[Any]]:
    q, k, v = leaves = [x.detach().requires_grad_() for x in operands]
    with sdpa_kernel(backend):
        is_grouped = q.shape[1] != k.shape[1]
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=is_grouped
        ), leaves


def _backward(backend: SDPBackend, causal: bool, cotangent: Any, *operands: Any) -> Any:
    """The forward pass runs in the first call, so that it is on the stream that is captured."""
    forward = functools.cache(lambda: _forward(backend, causal, *operands))
    return lambda: torch.autograd.grad(*forward(), cotangent, retain_graph=True)


def prepare(session: Session, case: Attention, mode: Mode) -> Finish:
    pytorch.configure(session, mode)
    q, cotangent = pytorch.normal(
        session, mode, 2, case.batch, case.heads, case.queries, case.width
    )
    k, v = pytorch.normal(session, mode, 2, case.batch, case.key_heads, case.keys, case.width)
    causal, group = case.mask == "causal", case.heads // case.key_heads

    def last_heads(*tensors: Any) -> list[Any]:
        return [x[-1:, -count:] for x, count in zip(tensors, (group, 1, 1, group), strict=False)]

    *exact, weights = (x.double() for x in last_heads(q, k, v, cotangent))
    wanted = _backward(SDPBackend.MATH, causal, weights, *exact)()

    def check(gradients: Any, is_peer: bool) -> None:
        for found, own in zip(last_heads(*gradients), wanted, strict=True):
            pytorch.close_to(own, mode.tolerance)(found, is_peer)

    operands = [pytorch.to_kiln(session, x) for x in (q, k, v)]
    _, pull_back = kiln.vjp(functools.partial(kiln.attention, causal=causal), *operands)
    # The forward pass rests on the capture's weights alone, so it runs once.
    replay = functools.partial(
        kiln.jit(lambda g: pull_back(g)), pytorch.to_kiln(session, cotangent)
    )
    check([pytorch.copy_from_kiln(x) for x in replay()], False)
    kernels = _KERNELS if session.on_gpu else {"PyTorch": SDPBackend.FLASH_ATTENTION}
    forms = {
        name: _backward(kernel, causal, cotangent, q, k, v) for name, kernel in kernels.items()
    }
    ours = method.kiln_clock(session.device, replay)
    return functools.partial(method.race, session, ours, pytorch.entrants(session, forms, check))


def cases(session: Session, mode: Mode) -> list[Case]:
    drawn = attention.generate(
        f"{session.options.seed} backward", session.options.count or 12, session.on_gpu
    )
    drawn = [case for case in drawn if case.queries > 1 and case.mask in ("", "causal")]
    listed = ON_GPUS if session.on_gpu else attention.ON_CPUS
    return [Case(case.name, prepare, (case, mode)) for case in listed + drawn]
