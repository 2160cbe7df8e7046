"""kiln.jit: capture once, then replay."""

import dataclasses
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
from against_numpy import BROAD, assert_close, sample, tensor


def counted(function):
    """The jitted function, and a list that grows each time it really runs."""
    runs = []

    def run(*arguments, **options):
        runs.append(None)
        return function(*arguments, **options)

    return kiln.jit(run), runs


def test_a_replay_reads_new_inputs_and_keeps_old_results(device):
    weights = sample((5, 3))
    w = tensor(weights, device=device)
    step, runs = counted(lambda x: kiln.relu(x @ w).sum(1) + 1)
    inputs = [sample((4, 5), seed=seed) for seed in range(4)]
    results = [step(tensor(x, device=device)) for x in inputs]
    assert len(runs) == 1
    for x, result in zip(inputs, results, strict=True):
        assert_close(result, np.maximum(x @ weights, 0).sum(1) + 1)


def test_a_result_can_be_the_next_input(device):
    step = kiln.jit(lambda a, b: (b, a + b))
    a, b = tensor([0], device=device), tensor([1], device=device)
    for _ in range(10):
        a, b = step(a, b)
    assert (a.item(), b.item()) == (55, 89)


def test_writes_are_repeated_and_captured_tensors_are_read_afresh(device):
    total, scale = tensor([0.0, 0.0], device=device), tensor([1.0], device=device)

    @kiln.jit
    def accumulate(x):
        nonlocal total
        total += x * scale
        x[0] = -1

    x = tensor([1.0, 2.0], device=device)
    accumulate(x)
    earlier = total.copy()
    scale[0] = 10
    accumulate(x)
    assert (total.tolist(), earlier.tolist(), x.tolist()) == ([-9, 22], [1, 2], [-1, 2])


def test_each_replay_draws_new_random_numbers(device):
    draw = kiln.jit(lambda: kiln.rand(8, device=device))
    kiln.seed(3)
    drawn = [draw().tolist() for _ in range(3)]
    kiln.seed(3)
    assert drawn == [kiln.rand(8, device=device).tolist() for _ in range(3)]


def test_each_signature_is_captured_once():
    step, runs = counted(lambda x, factor=2: x * factor)
    calls = [
        (([1, 2],), {}),
        (([1, 2, 3],), {}),
        (([1.5, 2.5],), {}),
        (([1, 2], 3), {}),
        (([1, 2], 3.0), {}),
        (([1, 2],), {"factor": 0.0}),
        (([1, 2],), {"factor": -0.0}),
    ]
    for (values, *rest), options in calls * 2:
        expected = np.array(values) * [*rest, options.get("factor", 2)][0]
        assert step(tensor(values), *rest, **options).numpy().tobytes() == expected.tobytes()
    assert len(runs) == len(calls)


def test_a_number_or_an_option_is_not_taken_for_a_tensor():
    scale = kiln.jit(lambda x, by=3: x * by)
    x, by = kiln.arange(2), kiln.full((), 5)
    calls = [scale(x, by), scale(x, 4), scale(x), scale(x, by=by), scale(x, by), scale(x)]
    assert [result.tolist()[1] for result in calls] == [5, 4, 3, 5, 5, 3]


def test_the_same_tensor_twice_is_another_signature():
    @kiln.jit
    def step(a, b):
        a += 1
        return a - b

    x, y = tensor([5]), tensor([2])
    assert [step(x, x).item(), step(x, y).item(), step(y, y).item()] == [0, 5, 0]


def test_lazy_inputs_views_and_arrays():
    step, runs = counted(lambda x, y: x + y)
    array = sample((3, 3))
    x = tensor(array)
    assert_close(step(x.T, x * 2), array.T + array * 2)
    assert_close(step(kiln.ones((3, 3), "float32", device=BROAD), x), 1 + array)
    assert_close(step(x[::-1], x), array[::-1] + array)
    assert len(runs) == 1
    assert_close(step(x, array + 1), 2 * array + 1)
    assert_close(step(x, array + 2), 2 * array + 2)


@dataclasses.dataclass(frozen=True)
class Pair:
    first: kiln.Tensor
    label: str


def test_arguments_and_results_nest():
    step = kiln.jit(lambda p, more: {"sum": [p.first + more["x"][0]], "pair": Pair(p.first, "out")})
    for value in (1, 2):
        result = step(Pair(tensor([value]), "in"), more={"x": (tensor([10]),)})
        assert result["sum"][0].item() == 10 + value
        assert (result["pair"].first.item(), result["pair"].label) == (value, "out")


def test_methods_capture_for_each_instance_and_let_it_go():
    class Layer:
        def __init__(self, bias):
            self.bias = tensor([bias])

        @kiln.jit
        def __call__(self, x):
            return x + self.bias

    first, second = Layer(1), Layer(2)
    assert [layer(tensor([10])).item() for layer in (first, second, first)] == [11, 12, 11]
    alive = weakref.ref(first)
    del first
    gc.collect()
    assert alive() is None


def test_one_jitted_function_calls_another():
    inner = kiln.jit(lambda x: x * 2)
    outer = kiln.jit(lambda x: inner(x) + inner(x + 1))
    assert [outer(tensor([value])).item() for value in (1, 2)] == [6, 10]


def test_indices_are_checked_at_every_replay(device):
    table = tensor([10, 20, 30], device=device)
    look_up = kiln.jit(lambda rows: table[rows])
    assert look_up(tensor([2, -3], device=device)).tolist() == [30, 10]
    with pytest.raises(IndexError):
        look_up(tensor([0, 3], device=device))


def test_reading_a_value_during_the_capture_is_refused_and_leaves_no_trace():
    x = tensor([1.0])
    with pytest.raises(kiln.Error, match=r"captur|jit"):
        kiln.jit(lambda x: x if x.sum() > 0 else -x)(x)
    with pytest.raises(ZeroDivisionError):
        kiln.jit(lambda x: 1 / 0)(x)
    read_later, text = kiln.jit(lambda x: (lambda: x.numpy(), repr(x)))(x)
    assert "shape=(1,)" in text
    with pytest.raises(kiln.Error, match=r"captur|jit"):
        read_later()
    assert (x + 1).item() == 2


@pytest.mark.parametrize(
    "line",
    ["x[:p]", "x[p:] = 0", "x[::p]", "x.reshape(p, -1)", "kiln.zeros(p)", "range(p)", "int(p)"],
)
def test_a_size_cannot_come_from_a_tensor_and_the_error_says_what_can(line):
    function = kiln.jit(lambda x, p: exec(line, {"x": x, "p": p, "kiln": kiln}))
    with pytest.raises(kiln.ArgumentError, match=r"slice bound.*length=p.*arange"):
        function(tensor([1, 2, 3, 4]), tensor(2))


def test_a_tensor_with_no_axes_is_an_index():
    @kiln.jit
    def step(x, p):
        x[p, 0] += 10
        return x[p]

    x = tensor([[1, 2], [3, 4]])
    assert [step(x, tensor(p)).tolist() for p in (1, 0, -1)] == [[13, 4], [11, 2], [23, 4]]


def test_threads_share_one_capture(device):
    step = kiln.jit(lambda x: (x - x.mean()).max() + x)

    def work(value):
        return step(tensor([value, value + 2.0], device=device)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [[v + 1, v + 3] for v in range(100)]
