"""Fourier transforms, against NumPy's in float64."""

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, assert_same, sample, tensor

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def signal(name, shape, dtype="float32"):
    x = sample(shape, dtype)
    return x if name.startswith(("rfft", "ihfft")) else x + 1j * sample(shape, dtype, 1)


def check(name, array, device=BROAD, **options):
    """The error is within a few roundings of the result's norm, as SciPy's is."""
    found = getattr(kiln.fft, name)(tensor(array, device=device), **options).numpy()
    wide = array.astype(np.promote_types(array.dtype, np.longdouble))
    expected, info = getattr(np.fft, name)(wide, **options), np.finfo(array.dtype)
    assert (found.shape, found.real.dtype, found.dtype.kind) == (
        expected.shape,
        info.dtype,
        expected.dtype.kind,
    )
    assert np.linalg.norm(found - expected) <= 4 * info.eps * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ONE_AXIS[:4])
def test_every_short_length(name):
    for length in range(1, 41):
        check(name, signal(name, (2, length)), n=length)


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_axes_lengths_and_norms(name, dtype):
    array = signal(name, (6, 3, 7, 2), dtype)
    for axis, length, norm in [
        (0, None, "ortho"),
        (1, 20, "forward"),
        (2, 4, None),
        (-1, 17, "backward"),
    ]:
        check(name, array, n=length, axis=axis, norm=norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "irfft2"])
def test_several_axes(name):
    check(name, signal(name, (3, 4, 6)))
    check(name, signal(name, (3, 4, 6)), s=(5, 8), axes=(2, 0), norm="ortho")


@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("fft", 400),
        ("ifft", 383),
        ("rfft", 1024),
        ("irfft", 400),
        ("fft", 7),
        ("rfft", 8),
        ("irfft", 16),
    ],
)
def test_rows_on_every_device(fast_device, name, length):
    check(name, signal(name, (11, length)), fast_device, n=length)


def test_columns_on_every_device(fast_device):
    check("ifft", signal("ifft", (2, 60, 21), "float64"), fast_device, axis=1)


def test_a_long_transform_takes_passes(fast_device):
    check("fft", signal("fft", (2, 150 * 150)), fast_device)


@pytest.mark.parametrize(("shape", "dtype"), [((10007,), "float32"), ((100 * 100, 7), "float64")])
def test_large_primes_and_long_columns(shape, dtype):
    check("ifft", signal("ifft", shape, dtype), "cpu", axis=0)


@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_long_or_strided_reals_are_halved(name):
    check(name, signal(name, (3, 100, 140), "float64"), n=96, axis=1)


def test_a_new_batch_or_prime_compiles_nothing():
    def run(rows, length):
        kiln.fft.fft(kiln.Tensor(signal("fft", (rows, length)), device="cpu")).realize()

    run(40, 101), run(40, 103)
    kiln.reset_counters()
    run(57, 107), run(90, 109), run(41, 113)
    assert kiln.counters().compiles == 0


def test_one_bad_row_spoils_no_other():
    array = sample((3, 16))
    array[1, 3] = np.nan
    assert np.isnan(kiln.fft.rfft(tensor(array, device="cpu")).numpy()).any(1).tolist() == [
        False,
        True,
        False,
    ]


def test_types_and_empty_batches():
    for dtype, result in [("int8", "complex128"), ("float16", "complex64"), ("bool", "complex128")]:
        assert_same(kiln.fft.fft(tensor(np.ones(4, dtype))), np.array([4, 0, 0, 0], result))
    assert kiln.fft.rfft(tensor(np.ones((0, 8)))).numpy().shape == (0, 5)
    assert kiln.fft.irfft(tensor(np.ones((2, 0))), 6).numpy().tolist() == [[0] * 6] * 2


def test_frequencies_and_shifts():
    for length in 1, 6, 7:
        for name in "fftfreq", "rfftfreq":
            assert_same(
                getattr(kiln.fft, name)(length, 0.1, device=BROAD),
                getattr(np.fft, name)(length, 0.1),
            )
    for name in "fftshift", "ifftshift":
        assert_same(
            getattr(kiln.fft, name)(tensor(sample((5, 4)))), getattr(np.fft, name)(sample((5, 4)))
        )


@pytest.mark.parametrize("length", [12, 19])
def test_transforms_replay_and_shard(length):
    taps = np.fft.rfft(sample(length)).astype(np.complex64)
    response = tensor(taps)
    blur = kiln.jit(lambda x: kiln.fft.irfft(kiln.fft.rfft(x) * response, length))
    for seed in range(2):
        array = sample((4, length), seed=seed)
        for x in tensor(array), tensor(array).shard([f"{BROAD}:0", f"{BROAD}:1"], seed):
            assert_same(blur(x), np.fft.irfft(np.fft.rfft(array) * taps, length), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: kiln.fft.fft(x, 0), ValueError, r"fft: cannot transform 0 points .* \[2, 3\]"),
        (lambda x: kiln.fft.fft(x, -1), ValueError, "cannot transform -1"),
        (lambda x: kiln.fft.fft(x, 2**28 + 1), ValueError, r"2\^28"),
        (lambda x: kiln.fft.ifft(x, axis=2), IndexError, r"ifft: axis 2 .* \[2, 3\]"),
        (lambda x: kiln.fft.rfft(x * 1j), TypeError, "rfft: expected real"),
        (lambda x: kiln.fft.fft(x, norm="none"), ValueError, "the norm is"),
        (lambda x: kiln.fft.fftn(x, (2, 2), (0,)), ValueError, "2 lengths for 1 axes"),
        (lambda x: kiln.fft.irfft(x[:, :1]), ValueError, "irfft: cannot transform 0"),
    ],
)
def test_bad_input_is_named(call, kind, words):
    with pytest.raises(kind, match=words):
        call(tensor(np.ones((2, 3))))
