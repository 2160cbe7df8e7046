"""How many kernels ordinary programs launch, and that they still give NumPy's values."""

import numpy as np
import pytest

import kiln

RANDOM = np.random.default_rng(16)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def launches(work):
    before = kiln.counters().kernels
    work()
    return kiln.counters().kernels - before


def on(device, *arrays):
    return [kiln.Tensor(array, device=device) for array in arrays]


def assert_close(tensors, arrays, tolerance=1e-4):
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_allclose(tensor.numpy(), array, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("shape", "axis"), [(1000, None), (3_000_000, None), ((300, 500), 1), ((3000, 70), 0)]
)
def test_a_sum_and_a_sum_of_squares_take_the_kernels_of_one(fast_device, shape, axis):
    array = RANDOM.integers(-1, 2, shape).astype(np.float32)
    (x,) = on(fast_device, array)
    alone = launches(x.sum(axis).realize)
    both = x.sum(axis), (x * x).sum(axis), x.max(axis)
    assert launches(lambda: kiln.realize(*both)) == alone
    assert_close(both, [array.sum(axis), (array * array).sum(axis), array.max(axis)])


def adam(xp, p, m, v, g, t):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return p - 0.01 * (m / (1 - 0.9**t)) / (xp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v


@pytest.mark.parametrize("shape", [(7,), (300, 301)])
def test_an_adam_update_is_one_kernel(device, shape):
    arrays = normal(*shape), normal(*shape), normal(*shape) ** 2, normal(*shape)
    results = adam(kiln, *on(device, *arrays), 3)
    assert launches(lambda: kiln.realize(*results)) == 1
    assert_close(results, adam(np, *arrays, 3))


def test_a_captured_adam_update_works_in_place(device):
    arrays = [normal(200, 200), normal(200, 200), normal(200, 200) ** 2]
    state = on(device, *arrays)

    @kiln.jit
    def step(g, t):
        for old, new in zip(state, adam(kiln, *state, g, t), strict=True):
            old[...] = new

    for t in (1.0, 2.0, 3.0):
        g = normal(200, 200)
        arguments, earlier = on(device, g, np.float32(t)), state[0].copy() if t == 2 else None
        kiln.reset_counters()
        step(*arguments)
        counters = kiln.counters()
        if earlier is not None:
            assert_close([earlier], arrays[:1])
        arrays = adam(np, *arrays, g, t)
    assert counters.kernels == 1
    assert counters.bytes_allocated < 100
    assert_close(state, arrays)


def test_a_residual_sum_is_stored_by_the_norm_that_reads_it(device):
    a, b = normal(40, 256), normal(40, 256)
    total = kiln.add(*on(device, a, b))
    results = total, kiln.rms_norm(total)
    assert launches(lambda: kiln.realize(*results)) == 1
    assert_close(results, [a + b, (a + b) / np.sqrt(((a + b) ** 2).mean(1, keepdims=True) + 1e-6)])


def test_a_product_stores_its_result_and_its_activation(device):
    a, b = normal(70, 40), normal(40, 90)
    product = kiln.matmul(*on(device, a, b))
    results = product, kiln.tanh(product)
    assert launches(lambda: kiln.realize(*results)) == 1
    assert_close(results, [a @ b, np.tanh(a @ b)])


def numpy_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def numpy_rotary(x, position):
    half = x.shape[-1] // 2
    angles = position * 10000.0 ** (-np.arange(half) / half)
    a, b = x[..., :half], x[..., half:]
    return np.concatenate(
        [a * np.cos(angles) - b * np.sin(angles), b * np.cos(angles) + a * np.sin(angles)], -1
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_llama_layer_for_one_token_is_a_few_kernels(fast_device, dtype, transposed):
    width, heads, kv_heads, head, hidden, capacity = 512, 8, 2, 64, 1408, 256
    kv = kv_heads * head
    sizes = [
        (width, width),
        (width, kv),
        (width, kv),
        (width, width),
        (width, hidden),
        (width, hidden),
        (hidden, width),
    ]
    arrays = [(normal(*size) / size[0] ** 0.5).astype(dtype) for size in sizes]
    weights = on(fast_device, *(w.T if transposed else w for w in arrays))
    gain, keys, values = (
        normal(*s).astype(dtype) for s in [(width,), *[(kv_heads, capacity, head)] * 2]
    )
    norm, key_cache, value_cache = on(fast_device, gain, keys, values)

    def linear(x, which):
        return x @ (weights[which].T if transposed else weights[which])

    @kiln.jit
    def layer(x, position):
        h = kiln.rms_norm(x, norm)
        q, k, v = (linear(h, i).reshape(-1, 1, head) for i in range(3))
        key_cache[:, position] = kiln.rotary(k, position)
        value_cache[:, position] = v
        mixed = kiln.attention(
            kiln.rotary(q, position), key_cache, value_cache, length=position[0] + 1
        )
        x = x + linear(mixed.reshape(1, width), 3)
        h = kiln.rms_norm(x, norm)
        return x + linear(kiln.silu(linear(h, 4)) * linear(h, 5), 6)

    x, position = normal(1, width).astype(dtype), 100
    arguments = on(fast_device, x, np.array([position]))
    result = layer(*arguments)
    splits_sums = dtype == "float32" and not transposed and fast_device != "cpu"
    is_joined = fast_device in ("cuda", "vulkan") and not splits_sums
    assert launches(lambda: layer(*arguments)) <= 8 + 2 * splits_sums - 2 * is_joined

    w = [array.astype(np.float64) for array in arrays]
    h = numpy_norm(x.astype(np.float64), gain)
    q, k, v = ((h @ w[i]).reshape(-1, head) for i in range(3))
    keys[:, position], values[:, position] = numpy_rotary(k, position), v
    keys, values = (
        np.repeat(cache[:, : position + 1], heads // kv_heads, 0) for cache in (keys, values)
    )
    scores = np.exp(np.einsum("hd,htd->ht", numpy_rotary(q, position), keys) / head**0.5)
    y = (
        x
        + np.einsum("ht,htd->hd", scores / scores.sum(1, keepdims=True), values).reshape(1, -1)
        @ w[3]
    )
    h = numpy_norm(y, gain)
    gate = h @ w[4]
    assert_close(
        [result],
        [y + (gate / (1 + np.exp(-gate)) * (h @ w[5])) @ w[6]],
        1e-3 if dtype == "float32" else 2e-2,
    )


def test_logits_that_have_a_name_are_stored_beside_attention(device):
    a, b, v = normal(6, 24, 1), normal(6, 1, 2), normal(6, 2, 1)
    logits = kiln.matmul(*on(device, a, b))
    kiln.maximum(kiln.softmax(logits) @ on(device, v)[0], logits).realize()
    assert_close([logits], [a @ b])


@pytest.mark.parametrize("gpu", ["cuda", "vulkan"])
def test_short_products_of_one_vector_share_a_launch(gpu, present):
    """They differ in size and type, and the last must still wait for the write before it."""
    arrays = [normal(n, 96).astype(t) for n, t in [(200, "f4"), (24, "f2"), (70, "f4"), (9, "f4")]]
    vector, device = normal(96), present(gpu)
    weights, (x, state) = on(device, *arrays), on(device, vector, normal(100))

    @kiln.jit
    def products(x):
        state[:70] = weights[2] @ x
        return weights[0] @ x, kiln.exp(weights[1] @ x / 9), weights[3] @ x + state[:9]

    products(x)
    kiln.reset_counters()
    found, (a, b, c, d) = products(x), (w @ vector for w in arrays)
    assert kiln.counters().kernels == 2
    for ours, expected in zip(found, [a, np.exp(b / 9), d + c[:9]], strict=True):
        np.testing.assert_allclose(ours.numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [1e-25, 1, 1e15])
def test_the_scale_of_a_norm_may_follow_its_product(fast_device, size):
    """On a GPU it does, which must not be seen at either end of the range."""
    x, gain, w = normal(1, 1100) * np.float32(size), normal(1100), normal(70, 1100).astype("f2")
    ours = kiln.jit(lambda x, gain, w: kiln.rms_norm(x, gain) @ w.T)(*on(fast_device, x, gain, w))
    x = x.astype(np.float64)
    expected = x / np.sqrt((x * x).mean() + 1e-6) * gain @ w.T
    np.testing.assert_allclose(ours.numpy(), expected, atol=1e-5 * np.abs(expected).max())


def test_a_result_that_permutes_a_tensor_needs_no_copy_of_it(device):
    def function(x, w):
        y = kiln.relu(kiln.conv2d(x, w))
        return y.permute(0, 2, 3, 1), kiln.conv2d(y, w), y.permute(1, 0, 2, 3)

    tensors = on(device, normal(2, 16, 5, 6), normal(16, 16, 1, 1))
    assert_close(kiln.jit(function)(*tensors), [y.numpy() for y in function(*tensors)])
    first_two, second = (kiln.jit(lambda *a, at=at: function(*a)[at]) for at in (slice(2), 1))
    assert launches(lambda: first_two(*tensors)) == launches(lambda: second(*tensors))


def test_a_gpu_does_not_split_the_parts_of_a_sum_without_end(tmp_path):
    parts = kiln.zeros((523, 64), kiln.float32, device="interp")
    kiln.export(
        lambda a, b: (a.sum(0), b.sum(0) * a.sum(0)),
        (parts, parts + 1),
        tmp_path,
        name="sums",
        target="sm_90a",
    )
    assert 1 <= (tmp_path / "sums.cu").read_text().count("__global__") <= 2


def test_a_lone_convolution_makes_no_large_padded_copy():
    w = kiln.zeros((32, 16, 3, 3), kiln.float32, device="cpu").realize()
    x = kiln.zeros((96, 16, 64, 64), kiln.float32, device="cpu").realize()
    layer = kiln.jit(lambda x: kiln.conv2d(x, w, padding=1))
    assert [record.name for record in kiln.profile(lambda: layer(x))][-1].startswith("conv3x3")
    assert len(kiln.profile(lambda: layer(x))) == 1
