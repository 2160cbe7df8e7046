"""Products with quantised weights, alone and fused, against NumPy in float64."""

import numpy as np
import pytest

import kiln
from bench.quantized_weights import FORMATS, decoded, random_blocks

RANDOM = np.random.default_rng(1)


def weights(format, shape, device):
    """A tensor of random blocks, and its values."""
    blocks = random_blocks(format, shape, RANDOM)
    return kiln.from_blocks(blocks, format, shape, device=device), decoded(blocks, format)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_near(y, exact):
    """Rounding to int8 costs about 0.5% of a typical result."""
    assert y.shape == exact.shape
    errors = (y.numpy() - exact) / np.sqrt((exact**2).mean())
    assert np.sqrt((errors**2).mean()) < 0.02
    assert abs(errors).max() < 0.15


def codes(*shape):
    """Activations that int8 and bfloat16 both hold exactly."""
    x = RANDOM.integers(-127, 128, shape).astype(np.float32)
    x[..., ::16] = 127
    return x


@pytest.mark.parametrize("format", FORMATS)
def test_one_token_is_exact_where_int8_is(fast_device, format):
    (q, w), x = weights(format, (40, 768), fast_device), codes(1, 768)
    y = kiln.Tensor(x, device=fast_device) @ q.T
    assert (abs(y.numpy() - x.astype("f8") @ w.T) <= 1e-6 * abs(x) @ abs(w.T)).all()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cpu_decodes_weights_into_its_panels(format, dtype):
    """The identity gives each weight back, from a slice of rows that starts inside a panel too."""
    q, w = weights(format, (72, 768), "cpu")
    rows = np.s_[5:] if format in ("q4_1", "q6_k") else np.s_[:]
    identity = kiln.eye(768, dtype=dtype, device="cpu").realize()
    y = identity @ q[rows].astype(dtype).T
    wanted = kiln.Tensor(w[rows].T.astype("f4"), device="interp").astype(dtype)
    np.testing.assert_array_equal(y.astype("float32").numpy(), wanted.astype("float32").numpy())


@pytest.mark.parametrize(
    ("format", "tokens", "rows", "length"),
    [
        ("q4_0", 1, 64, 8288),
        ("q4_k", 3, 96, 2304),
        ("q8_0", 7, 17, 96),
        ("q6_k", 45, 144, 768),
        ("q5_1", 19, 70, 160),
        ("iq4_nl", 70, 128, 576),
        ("q4_k", 300, 256, 512),
    ],
)
def test_sizes(fast_device, format, tokens, rows, length):
    (q, w), x = weights(format, (rows, length), fast_device), normal(tokens, length)
    assert_near(kiln.Tensor(x, device=fast_device) @ q.T, x.astype("f8") @ w.T)


@pytest.mark.parametrize("tokens", [1, 20])
def test_a_norm_two_products_and_a_residual(device, tokens):
    (gate, g), (up, u) = (weights(format, (32, 256), device) for format in ("q4_k", "q6_k"))
    x, scale, residual = 30 * normal(tokens, 256), normal(256), normal(tokens, 32)
    h = kiln.rms_norm(kiln.Tensor(x, device=device), kiln.Tensor(scale, device=device), 1e-5)
    y = kiln.tanh(h @ gate.T / 64) * (h @ up.T) + kiln.Tensor(residual, device=device)
    h = x / np.sqrt((x.astype("f8") ** 2).mean(1, keepdims=True) + 1e-5) * scale
    assert_near(y, np.tanh(h @ g.T / 64) * (h @ u.T) + residual)


@pytest.mark.parametrize("pairs", [np.s_[0::2, 1::2], np.s_[:16, 16:], np.s_[:8, 8:16]], ids=str)
def test_rows_that_meet_after_the_product(device, pairs):
    (q, w), x = weights("q4_0", (96, 128), device), normal(1, 128)

    def rotated(y):
        heads = y.reshape(3, 32)
        return heads[:, pairs[0]] * 2 - heads[:, pairs[1]]

    assert_near(rotated(kiln.Tensor(x, device=device) @ q.T), rotated(x.astype("f8") @ w.T))


def test_batches_of_weights_and_either_side(device):
    (q, w), x = weights("q8_0", (3, 32, 64), device), normal(3, 2, 64)
    given = kiln.Tensor(x, device=device)
    assert_near(given @ q.swapaxes(1, 2), x.astype("f8") @ w.swapaxes(1, 2))
    assert_near(q[1] @ given[0].T, w[1] @ x[0].T.astype("f8"))


def test_one_function_serves_any_number_of_tokens(fast_device):
    q, w = weights("q4_0", (48, 128), fast_device)
    product = kiln.jit(lambda x: x @ q.T)
    for tokens in (5, 37, 2, 90):
        x = normal(tokens, 128)
        assert_near(product(kiln.Tensor(x, device=fast_device)), x.astype("f8") @ w.T)


def test_zeros_and_what_is_not_finite(device):
    q, _ = weights("q4_0", (16, 64), device)
    x = np.zeros((3, 64), np.float32)
    x[1, 5], x[2, 40] = np.nan, np.inf
    y = (kiln.Tensor(x, device=device) @ q.T).numpy()
    assert not y[0].any()
    assert not np.isfinite(y[1:]).any()


def test_the_floats_are_never_stored(fast_device):
    q, _ = weights("q4_k", (1024, 1024), fast_device)
    x = kiln.ones((12, 1024), kiln.float32, device=fast_device).realize()
    step = kiln.jit(lambda x: x @ q.T + q[kiln.arange(12, device=fast_device)])
    kiln.reset_counters()
    (x @ q.T).numpy(), step(x).numpy()
    assert kiln.counters().bytes_allocated < 2 * q.size
