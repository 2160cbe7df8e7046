"""Sharing memory with NumPy and PyTorch, and tensors as Python objects."""

import copy
import gc
import pickle
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import kiln
from against_numpy import NUMPY_TYPES, ROOT, TYPES, assert_same, sample, tensor


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request, present):
    if present(request.param) == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU that PyTorch can use")
    return request.param


def test_declarations_match_the_dlpack_header():
    headers = [f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    headers.append(f"-I{Path(torch.__file__).parent / 'include' / 'ATen'}")
    source = Path(__file__).with_name("dlpack_declarations.cpp")
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", *headers, source], check=True)


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_numpy_shares_both_ways(dtype):
    array = sample((3, 5), dtype)
    kiln.reset_counters()
    back = np.from_dlpack(kiln.from_dlpack(array))
    assert (back.ctypes.data, back.dtype, back.shape) == (array.ctypes.data, dtype, (3, 5))
    assert kiln.counters().bytes_copied == kiln.counters().bytes_allocated == 0


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, 1::2],
        lambda x: x[1, 2, ...],
        lambda x: x[:0],
        lambda x: x.reshape(-1)[1:],
        lambda x: np.broadcast_to(x[0], (2, 5)),
    ],
)
def test_any_strides_are_borrowed_without_a_copy(view):
    array = sample((3, 5))
    borrowed = kiln.from_dlpack(view(array))
    array += 1
    assert_same(borrowed, view(array))


def test_bfloat16_arrays_are_borrowed():
    array = sample(5, "bfloat16")
    assert_same(kiln.from_dlpack(array), array)


def test_borrowed_memory_lasts_while_it_is_needed_and_no_longer():
    array = np.arange(4.0)
    alive, x = weakref.ref(array), kiln.from_dlpack(array)
    del array
    result = x + 1
    assert alive() is not None
    del x
    assert alive() is None
    assert result.tolist() == [1, 2, 3, 4]


def test_lent_memory_outlives_the_tensor():
    array = np.from_dlpack(tensor([1.0, 2.0], device="cpu") + 1)
    gc.collect()
    tensor([8.0, 9.0], device="cpu")
    assert array.tolist() == [2, 3]


def test_a_write_to_lent_memory_reaches_only_its_tensor():
    x = tensor([1.0, 2.0], device="cpu")
    twin, lazy = x.copy(), x + 1
    np.from_dlpack(x)[0] = 7
    assert (x.tolist(), twin.tolist(), lazy.tolist()) == ([7, 2], [1, 2], [2, 3])


def test_kiln_never_writes_an_array_by_assignment():
    array = np.zeros(3)
    x = kiln.from_dlpack(array)
    x[0] = 1
    x += 1
    assert (x.tolist(), array.tolist()) == ([2, 1, 1], [0, 0, 0])
    view = np.asarray(x)
    x[1] = 5
    assert (x.tolist(), view.tolist()) == ([2, 5, 1], [2, 1, 1])


def test_copies_on_request():
    array = np.ones(3)
    copied, shared = kiln.from_dlpack(array, copy=True), kiln.from_dlpack(array)
    moved, lent = kiln.from_dlpack(array, device="interp"), np.from_dlpack(shared, copy=True)
    array[:] = 0
    assert copied.tolist() == moved.tolist() == lent.tolist() == [1, 1, 1]
    with pytest.raises(BufferError):
        kiln.from_dlpack(array, device="cpu:1", copy=False)


class Producer:
    """Has only DLPack's two methods, and notes what it is asked for."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, **options):
        self.asked = options["dl_device"], options["copy"]
        return self.array.__dlpack__(**options)


def test_the_producer_is_asked_for_the_copy_and_the_device():
    unaligned = Producer(np.frombuffer(bytearray(17), np.float32, 4, 1))
    assert kiln.from_dlpack(unaligned, copy=True).tolist() == [0] * 4
    assert unaligned.asked == (None, True)
    on_rocm = Producer(np.ones(2), device=(10, 0))
    assert kiln.from_dlpack(on_rocm, device="cpu").tolist() == [1, 1]
    assert on_rocm.asked == ((1, 0), None)
    shared = Producer(np.ones(2))
    x = kiln.from_dlpack(shared, device="cpu", copy=False)
    shared.array[0] = 5
    assert (shared.asked, x.tolist(), (x + shared).tolist()) == (((1, 0), False), [5, 1], [10, 2])


def test_a_producer_from_before_version_1_is_copied_by_kiln():
    class Old(Producer):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    old = Old(np.ones(2))
    x = kiln.from_dlpack(old, copy=True)
    old.array[0] = 5
    assert x.tolist() == [1, 1]


def test_read_only_memory_stays_so():
    array = np.ones(3)
    array.flags.writeable = False
    x = kiln.from_dlpack(array)
    assert not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()


def test_capsules_of_both_versions_are_used_once():
    for version in (None, (1, 0)):
        capsule = tensor([1, 2], device="cpu").__dlpack__(max_version=version)
        assert kiln.from_dlpack(capsule).tolist() == [1, 2]
        with pytest.raises(TypeError, match="has not been used"):
            kiln.from_dlpack(capsule)


def test_memory_that_kiln_cannot_borrow():
    with pytest.raises(TypeError, match="no type"):
        kiln.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fnuz))
    with pytest.raises(ValueError, match="aligned"):
        kiln.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32))


@pytest.mark.parametrize("dtype", TYPES)
def test_pytorch_shares_both_ways(torch_device, dtype):
    theirs = torch.arange(6, device=torch_device).reshape(2, 3).to(getattr(torch, dtype))
    ours = kiln.from_dlpack(theirs)
    assert (ours.device, ours.dtype, ours.tolist()) == (torch_device, dtype, theirs.tolist())
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.dtype, back.shape) == (theirs.data_ptr(), theirs.dtype, (2, 3))


def test_a_pytorch_tensor_is_copied_by_the_constructor(torch_device):
    theirs = torch.ones(2, 3, device=torch_device, dtype=torch.bfloat16).T
    ours = kiln.Tensor(theirs)
    theirs.zero_()
    assert (ours.device, ours.dtype, ours.tolist()) == (torch_device, "bfloat16", [[1, 1]] * 3)


@pytest.mark.parametrize("own_stream", [False, True])
def test_work_on_a_gpu_is_ordered_between_the_libraries(own_stream):
    if not torch.cuda.is_available():
        pytest.skip("no GPU that PyTorch can use")
    size = 2048
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for turn in range(1, 5):  # the first turn compiles, which hides any race
            theirs = torch.zeros(size, size, device="cuda")
            torch.cuda._sleep(50_000_000)
            theirs += turn / size
            ours = kiln.from_dlpack(theirs)
            del theirs
            result = ours
            for _ in range(20):
                result = (result @ ours / turn).realize()
            del ours
            # PyTorch reuses the memory as soon as Kiln gives it back.
            torch.full((size, size), torch.nan, device="cuda")
            back = torch.from_dlpack(result)
            del result
            assert torch.allclose(back, torch.full_like(back, turn / size))


def test_the_buffer_protocol():
    array = sample((2, 3), "int16")
    view = memoryview(tensor(array, device="cpu"))
    assert (view.readonly, view.format, view.tolist()) == (True, "h", array.tolist())
    assert bytes(view) == array.tobytes()


def test_numpy_functions_accept_tensors(device):
    array = sample((2, 3))
    x = tensor(array, device=device)
    np.testing.assert_array_equal(np.asarray(x), array, strict=True)
    np.testing.assert_array_equal(np.sort(x, axis=1), np.sort(array, axis=1))
    np.testing.assert_array_equal(np.concatenate([x, array]), np.concatenate([array, array]))
    np.testing.assert_allclose(x, array)
    assert np.sum(x) == array.sum()
    np.array(x)[0] = 0
    total = np.zeros_like(array)
    total += x
    np.testing.assert_array_equal(total, array)


def test_conversion_to_python_values():
    assert (int(tensor(2.7)), float(tensor([3])), bool(tensor([[0]]))) == (2, 3.0, False)
    assert "abc"[tensor(1)] == "b"
    assert f"{tensor(0.125):.2f}" == "0.12"
    x = tensor([[1, 2], [3, 4], [5, 6]])
    assert (len(x), [row.tolist() for row in x], 4 in x, 7 in x) == (3, x.tolist(), True, False)
    assert (x.ndim, x.size, x.itemsize, x.nbytes) == (2, 6, 8, 48)


def test_copying_and_pickling(device):
    array = sample((2, 3), "bfloat16")
    x = tensor(array, device=device)
    for twin in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert twin is not x
        assert twin.device == device
        assert_same(twin, array)


def test_repr_shows_values_type_and_device():
    x = tensor([[1, 2.5], [3, 4]], "float32", "interp")
    assert repr(x) == "Tensor([[1. , 2.5],\n        [3. , 4. ]], dtype=float32, device='interp')"
    assert str(x) == str(x.numpy())
    assert "shape=(0, 2)" in repr(x[:0])
    huge = kiln.arange(10**12, device="interp").reshape(10**6, -1)
    assert "999999999999]], shape=(1000000, 1000000)" in repr(huge)


def test_data_types_are_numpys_too():
    assert kiln.float32 == np.float32
    assert np.dtype("float32") == kiln.float32
    assert kiln.float32 != kiln.float16
    assert np.zeros(1, kiln.int8).dtype == np.int8
    assert {np.dtype("int8"): 1}[kiln.int8] == 1
