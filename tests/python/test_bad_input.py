"""Mistakes raise what a NumPy user expects, at their own line, and nothing crashes."""

import contextlib
import inspect
import operator
import random
import re

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, tensor

# Each runs as it stands on both libraries, with `x` of float32 [2, 3] and `n` of uint8 [3].
MISTAKES = [
    ("x + x.T", "add", "[2, 3]", "[3, 2]"),
    ("x @ x", "matmul", "[2, 3]"),
    ("x @ 2", "matmul"),
    ("x.reshape(4, -1)", "reshape", "[2, 3]"),
    ("x.reshape(-1, -1)", "reshape"),
    ("x.reshape(2.0, 3)", "reshape", "float"),
    ("x.transpose(0, 0)", "[2, 3]"),
    ("x.sum(2)", "sum", "axis 2", "[2, 3]"),
    ("x.sum((0, -2))", "sum", "[2, 3]"),
    ("x.sum(1.0)", "sum", "float"),
    ("x[:0].argmax(0)", "argmax", "[0, 3]"),
    ("x.squeeze(0)", "squeeze", "[2, 3]"),
    ("x.astype('float33')", "float33"),
    ("x.item()", "[2, 3]"),
    ("bool(x)", "[2, 3]"),
    ("float(x)", "[2, 3]"),
    ("len(x.sum())",),
    ("x[2]", "index 2", "[2, 3]"),
    ("x[0, 0, 0]", "[2, 3]"),
    ("x[..., ...]", "ellipsis"),
    ("x[0.5]", "float"),
    ("x['a']", "str"),
    ("x[x]", "float32"),
    ("x[::0]", "step"),
    ("x[0.5:]", "slice"),
    ("x[[0, 2]]", "[2, 3]"),
    ("x[n > 0]", "[3]", "[2, 3]"),
    ("x[[0, 1], [0, 1, 2]]", "[2]", "[3]"),
    ("x[0] = x", "[2, 3]", "[3]"),
    ("x[[5]] = 1", "[2, 3]"),
    ("del x[0]",),
    ("x[0] += x", "[2, 3]", "[3]"),
    ("n += 0.5", "uint8", "float64"),
    ("n[0] = 256", "256", "uint8"),
    ("n + -1", "-1", "uint8"),
    ("n + 2**70",),
    ("x & x", "float32"),
    ("-(x > 0)", "bool"),
    ("lib.exp(None)", "exp", "None"),
    ("lib.exp('a')", "exp", "str"),
    ("lib.add(x)", "add"),
    ("lib.zeros((2, -1))", "[2, -1]"),
    ("lib.zeros([1] * 100)", "100"),
    ("lib.zeros((2**40, 2**40))",),
    ("lib.asarray([[1], [2, 3]])",),
    ("lib.asarray([300], 'uint8')", "300"),
    ("lib.broadcast_to(x, (3, 3))", "[2, 3]", "[3, 3]"),
    ("lib.concatenate([x, x.T])", "concat", "[2, 3]", "[3, 2]"),
    ("lib.concatenate([])", "concat"),
    ("lib.stack([x, n])", "stack", "[2, 3]", "[3]"),
    ("lib.split(x, 2, 1)", "split", "[2, 3]"),
    ("lib.pad(x, -1)", "pad"),
    ("lib.where(x > 0, x, x.T)", "where", "[3, 2]"),
    ("lib.take(x, [6])", "take"),
    ("lib.einsum('ij,jk', x, x)", "einsum", "j"),
    ("lib.einsum('ij->k', x)", "einsum", "k"),
    ("lib.load('absent.npy')", "absent.npy"),
]
EXPECTED = (np.exceptions.AxisError, IndexError, OverflowError, TypeError, ValueError, OSError)


@pytest.mark.parametrize("mistake", MISTAKES, ids=operator.itemgetter(0))
def test_a_mistake_raises_what_numpy_raises(mistake):
    statement, *words = mistake
    x, n = np.ones((2, 3), np.float32), np.ones(3, np.uint8)
    with pytest.raises(EXPECTED) as theirs:
        exec(statement, {"lib": np, "x": x.copy(), "n": n.copy()})
    operands = {"x": tensor(x), "n": tensor(n)}
    with pytest.raises(kiln.Error) as ours:
        exec(statement, {"lib": kiln, **operands})
    assert isinstance(ours.value, next(k for k in EXPECTED if isinstance(theirs.value, k)))
    assert all(word in str(ours.value) for word in words), ours.value
    assert (operands["x"].tolist(), operands["n"].tolist()) == (x.tolist(), n.tolist())


def test_devices_are_never_switched_quietly():
    with pytest.raises(ValueError, match=r"cpu:1 and interp"):
        tensor([1], device="cpu:1") + tensor([1], device="interp")
    for name in ("cuda:99", "tpu", "cpu:-1", "cpu:"):
        with pytest.raises(kiln.Error, match=re.escape(name.partition(":")[0])):
            kiln.zeros(1, device=name)


def test_running_out_of_memory_can_be_survived(device):
    huge = kiln.arange(2**50, device=device)
    for read in (huge.realize, huge.numpy):
        with pytest.raises(MemoryError):
            read()
    assert huge[-2:].tolist() == [2**50 - 2, 2**50 - 1]


def test_very_deep_graphs_are_freed():
    x = tensor([1.0])
    for _ in range(200_000):
        x = -x
    del x


class Unruly:
    """Raises from every protocol."""

    def refuse(self, *arguments, **options):
        raise ZeroDivisionError

    __index__ = __float__ = __bool__ = __len__ = __getitem__ = __array__ = __fspath__ = refuse


def odd_values():
    loop = []
    loop.append(loop)
    plain = [0, 1, 2, -1, -2, None, True, (1, 2), (0, 1), (), 0.5, "float32", BROAD]
    tensors = [
        tensor(np.ones(shape, "float32")) for shape in [(), (0,), (2,), (2, 2), (1, 2, 3, 3)]
    ]
    tensors += [tensor([1, 0]), tensor([True, False]), tensor(np.ones([1] * 32, "uint8"))]
    numbers = [2**31, 2**63 - 1, -(2**63), 2**64, 10**400, np.nan, -np.inf, 1j, np.int8(-128)]
    texts = ["", "\0", "\ud800", "%s%n", "i,i", b"\xff", "x" * 5000]
    nests = [[], [[]], [None], [2**62] * 2, [-(2**63), 1], [1] * 40, loop, {}, {1: 2}, tensors[:2]]
    others = [object(), Unruly(), slice(None), ..., len, int, np.array(["a"]), kiln.bfloat16]
    return [*plain * 3, *tensors * 4, *numbers, *texts, *nests, *others], tensors


# These change settings for later tests, or take long.
LEFT_ALONE = {"peak_flops", "peak_bandwidth", "__init__", "__setattr__", "__delattr__", "__class__"}


def callables(tensors, generator):
    for name in kiln.__all__:
        value = getattr(kiln, name)
        if callable(value) and name not in LEFT_ALONE:
            yield name, lambda value=value: value
    for name, _ in inspect.getmembers(kiln.Tensor, callable):
        if name not in LEFT_ALONE:
            yield name, lambda name=name: getattr(generator.choice(tensors).copy(), name)


@pytest.mark.filterwarnings("ignore")
def test_no_argument_crashes_any_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, (values, tensors) = random.Random(0), odd_values()
    allowed = (kiln.Error, TypeError, ValueError, ArithmeticError, AttributeError, LookupError)
    allowed += (BufferError,)
    results = 0
    for name, function in callables(tensors, generator):
        for _ in range(300):
            arguments = generator.choices(
                values, k=generator.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 6])
            )
            if arguments and generator.random() < 0.5:
                arguments[0] = generator.choice(tensors)
            with contextlib.suppress(MemoryError):
                try:
                    result = function()(*arguments)
                    if isinstance(result, kiln.Tensor) and result.size < 1000:
                        results += result.device != BROAD or result.numpy() is not None
                except allowed as problem:
                    assert not isinstance(problem, kiln.InternalError | kiln.CompileError), name
    assert results > 3000


def test_objects_made_without_their_constructor():
    for make in (object.__new__, kiln._core.TensorBase.__new__):
        with pytest.raises(TypeError):
            make(kiln.Tensor)
    with pytest.raises(AttributeError):
        kiln.Kernel.__new__(kiln.Kernel)(grid=1)
