"""What the scheduler does for a whole network: folding, packing, layouts and attention."""

import numpy as np
import pytest
import torch

import kiln
from against_numpy import assert_close, sample


def kernels_of(function):
    return [record.name.split("_")[0] for record in kiln.profile(function)]


def softmax(x):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)


def test_what_rests_on_weights_alone_is_made_once(device):
    values, x = sample(40) ** 2, sample((3, 40), seed=1)
    variance, given = kiln.Tensor(values, device=device), kiln.Tensor(x, device=device)
    scaled = kiln.jit(lambda x: x * kiln.exp(-variance))
    assert len(kernels_of(lambda: scaled(given))) == 2
    assert len(kernels_of(lambda: scaled(given))) == 1
    assert_close(scaled(given), x * np.exp(-values))
    variance[3] = values[3] = 2
    assert_close(scaled(given), x * np.exp(-values))


DOUBLE = kiln.Kernel("void double_first(float *x) { int i[64] = 0 ... 64; *(x + i) *= 2; }")


@pytest.mark.parametrize("change", ["assignment", "kernel", "dlpack"])
@pytest.mark.parametrize("is_read", [False, True])
def test_packed_and_folded_weights_follow_every_change(change, is_read):
    w, b, x = sample((40, 128)), sample(128, seed=1), sample((9, 40), seed=2)
    weights, bias = kiln.Tensor(w, device="cpu"), kiln.Tensor(b, device="cpu")
    layer = kiln.jit(lambda x: x @ weights + kiln.tanh(bias))
    for _ in range(3):
        for rows in (9, 1):
            assert_close(layer(kiln.Tensor(x[:rows], device="cpu")), x[:rows] @ w + np.tanh(b))
        for tensor, array in ((weights, w), (bias, b)):
            if is_read:
                np.testing.assert_array_equal(tensor.numpy(), array)
            if change == "assignment":
                tensor[(0,) * (array.ndim - 1) + (slice(64),)] *= 2
            elif change == "kernel":
                DOUBLE(tensor, grid=(1,))
            else:
                np.from_dlpack(tensor).reshape(-1)[:64] *= 2
            array.reshape(-1)[:64] *= 2


def test_captures_share_packed_weights():
    weights = kiln.Tensor(sample((256, 512)), device="cpu")
    layer = kiln.jit(lambda x: x @ weights.T)
    layer(kiln.zeros((4, 512), "float32", device="cpu"))
    kiln.reset_counters()
    layer(kiln.zeros((5, 512), "float32", device="cpu"))
    assert kiln.counters().bytes_allocated < weights.nbytes / 4


@pytest.mark.parametrize(("channels", "groups"), [(64, 1), (24, 1), (96, 96), (32, 2)])
def test_convolutions_in_a_row(fast_device, channels, groups):
    shapes = [(channels, 3, 3, 3), (channels, channels // groups, 3, 3), (32, channels, 1, 1)]
    arrays = [sample(shape, seed=i) / 4 for i, shape in enumerate([*shapes, (channels, 1, 1)])]

    def network(library, x, first, second, last, variance):
        x = library.max_pool2d(library.relu(library.conv2d(x, first, padding=1)), 2)
        y = library.conv2d(x, second, padding=1, groups=groups) * (variance**2 + 1) ** -0.5
        return library.conv2d(library.relu(x + y), last, stride=2)

    weights = [kiln.Tensor(array, device=fast_device) for array in arrays]
    x = sample((2, 3, 14, 10), seed=9)
    expected = network(torch.nn.functional, *map(torch.from_numpy, [x, *arrays])).numpy()
    replay = kiln.jit(lambda x: network(kiln, x, *weights))
    assert_close(replay(kiln.Tensor(x, device=fast_device)), expected)
    for tensor, array in zip(weights, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "head"),
    [("float32", 37, 70, 24), ("float16", 70, 130, 64), ("float32", 9, 300, 8)],
)
def test_attention_is_one_kernel(device, dtype, queries, keys, head):
    q, k, v = (sample((2, n, 3, head), dtype, i) for i, n in enumerate((queries, keys, keys)))
    allowed = sample((2, 1, queries, keys), "bool", 3)
    allowed[0, 0, 1, :-1], allowed[0, 0, 1, -1], allowed[1, 0, 2] = False, True, False

    def attention(library, normalize, q, k, v, allowed):
        scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) * head**-0.5
        mixed = normalize(library.where(allowed, scores, -np.inf)) @ v.transpose(0, 2, 1, 3)
        return mixed.transpose(0, 2, 1, 3).reshape(2, queries, -1)

    expected = attention(np, softmax, *(x.astype("float64") for x in (q, k, v)), allowed)
    tensors = [kiln.Tensor(x, device=device) for x in (q, k, v, allowed)]
    result = attention(kiln, kiln.softmax, *tensors)
    assert kernels_of(result.realize) == ["attention"]
    assert np.isnan(expected[1, 2]).all()
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-5 if dtype == "float32" else 1e-2)


@pytest.mark.parametrize("target", ["sm_61", "sm_75", "sm_86", "sm_90a"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_widest_heads_fit_every_gpu(target, dtype, tmp_path):
    tensors = [kiln.zeros((64, 512, 128), dtype, device="cpu") for _ in range(3)]
    kiln.export(lambda q, k, v: kiln.softmax(q @ k.mT) @ v, tensors, tmp_path, target=target)
    assert next(tmp_path.glob("*.cu")).read_text().count("  LAUNCH(") == 1


def test_attention_whose_weights_are_wanted_too():
    arrays = [sample((2, 20, 16), seed=i) for i in range(3)]
    q, k, v = (kiln.Tensor(x, device="cpu") for x in arrays)
    expected = softmax(arrays[0] @ arrays[1].transpose(0, 2, 1))
    for is_together in (False, True):
        weights = kiln.softmax(q @ k.mT)
        result = weights @ v
        kiln.realize(result, *[weights] * is_together)
        assert_close(result, expected @ arrays[2])
        assert_close(weights, expected)


def test_rows_that_see_nothing_can_give_zeros():
    q, k = kiln.ones((20, 16), "float32", device="cpu"), sample((20, 16))
    k, seen = kiln.Tensor(k, device="cpu"), kiln.tril(kiln.ones((20, 20), "bool", device="cpu"), -1)
    weights = kiln.softmax(kiln.where(seen, (q + k) @ k.T, -np.inf))
    result = kiln.where(kiln.isnan(weights), 0, weights) @ k
    assert kernels_of(result.realize) == ["attention"]
    assert_close(result, np.nan_to_num(weights.numpy()) @ k.numpy())
    assert not result.numpy()[0].any()
