"""kiln.Kernel and kiln.tuning."""

import numpy as np
import pytest

import kiln
from against_numpy import assert_same, run_python, tensor

AXPY = """
void axpy(TYPE *x, TYPE *y, float a, int n) {
    int i[TILE] = get_program_id(0) * TILE + 0 ... TILE;
    bool inside[TILE] = i < n;
    *?(inside)(y + i) = a * *?(inside)(x + i) + *?(inside)(y + i);
}
"""
GRID = "(n + #TILE - 1) / #TILE"


@pytest.fixture(scope="module")
def axpy():
    return kiln.Kernel(AXPY, defines={"TYPE": kiln.float32, "TILE": [32, 64]})


def test_a_kernel_describes_itself(axpy):
    assert repr(axpy) == "<kiln.Kernel axpy(float32 *x, float32 *y, float32 a, int32 n)>"
    assert [parameter.is_written for parameter in axpy.parameters] == [False, True, False, False]
    assert axpy.tunables == {"TILE": (32, 64)}


@pytest.mark.parametrize("grid", [GRID, (4,), [4, 1, 1], 4, lambda t: -(-100 // t.TILE)])
def test_every_form_of_grid(axpy, device, grid):
    x, y = (tensor(np.arange(100), "float32", device) for _ in range(2))
    axpy(x, y, 2, np.int64(100), grid=grid)
    assert_same(y, 3 * np.arange(100, dtype=np.float32))


def test_a_launch_is_ordered_with_lazy_tensors(axpy, device):
    x, y = tensor([1, 2, 3], "float32", device), kiln.zeros(3, "float32", device=device)
    before, twin = y + 1, y.copy()
    axpy(x[::-1] * 10, y, 0.5, 3, grid=GRID)
    after = y + 1
    axpy(x, y, 1.0, 3, grid=GRID)
    results = [t.tolist() for t in (before, twin, after, y)]
    assert results == [[1, 1, 1], [0, 0, 0], [16, 11, 6], [16, 12, 8]]


def test_a_kernel_writes_into_shared_memory(axpy):
    array = np.ones(3, np.float32)
    axpy(tensor([1, 2, 3], "float32", "cpu"), kiln.from_dlpack(array), 2, 3, grid=GRID)
    assert array.tolist() == [3, 5, 7]


def test_a_kernel_inside_jit(axpy, device):
    @kiln.jit
    def step(x):
        y = kiln.ones_like(x)
        axpy(x + 1, y, 2, x.size, grid=lambda t: (-(-x.size // t["TILE"]),))
        return y

    results = [step(tensor([value] * 3, "float32", device)) for value in (1, 2)]
    assert [result.tolist() for result in results] == [[5] * 3, [7] * 3]


def test_wrong_arguments_and_grids(axpy):
    x = tensor([1, 2, 3], "float32")
    for error, words, arguments, grid in [
        (TypeError, "4 arguments", (x, x, 1), GRID),
        (TypeError, "float64", (x.astype("float64"), x, 1, 3), GRID),
        (TypeError, "kiln.Tensor for y", (x, x.numpy(), 1, 3), GRID),
        (TypeError, "n", (x, x, 1, 3.0), GRID),
        (TypeError, "str", (x, x, "1", 3), GRID),
        (OverflowError, "n", (x, x, 1, 2**31), GRID),
        (ValueError, "WIDTH", (x, x, 1, 3), "n / #WIDTH"),
        (ValueError, "1 to 3", (x, x, 1, 3), (1, 1, 1, 1)),
        (ValueError, "-1", (x, x, 1, 3), (-1,)),
        (TypeError, "None", (x, x, 1, 3), lambda tunables: None),
        (ZeroDivisionError, "zero", (x, x, 1, 3), lambda tunables: 1 / 0),
    ]:
        with pytest.raises(error, match=words):
            axpy(*arguments, grid=grid)
    assert x.tolist() == [1, 2, 3]


def test_a_mistake_in_the_source_is_shown_in_place():
    with pytest.raises(ValueError, match=r"mine\.tc:2:10: error: .*missing.*\n.*\n +\^"):
        kiln.Kernel("void f(float *x) {\n    *x = missing;\n}", file_name="mine.tc")


def test_scalars_of_64_bits_arrive_whole():
    store = kiln.Kernel("void store(uint64 *to, uint64 value) { *to = value; }")
    to = tensor([0], "uint64")
    store(to, 2**64 - 2, grid=1)
    assert to.item() == 2**64 - 2
    with pytest.raises(OverflowError, match="value"):
        store(to, -1, grid=1)


def test_compiling_without_a_device(axpy):
    assert "__global__" in axpy.compile("sm_80")
    assert "store" in axpy.compile("cpu", "ir")
    assert axpy.compile("cpu", "binary").startswith(b"\x7fELF")


def test_tuning_leaves_no_trace_and_its_winners_can_be_shipped(tmp_path):
    program = f"""
        import kiln
        axpy = kiln.Kernel({AXPY!r}, {{"TYPE": "float", "TILE": (16, 32, 64)}})
        x, tried = kiln.Tensor([1, 2, 3], "float32", "cpu"), set()
        with kiln.tuning.searching(float("inf")):
            axpy(x, x, 2, 3, grid=lambda tunables: tried.add(tunables.TILE) or 1)
        print(x.tolist(), sorted(tried), kiln.tuning.enabled(), kiln.tuning.count())
        kiln.tuning.save("{tmp_path}/winners")
        kiln.tuning.clear()
        print(kiln.tuning.count())
        kiln.tuning.load("{tmp_path}/winners")
        print(kiln.tuning.count())
    """
    printed = run_python(program, KILN_CACHE=tmp_path / "cache", KILN_TUNE=0)
    assert printed == "[3.0, 6.0, 9.0] [16, 32, 64] False 1\n0\n1\n"
