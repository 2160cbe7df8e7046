"""x.at[...] against NumPy's ufunc.at, and what a write costs."""

import numpy as np
import pytest

import kiln

UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
RANDOM = np.random.default_rng(15)


def numpy_at(x, key, method, values):
    result = x.copy()
    if method == "set":
        result[key] = values
    else:
        UFUNCS[method].at(result, key, values)
    return result


def draw(shape, dtype):
    """Values whose sums and products are exact in any order."""
    return RANDOM.choice(
        [-1, 1, 1, 1, 0] if np.dtype(dtype).kind != "u" else [1, 1, 0], shape
    ).astype(dtype)


def rows(count, limit):
    return RANDOM.integers(-limit, limit, count)


KEYS = {
    "few rows": lambda: rows(5, 6),
    "many rows": lambda: rows(300, 6),
    "columns": lambda: (slice(None), rows(40, 7)),
    "elements": lambda: (rows(500, 6), rows(500, 7), rows(500, 9)),
    "apart": lambda: (rows((4, 1), 6), slice(1, None, 2), rows(8, 9)),
    "mask": lambda: RANDOM.random((6, 7)) < 0.4,
    "slice": lambda: (slice(None, None, -2), 3),
    "one": lambda: (Ellipsis, np.array(4)),
    "none": lambda: rows(0, 6),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("method", ["set", *UFUNCS])
def test_each_update_agrees_with_numpy(device, method, key):
    x, key = draw((6, 7, 9), np.float32) * 3, KEYS[key]()
    values = draw(x[key].shape, np.float32)
    before = kiln.Tensor(x, device=device)
    after = getattr(before.at[key], method)(kiln.Tensor(values, device=device))
    np.testing.assert_array_equal(after.numpy(), numpy_at(x, key, method, values))
    np.testing.assert_array_equal(before.numpy(), x)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float16", "bool"])
@pytest.mark.parametrize("method", ["set", "add", "max"])
def test_other_types(device, method, dtype):
    x, key, values = draw(50, dtype), rows(700, 50), draw(700, dtype)
    after = getattr(kiln.Tensor(x, device=device).at[key], method)(values)
    np.testing.assert_array_equal(after.numpy(), numpy_at(x, key, method, values))


def test_sums_are_the_same_in_every_run(device):
    key, values = rows(5000, 20), RANDOM.standard_normal((5000, 33), np.float32)
    first, *others = (
        kiln.zeros((20, 33), device=device).at[key].add(values).numpy() for _ in range(3)
    )
    exact = numpy_at(np.zeros((20, 33)), key, "add", values)
    np.testing.assert_allclose(first, exact, atol=1e-3)
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("rows", [255, 256, 65535, 65536])
def test_many_writes_reach_the_first_and_last_rows(fast_device, rows):
    rng = np.random.default_rng(0)
    x, index = np.zeros((rows, 2), np.float32), rng.integers(-100, 100, 9000)
    values = rng.integers(9, size=(9000, 2)).astype(np.float32)
    found = kiln.Tensor(x, device=fast_device).at[index].add(values)
    np.add.at(x, index, values)
    np.testing.assert_array_equal(found.numpy(), x)


def test_half_sums_are_not_rounded_at_each_step(device):
    total = kiln.zeros(2, kiln.float16, device=device).at[np.zeros(5000, np.int32)].add(1)
    assert total.tolist() == [5000, 0]


def test_a_scalar_value_counts_indices(device):
    key = rows(1000, 30)
    counts = kiln.zeros(30, kiln.int32, device=device).at[key].add(1)
    np.testing.assert_array_equal(counts.numpy(), np.bincount(key % 30, minlength=30))


def allocated_by(work):
    before = kiln.counters().bytes_allocated
    work()
    return kiln.counters().bytes_allocated - before


def test_a_chain_of_updates_reuses_its_memory(device):
    held = [kiln.ones((4096, 256), device=device).realize()]

    def update():
        for row in (5, 9, 5):
            held[0] = held[0].at[np.array([row, 7])].add(2)
        assert held[0][5, 0].item() == 5

    assert allocated_by(update) < 1 << 16
    assert held[0].sum().item() == 4096 * 256 + 6 * 2 * 256


@pytest.mark.parametrize("form", ["assign", "at"])
def test_a_replay_writes_a_row_in_place_beside_a_lookup(device, form):
    cache = kiln.zeros((4, 4096, 64), device=device).realize()
    table = RANDOM.standard_normal((50, 64), np.float32)
    embeddings = kiln.Tensor(table, device=device)

    @kiln.jit
    def step(token, position):
        if form == "assign":
            cache[:, position] = embeddings[token]
        else:
            cache[...] = cache.at[:, position].set(embeddings[token])
        return cache[0, position].sum()

    def run(token, position):
        return step(kiln.Tensor(token, device=device), kiln.Tensor(position, device=device)).item()

    run(0, 0)
    assert allocated_by(lambda: [run(i, 3 * i) for i in range(1, 9)]) < 1 << 16
    expected = np.zeros((4, 4096, 64), np.float32)
    expected[:, :27:3] = table[:9]
    np.testing.assert_array_equal(cache.numpy(), expected)
    for token, position in [(50, 1), (1, 4096), (1, -4097)]:
        with pytest.raises(IndexError, match="out of"):
            run(token, position)
    np.testing.assert_array_equal(cache.numpy(), expected)


@pytest.mark.parametrize("count", [3, 5000])
def test_a_computed_index_out_of_range_writes_nothing(device, count):
    x, steps = kiln.zeros(10, device=device).realize(), kiln.zeros((), device=device).realize()

    @kiln.jit
    def scatter(index):
        steps[...] = steps + 1
        x[index * 2] = 1

    index = np.arange(count) % 3
    scatter(kiln.Tensor(index, device=device))
    index[[0, -1]] = 4, 5
    for write in (
        scatter,
        lambda index: x.__setitem__(index * 2, 1),
        lambda index: x.at[index * 2].add(1),
    ):
        with pytest.raises(IndexError):
            write(kiln.Tensor(index, device=device))
    assert x.tolist() == [1, 0, 1, 0, 1, 0, 0, 0, 0, 0]
    assert steps.item() == 1


@pytest.mark.parametrize("method", ["set", "add"])
def test_a_rotation_is_written_whole(device, method):
    """Elsewhere each half of a head is a store of its own, but writes that take turns are one."""
    x, positions = RANDOM.standard_normal((2, 3, 8), np.float32), np.array([5, 1, 5])
    cos, sin = np.cos(x[0, :, :4]), np.sin(x[0, :, :4])

    def rotated(xp, x, cos, sin):
        a, b = x[..., :4], x[..., 4:]
        return xp.concat([a * cos - b * sin, b * cos + a * sin], axis=-1)

    given, at = kiln.Tensor(x, device=device), kiln.Tensor(positions, device=device)
    values = rotated(kiln, given, kiln.cos(given[0, :, :4]), kiln.sin(given[0, :, :4]))
    found = getattr(kiln.zeros((2, 7, 8), device=device).at[:, at], method)(values)
    key, zeros = (slice(None), positions), np.zeros((2, 7, 8), np.float32)
    expected = numpy_at(zeros, key, method, rotated(np, x, cos, sin))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(("start", "count"), [(3, 40), (-20, 50), (-50, 100)])
def test_a_run_of_indices(device, start, count):
    """It needs no sort, unless it is long enough to reach an element from both ends."""
    x, values = draw((50, 3), np.float32), draw((count, 3), np.float32)
    given = [kiln.Tensor(array, device=device) for array in (x, values, np.array(start))]
    kiln.reset_counters()
    found = kiln.jit(
        lambda x, v, at: x.at[kiln.clip(at, start, start) + kiln.arange(count, device=device)].add(
            v
        )
    )(*given)
    np.testing.assert_array_equal(
        found.numpy(), numpy_at(x, start + np.arange(count), "add", values)
    )
    assert count > 50 or kiln.counters().kernels == 1


@pytest.mark.parametrize("axes", [(1,), (2,), (3,), (2, 3), (1, 3)])
def test_writes_along_inner_axes_meet_within_each_line(axes, device):
    rng = np.random.default_rng(0)
    x = rng.integers(9, size=(3, 5, 7, 18)).astype(np.float32)
    key = tuple(
        rng.integers(n, size=40) if i in axes else slice(None) for i, n in enumerate(x.shape)
    )
    values = rng.integers(9, size=x[key].shape).astype(np.float32)
    found = kiln.Tensor(x, device=device).at[key].add(values)
    np.add.at(x, key, values)
    np.testing.assert_array_equal(found.numpy(), x)
