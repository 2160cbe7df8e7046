"""Complex tensors, against NumPy."""

import pickle

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, NUMPY_TYPES, sample, tensor

COMPLEX = ["complex64", "complex128"]
FUNCTIONS = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()


def numbers(shape, dtype="complex64", seed=0):
    return (sample(shape, "float64", seed) + 1j * sample(shape, "float64", seed + 9)).astype(dtype)


def grid(sizes, dtype):
    both = np.array([*sizes, *(-size for size in sizes)])
    return (
        np.stack(np.broadcast_arrays(both, both[:, None]), -1).view(complex).ravel().astype(dtype)
    )


def assert_near(found, expected, ulps=8):
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    info, is_finite = np.finfo(expected.dtype), np.isfinite(expected)
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(found[~is_finite]), part(expected[~is_finite]), 1e-5)
    np.testing.assert_allclose(found[is_finite], expected[is_finite], ulps * info.eps, info.tiny)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_have_the_cuts_and_special_values_of_c(name, dtype):
    info = np.finfo(dtype)
    z = grid([0.0, 1e-30, 1e-3, 0.6, 1, 2.5, 30, 88.9, 1e10, info.max, np.inf, np.nan], dtype)
    found, expected = getattr(kiln, name)(tensor(z)), getattr(np, name)(z)
    is_open = np.isnan(expected)  # C leaves the sign of the other part open
    assert_near(found[~is_open], expected[~is_open])
    for part in np.real, np.imag:
        np.testing.assert_allclose(
            abs(part(found.numpy()[is_open])), abs(part(expected[is_open])), 1e-5
        )


OPERATIONS = """
    a+b a-b a*b a/b a**b a**2 2j**a -a abs(a) a==b a!=a (1-2j)*a a/3 a.real a.imag xp.conj(a)
    xp.angle(a) xp.sign(a) xp.square(a) xp.reciprocal(a) xp.expm1(a) xp.log1p(a) xp.exp2(a)
    xp.log2(a) xp.round(a*9) xp.isnan(a/0) xp.isinf(a/0) xp.isfinite(a) xp.isclose(a,b)
    xp.where(a.real>0,a,1j) a.astype(bool) a.astype(complex) a.sum() a.sum(0) a.prod() a.prod(1)
    a.mean(1) a.var() a.std(0) a.cumsum(1) a.cumprod() a.any() a.trace() a@b.T a.real@b.T
    xp.einsum("ij,kj,kl",a,b.imag,a) xp.outer(a,b) xp.tensordot(a,b) a.T a[::-1,1::2] a[[2,0]]
    a[a.real>0] a.reshape(5,3)[1] xp.concat([a,b.real]) xp.stack([a,b],2) xp.roll(a,2) xp.pad(a,1)
    xp.pad(a,1,constant_values=2j) xp.pad(a,4,"reflect") xp.tril(a) xp.tile(a,2) a[:0]*b[:0]
    a[:0].prod(0) xp.sort(xp.round(a)) xp.argsort(xp.round(a),stable=True) xp.unique(xp.round(a))
    xp.isin(a,a[1]) xp.full_like(a,1j) xp.searchsorted(xp.sort(a[0]),a) xp.zeros_like(a)
    xp.nonzero(xp.round(a))[1]
""".split()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", COMPLEX)
def test_operations(dtype, subtests):
    a, b = numbers((3, 5), dtype), numbers((3, 5), dtype, 1)
    for expression in OPERATIONS:
        with subtests.test(expression):
            found = eval(expression, {"xp": kiln, "a": tensor(a), "b": tensor(b)})
            assert_near(found, eval(expression, {"xp": np, "a": a, "b": b}), 32)


def test_arithmetic_on_every_device(device):
    a, b = numbers((9, 37)), numbers((9, 37), seed=1)
    assert_near(kiln.exp(tensor(a, device=device)) / b, np.exp(a) / b)


def test_promotion_is_numpys():
    for other in [*NUMPY_TYPES, *COMPLEX]:
        assert (tensor(np.ones(1, other)) * 1j).dtype == (np.ones(1, other) * 1j).dtype
        for dtype in COMPLEX:
            assert kiln.promote_types(dtype, other) == np.promote_types(dtype, other)


def test_making_and_reading():
    assert_near(kiln.linspace(1, 2j, 5, device=BROAD), np.linspace(1, 2j, 5))
    assert_near(kiln.arange(3, dtype="complex64", device=BROAD), np.arange(3, dtype="complex64"))
    assert_near(kiln.eye(2, dtype=complex, device=BROAD), np.eye(2, dtype=complex))
    assert_near(kiln.complex(tensor(np.float32([1])), np.inf), np.complex64([complex(1, np.inf)]))
    z = kiln.Tensor(1 - 2j, device=BROAD)
    assert (complex(z), z.item(), str(z), bool(z)) == (1 - 2j, 1 - 2j, "1.-2.j", True)
    assert_near(pickle.loads(pickle.dumps(z)), 1 - 2j)


def test_writes_cost_what_they_write():
    array = numbers((300, 200))
    z = tensor(array)
    kiln.reset_counters()
    for target in z, array:
        target[2, 3:9] = 1j
        target[[5, 7], 1] = [2, 3 + 1j]
    assert kiln.counters().bytes_copied < 1000
    np.add.at(array, [0, 0], 1 + 1j)
    assert_near(z.at[[0, 0]].add(1 + 1j), array)


def test_memory_and_files_are_shared_with_numpy(tmp_path):
    array = numbers((4, 6))
    for view in array, array[::-1, ::2]:
        z = kiln.from_dlpack(view)
        kept, before = z.real, view.real.copy()
        view += 1
        assert_near(z, view)
        assert_near(kept, before)
    np.testing.assert_array_equal(np.from_dlpack(kiln.Tensor(array, device="cpu")), array)
    np.save(tmp_path / "a.npy", np.asfortranarray(array.astype(">c16")))
    assert_near(kiln.load(tmp_path / "a.npy", device=BROAD), array.astype(complex))
    for name in "b.npy", "b.safetensors:z":
        kiln.save(tmp_path / name, tensor(array))
        assert_near(kiln.load(tmp_path / name, device=BROAD), array)
    with pytest.raises(TypeError, match="no type for complex128"):
        kiln.save(tmp_path / "c.safetensors", {"z": tensor(array, complex)})


def test_weights_and_state_under_jit():
    array = numbers((40, 40))
    weight, state = tensor(array, device="cpu"), kiln.zeros((40, 40), "complex64", device="cpu")

    @kiln.jit
    def step(z):
        state[0] += z[0]
        return z @ weight

    for _ in range(2):
        np.testing.assert_allclose(
            step(tensor(array, device="cpu")).numpy(), array @ array, atol=1e-4
        )
    assert_near(state[0], 2 * array[0])


FOR_REALS = """
    z<z kiln.maximum(z,0) z//2 z%2 kiln.floor(z) ~z z.max() z.argmin() kiln.relu(z) kiln.softmax(z)
    z.astype(float) z.clip(0,1) z.view('float64') kiln.histogram(z) kiln.multinomial(z)
    kiln.randn(2,dtype=complex) float(z[0,0]) z.real.copy().at[0].set(1j) kiln.attention(z,z,z)
    kiln.layer_norm(z,2) z.at[[0]].max(1) z[z]
""".split()


@pytest.mark.parametrize("expression", FOR_REALS)
def test_what_needs_real_numbers_refuses(expression):
    with pytest.raises((TypeError, IndexError), match="complex"):
        eval(expression, {"kiln": kiln, "z": tensor(numbers((2, 2)))})


@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_parts_that_only_look_alike_stay_apart(device):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (6, 40, 2)) @ [1, 1j] for _ in range(2))
    x, y = kiln.Tensor(a, device=device), kiln.Tensor(b, device=device)
    for actual, expected in [
        (kiln.roll(x - y, 3, 1).T + -y.T, np.roll(a - b, 3, 1).T - b.T),
        (kiln.complex(x.real, x.imag), a),
        (kiln.complex(x.imag, x.real) + y, a.imag + 1j * a.real + b),
        (kiln.complex(x.real, y.imag) + y, a.real + 1j * b.imag + b),
        (kiln.complex(x.real - y.real, y.imag - x.imag), (a - b).conj()),
        (kiln.complex(x.real + y.real, x.imag - y.imag), a + b.conj()),
    ]:
        np.testing.assert_array_equal(actual.numpy(), expected)
