"""Quantised tensors, against the `gguf` package."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import kiln
from bench.quantized_weights import FORMATS, decoded, random_blocks

RANDOM = np.random.default_rng(0)


def weights(format, shape, device="interp"):
    """A tensor of random blocks, and its values."""
    blocks = random_blocks(format, shape, RANDOM)
    return kiln.from_blocks(blocks, format, shape, device=device), decoded(blocks, format)


def assert_same_bits(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy().view(np.uint32), expected.view(np.uint32))


def assert_product(y, x, w):
    """Within the rounding of `x` to int8, which is about 0.5% of a typical result."""
    exact = np.asarray(x, np.float64) @ w.T
    typical = np.sqrt(np.asarray(x, np.float64) ** 2 @ w.T.astype(np.float64) ** 2)
    assert y.shape == exact.shape
    assert (abs(y.numpy() - exact) <= 0.04 * typical).all()


@pytest.mark.parametrize("format", FORMATS)
def test_any_bytes_decode_to_the_same_bits(format):
    kind = gguf.GGMLQuantizationType[format.upper()]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 256, (19, 768 // size * length), np.uint8)
    blocks[0, :length], blocks[1, :length] = 0, 1
    with np.errstate(all="ignore"):
        expected = decoded(blocks, format)
    for device in ("interp", "cpu"):
        found = kiln.from_blocks(blocks, format, (19, 768), device=device).numpy()
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("format", ["q5_0", "q4_k", "iq4_xs"])
def test_lookups_casts_and_products(device, format):
    q, w = weights(format, (40, 256), "cpu")
    q = q.to(device).realize()
    assert (q.quantization, q.dtype, q.device) == (format, kiln.float32, device)
    ids = np.array([[3, 39], [0, 17]])
    assert_same_bits(q[ids], w[ids])
    np.testing.assert_array_equal(q.astype("f2").numpy(), w.astype("f2"))
    x = RANDOM.standard_normal((3, 256), np.float32)
    assert_product(kiln.Tensor(x, device=device) @ q.T, x, w)
    assert q.quantization == format


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16, "f8"])
def test_quantize_agrees_with_gguf(format, dtype):
    w = RANDOM.standard_normal((21, 96), np.float32) * np.logspace(-9, 3, 21, dtype="f4")[:, None]
    w[1], w[2, :32], w[3, :2], w[4, :2] = 0, np.arange(-16, 16) * 63.5, (9, -9), (-9, 9)
    w = w.astype(dtype)
    blocks = gguf.quants.quantize(w.astype("f4"), gguf.GGMLQuantizationType[format.upper()])
    q = kiln.quantize(kiln.Tensor(w, device="interp"), format.upper())
    assert q.quantization == format
    np.testing.assert_array_equal(q.numpy(), decoded(blocks, format))


def test_q4_k_is_closer_than_plain_rounding(device):
    w = RANDOM.standard_normal((20, 512), np.float32)
    w[0], w[1], w[2] = 0, 3, -abs(w[2])
    error = kiln.quantize(kiln.Tensor(w, device=device), "q4_k").numpy() - w
    plain = decoded(gguf.quants.quantize(w, gguf.GGMLQuantizationType.Q4_1), "q4_1") - w
    assert abs(error[:2]).max() < 0.01
    assert error.std() < 0.95 * plain.std()


@pytest.mark.parametrize(
    ("bits", "size", "length", "dtype", "has_zeros"),
    [
        (4, 16, 48, "f4", True),
        (4, 32, 96, "f2", False),
        (4, 128, 160, "f2", True),
        (4, 256, 300, "f4", True),
        (8, 64, 320, ml_dtypes.bfloat16, True),
        (2, 16, 160, "f4", False),
    ],
)
def test_groups_as_matmulnbits_has_them(bits, size, length, dtype, has_zeros):
    def packed(values):
        low_first = np.unpackbits(values[..., None], -1, bits, "little")
        return np.packbits(low_first.reshape(len(values), -1), -1, "little")

    groups = -(-length // size)
    codes = RANDOM.integers(0, 2**bits, (18, groups, size), np.uint8)
    zeros = RANDOM.integers(0, 2**bits, (18, groups, 1), np.uint8)
    scales = RANDOM.standard_normal((18, groups, 1)).astype(dtype)
    levels = codes.astype("f4") - (zeros if has_zeros else 2 ** (bits - 1))
    w = (levels * scales.astype("f4")).reshape(18, -1)[:, :length]
    parts = packed(codes), scales, packed(zeros) if has_zeros else None
    q = kiln.from_groups(*parts, shape=w.shape, bits=bits, group_size=size, device="interp")
    assert q.quantization == f"uint{bits}"
    assert_same_bits(q, w)
    x = RANDOM.standard_normal((2, length), np.float32)
    assert_product(kiln.Tensor(x, device="interp") @ q.T, x, w)


ORDER = RANDOM.permutation(48)
REARRANGEMENTS = {
    "panels": lambda w, join: w[16:40],
    "panels twice": lambda w, join: w[16:][16:],
    "rows": lambda w, join: w[5:37],
    "steps": lambda w, join: w[::-3],
    "blocks": lambda w, join: w[:, 64:128],
    "both": lambda w, join: w[3:30, 128:],
    "columns": lambda w, join: w[:, 32:96],
    "expert": lambda w, join: w.reshape(3, 16, 160)[1],
    "heads": lambda w, join: w.reshape(2, 2, 12, 160).swapaxes(1, 2).reshape(48, 160),
    "order": lambda w, join: w[ORDER],
    "joined": lambda w, join: join([w[32:], w]),
    "ragged": lambda w, join: join([w[:5], w[9:], w[:1], w[:2], w[:3]]),
    "twice transposed": lambda w, join: w.T[:, 7:].T,
}


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearranged_rows_stay_packed(name):
    q, w = weights("q4_0", (48, 160))
    q, w = REARRANGEMENTS[name](q, kiln.concat), REARRANGEMENTS[name](w, np.concatenate)
    x = RANDOM.standard_normal((2, w.shape[1]), np.float32)
    for _ in range(2):
        assert_product(kiln.Tensor(x, device="interp") @ q.T, x, w)
        assert_same_bits(q, np.ascontiguousarray(w))
        assert q.realize().quantization == "q4_0"


def test_what_gives_an_ordinary_tensor():
    q, w = weights("q8_0", (20, 64))
    other, _ = weights("q4_0", (20, 64))
    floats = kiln.zeros((20, 64), kiln.float32, device="interp")
    floats[...] = q
    made = [q.astype(kiln.float32), q[np.array([1, 2])], q + 0, kiln.concat([q, other]), floats]
    assert [x.quantization for x in made] == [None] * 5
    x = RANDOM.standard_normal((2, 64), np.float32)
    y = kiln.Tensor(x, device="interp") @ made[0].T
    np.testing.assert_allclose(y.numpy(), x @ w.T, atol=1e-5)
    copy = q.copy()
    q[3] = w[3] = 7
    assert (q.quantization, copy.quantization) == (None, "q8_0")
    assert_same_bits(q, w)


def test_jit_takes_them_as_weights_and_as_arguments():
    (q, w), (r, v), (s, u) = (weights(format, (32, 64)) for format in ("q4_0", "q4_0", "q8_0"))
    transposed, x = q.T, RANDOM.standard_normal((2, 64), np.float32)
    given = kiln.Tensor(x, device="interp")
    with_weights = kiln.jit(lambda x: (x @ transposed, x @ q.T))
    with_arguments = kiln.jit(lambda x, q: x @ q.T)
    for y in with_weights(given):
        assert_product(y, x, w)
    for tensor, values in [(q, w), (r, v), (s, u), (r.astype(kiln.float32), v)]:
        assert_product(with_arguments(given, tensor), x, values)
    assert (q.quantization, transposed.quantization) == ("q4_0", "q4_0")
    q[...] = s
    assert_product(with_weights(given)[1], x, u)
    q[0] = u[0] = 1
    assert_product(with_weights(given)[1], x, u)


def test_a_jit_function_may_write_to_one():
    q, w = weights("q4_0", (16, 64))

    @kiln.jit
    def clear(q):
        q[2] = 0
        return q.sum()

    copy = q.copy()
    clear(q), clear(q)
    assert_same_bits(copy, w)
    w[2] = 0
    assert_same_bits(q, w)


@pytest.mark.parametrize("axis", [0, 1])
def test_shards_stay_packed(axis):
    q, w = weights("q4_0", (40, 128))
    cut = kiln.shard(q, ["interp", "cpu"], axis).realize()
    assert [x.quantization for x in [cut, *cut.shards]] == ["q4_0"] * 3
    x = RANDOM.standard_normal((2, 128), np.float32)
    assert_product(kiln.Tensor(x, device="interp") @ cut.T, x, w)


def test_empty_tensors():
    assert kiln.quantize(np.zeros((0, 32), "f4"), "q4_0").shape == (0, 32)
    assert kiln.from_blocks(b"", "q6_k", (3, 0)).shape == (3, 0)


def test_bad_input_names_its_cause():
    ones, scale = np.ones((2, 256), np.float32), np.ones(1, "f4")
    for call, message in [
        (lambda: kiln.quantize(ones, "q6_k"), "one of q4_0, q8_0, q4_k, not 'q6_k'"),
        (lambda: kiln.quantize(ones[:, :40], "q4_0"), r"blocks of 32 .* \[2, 40\]"),
        (lambda: kiln.quantize(ones.astype(int), "q4_0"), "must be floats, not int64"),
        (lambda: kiln.quantize(ones[0, 0], "q4_0"), "at least one axis"),
        (lambda: kiln.from_blocks(bytes(17), "q4_0", (1, 32)), "takes 18 bytes, not 17"),
        (lambda: kiln.from_blocks(bytes(18), "q4", (1, 32)), "not 'q4'"),
        (lambda: kiln.from_blocks("text", "q4_0", (1, 32)), "expected bytes"),
        (lambda: kiln.from_groups(bytes(15), scale, shape=(1, 32)), "codes take 16 bytes"),
        (lambda: kiln.from_groups(bytes(16), scale, shape=(1, 32), bits=3), "not 3"),
        (lambda: kiln.from_groups(bytes(12), scale, shape=(1, 24), group_size=24), "not 24"),
        (lambda: kiln.from_groups(bytes(16), scale.astype("f8"), shape=(1, 32)), "not float64"),
    ]:
        with pytest.raises(kiln.Error, match=message):
            call()
    for format in ("q4_0", "q8_0", "q4_k"):
        for value in (np.nan, -np.inf, 1e30):
            ones[1, 77] = value
            with pytest.raises(kiln.RangeError, match=f"not finite, or is too large for {format}"):
                kiln.quantize(ones, format)
