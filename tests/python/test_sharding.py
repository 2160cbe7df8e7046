"""Tensors over several devices of one process: their values, and what they cost by the counters."""

import contextlib
import json
import os

import numpy as np
import pytest

import kiln
from against_numpy import ROOT, assert_close, assert_same, run_python, sample, tensor
from bench.environment import BUILD

PAIR = ["cpu:1", "cpu:2"]
N = 256


def on_cpu(array):
    return tensor(array, device="cpu")


def interpreters(count):
    return [f"interp:{i + 1}" for i in range(count)]


@contextlib.contextmanager
def costing(**expected):
    kiln.reset_counters()
    yield
    counters = kiln.counters()
    assert {name: getattr(counters, name) for name in expected} == expected


def flops_of(result):
    kiln.reset_counters()
    result.realize()
    return kiln.counters().flops


def split_by_hand(x, w, realize):
    """Each device gets x and half of w's columns, with zeros for the other half."""
    half = w.shape[1] // 2
    lefts = [x.to(device) for device in PAIR]
    halves = [w[:, :half].to(PAIR[0]), w[:, half:].to(PAIR[1])]
    rights = [halves[0].pad(((0, 0), (0, half))), halves[1].pad(((0, 0), (half, 0)))]
    assert [t.shape for t in lefts + rights] == [x.shape] * 2 + [w.shape] * 2
    for operand in (lefts + rights) * realize:
        operand.realize()
    products = [(left @ right).realize() for left, right in zip(lefts, rights, strict=True)]
    return products[0].to(x.device) + products[1].to(x.device)


def test_a_capture_follows_a_replicated_weight_that_began_as_a_constant():
    mesh = ["interp:1", "interp:2"]
    weight, x = kiln.ones((2, 3), device="interp").shard(mesh), kiln.ones((2, 3), device="interp")
    scaled = kiln.jit(lambda x: x * weight)
    scaled(x.shard(mesh, 0))
    weight[...] = np.arange(6).reshape(2, 3)
    assert scaled(x.shard(mesh, 0)).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_the_split_by_hand_does_one_product_whether_or_not_its_inputs_are_realized():
    x, w = (kiln.kaiming_uniform((N, N), device="cpu").realize() for _ in range(2))
    costs = []
    for realize in (False, True):
        kiln.reset_counters()
        result = split_by_hand(x, w, realize).realize()
        costs.append(kiln.counters())
        np.testing.assert_allclose(result.numpy(), x.numpy() @ w.numpy(), atol=1e-5)
        assert 2 * N**3 <= costs[-1].flops < 2.05 * N**3
    assert all(lazy <= eager for lazy, eager in zip(costs[0][2:], costs[1][2:], strict=True))
    assert costs[0].kernels <= costs[1].kernels


@pytest.mark.parametrize(
    "key", [np.s_[:, : N // 2], np.s_[:, 7:40], np.s_[3:9], np.s_[5], np.s_[::2, 3:], np.s_[:, 9]]
)
@pytest.mark.parametrize("target", ["cpu:1", "cuda"])
def test_a_slice_moves_its_own_bytes_and_no_more(key, target, present):
    array = sample((N, N))
    w, size = on_cpu(array), array[key].nbytes
    with costing(bytes_allocated=size, bytes_copied=size, kernels=0):
        moved = w[key].to(present(target)).realize()
    assert_same(moved, array[key])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("source", ["cpu:1", "cuda"])
def test_a_concatenation_takes_each_part_straight_into_its_place(axis, source, present):
    arrays = [sample((40, 40), seed=seed) for seed in range(2)]
    parts = [tensor(arrays[0], device=present(source)), tensor(arrays[1], device="cpu:2")]
    size = 2 * arrays[0].nbytes
    with costing(bytes_allocated=size, bytes_copied=size, kernels=0):
        joined = kiln.concat([part.to("cpu") for part in parts], axis=axis).realize()
    assert_same(joined, np.concatenate(arrays, axis))


@pytest.mark.parametrize("realize", [False, True])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("widths", [((0, 0), (0, 48)), ((20, 28), (0, 0))])
def test_zero_padding_halves_the_work_and_keeps_nan_and_infinity(widths, side, realize):
    small = sample([96 - sum(pair) for pair in widths], seed=1)
    other = sample((96, 96))
    other[3, 90], other[5, 2], other[91, 30], other[40, 40] = np.nan, np.inf, -np.inf, np.inf
    small[7, 7] = np.nan
    padded = on_cpu(small).pad(widths)
    operands = [on_cpu(other), padded.realize() if realize else padded][:: 1 - 2 * side]
    result = operands[0] @ operands[1]
    assert flops_of(result) < 0.55 * 2 * 96**3
    left, right = [other, np.pad(small, widths)][:: 1 - 2 * side]
    with np.errstate(invalid="ignore"):
        assert_same(result, (left[:, :, None] * right[None]).sum(1), atol=1e-4)


def test_padding_that_has_been_written_to_counts_again():
    x, small = sample((64, 64)), sample((64, 32), seed=1)
    for write in (lambda t: t.__setitem__((2, 40), 5), lambda t: np.from_dlpack(t).put(168, 5)):
        padded, expected = on_cpu(small).pad(((0, 0), (0, 32))), np.pad(small, ((0, 0), (0, 32)))
        write(padded.realize())
        expected[2, 40] = 5
        assert_close(on_cpu(x) @ padded, x @ expected)


def test_uneven_and_empty_shards_change_nothing():
    x = kiln.arange(5, device="interp").shard(interpreters(4), axis=0)
    assert [part.shape[0] for part in x.shards] == [2, 1, 1, 1]
    assert (x.sum().item(), (x - 9).max().item(), x.mean().item()) == (10, -5, 2)
    y = tensor([-3.0, -4.0]).shard(interpreters(3), axis=0)
    assert [part.shape[0] for part in y.shards] == [1, 1, 0]
    assert (y.max().item(), y.prod().item(), y.argmin().item(), y.mean().item()) == (
        -3,
        12,
        1,
        -3.5,
    )


@pytest.mark.parametrize(
    ("x_axis", "w_axis", "result_axis", "collectives"),
    [(None, 1, 1, 0), (0, None, 0, 0), (1, 0, None, 1), (None, 0, None, 1), (None, None, None, 0)],
)
@pytest.mark.parametrize("multiply", [kiln.matmul, lambda x, w: kiln.einsum("mk,kn->mn", x, w)])
def test_a_product_inserts_the_fewest_collectives(
    x_axis, w_axis, result_axis, collectives, multiply
):
    x, w = sample((33, 50)), sample((50, 21), seed=1)
    left, right = on_cpu(x).shard(PAIR, x_axis), on_cpu(w).shard(PAIR, w_axis)
    with costing(collectives=collectives):
        result = multiply(left, right).realize()
    assert (result.shard_axis, result.device) == (result_axis, "cpu:1,cpu:2")
    assert_close(result, x @ w)


def test_a_tensor_parallel_mlp_needs_one_all_reduce_and_divides_the_work():
    x, up, down = sample((64, 96)), sample((96, 200), seed=1), sample((200, 96), seed=2)
    mesh = [*PAIR, "cpu:3"]
    with costing(collectives=1):
        result = kiln.relu(on_cpu(x) @ on_cpu(up).shard(mesh, 1)) @ on_cpu(down).shard(mesh, 0)
    assert flops_of(result) < 1.05 * 4 * 64 * 96 * 200
    assert_close(result, np.maximum(x @ up, 0) @ down)


def test_a_broadcast_tensor_that_is_cut_along_an_axis_of_one():
    x = tensor([[1], [2]]).shard(interpreters(2), 0).expand(3, 2, 1)
    assert_same(x[:, 1], [[2]] * 3)
    assert_same(x[:, 1:].shard(interpreters(2), 0), [[[2]]] * 3)


def test_half_products_are_not_rounded_in_a_shard_of_one_term():
    x = np.array([[1 + 2**-10, -1]], np.float16)
    w = np.array([[1 + 2**-10], [1 + 2**-9]], np.float16)
    assert_same(tensor(x) @ tensor(w).shard(interpreters(2), 0), np.float16([[2**-20]]))


def test_a_large_all_reduce_is_scattered_and_gives_every_device_the_same_bits():
    x = sample((4, 130, 130))
    parts = on_cpu(x).shard([f"cpu:{i}" for i in range(4)], 0).realize()
    with costing(bytes_copied=2 * 3 * x[0].nbytes):
        total = parts.sum(0).realize()
    assert_close(total, x.sum(0))
    for part in total.shards:
        assert_same(part, total.numpy())


@pytest.mark.parametrize(
    ("x_axis", "w_axis", "collectives"), [(0, None, 0), (None, 0, 0), (1, 1, 1), (2, None, 1)]
)
def test_convolution(x_axis, w_axis, collectives):
    x, w = sample((3, 4, 7, 6)), sample((5, 4, 3, 3), seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3)
    )
    mesh = interpreters(2)
    with costing(collectives=collectives):
        result = kiln.conv2d(
            tensor(x).shard(mesh, x_axis), tensor(w).shard(mesh, w_axis), padding=1
        )
    assert_close(result, np.einsum("nchwij,ocij->nohw", windows, w))


def test_resharding_moves_only_what_changes_hands():
    array = sample((8, 6))
    x = on_cpu(array).shard(PAIR, 0).realize()
    with costing(collectives=1, bytes_copied=array.nbytes // 2):
        columns = x.shard(PAIR, 1).realize()
    for part, expected in zip(columns.shards, np.split(array, 2, 1), strict=True):
        assert_same(part, expected)
    assert_same(columns.shard(["cpu:3", "cpu:1", "interp"], 0), array)


def test_a_mesh_may_mix_back_ends(fast_device):
    x, w = sample((20, 30)), sample((30, 10), seed=1)
    mesh = [fast_device, "vulkan" if fast_device == "opencl" else "opencl", "cpu:5"]
    assert_close(on_cpu(x) @ on_cpu(w).shard(mesh, 0), x @ w)
    assert_close((on_cpu(x) @ on_cpu(w).shard(mesh, 1)).shard(mesh, 0), x @ w)


def test_a_replay_reads_new_shards_and_keeps_earlier_results():
    w, calls = sample((12, 5), seed=9), []
    weights = on_cpu(w).shard(PAIR, 0).realize()

    @kiln.jit
    def step(x):
        calls.append(x.shard_axis)
        return x @ weights, x + 1

    inputs = [sample((7, 12), seed=seed) for seed in range(4)]
    results = [
        step(on_cpu(x).shard(PAIR, axis)) for x, axis in zip(inputs, (1, 1, 0, 1), strict=True)
    ]
    assert calls == [1, 0]
    for x, (product, added) in zip(inputs, results, strict=True):
        assert_close(product, x @ w)
        assert_same(added, x + 1)
    weights[:] = 2 * weights
    assert_close(step(on_cpu(inputs[0]).shard(PAIR, 1))[0], inputs[0] @ (2 * w))


def test_a_replay_writes_to_a_sharded_argument():
    @kiln.jit
    def decay(x):
        x *= 0.5

    array = sample((5, 3))
    x = on_cpu(array).shard(PAIR, 0)
    for _ in range(3):
        decay(x)
    assert_same(x, array / 8)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_shards_load_from_a_checkpoint_and_save_whole(axis, tmp_path):
    array, path = sample((5, 2, 7), "float16"), tmp_path / "w.safetensors"
    kiln.save(path, {"other": tensor([1]), "w": tensor(array).shard(interpreters(2), 2)})
    loaded = kiln.load_sharded(path, "w", interpreters(3), axis)
    for part, expected in zip(loaded.shards, np.array_split(array, 3, axis), strict=True):
        assert_same(part, expected)
    assert_same(kiln.from_shards(loaded.shards, loaded.device, array.shape, axis), array)


def test_printing_and_host_values():
    x = on_cpu(np.arange(4)).shard(PAIR, 0)
    assert "cpu:1,cpu:2" in repr(x)
    assert (x.tolist(), list(np.asarray(x)), int(x[3])) == ([0, 1, 2, 3], [0, 1, 2, 3], 3)
    assert_same(kiln.zeros_like(x) + kiln.Tensor([1, 2, 3, 4], device=x.device), [1, 2, 3, 4])


def test_random_numbers_on_a_mesh_are_the_same_on_each_device():
    first, second = kiln.rand((3, 4), device="cpu:1,cpu:2").shards
    assert_same(first, second.numpy())


KERNEL = "void f(float *x) { *x = 1; }"


def dispatch_on(x):
    shader = kiln.Shader("kernel void f(global float *x) {}", language="opencl", device="opencl")
    kiln.Sequence("opencl").dispatch(shader, [x], groups=(1,))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x.to("cpu:1") + x.to("cpu:2"), ValueError, "cpu:1 and cpu:2"),
        (lambda x: x.shard(PAIR, 0) + x.shard(PAIR[::-1], 0), ValueError, "cpu:1,cpu:2 and cpu:2,"),
        (lambda x: x.shard(["cpu:1", "cpu", "cpu:0"], 0), ValueError, "cpu.* is repeated"),
        (lambda x: x.shard(PAIR, 2), IndexError, "axis 2"),
        (lambda x: x.shard([], 0), ValueError, "empty"),
        (lambda x: x.shard([1, 2], 0), TypeError, "names"),
        (lambda x: x.shard(["cpu", "tpu"], 0), kiln.Error, "tpu"),
        (lambda x: x.shard([f"cpu:{i}" for i in range(257)], 0), kiln.LimitError, "256"),
        (lambda x: x.shard(["rank:0"], 0), kiln.UnavailableError, "distributed"),
        (lambda x: kiln.from_shards([x, x], PAIR, (3, 3), 0), ValueError, r"shard 1 .*\[1, 3\]"),
        (lambda x: kiln.from_shards([x], PAIR, (4, 3), 0), ValueError, "2 shards, not 1"),
        (lambda x: np.from_dlpack(x.shard(PAIR, 0)), kiln.Error, "cpu:1,cpu:2"),
        (lambda x: kiln.Kernel(KERNEL)(x.shard(PAIR, 0), grid=(1,)), ValueError, "cpu:1,cpu:2"),
        (lambda x: kiln.Shader("", device="cpu:1,cpu:2"), kiln.Error, "cpu:1,cpu:2"),
        (lambda x: dispatch_on(x.shard(PAIR, 0)), kiln.Error, "cpu:1,cpu:2"),
        (lambda x: kiln.peak_flops("cpu:1,cpu:2"), kiln.Error, "cpu:1,cpu:2"),
        (lambda x: kiln.peak_bandwidth("cpu:1,cpu:2"), kiln.Error, "cpu:1,cpu:2"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action(on_cpu(sample((2, 3))))


@pytest.mark.parametrize("axis", [0, 1])
def test_no_product_waits_for_another_device(axis, tmp_path):
    program = f"""
        import kiln
        x, w = (kiln.rand((64, 64), device="cpu:1").realize() for _ in range(2))
        (x @ w.shard("cpu:1,cpu:2,cpu:3", {axis})).to("cpu:1").realize()
    """
    run_python(program, KILN_TRACE=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kinds = "".join(event["cat"][0] for event in events if event.get("cat") in ("copy", "kernel"))
    operands_then_products = "kk" + "cccc" + "kk"
    assert kinds.startswith(operands_then_products), kinds
    assert kinds.count("k") == 2 + 3 + (axis == 0), (
        "the first device's product is apart from the sum"
    )


def test_a_mesh_can_be_timed():
    x = on_cpu(sample((64, 64))).shard(PAIR, 0)
    assert kiln.elapsed(lambda: (x @ x).realize(), x.device) > 0


ON_LOGICAL_GPUS = """
    import numpy as np, kiln

    mesh = ["cuda:0", "cuda:1", "cuda:2"]
    x, w = np.random.default_rng(0).integers(-3, 4, (2, SIZE, SIZE)).astype(np.float32)
    step = kiln.jit(lambda a, b: ((a @ b).shard(mesh, 0) + 1).to("cuda:1"))
    for axis in (0, 1):
        for scale in (1, 2, 3):
            result = step(kiln.Tensor(scale * x, device="cuda"), kiln.Tensor(w).shard(mesh, axis))
            assert np.array_equal(result.numpy(), scale * x @ w + 1)
"""


def test_logical_gpus(present):
    present("cuda")
    run_python(ON_LOGICAL_GPUS.replace("SIZE", "1500"), KILN_VIRTUAL_DEVICES=3)


def test_logical_gpus_on_the_emulator():
    emulator = BUILD / "emulator"
    folders = f"{emulator}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    variables = {"LD_LIBRARY_PATH": folders, "KILN_NVRTC": emulator / "libcuda.so.1"}
    run_python(ON_LOGICAL_GPUS.replace("SIZE", "12"), KILN_VIRTUAL_DEVICES=3, **variables)


def test_the_examples_check_their_own_results():
    printed = run_python((ROOT / "examples" / "sharding.py").read_text(), KILN_DEVICE="cpu")
    assert printed.count("agrees") == 3
