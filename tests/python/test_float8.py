"""The two float8 types, against PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import kiln
from against_numpy import assert_close, sample, tensor

E4M3, E5M2 = NAMES = "float8_e4m3fn", "float8_e5m2"
EVERY_BYTE = np.arange(256, dtype=np.uint8)
both_types = pytest.mark.parametrize("name", NAMES)


def values_of(bits, name):
    return torch.from_numpy(bits).view(getattr(torch, name)).float().numpy()


def bits_from(values, name):
    values = torch.from_numpy(np.asarray(values))
    if name == E4M3:  # older versions of PyTorch overflow to NaN
        values = torch.where(values.abs() > 448, 448 * values.sign(), values)
    return values.to(getattr(torch, name)).view(torch.uint8).numpy()


def rounded(values, name):
    return values_of(bits_from(np.asarray(values, np.float32), name), name)


def boundaries(name):
    """Every value, each midpoint and its neighbours, and what lies beyond the range."""
    points = values_of(EVERY_BYTE[:128], name)
    points = np.append(points[np.isfinite(points)], np.float32(480 if name == E4M3 else 65536))
    middles = (points[1:] + points[:-1]) / 2
    far = np.float32([1e-45, 1e-38, 1e-12, 1e5, 3e38, np.inf, np.nan])
    sizes = np.concatenate([points, middles, *(np.nextafter(middles, to) for to in (0, 1e9)), far])
    return np.concatenate([sizes, np.copysign(sizes, -1)])


def test_casts_agree_with_pytorch_bit_for_bit(device):
    # An even count is cast in pairs on a GPU. The small odd one takes the other path.
    large = np.resize(np.concatenate([boundaries(name) for name in NAMES]), 1 << 18)
    for values in [large[:4097]] if device == "interp" else [large, large[:4097]]:
        x = tensor(values, device=device)
        casts = [x.astype(name) for name in NAMES]
        kiln.realize(*casts)
        for name, cast in zip(NAMES, casts, strict=True):
            np.testing.assert_array_equal(cast.numpy().view(np.uint8), bits_from(values, name))
    for name in NAMES:
        found = tensor(EVERY_BYTE.view(name), device=device).astype("float32").numpy()
        expected = values_of(EVERY_BYTE, name)
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@both_types
def test_float64_is_rounded_once(name):
    half_step = float(ml_dtypes.finfo(name).eps) / 2
    found = tensor([1 + half_step + 1e-12, 1 + half_step]).astype(name)
    assert found.tolist() == [1 + 2 * half_step, 1]


@both_types
def test_arithmetic_is_float32_rounded_once(name):
    a = values_of(EVERY_BYTE, name)
    x = tensor(EVERY_BYTE.view(name))
    with np.errstate(all="ignore"):
        cases = [
            (x + x[::-1], a + a[::-1]),
            (x * 1000, a * 1000),
            (0.001 * x, a * np.float32(0.001)),
            (x**3, a**3),
            (kiln.clip(x, -0.3, 1000), a.clip(-0.3, 1000)),
            (x[1:100].max(), a[1:100].max()),
            (x[:60].sum(), a[:60].sum()),
            (x[:60].cumsum(), a[:60].cumsum()),
            (x[:3].at[[0, 0]].add(x[60:62]), [a[60] + a[61], a[1], a[2]]),
        ]
    for found, expected in cases:
        assert found.dtype == name
        np.testing.assert_array_equal(found.numpy().astype(np.float32), rounded(expected, name))
    for test in np.isinf, np.isfinite, np.isnan, np.signbit, lambda v: v < 1000:
        np.testing.assert_array_equal(test(x).numpy(), test(a))


def test_promotion_loses_nothing():
    partners = {"bool": E4M3, "int8": "float16", "int16": "float32", "int64": "float64"}
    partners |= {E5M2: "float16"} | {name: name for name in ("float16", "bfloat16", "float32")}
    for partner, result in partners.items():
        assert kiln.promote_types(E4M3, partner) == kiln.promote_types(partner, E4M3) == result


@pytest.mark.parametrize("second", NAMES)
def test_a_scaled_product_is_one_kernel_that_sums_in_float32(device, second):
    a, b = (30 * sample((40, 96))).astype(E4M3), (30 * sample((96, 48), seed=1)).astype(second)
    scales = sample((40, 1), seed=2)
    x, w, s = (tensor(array, device=device) for array in (a, b, scales))
    found = kiln.matmul(x, w, acc="float32") * s
    assert len(kiln.profile(found.realize)) == 1
    assert_close(found, a.astype(np.float32) @ b.astype(np.float32) * scales, 1e-3)


def test_attention_does_not_round_its_weights_to_float8(device):
    q, k, v = (sample((2, 20, 16), seed=seed).astype(E4M3) for seed in range(3))
    found = kiln.attention(*(tensor(x, device=device) for x in (q, k, v)))
    wide = (torch.from_numpy(x.astype(np.float32)) for x in (q, k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(*wide).numpy()
    assert (found.numpy().view(np.uint8) == bits_from(expected, E4M3)).mean() > 0.98


@both_types
def test_exchange_keeps_every_bit(name, tmp_path):
    array, theirs = EVERY_BYTE.view(name), torch.from_numpy(EVERY_BYTE).view(getattr(torch, name))
    safetensors.torch.save_file({"w": theirs}, tmp_path / "in.safetensors")
    np.save(tmp_path / "in.npy", array)
    loaded = kiln.load(tmp_path / "in.safetensors")["w"], kiln.load(tmp_path / "in.npy")
    for ours in kiln.Tensor(array), kiln.from_dlpack(array), kiln.from_dlpack(theirs), *loaded:
        assert ours.dtype == np.asarray(ours).dtype == name
        np.testing.assert_array_equal(np.asarray(ours).view(np.uint8), EVERY_BYTE)
    kiln.save(tmp_path / "out.safetensors", {"w": ours})
    saved = safetensors.torch.load_file(tmp_path / "out.safetensors")["w"]
    for back in saved, torch.from_dlpack(ours):
        assert back.dtype == theirs.dtype
        assert back.view(torch.uint8).tolist() == EVERY_BYTE.tolist()


def test_values_are_made_and_printed():
    x = kiln.Tensor([0.3, -1000], kiln.float8_e4m3fn)
    assert x.tolist() == [0.3125, -448]
    assert "0.3125" in repr(x[:1])
    assert E4M3 in repr(x)
    assert set(kiln.rand(500, dtype=E5M2).tolist()) == {eighths / 8 for eighths in range(8)}
