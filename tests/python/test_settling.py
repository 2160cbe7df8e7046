"""Work that cannot wait: results of shared memory, and lazy graphs that hoard memory."""

import gc
import inspect

import numpy as np
import pytest

import kiln

FORMS = {
    "x * 2": lambda xp, x: x * 2,
    "x.T": lambda xp, x: x.T,
    "x[1]": lambda xp, x: x[1],
    "x[...]": lambda xp, x: x[...],
    "x[[1, 0]]": lambda xp, x: x[[1, 0]],
    "reshape": lambda xp, x: x.reshape(-1),
    "same shape": lambda xp, x: x.reshape(x.shape),
    "same type": lambda xp, x: x.astype(x.dtype),
    "bits": lambda xp, x: x.view(np.int64),
    "x @ x.T": lambda xp, x: x @ x.T,
    "stack": lambda xp, x: xp.stack([x, x]),
    "split": lambda xp, x: xp.split(x, 2)[1],
    "where": lambda xp, x: xp.where(x > 5, x, 0),
    "pad": lambda xp, x: xp.pad(x, 1),
    "expand_dims": lambda xp, x: xp.expand_dims(x, 0),
    "broadcast": lambda xp, x: xp.broadcast_to(x, (5000, *x.shape)),
    "outer": lambda xp, x: x.reshape(-1, 1) * xp.arange(5000),
}


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_result_keeps_the_values_that_it_was_made_from(form, strided):
    array = np.arange(24.0).reshape(4, 6)
    array = array[:, ::2] if strided else array
    x = kiln.from_dlpack(array)
    result, expected = FORMS[form](kiln, x), FORMS[form](np, array.copy())
    array[...] = -1
    np.testing.assert_array_equal(result.numpy(), expected)
    assert (x.numpy() == -1).all()


def test_so_does_every_function_of_one_tensor():
    tried = 0
    for name, function in inspect.getmembers(kiln, inspect.isroutine):
        array = np.arange(1.0, 10.0).reshape(3, 3) / 10
        if name.startswith(("_", "from_dlpack", "empty")) or name in {"asarray", "seed", "jit"}:
            continue
        try:
            kiln.seed(0)
            result = function(kiln.from_dlpack(array))
        except (TypeError, ValueError, AttributeError):
            continue
        if isinstance(result, kiln.Tensor):
            kiln.seed(0)
            expected = function(kiln.Tensor(array, device="cpu")).numpy()
            array[...] = 0
            np.testing.assert_array_equal(result.numpy(), expected, name)
            tried += 1
    assert tried > 70


def test_so_do_writes_moves_and_memory_that_kiln_has_lent():
    x = kiln.ones(4, device="cpu")
    lent = np.from_dlpack(x)
    whole, part = kiln.zeros(4, device="cpu"), kiln.zeros(8, device="cpu")
    whole[...], part[:4] = x, x
    results = whole, part[:4], x.to("interp"), x.to("cpu"), x.shard("cpu,interp", 0), x.at[0].set(1)
    lent[...] = 5
    assert [result.tolist() for result in results] == [[1] * 4] * len(results)
    assert x.tolist() == [5] * 4


def test_a_sum_of_shared_memory_copies_nothing():
    x = kiln.from_dlpack(np.ones(1 << 20, np.float32))
    kiln.reset_counters()
    assert x.sum().item() == 1 << 20
    assert kiln.counters().bytes_allocated < 1 << 12


def resident_megabytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * 4096 >> 20


def running_total(batch, count):
    total = 0
    for _ in range(count):
        total += kiln.Tensor(batch, device="cpu").mean()
    return total


def list_of_losses(batch, count):
    return kiln.stack([kiln.Tensor(batch, device="cpu").mean() for _ in range(count)]).sum()


def running_sum(batch, count):
    total = kiln.zeros(batch.shape, device="cpu")
    for _ in range(count):
        total = total + batch
    return total[0]


def many_small_steps(_, count):
    total = kiln.zeros((), kiln.float64, device="cpu")
    for _ in range(count * 1024):
        total = total + 1 / 1024
    return total


@pytest.mark.parametrize("loop", [running_total, list_of_losses, running_sum, many_small_steps])
def test_pending_work_holds_bounded_memory(loop):
    gc.collect()
    before = resident_megabytes()
    total = loop(np.ones(1 << 18, np.float32), 1200)
    assert resident_megabytes() - before < 400
    assert total.item() == 1200


def test_lazy_work_on_named_tensors_stays_lazy():
    inputs = [kiln.Tensor(np.ones(1 << 22, np.float32), device="cpu") for _ in range(16)]
    kiln.reset_counters()
    means = [x.mean() for x in inputs]
    assert kiln.counters().kernels == 0
    assert [mean.item() for mean in means] == [1] * 16
