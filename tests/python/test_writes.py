"""A write takes effect, or raises an error that says how to write it.

Each line runs both at the top of a module and in a function, since Python counts the references to
globals and to locals differently.
"""

import functools
import operator
import random
import textwrap
import types

import numpy as np
import pytest

import kiln

FILL = kiln.Kernel("void fill(float *p, int n) { *p = n; }")
COPY = kiln.Kernel("void copy(float *source, float *to) { *to = *source; }")
START = [[1, 2], [3, 4]]


@pytest.fixture(params=["module", "function"])
def execute(request):
    """Runs source with a new `x`, and gives what it leaves in `result`, or else `x`."""

    def run(source, device="interp", **names):
        x = kiln.Tensor(START, kiln.float32, device)
        modules = {m.__name__: m for m in (functools, operator, random, types, kiln)}
        scope = {**modules, "np": np, "fill": FILL, "copy": COPY, "x": x, **names}
        source = f"result = x\n{source}"
        if request.param == "function":
            body = textwrap.indent(source, " ")
            source = f"def run(x):\n{body}\n return result\nresult = run(x)"
        try:
            exec(source, scope)
        except kiln.Error:
            assert x.tolist() == START
            raise
        return scope["result"].tolist()

    return run


@pytest.mark.parametrize(
    "line",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x[0][:1] = 5",
        "x[None][0][0][...] = 5",
        "x[x > 1][0] = 5",
        "x.T[0] = 1",
        "y = (x + 1).T; y[0][0] = 1",
        "x.mT[0] *= 2",
        "x.reshape(-1)[3] = 1",
        "x.flip(0)[0] = 1",
        "x.diagonal()[:] = 1",
        "x.view('int32')[0] = 1",
        "x.to('interp')[0] = 1",
        "x.unsqueeze(0)[0] = 1",
        "kiln.moveaxis(x, 0, 1)[0] = 1",
        "kiln.split(x, 2)[0][0] = 1",
        "kiln.unstack(x)[0][0] = 1",
        "x.shards[0][0] = 1",
        "(lambda: x[0])()[0] = 1",
        "operator.setitem(x[0], 1, 5)",
        "kiln.from_dlpack(np.ones(2))[0] = 1",
        "kiln.jit(lambda a: operator.setitem(a[0], 1, 5))(x)",
        "for row in x: row += 1",
        "for row in x.T: row[...] = 1",
        "for row in reversed(x): row[0] += 1",
        "for i, row in enumerate(x): row *= i",
        "for a, b in zip(x, x): b -= a",
        "for v in x[0]: v[...] = 1",
        "for row in x: fill(row, 7, grid=1)",
        "def f(a): a[0] = 9\nf(x[1])",
        "def f(a): a += 1\nf(x.T)",
        "def f(v, *, a): a[...] = a * v\nf(2, a=x[:1])",
        "def f(a):\n for i in range(len(a)): a[i] += 1\n return 0\nf(x[0])",
        "def f(a): a[:1] = 0; a[1:] = 1\nf(x[0])",
        "def f(a): a[0] = 9\nkiln.jit(lambda b: f(b[0]))(x)",
        "fill(x[1], 7, grid=1)",
        "fill(x[1], *[7], grid=1)",
        "fill(x.T, 7, **{'grid': 1})",
        "fill(kiln.from_dlpack(np.ones((2, 2), 'f4').T), 7, grid=1)",
    ],
)
def test_a_write_that_would_be_lost_raises(line, execute):
    with pytest.raises(kiln.ArgumentError, match=r"x\[i"):
        execute(line)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x[0] += 1", [[2, 3], [3, 4]]),
        ("x[x > 2] *= -1", [[1, 2], [-3, -4]]),
        ("(lambda: x)()[0] = 0", [[0, 0], [3, 4]]),
        ("row = x[0]; row[1] = 5", START),
        ("result = x[0]; result[1] = 5; result[:1] += 1", [2, 5]),
        ("o = types.SimpleNamespace(a=x[0]); o.a[0] += 1; result = o.a", [2, 2]),
        ("d = {'k': x.T}; d['k'][0] = 1; result = d['k']", [[1, 1], [2, 4]]),
        ("rows = list(x); rows[1][1] = 5; rows[1] += 1; result = rows[1]", [4, 6]),
        ("a, result = x; result *= a", [3, 8]),
        ("result = next(iter(x)); result += 1", [2, 3]),
        ("for result in x: pass\nresult[0] = 0", [0, 4]),
        ("for result in x: result = result + 1; result *= 2", [8, 10]),
        ("for result in x[0]: result += 1", 3),
        ("def f(a): a[0] = 9; return a\nresult = f(x[1])", [9, 4]),
        ("def f(a): a[0] = 9\nresult = x[1]; f(result)", [9, 4]),
        ("def f(a): a += 1\nrows = [x[1]]; f(rows[0]); result = rows[0]", [4, 5]),
        ("def f(a): a[0] = 9; return a.sum()\nresult = f(x[1])", 13),
        ("def f(a): a[0] = 9; return locals()['a']\nresult = f(x[1])", [9, 4]),
        ("def f(a): g = lambda: a; a[0] = 9; return g\nresult = f(x[1])()", [9, 4]),
        ("def f(a, b):\n for i in (0, 1): b[i] = a; a += 1\nf(x[1], x)", [[3, 4], [4, 5]]),
        ("result = x[1]; fill(result, 7, grid=1)", [7, 4]),
        ("result = x[1]; fill(result, *[7], grid=1)", [7, 4]),
        ("result = x[1]; functools.partial(fill, result, 7)(grid=1)", [7, 4]),
        ("given = (x[1], 7); fill(*given, grid=1); result = given[0]", [7, 4]),
        ("given = [x[1], 7]; fill(*given, grid=1); result = given[0]", [7, 4]),
        ("given = [x[1]]; fill(given[0], 7, grid=1); result = given[0]", [7, 4]),
        ("copy(x[1], x, grid=1)", [[3, 2], [3, 4]]),
        ("fill(kiln.zeros(4, 'f4', device='interp').reshape(2, 2), 7, grid=1)", START),
        ("result = np.ones(2, 'f4'); fill(kiln.from_dlpack(result), 7, grid=1)", [7, 1]),
    ],
)
def test_a_write_to_a_tensor_with_a_name_changes_that_tensor(source, expected, execute):
    assert execute(source) == expected


@pytest.mark.parametrize(
    "line",
    [
        "np.copyto(x, 1)",
        "np.copyto(dst=x[0], src=1)",
        "np.add(x, 1, out=x)",
        "np.add(np.ones(2), 1, x[0])",
        "np.sum(x, 0, out=x[0])",
        "np.add.at(x, [0], 1)",
        "np.put(x, [0], 1)",
        "np.putmask(x, x > 0, 1)",
        "np.place(x, x > 0, 1)",
        "np.put_along_axis(x, np.zeros((2, 1), int), 0, 1)",
        "np.fill_diagonal(x, 0)",
        "np.nan_to_num(x, copy=False)",
    ],
)
@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_numpy_refuses_to_write_to_a_tensor(line, name, execute):
    with pytest.raises(kiln.Error, match=r"x\[...\] = "):
        execute(line, name)


def test_asarray_is_read_only_on_every_device(device):
    x = kiln.Tensor(START, device=device)
    assert not np.asarray(x).flags.writeable
    assert np.array(x).flags.writeable


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [random.Random, np.random.RandomState, np.random.default_rng])
def test_shuffling_takes_effect(make):
    x, rows = kiln.arange(12, device="interp").reshape(6, 2), np.arange(12).reshape(6, 2).tolist()
    make(0).shuffle(x)
    make(0).shuffle(rows)
    assert x.tolist() == rows


@pytest.fixture(scope="module")
def shader():
    source = "__kernel void copy(__global float *source, __global float *to) { *to = *source; }"
    return kiln.Shader(source, "opencl")


@pytest.mark.parametrize(
    "launch",
    [
        "shader({}, 1)",
        "shader(groups=1, buffers={})",
        "kiln.Sequence('opencl').dispatch(shader, {}, 1).run()",
    ],
)
def test_a_shader_may_read_a_temporary_view_but_not_change_it(launch, shader, execute):
    def run(buffers, before="", after=""):
        return execute(f"{before}\n{launch.format(buffers)}\n{after}", "opencl", shader=shader)

    with pytest.raises(kiln.ArgumentError, match="buffer 1"):
        run("[x, x[1]]")
    assert run("[x[1], x]") == [[3, 2], [3, 4]]
    assert run("(x, result)", "result = x[1]") == [1, 4]
    assert run("given", "given = [x, x[1]]", "result = given[1]") == [1, 4]
