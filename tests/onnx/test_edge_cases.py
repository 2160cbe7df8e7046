"""What ONNX Runtime cannot vouch for, against PyTorch or exact values."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import kiln
from small_models import FLOAT, model_of, node

FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@pytest.fixture
def run(load):
    def run(op, x, *constants, outputs="y", opset=19, **attributes):
        """One node. A constant that is None is left out."""
        stored = {f"c{i}": np.asarray(c) for i, c in enumerate(constants) if c is not None}
        names = ["x", *("" if c is None else f"c{i}" for i, c in enumerate(constants))]
        port = "x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        nodes = [node(op, ",".join(names), outputs, **attributes)]
        return load(model_of(nodes, [port], ["y"], stored, opset))(x=x)["y"].numpy()

    return run


def test_nearest_pixels_are_exact_for_any_sizes(run):
    for old, new in itertools.product([1, 3, 7, 14, 28], [1, 2, 18, 61, 82, 114]):
        x, at = np.arange(old), np.arange(new)
        assert_array_equal(run("Resize", x, None, None, [new], **FLOOR), at * old // new)
        centred = run("Resize", x, None, None, [new], nearest_mode="round_prefer_ceil")
        assert_array_equal(centred, (2 * at + 1) * old // (2 * new))


@pytest.mark.parametrize("scale", [0.1, 0.7, 0.9, 1.3, 10 / 3])
def test_sizes_from_inexact_scales(run, scale):
    x = np.arange(30, dtype=np.float32)[None, None]
    wanted = torch.nn.functional.interpolate(torch.tensor(x), scale_factor=scale)
    assert run("Resize", x, None, np.float32([1, 1, scale]), **FLOOR).shape == wanted.shape


def test_a_tie_survives_an_inexact_scale(run):
    found = run("Resize", np.arange(20), None, np.float32([0.3]), nearest_mode="round_prefer_ceil")
    assert_array_equal(found, (2 * np.arange(6) + 1) * 10 // 6)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8"])
def test_interpolated_integers_round_and_saturate(run, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low, high, high], dtype)
    wide = torch.nn.functional.interpolate(
        torch.tensor(x, dtype=torch.float64)[None, None, None], (1, 8), mode="bicubic"
    )
    found = run("Resize", x, None, None, [8], mode="cubic")
    assert found.dtype == dtype
    assert_allclose(found, wide.flatten().round().clip(low, high), rtol=1e-12)


def test_a_crop_that_keeps_the_size_and_reaches_outside(run):
    x = np.array([2**62 + 1, 2, 3, 4, 5])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0}
    found = run("Resize", x, np.float32([-0.5, 0.5]), None, [5], **crop)
    assert found.tolist() == [-1, -1, 2**62 + 1, 2, 3]


@pytest.mark.parametrize(
    ("constants", "attributes", "words"),
    [
        ([np.float32([1, 0])], {}, "a scale is not positive"),
        ([np.float32([1, np.nan])], {}, "a scale is not positive"),
        ([np.float32([2])], {}, "for each of 2 axes"),
        ([None, [1, 3]], {}, "cannot resize axis 0 from 0 to 1"),
        ([None, [0, -1]], {}, "cannot resize axis 1 from 3 to -1"),
        ([None, [4, 5]], {"axes": [1, -1]}, "axis 1 is repeated"),
    ],
)
def test_impossible_resizes(run, constants, attributes, words):
    with pytest.raises(kiln.Error, match=words):
        run("Resize", np.zeros((0, 3), np.float32), None, *constants, **attributes)


@pytest.mark.parametrize("values", [np.zeros(3, "u1"), np.full(3, -np.inf), [1, np.nan, 2]])
def test_max_pool_indices_stay_out_of_the_padding(run, values):
    x = np.array([[values]])
    _, wanted = torch.nn.functional.max_pool1d(
        torch.tensor(x).double(), 2, 1, 1, return_indices=True
    )
    assert_array_equal(run("MaxPool", x, outputs="m,y", kernel_shape=[2], pads=[1, 1]), wanted)


def test_same_padding_allows_for_dilation(run):
    x, window = np.float32([[[1, 2, 4, 8, 16]]]), {"kernel_shape": [3], "dilations": [2]}
    found = run("LpPool", x, auto_pad="SAME_UPPER", p=1, **window)
    assert found.tolist() == [[[5, 10, 21, 10, 20]]]


@pytest.mark.parametrize("shape", [[0, -1], [-1, 12], [0, 2, -1]])
def test_an_empty_batch_is_reshaped_as_a_full_one(run, shape):
    full, empty = (run("Reshape", np.zeros((n, 4, 3)), shape).shape for n in (5, 0))
    assert empty == (0, *full[1:])


def test_a_pad_cannot_crop_more_than_there_is(run):
    with pytest.raises(kiln.ShapeError, match="crops more than all of axis 0"):
        run("Pad", np.zeros(3), [-2, -2])


def test_non_zero_of_a_scalar(run):
    assert [run("NonZero", np.array(x)).shape for x in (0, 3)] == [(0, 0), (0, 1)]


def test_integers_near_their_limits(run):
    assert run("ReduceL2", np.int32([300_000, 400_000])).tolist() == [500_000]
    assert run("Pad", np.uint64([1]), [1, 0], np.uint64(2**64 - 1)).tolist() == [2**64 - 1, 1]


def test_an_exported_angle_of_a_spectrum_is_as_in_pytorch(load):
    """That is pi on the negative real axis, and a number at 0."""
    nodes = [
        node("STFT", "x,four,,four", "z"),
        node("Split", "z", "real,imaginary", axis=-1),
        node("Div", "imaginary,real", "slope"),
        node("Greater", "imaginary,zero", "is_above"),
    ]
    constants = {"four": np.int64(4), "zero": np.float32(0)}
    model = load(model_of(nodes, [("x", FLOAT, [1, 4, 1])], ["slope", "is_above"], constants))
    found = model(x=np.full((1, 4, 1), -1, "f4"))
    assert found["is_above"].numpy().all()
    assert not np.isnan(found["slope"].numpy()).any()


def test_outputs_do_not_follow_an_array_that_was_read_in_place(load):
    nodes = [node("Identity", "x", "same"), node("Flatten", "x", "flat"), node("Neg", "x", "y")]
    model = load(model_of(nodes, [("x", FLOAT, None)], ["same", "flat", "y"]), "cpu")
    x = np.ones((200, 100), "f4")
    found = model(x=x)
    x[:] = 5
    assert [abs(y).max().item() for y in found.values()] == [1, 1, 1]
    assert model(x=x[:, ::-1])["y"].min().item() == -5
