"""kiln.jit gives what the plain function gives, whatever Python state it reads or changes.

Each program takes a decorator, and gives all that it observes. It is compared with itself under a
decorator that does nothing. `captures` is how often jit may run the function's own code.
"""

import argparse
import collections
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import random
import time
import types
import weakref

import numpy as np
import pytest

import kiln
from against_numpy import BROAD

PROGRAMS = []
CALLS = 5
SCALE = TOTAL = None


def program(captures=CALLS):
    def register(function):
        PROGRAMS.append(pytest.param(function, captures, id=function.__name__))
        return function

    return register


def vector(*values):
    return kiln.Tensor(values, kiln.float32, BROAD)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def calls(function, *arguments, between=lambda i: None):
    results = []
    for i in range(CALLS):
        results.append(plain(function(*arguments)))
        between(i)
    return results


@dataclasses.dataclass
class Record:
    h: kiln.Tensor
    step: int = 0


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("__h", "h")

    def __init__(self, h):
        self.h = h


class Mode(enum.Enum):
    ADD, MULTIPLY = 1, 2


@program(captures=1)
def a_dict_argument(jit):
    @jit
    def step(state):
        state["h"] = state["h"] * 2
        state["inner"][0] = state["inner"][0] + state["h"]
        return state

    state = {"h": vector(1), "inner": [vector(0)]}
    return (
        calls(step, state),
        step(state) is state,
        plain(step({"h": vector(3), "inner": [vector(1)]})),
    )


@program(captures=4)
def object_arguments(jit):
    @jit
    def step(state):
        state.h = state.h + 1
        return state.h * 2

    states = [make(h=vector(1)) for make in (Record, Box, Slotted, types.SimpleNamespace)]
    return [(calls(step, state), plain(state.h)) for state in states]


@program(captures=2)
def a_new_object_for_each_call(jit):
    step = jit(lambda batch: Box(y=batch.x * 2))
    return [plain(step(Box(x=vector(i))).y) for i in range(CALLS)]


@program(captures=1)
def a_training_step(jit):
    class Model:
        def __init__(self):
            self.params, self.state = {"w": vector(1, 2), "b": vector(0)}, Box(moment=vector(0))
            self.rate, self.steps, self.losses = 0.25, 0, []

        def error(self, x):
            return (self.params["w"] * x).sum() + self.params["b"]

        @jit
        def train(self, x):
            error = self.error(x)
            self.state = Box(moment=self.state.moment / 2 + error)
            self.params = {k: v - self.rate * self.state.moment for k, v in self.params.items()}
            self.steps += 1
            self.losses.append(error * error)

    model = Model()
    calls(model.train, vector(1, -1), between=lambda i: setattr(model, "steps", 10 * i))
    model.train(vector(2, 1))
    return plain([model.params, model.state.moment, model.steps, model.losses])


@program(captures=1)
def variables_bound_inside(jit):
    global TOTAL
    TOTAL, h = vector(0), vector(1)

    class Model:
        mean = vector(0)

    @jit
    def step(x):
        global TOTAL
        nonlocal h
        h, TOTAL, Model.mean = h * x, TOTAL + h, (Model.mean + x) / 2
        return h

    return calls(step, vector(2)), plain([h, TOTAL, Model.mean])


@program(captures=2)
def weights_bound_outside(jit):
    global SCALE

    class Model:
        bias = vector(0)

    SCALE, w, layers = vector(1), vector(1), [{"w": vector(1)}]

    def change(i):
        global SCALE
        nonlocal w
        SCALE, w, Model.bias, layers[0] = SCALE + 1, w * 2, vector(i), {"w": vector(-i)}

    step = jit(lambda x: x * w * SCALE + Model.bias + layers[0]["w"])
    return calls(step, vector(3), between=change)


@program(captures=2)
def weights_that_start_as_one_tensor(jit):
    model = Box(w=vector(1))
    model.first = model.w

    @jit
    def step():
        model.w = model.w * 2
        return model.w - model.first

    return calls(step)


@program(captures=1)
def tensors_that_change_places(jit):
    model = Box(a=(first := vector(1)), b=vector(2))

    @jit
    def step():
        model.a, model.b = model.b, model.a
        model.a += 10
        return model.a - model.b

    return calls(step), model.b is first, plain(first)


@program(captures=2)
def a_flag_of_a_base_class(jit):
    class Base:
        training = True

        @property
        def factor(self):
            return 2 if self.training else 3

        def __call__(self, x):
            return x * self.factor

    class Model(Base):
        def __call__(self, x):
            return super().__call__(x) + 1

    model = Model()
    step = jit(lambda x: model(x))
    return calls(step, vector(1), between=lambda i: setattr(Base, "training", i % 2 == 1))


@program(captures=3)
def an_attribute_that_hides_its_class(jit):
    class Model:
        scale = 1

    model = Model()
    step = jit(lambda x: x * model.scale)
    return calls(step, vector(1), between=lambda i: setattr(model, "scale", 2 + i % 2))


@program()
def numbers_behind_wrappers(jit):
    options, table = argparse.Namespace(rate=1), collections.UserDict(shift=0)
    settings = types.ModuleType("settings")
    settings.power = 1

    def helper(x, scales=[1]):  # noqa: B006
        return x**settings.power * options.rate * scales[0] + table["shift"]

    changes = [
        lambda: setattr(options, "rate", 2),
        lambda: table.update(shift=5),
        lambda: setattr(settings, "power", 2),
        lambda: helper.__defaults__[0].insert(0, -1),
        lambda: None,
    ]
    inner = functools.partial(jit(helper))
    return calls(jit(lambda x: inner(x)), vector(3), between=lambda i: changes[i]())


@program()
def computed_names(jit):
    model = Box(w0=vector(1), w1=2)
    step = jit(lambda: sum(getattr(model, f"w{i}") for i in range(2)))
    return calls(step, between=lambda i: vars(model).update({f"w{i % 2}": vector(i)}))


@program(captures=1)
def changes_to_what_the_function_does_not_name(jit):
    state = Record(vector(1))
    model = Box(w=vector(2), history=[], data=np.zeros(3))

    def change(i):
        state.step, model.data[0] = i, i
        model.history.append(i)

    return calls(jit(lambda x: x * model.w + state.h), vector(1), between=change)


@program()
def a_counter_that_is_read(jit):
    model = Box(t=0)

    @jit
    def step(x):
        model.t += 1
        return x / (1 - 0.5**model.t)

    return calls(step, vector(1)), model.t


@program(captures=2)
def lazy_initialisation(jit):
    model = Box()

    @jit
    def step(x):
        if not hasattr(model, "h"):
            model.h = kiln.zeros_like(x)
        model.h += x
        return model.h + 0

    return calls(step, vector(2))


@program()
def a_cache_that_grows(jit):
    @jit
    def step(keys, x):
        keys.append(x * len(keys))
        return kiln.concat(keys)

    return calls(step, keys := [], vector(2)), plain(keys)


@program(captures=3)
def a_sliding_window(jit):
    window = collections.deque([vector(0)], maxlen=2)

    @jit
    def step(x):
        window.append(window[-1] + x)
        return sum(window)

    return calls(step, vector(1)), plain(window)


@program(captures=3)
def one_dict_as_two_arguments(jit):
    @jit
    def step(a, b):
        a["h"] = a["h"] + 1
        return b["h"] * 1

    a, b = {"h": vector(0)}, {"h": vector(10)}
    return [plain(step(*pair)) for pair in [(a, b), (a, a), (a, b), (b, b), (b, a)]]


@program()
def deleted_keys_and_sets(jit):
    @jit
    def step(batch, seen):
        seen.add(len(seen))
        return batch.pop("x") * len(seen)

    seen, batches = set(), [{"x": vector(i), "y": 1} for i in range(CALLS)]
    return [plain(step(batch, seen)) for batch in batches], batches, seen


@program(captures=2)
def arguments_that_count_by_identity(jit):
    step = jit(lambda x, mode: x + 3 if mode is Mode.ADD else x * 3)
    return [plain(step(vector(2), mode)) for mode in [*Mode, *Mode]]


@program(captures=2)
def functions_as_arguments(jit):
    def scaling(w):
        return lambda x: x * w

    step = jit(lambda x, f: f(x))
    return [plain(step(vector(2), scaling(vector(i)))) for i in range(CALLS)]


@program(captures=3)
def an_array_in_a_closure(jit):
    w = np.ones((2, 2), np.float32).T

    def change(i):
        w[0, 1] += i % 2

    return calls(jit(lambda x: x @ np.exp2(w)), vector(1, 2), between=change)


@program()
def an_array_that_is_changed_inside(jit):
    w = np.zeros(1, np.float32)

    @jit
    def step(x):
        w[0] += 1
        return x * w

    return calls(step, vector(2), between=lambda i: w.fill(i // 2)), plain(w)


@program(captures=1)
def writes_to_array_arguments(jit):
    @jit
    def step(x, a, state):
        a += 1
        state["a"] *= 2
        state["y"] = x * a * state["a"]

    a, state = np.zeros(1, np.float32), {"a": np.ones(1, np.float32), "y": vector(0)}
    return calls(step, vector(2), a, state), plain([a, state])


@program()
def random_numbers_of_other_libraries(jit):
    random.seed(0), np.random.seed(0)
    generator, own = np.random.default_rng(0), random.Random(0)
    draws = [random.random, lambda: np.random.rand(), generator.normal, lambda: own.random()]
    return [calls(jit(lambda x, draw=draw: x * draw()), vector(1)) for draw in draws]


@program()
def iterators_and_clocks(jit):
    counter = itertools.count()
    fresh = [lambda: np.random.default_rng().random(), lambda: time.perf_counter_ns()]
    one = kiln.ones((), "float64", device=BROAD)
    distinct = [len(set(calls(jit(lambda x, f=f: x * f()), one))) for f in fresh]
    return calls(jit(lambda x: x * next(counter)), vector(1)), distinct


@program(captures=2)
def classes_from_exec_and_subclasses_of_tensor(jit):
    class Parameter(kiln.Tensor):
        pass

    scope = {}
    exec("class Layer:\n def __call__(self, x): return x * self.w * self.w.scale", scope)
    layer = scope["Layer"]()
    layer.w = Parameter(vector(2))
    layer.w.scale = 1
    return calls(jit(layer), vector(1), between=lambda i: setattr(layer.w, "scale", 3))


@program(captures=2)
def a_copied_object(jit):
    state = Record(vector(1))
    step = jit(lambda: dataclasses.astuple(copy.copy(state))[0] * 2)
    return calls(step, between=lambda i: setattr(state, "h", vector(i)))


@pytest.mark.parametrize(("function", "captures"), PROGRAMS)
def test_jit_agrees_with_the_plain_function(function, captures, monkeypatch):
    made, capture = [], kiln._core.capture
    monkeypatch.setattr(kiln._core, "capture", lambda *given: made.append(1) or capture(*given))
    assert function(kiln.jit) == function(lambda f: f)
    assert captures == CALLS or len(made) <= captures


def test_logs_and_counts_that_the_function_never_reads_are_written_once():
    log, count, counts = [], 0, collections.Counter()

    @kiln.jit
    def step(x):
        nonlocal count
        log.append(x.shape)
        count += 1
        counts["step"] += 1
        return x + 1

    assert calls(step, vector(1)) == [[2]] * CALLS
    assert (log, count, counts) == ([(1,)], 1, {"step": 1})


def test_tensors_of_other_libraries():
    torch = pytest.importorskip("torch")

    class OnlyArray:
        def __init__(self, values):
            self.values = values

        def __array__(self, dtype=None, copy=None):
            return self.values

    w = torch.ones(2, dtype=torch.bfloat16)
    step = kiln.jit(lambda x, batch: kiln.relu(x) * w + batch["y"])
    x, y = torch.zeros(2), OnlyArray(np.zeros(2, np.float32))
    for changed in (x, y.values, w, x):
        changed += 1
        assert step(x, {"y": y}).tolist() == (x * w + torch.from_numpy(y.values)).tolist()
    with pytest.raises(kiln.ArgumentError, match=r"x = x \+ 1"):
        kiln.jit(lambda x: x.__iadd__(1))(x)
    noisy = kiln.jit(lambda: kiln.relu(torch.rand(4)))
    assert noisy().tolist() != noisy().tolist()


def test_a_call_that_fails_leaves_the_state_as_it_was():
    model = Box(h=vector(1, 2))

    @kiln.jit
    def step(index, divisor):
        model.h = model.h + 1
        return model.h[index] * (1 / divisor)

    good, bad = (kiln.Tensor(i, device=BROAD) for i in (0, 2))
    for arguments, error in [((good, 0), ZeroDivisionError), ((bad, 1), IndexError)] * 2:
        with pytest.raises(error):
            step(*arguments)
        assert model.h.tolist() == [1, 2]
    assert step(good, 1).item() == 2


def test_a_replay_refuses_to_write_to_the_row_of_a_loop():
    step = kiln.jit(lambda row: row.__iadd__(1))
    step(vector(1, 2))
    with pytest.raises(kiln.ArgumentError, match="row of a loop"):
        for row in vector(1, 2).reshape(1, 2):
            step(row)


def test_a_sequence_that_is_recorded_anew():
    shader = kiln.Shader("__kernel void add(__global float *x, float n) { *x += n; }", "opencl")
    x, sequence = kiln.zeros(1, "float32", device="opencl"), kiln.Sequence("opencl")
    run = kiln.jit(lambda: sequence.run())
    for n in (1, 10):
        sequence.clear()
        sequence.dispatch(shader, [x], 1, [n])
        run(), run()
    assert x.item() == 22


def test_sharded_state():
    model = Box(w=kiln.arange(5.0, device="cpu").shard("cpu:1,cpu:2", 0))

    @kiln.jit
    def step(x):
        model.w = model.w * x
        return model.w.sum()

    assert calls(step, kiln.Tensor(2.0, device="cpu")) == [20, 40, 80, 160, 320]


def test_replaced_weights_and_dropped_functions_are_let_go():
    model = Box(w=vector(1))
    model.step = kiln.jit(types.MethodType(lambda self, x: x * self.w, model))
    model.step(vector(1))
    old_weight, model.w = weakref.ref(model.w), vector(2)
    model.step(vector(1))
    assert old_weight() is None
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_endless_captures_give_a_warning_that_names_the_cause():
    model = Box(rate=0)
    step = kiln.jit(lambda x: x * model.rate)
    with pytest.warns(RuntimeWarning, match=r"because .*rate changed"):
        for model.rate in range(300):
            assert step(vector(1)).item() == model.rate
    assert len(step._captures.guards) == 256


def test_export_refuses_a_function_that_keeps_state(tmp_path):
    model = Box(h=vector(0))

    def in_attribute(x):
        model.h = model.h + x
        return x

    def in_argument(state):
        state["h"] = state["h"] + 1
        return state["h"]

    for function, argument in ((in_attribute, vector(1)), (in_argument, {"h": vector(1)})):
        with pytest.raises(kiln.ArgumentError, match="return it"):
            kiln.export(function, (argument,), tmp_path)
    assert model.h.tolist() == [0]


def test_a_bound_jit_method_shows_its_state_to_the_function_that_calls_it():
    class Layer:
        scale = 2

        @kiln.jit
        def forward(self, x):
            return x * self.scale

    layer, x = Layer(), kiln.Tensor([1, 2], device="interp")
    forward = layer.forward
    outer = kiln.jit(lambda x: forward(x) + 1)
    assert outer(x).tolist() == [3, 5]
    layer.scale = 3
    assert outer(x).tolist() == [4, 7]
