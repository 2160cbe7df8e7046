"""The algorithms of examples/kernels in Triton. Each function gives a launch for every setting."""

import functools
import itertools
from collections.abc import Callable
from typing import TypeAlias

import torch
import triton
import triton.language as tl

Launches: TypeAlias = dict[str, Callable[[], object]]


@triton.jit
def _softmax(x: tl.tensor, y: tl.tensor, n: tl.tensor, width: tl.constexpr) -> None:
    i = tl.arange(0, width)
    start = tl.program_id(0).to(tl.int64) * n
    row = tl.load(x + start + i, mask=i < n, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + start + i, weights * (1 / tl.sum(weights, 0)), mask=i < n)


@triton.jit
def _layer_norm(
    x: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    y: tl.tensor,
    n: tl.tensor,
    width: tl.constexpr,
) -> None:
    i = tl.arange(0, width)
    start = tl.program_id(0).to(tl.int64) * n
    row = tl.load(x + start + i, mask=i < n, other=0.0)
    centred = tl.where(i < n, row - tl.sum(row, 0) / n, 0.0)
    scaled = centred * tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    result = scaled * tl.load(scale + i, mask=i < n) + tl.load(shift + i, mask=i < n)
    tl.store(y + start + i, result, mask=i < n)


@triton.jit
def _attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, tokens: tl.tensor, scale: tl.tensor,
    size: tl.constexpr, tm: tl.constexpr, tn: tl.constexpr,
) -> None:  # fmt: skip
    """For whole tiles only, which spares Triton the masks that Kiln's kernel has."""
    head = tl.program_id(1).to(tl.int64) * tokens * size + tl.arange(0, size)[None, :]
    rows = head + (tl.program_id(0) * tm + tl.arange(0, tm))[:, None] * size
    queries, to_bits = tl.load(q + rows), scale * 1.44269504
    top, total = tl.full((tm,), float("-inf"), tl.float32), tl.zeros((tm,), tl.float32)
    sums = tl.zeros((tm, size), tl.float32)
    for first in range(0, tokens, tn):
        places = head + (first + tl.arange(0, tn))[:, None] * size
        scores = tl.dot(queries, tl.trans(tl.load(k + places)))
        new_top = tl.maximum(top, tl.max(scores, 1) * to_bits)
        weights, shrink = tl.exp2(scores * to_bits - new_top[:, None]), tl.exp2(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), tl.load(v + places), sums * shrink[:, None])
        top = new_top
    tl.store(out + rows, (sums * (1 / total)[:, None]).to(tl.float16))


@triton.jit
def _matmul(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
) -> None:
    rows = (tl.program_id(0) * 128 + tl.arange(0, 128))[:, None]
    columns = (tl.program_id(1) * 128 + tl.arange(0, 128))[None, :]
    sums = tl.zeros((128, 128), tl.float32)
    for first in range(0, k, 32):
        steps = first + tl.arange(0, 32)
        left = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0.0)
        right = tl.load(b + steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums)
    sums = tl.maximum(sums + tl.load(bias + columns, columns < n, 0.0), 0.0)
    tl.store(c + rows * n + columns, sums.to(tl.float16), (rows < m) & (columns < n))


def by_rows(name: str, *tensors: torch.Tensor) -> Launches:
    rows, n = tensors[0].shape
    launch = {"softmax": _softmax, "layer_norm": _layer_norm}[name][(rows,)]
    return {
        f"{warps} warps": functools.partial(launch, *tensors, n, n, num_warps=warps)
        for warps in (4, 8, 16)
    }


def attention(scale: float, *tensors: torch.Tensor) -> Launches:
    heads, tokens, size = tensors[0].shape
    return {
        f"{tm}x{tn}, {stages} stages": functools.partial(
            _attention[(tokens // tm, heads)], *tensors, tokens, scale, size, tm, tn,
            num_warps=tm // 16, num_stages=stages,
        )
        for tm, tn, stages in itertools.product((128, 64), (128, 64), (2, 3))
    }  # fmt: skip


def matmul(size: int, *tensors: torch.Tensor) -> None:
    _matmul[(size // 128, size // 128)](*tensors, size, size, size, num_warps=8)


@triton.jit
def _add(x: tl.tensor, y: tl.tensor, z: tl.tensor, n: tl.tensor, tile: tl.constexpr) -> None:
    i = tl.program_id(0) * tile + tl.arange(0, tile)
    tl.store(z + i, tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


def vector_add(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> Callable[[], object]:
    size = len(x)
    grid = (triton.cdiv(size, 1024),)
    return lambda: _add[grid](x, y, z, size, 1024)
