"""Attention, and the norm and the rotation that go with it, against NumPy in float64."""

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, assert_close, sample, tensor


def plain_attention(q, k, v, mask=None, causal=False, scale=None, length=None):
    q, k, v = (np.asarray(x, np.float64) for x in (q, k, v))
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    queries, keys = q.shape[-2], np.arange(k.shape[-2])
    length = len(keys) if length is None else np.asarray(length)
    length = np.reshape(length, np.shape(length) + (1, 1, 1) * (np.ndim(length) > 0))
    logits = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        logits = np.where(mask, logits, -np.inf) if mask.dtype == bool else logits + mask
    seen = length - (queries - 1 - np.arange(queries)[:, None]) * causal
    logits = np.where(keys < seen, logits, -np.inf)
    weights = np.exp(logits - np.maximum(logits.max(-1, keepdims=True, initial=-np.inf), -1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return weights @ np.where(keys[:, None] < length, v, 0)


def check(device, arrays, dtype="float32", **options):
    expected = plain_attention(*arrays, **options).astype(dtype)
    for name, value in options.items():
        if isinstance(value, np.ndarray):
            options[name] = tensor(value, device=device)
    found = kiln.attention(*(tensor(x, device=device) for x in arrays), **options)
    assert_close(found, expected, {"float16": 3e-3, "bfloat16": 2e-2}.get(dtype, 1e-5))


def operands(heads, key_heads, queries, keys, width, dtype="float32", batch=(2,)):
    sizes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [sample((*batch, *size, width), dtype, seed) for seed, size in enumerate(sizes)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("sizes", "dtype"),
    [
        ((2, 2, 37, 70, 24), "float32"),
        ((4, 2, 130, 130, 64), "float16"),
        ((8, 2, 1, 700, 32), "bfloat16"),
        ((3, 3, 1, 300, 16), "float32"),
        ((4, 1, 5, 3, 8), "float64"),
    ],
)
def test_attention(device, sizes, dtype, causal):
    check(device, operands(*sizes, dtype), dtype, causal=causal)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1, 1), (2, 1, 3, 1, 4), (2, 2, 3, 0, 4), (2, 2, 0, 3, 4), (1, 1, 9, 9, 300)]
)
def test_attention_at_the_ends_of_its_sizes(sizes):
    check(BROAD, operands(*sizes), causal=True, scale=0.1)


def test_attention_broadcasts_its_batch_and_needs_no_heads():
    q, k, v = operands(4, 2, 5, 6, 8, batch=(3,))
    check(BROAD, [q, k[0], v[:1, ..., :3]])
    check(BROAD, [q[0, 0], k[0, 0], v[0, 0]], causal=True)


@pytest.mark.parametrize("shape", [(40, 50), (2, 1, 1, 50), (2, 4, 40, 50)])
def test_a_mask_is_boolean_or_added(device, shape):
    arrays, mask = operands(4, 2, 40, 50, 16), sample(shape, seed=5)
    mask[-1] = -np.inf
    check(device, arrays, mask=mask)
    check(device, arrays, mask=mask > 0, causal=True)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("length", [0, 7, np.array(0), np.array(300), np.array([17, 299])], ids=str)
def test_keys_beyond_the_length_are_not_read(device, queries, length):
    q, k, v = operands(4, 2, queries, 600, 16)
    k[:, :, 300:] = v[:, :, 300:] = np.nan
    check(device, [q, k, v], causal=True, length=length)


def test_a_nan_reaches_only_its_own_query():
    q, k, v = operands(1, 1, 4, 9, 8, batch=())
    q[0, 2, 1] = np.nan
    found = kiln.attention(tensor(q), tensor(k), tensor(v)).numpy()
    assert np.isnan(found).all(-1).tolist() == [[False, False, True, False]]


def test_attention_names_what_is_wrong():
    q, k, v = map(tensor, operands(4, 2, 5, 6, 8))
    with pytest.raises(kiln.ShapeError, match="multiple of those of k"):
        kiln.attention(q[:, :3], k, v)
    with pytest.raises(kiln.ShapeError, match="equally wide"):
        kiln.attention(q, k[..., :4], v)
    with pytest.raises(kiln.DTypeError, match="a mask is of bools"):
        kiln.attention(q, k, v, mask=tensor(np.ones((5, 6), int)))
    replay = kiln.jit(lambda length: kiln.attention(q, k, v, length=length + 1))
    replay(tensor(5))
    for call in (lambda: kiln.attention(q, k, v, length=7), lambda: replay(tensor(6))):
        with pytest.raises(kiln.IndexingError, match="from 0 to the 6 keys"):
            call()


@pytest.mark.parametrize(("dtype", "size"), [("float32", 1), ("float16", 300)])
def test_rms_norm(device, dtype, size):
    x, weight = sample((3, 70), dtype) * size, sample(70, dtype, 1)
    wide = x.astype(np.float64)
    expected = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.1) * weight
    found = kiln.rms_norm(tensor(x, device=device), tensor(weight, device=device), 0.1)
    assert_close(found, expected.astype(dtype), 1e-3 if dtype == "float16" else 1e-6)


def plain_rotary(x, positions, base=10000.0, interleaved=False):
    width = x.shape[-1]
    first, second = np.s_[..., 0::2], np.s_[..., 1::2]
    if not interleaved:
        first, second = np.s_[..., : width // 2], np.s_[..., width // 2 :]
    angles = np.asarray(positions)[..., None] * base ** (-np.arange(0, width, 2) / width)
    turned, result = (x[first] + 1j * x[second]) * np.exp(1j * angles), np.empty_like(x)
    result[first], result[second] = turned.real, turned.imag
    return result


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(device, interleaved):
    x, positions = sample((2, 2, 5, 12)), np.arange(10).reshape(2, 5) * 7
    for given, meant in ((positions[1], positions[1]), (positions, positions[:, None]), (3, 3)):
        found = kiln.rotary(tensor(x, device=device), given, 500.0, interleaved)
        assert_close(found, plain_rotary(x, meant, 500.0, interleaved))
    with pytest.raises(kiln.ShapeError, match="even size"):
        kiln.rotary(tensor(x[..., :3]), 0)
