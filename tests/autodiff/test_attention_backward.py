"""Attention's backward kernels, against PyTorch's gradient of the plain formula."""

import numpy as np
import pytest
import torch

import kiln
from against_torch import assert_matches, check, normal


def plain(q, k, v, mask=None, causal=False, scale=None, length=None):
    if q.ndim > 2:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    queries, keys = q.shape[-2], torch.arange(k.shape[-2])
    length = torch.as_tensor(len(keys) if length is None else length)
    length = length.reshape(length.shape + (1, 1, 1) * (length.ndim > 0))
    k, v = (torch.where(keys[:, None] < length, x, 0) for x in (k, v))
    logits = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    is_seen = keys < length - (queries - 1 - torch.arange(queries)[:, None]) * causal
    if mask is not None:
        mask = torch.as_tensor(mask)
        is_seen = is_seen & (mask if mask.dtype == torch.bool else mask != -torch.inf)
        logits = logits if mask.dtype == torch.bool else logits + mask
    sees_any = is_seen.any(-1, keepdim=True)
    logits = torch.where(sees_any, torch.where(is_seen, logits, -torch.inf), 0)
    return (logits.softmax(-1) * sees_any) @ v


def operands(batch, heads, key_heads, queries, keys, width, value_width=None):
    return (
        normal(batch, heads, queries, width),
        normal(batch, key_heads, keys, width, seed=2),
        normal(batch, key_heads, keys, value_width or width, seed=3),
    )


def compare(arrays, options, **settings):
    functions = (lambda *x, f=f: f(*x, **options) for f in (kiln.attention, plain))
    check(*functions, *arrays, **settings)


SIZES = [
    (2, 2, 2, 37, 37, 8),
    (2, 4, 2, 20, 45, 5),
    (2, 3, 1, 40, 18, 4, 7),
    (2, 2, 1, 70, 3, 6, 1),
    (2, 4, 2, 1, 19, 4),
    (2, 1, 1, 5, 1, 1),
]


def masks(queries, keys):
    seen = normal(2, 1, queries, keys) > -0.5
    seen[0, 0, 0] = False
    added = np.where(seen, normal(queries, keys), -np.inf)
    return {
        "plain": {"scale": 0.7},
        "causal": {"causal": True},
        "boolean": {"mask": seen},
        "added": {"mask": added, "causal": True},
        "length": {"length": keys // 2},
        "lengths": {"length": np.array([keys // 2, 0])},
        "causal lengths": {"length": np.array([keys, keys // 3]), "causal": True},
    }


@pytest.mark.parametrize("kind", masks(1, 1))
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_every_mask_and_shape(sizes, kind):
    compare(operands(*sizes), masks(*sizes[3:5])[kind], order=2 if sizes[3] < 30 else 1)


def test_keys_beyond_the_length_are_not_read():
    q, k, v = operands(2, 2, 1, 20, 40, 4)
    k[0, :, 17:] = v[0, :, 17:] = np.nan
    compare((q, k, v), {"length": np.array([17, 40])})


def test_a_mask_has_a_gradient_and_operands_broadcast():
    q, k, v = operands(2, 2, 1, 19, 21, 4)
    functions = (lambda *x, f=f: f(*x, causal=True) for f in (kiln.attention, plain))
    check(*functions, q, k[0], v[:1], normal(2, 19, 21), order=2)
    check(kiln.attention, plain, q[0, 0], k[0, 0], v[0, 0])


def test_rows_that_a_huge_mask_absorbs():
    """Their logits are all equal, so each value gets an equal share."""
    q, k, v = (kiln.Tensor(x, "float32", "interp") for x in operands(1, 1, 1, 3, 20, 4))
    mask = np.full((3, 20), np.finfo(np.float32).min)
    g = kiln.grad(lambda v: kiln.attention(q, k, v, mask).sum())(v)
    np.testing.assert_allclose(g.numpy(), 3 / 20, 1e-6)


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_result_that_has_been_read_still_has_a_pullback(is_captured):
    arrays = operands(1, 2, 2, 20, 20, 4)
    result, pull_back = kiln.vjp(kiln.attention, *(kiln.Tensor(x, device="interp") for x in arrays))
    result.realize()
    if is_captured:
        pull_back = kiln.jit(pull_back)
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    (plain(*inputs) ** 2).sum().backward()
    for actual, x in zip(pull_back(2 * result), inputs, strict=True):
        assert_matches(actual, x.grad)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sharded(axis):
    def ours(*tensors):
        sharded = (x.shard(["interp:1", "interp:2", "interp:3"], axis) for x in tensors)
        return kiln.attention(*sharded, causal=True).to("interp")

    check(ours, lambda *x: plain(*x, causal=True), *operands(2, 4, 4, 9, 9, 4))


@pytest.mark.parametrize(
    "sizes,kind,dtype",
    [
        ((1, 2, 2, 300, 300, 64), "causal", "bfloat16"),
        ((2, 4, 2, 75, 130, 24), "causal lengths", "float32"),
        ((2, 1, 1, 70, 50, 128), "boolean", "float16"),
    ],
)
@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_compiled(present, name, sizes, kind, dtype):
    tolerance = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}[dtype]
    options = masks(*sizes[3:5])[kind]
    compare(operands(*sizes), options, device=present(name), dtype=dtype, tolerance=tolerance)


def test_a_capture_with_an_odd_number_of_queries(present):
    ours = kiln.jit(kiln.grad(lambda *x: (kiln.attention(*x) ** 2).sum(), (0, 1, 2)))
    arrays = operands(1, 2, 2, 197, 197, 64)
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    (plain(*inputs) ** 2).sum().backward()
    found = ours(*(kiln.Tensor(x, "float16", present("cuda")) for x in arrays))
    for actual, x in zip(found, inputs, strict=True):
        assert_matches(actual, x.grad, 1e-2)


@pytest.mark.parametrize("width", [40, 96, 160, 256])
def test_the_tiles_of_every_width_fit_hopper(width, tmp_path):
    def backward(q, k, v, g):
        return kiln.vjp(lambda *x: kiln.attention(*x, causal=True), q, k, v)[1](g)

    zeros = np.zeros((4, 8, 1024, width), np.float16)
    kiln.export(backward, tuple(kiln.Tensor(zeros) for _ in range(4)), tmp_path, target="sm_90a")
    assert "wgmma" in (tmp_path / "backward.cu").read_text()


@pytest.mark.parametrize("portable", ["opencl", "vulkan"])
def test_on_portable_devices(present, portable):
    arrays = operands(1, 2, 2, 40, 40, 16)
    compare(arrays, {"causal": True}, device=present(portable), dtype="float32", tolerance=1e-5)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_no_scores_are_stored_and_keys_share_a_kernel_with_values(is_mixed):
    @kiln.jit
    def backward(*x):
        with kiln.autocast("bfloat16" if is_mixed else "float32"):
            return kiln.vjp(lambda *x: kiln.attention(*x, causal=True), *x)[1](x[0])

    tensors = [kiln.Tensor(x, "float32", "interp") for x in operands(1, 1, 1, 128, 128, 4)]
    records = kiln.profile(lambda: backward(*tensors))
    assert sum(record.name.startswith("attention") for record in records) == 3
    assert max(record.bytes for record in records) < 128 * 128
