"""Activations, normalisation, convolution and pooling, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kiln
from against_numpy import BROAD, assert_close, assert_same, sample, tensor


def check(name, shapes, device=BROAD, **options):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    expected = getattr(F, name)(*map(torch.from_numpy, arrays), **options).numpy()
    tensors = [tensor(array, device=device) for array in arrays]
    assert_close(getattr(kiln, name)(*tensors, **options), expected)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("relu", {}),
        ("leaky_relu", {"negative_slope": 0.2}),
        ("elu", {"alpha": 0.5}),
        ("sigmoid", {}),
        ("silu", {}),
        ("softplus", {}),
        ("gelu", {}),
        ("gelu", {"approximate": "tanh"}),
    ],
)
def test_activation(name, options):
    x = np.array([-1e4, -90, -5, -1, -1e-3, 0, 1e-3, 0.5, 3, 25, 90, 1e4, np.nan], np.float32)
    expected = getattr(F, name)(torch.from_numpy(x).double(), **options).float().numpy()
    assert_same(getattr(kiln, name)(tensor(x), **options), expected, ulps=8, atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_and_its_kind_do_not_overflow(name, axis):
    x = sample((5, 7)) * 3 + 500
    x[1, 2] = -np.inf
    expected = getattr(torch, name)(torch.from_numpy(x), axis).numpy()
    assert_same(getattr(kiln, name)(tensor(x), axis), expected, ulps=8, atol=1e-6)


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_a_normalisation_is_one_kernel(device, name):
    array = sample((5, 131))
    x = tensor(array, device=device)
    kiln.reset_counters()
    result = getattr(kiln, name)(x).realize()
    assert kiln.counters().kernels == 1
    expected = getattr(F, name)(torch.from_numpy(array), -1 if name == "softmax" else [131])
    assert_close(result, expected.numpy())


def test_layer_norm_over_several_axes():
    x, weight, bias = sample((2, 3, 5)), sample((3, 5), seed=1), sample((3, 5), seed=2)
    expected = F.layer_norm(
        torch.from_numpy(x), (3, 5), *map(torch.from_numpy, (weight, bias)), 0.1
    )
    assert_close(kiln.layer_norm(tensor(x), (3, 5), weight, bias, 0.1), expected.numpy())
    assert_close(kiln.layer_norm(tensor(x), None, weight, bias, 0.1, axis=(1, 2)), expected.numpy())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv2d", [(2, 3, 7, 5), (4, 3, 3, 2), (4,)], {}),
        ("conv2d", [(1, 4, 9, 8), (6, 2, 3, 3)], {"stride": (2, 3), "padding": 1, "groups": 2}),
        ("conv2d", [(3, 7, 7), (3, 1, 3, 3)], {"dilation": 2, "padding": (0, 2), "groups": 3}),
        ("conv2d", [(1, 2, 5, 6), (2, 2, 2, 4)], {"padding": "same"}),
        ("conv1d", [(2, 3, 11), (5, 3, 4), (5,)], {"stride": 2, "padding": 3, "dilation": 2}),
        ("conv_transpose2d", [(2, 3, 4, 5), (3, 2, 3, 2), (2,)], {}),
        (
            "conv_transpose2d",
            [(1, 4, 4, 3), (4, 3, 3, 3)],
            {"stride": (2, 3), "padding": 1, "output_padding": (1, 2), "groups": 2, "dilation": 2},
        ),
    ],
)
def test_convolution(name, shapes, options):
    check(name, shapes, **options)


@pytest.mark.parametrize("seed", range(40))
def test_transposed_convolution_with_any_window(seed):
    dice = np.random.default_rng(seed)
    stride, dilation, taps, size = (dice.integers(1, most, 2).tolist() for most in (5, 4, 6, 9))
    groups, inputs, outputs = dice.integers(1, 3, 3).tolist()
    reach = (np.array(size) - 1) * stride + (np.array(taps) - 1) * dilation
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = dice.integers(0, np.minimum(reach // 2, 3) + 1).tolist()
    options["output_padding"] = dice.integers(0, stride).tolist()
    shapes = [(2, groups * inputs, *size), (groups * inputs, outputs, *taps), (groups * outputs,)]
    check("conv_transpose2d", shapes, "interp", **options)


@pytest.mark.parametrize("taps", [3, 4])
def test_phases_of_a_transposed_convolution_store_their_own_results(taps):
    x, w = sample((2, 8, 6, 5)), sample((8, 64, taps, taps), seed=1)
    options = {"stride": 2, "padding": 1, "output_padding": taps % 2}
    images, filters = tensor(x, device="interp").realize(), tensor(w, device="interp").realize()
    result = kiln.relu(kiln.conv_transpose2d(images, filters, **options)).permute(0, 2, 3, 1)
    assert len(kiln.profile(result.realize)) == 4
    expected = F.conv_transpose2d(torch.from_numpy(x), torch.from_numpy(w), **options).relu()
    assert_close(result, expected.permute(0, 2, 3, 1).numpy())


def test_a_product_in_both_halves_of_a_result_is_computed_once():
    a, b = sample((40, 32)), sample((32, 48), seed=1)
    left, right = tensor(a, device="interp").realize(), tensor(b, device="interp").realize()

    def joined(library, product):
        return library.abs(library.concat([product + 1, product - 1], axis=1))

    result = joined(kiln, left @ right)
    assert sum(k.flops for k in kiln.profile(result.realize)) < 3 * a.size * b.shape[1]
    assert_close(result, joined(np, a @ b))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("name", "channels", "filters", "options"),
    [
        ("conv2d", 24, (24, 1, 7, 7), {"groups": 24, "padding": 3}),
        ("conv2d", 16, (32, 1, 3, 3), {"groups": 16, "padding": 2, "dilation": 2}),
        ("conv2d", 32, (32, 4, 3, 3), {"groups": 8, "padding": 1, "stride": 2}),
        ("conv2d", 16, (64, 8, 3, 3), {"groups": 2, "padding": 1}),
        ("conv_transpose2d", 16, (16, 32, 3, 3), {"groups": 2, "stride": 2}),
        ("conv_transpose2d", 32, (32, 8, 4, 4), {"groups": 4, "padding": 1, "stride": 2}),
    ],
)
def test_convolutions_in_small_groups_on_the_cpu(name, channels, filters, options, channels_last):
    """A second size is served by a kernel for all sizes."""
    order, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if channels_last else ((0, 1, 2, 3),) * 2
    w = sample(filters, seed=1)
    weights = tensor(w, device="cpu")
    layer = kiln.jit(
        lambda x: getattr(kiln, name)(x.permute(back), weights, **options).permute(order)
    )
    for size in (19, 23)[: 1 + (channels == 24)]:
        x = sample((2, channels, size, size))
        expected = getattr(F, name)(torch.from_numpy(x), torch.from_numpy(w), **options)
        found = layer(tensor(np.ascontiguousarray(x.transpose(order)), device="cpu"))
        assert_close(found, expected.permute(order).numpy())


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_bfloat16_convolution_with_packed_weights(order):
    x, w = (np.round(sample(shape) * 2) for shape in ((2, 32, 13, 13), (96, 32, 3, 3)))
    weights = tensor(w, device="cpu").astype("bfloat16").realize()
    layer = kiln.jit(lambda x: kiln.conv2d(x.astype("bfloat16"), weights, padding=1).permute(order))
    expected = F.conv2d(torch.from_numpy(x), torch.from_numpy(w), padding=1).bfloat16().float()
    assert_same(layer(tensor(x, device="cpu")).astype("float32"), expected.permute(order).numpy())


@pytest.mark.parametrize(
    ("dtype", "k", "n"), [("uint8", 192, 96), ("int8", 128, 64), ("int8", 70, 48)]
)
def test_products_of_bytes_with_packed_weights(dtype, k, n):
    dice = np.random.default_rng(0)
    w = dice.integers(-128, 128, (k, n), np.int8)
    weights = tensor(w, device="cpu")
    layer = kiln.jit(lambda x: kiln.matmul(x, weights, acc="int32"))
    for rows in (9, 40, 1):
        x = dice.integers(0, 256, (rows, k)).astype(dtype)
        assert_same(layer(tensor(x, device="cpu")), x.astype(np.int32) @ w)


def test_depthwise_windows_of_bytes():
    dice = np.random.default_rng(0)
    x, w = (
        dice.integers(0, 256, (20, 20, 32), np.uint8),
        dice.integers(-128, 128, (3, 3, 32), np.int8),
    )
    windows = kiln.pad(tensor(x, device="cpu"), [(1, 1), (1, 1), None], value=7)
    windows = kiln.windows(kiln.windows(windows, 3, 0), 3, 1)
    found = kiln.einsum("yxcrs,rsc->yxc", windows, w, acc="int32")
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)], constant_values=7).astype(np.int32)
    expected = sum(padded[r : r + 20, s : s + 20] * w[r, s] for r in range(3) for s in range(3))
    assert_same(found, expected)


def test_padding_times_an_infinite_weight_is_nan():
    w = np.ones((16, 1, 3, 3), np.float32)
    w[:, :, 0, 1] = np.inf
    x = kiln.ones((2, 20, 20, 16), "float32", device="cpu").realize().permute(0, 3, 1, 2)
    y = kiln.conv2d(x, w, padding=1, groups=16).permute(0, 2, 3, 1).numpy()
    assert np.isnan(y[:, 0]).all()
    assert np.isposinf(y[:, 1:]).all()


def test_convolution_with_uneven_padding(device):
    x, w = sample((2, 3, 9, 7)), sample((5, 3, 3, 3), seed=1)
    expected = F.conv2d(F.pad(torch.from_numpy(x), (2, 0, 0, 1)), torch.from_numpy(w), stride=2)
    found = kiln.conv2d(tensor(x, device=device), w, stride=2, padding=((0, 1), (2, 0)))
    assert_close(found, expected.numpy())


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("size", "stride", "padding"), [(2, None, 0), (3, 2, 1), (2, 3, 1)])
def test_pooling(kind, ceil_mode, size, stride, padding):
    options = {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    other = {"dilation": 2} if kind == "max" else {"count_include_pad": False}
    for extra in ({}, other):
        check(f"{kind}_pool2d", [(2, 2, 7, 8)], **options, **extra)
        check(f"{kind}_pool1d", [(2, 3, 10)], **options, **extra)


@pytest.mark.parametrize(("size", "dilation", "stride"), [(20, 12, 1), (17, 18, 1), (33, 16, 2)])
@pytest.mark.parametrize("captures", [False, True])
def test_a_widely_dilated_convolution_skips_its_padding(size, dilation, stride, captures):
    x, w = sample((1, 128, size, size)), sample((64, 128, 3, 3), seed=1) / 32
    w[5, 7, 0, 2] = np.inf
    options = {"stride": stride, "padding": dilation, "dilation": dilation}
    weights = kiln.Tensor(w, device="cpu")

    def layer(x):
        return kiln.conv2d(x, weights, **options)

    run, given = kiln.jit(layer) if captures else layer, kiln.Tensor(x, device="cpu")
    padded = torch.nn.functional.pad(torch.tensor(x).double(), [dilation] * 4)
    wanted = torch.conv2d(padded, torch.tensor(w).double(), stride=stride, dilation=dilation)
    np.testing.assert_allclose(run(given).numpy(), wanted, atol=1e-4)
    flops = sum(record.flops for record in kiln.profile(lambda: run(given).realize()))
    assert flops < 0.6 * 2 * wanted.numel() * w[0].size
