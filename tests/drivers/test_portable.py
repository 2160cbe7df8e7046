"""What is particular to OpenCL and Vulkan: work groups, images, limits, and their absence."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kiln


@pytest.fixture(params=["opencl", "vulkan"])
def portable(request):
    device = kiln.device(request.param)
    yield device
    device.set_local_size(None)
    device.set_images(False)


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("size", [(8, 8, 4), (6, 5), 1])
def test_any_local_size_gives_the_same_results(portable, size):
    a, b = whole_numbers(70, 300), whole_numbers(300, 50)
    x, y = kiln.Tensor(a, device=portable), kiln.Tensor(b, device=portable)
    portable.set_local_size(size)
    np.testing.assert_array_equal((x @ y).numpy(), a @ b)
    np.testing.assert_array_equal((x - x.max(1, keepdims=True)).numpy(), a - a.max(1)[:, None])
    count = kiln.zeros(1, kiln.int32, device=portable)
    kiln.Kernel("void f(int *n) { atomic_add(n + (0 ... 100) * 0, 1); }")(count, grid=3)
    assert count.tolist() == [300]


@pytest.mark.parametrize("call", ["step(x).realize()", "kiln.jit(step)(x)"])
def test_a_process_may_exit_with_work_queued(portable, call):
    """With no cache of their own, the CPU drivers would still be compiling."""
    source = f"""if True:
        import ctypes, kiln, time
        step = lambda x: kiln.exp(x @ x) @ x
        x = kiln.Tensor([[0.5] * 64] * 64, kiln.float32, device="{portable}")
        y = {call}
        time.sleep(0.002)
        ctypes.CDLL(None).exit(0)
    """
    uncached = os.environ | {"MESA_SHADER_CACHE_DISABLE": "true", "POCL_KERNEL_CACHE": "0"}
    subprocess.run([sys.executable, "-c", source], env=uncached, check=True, timeout=120)


def test_a_kernel_keeps_to_its_own_work_group_limit(tmp_path):
    layer = Path(__file__).parent / "opencl" / "small_groups_layer.c"
    subprocess.run(["cc", "-shared", "-fPIC", layer, "-o", tmp_path / "layer.so"], check=True)
    source = """if True:
        import kiln, numpy as np
        a = np.random.default_rng(0).integers(-3, 4, (70, 300)).astype(np.float32)
        x = kiln.Tensor(a, device="opencl")
        assert np.array_equal((x @ x.T).numpy(), a @ a.T)
        x.device.set_local_size((6, 5, 3))
        assert np.array_equal(kiln.jit(lambda x: x.sum(1))(x).numpy(), a.sum(1))
        own = "__kernel void f(__global float *x) { x[get_global_id(0)] = 1; }"
        try:
            kiln.Shader(own, device="opencl", local_size=64)([x], groups=1)
        except kiln.Error as problem:
            print(problem)
    """
    environment = {**os.environ, "OPENCL_LAYERS": str(tmp_path / "layer.so")}
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=200, env=environment
    )
    assert "work group is too large" in done.stdout, done.stderr


def test_the_options_reach_the_source(program, portable):
    np.save("a.npy", whole_numbers(64, 64))
    line = "einsum", "mk,kn->mn", "a.npy", "a.npy", "--device", portable
    source = program(*line, "--local-size=16,4,2", env={"KILN_DEBUG": "2"}).stderr
    assert "size(16, 4, 2)" in source or "_x = 16, local_size_y = 4, local_size_z = 2" in source
    assert "over the limit" in program.error(*line, "--local-size=1024,1024")
    assert "1 to 3 positive" in program(*line, "--local-size=0", status=2).stderr
    assert "not for cpu" in program.error(*line[:-1], "cpu", "--local-size=4")
    assert "images need" in program.error(*line[:-1], "vulkan", "--images")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_image_follows_its_tensor(dtype):
    device = kiln.device("opencl")
    a = whole_numbers(300, 132).astype(dtype)
    x = kiln.Tensor(a, device=device)
    device.set_images()
    try:
        for _ in range(2):
            padded = kiln.pad(x, ((1, 1), (4, 4))) + 1
            np.testing.assert_array_equal(padded.numpy(), np.pad(a, ((1, 1), (4, 4))) + 1)
            x[299], a[299] = 7, 7
    finally:
        device.set_images(False)


def test_many_buffers_and_scalars_in_one_expression(portable):
    parts = [whole_numbers(5) + i for i in range(70)]
    total = sum(kiln.Tensor(part, device=portable) for part in parts)
    np.testing.assert_array_equal(total.numpy(), sum(parts))
    names = [f"s{i}" for i in range(70)]
    source = f"void f(long *y, long {', long '.join(names)}) {{ *y = {' + '.join(names)}; }}"
    y = kiln.zeros(1, kiln.int64, device=portable)
    kiln.Kernel(source)(y, *(i << 33 for i in range(70)), grid=1)
    assert y.tolist() == [sum(range(70)) << 33]


def test_tensors_move_between_all_devices():
    array = whole_numbers(5_000_001)
    x = kiln.Tensor(array, device="cpu")
    for name in "opencl", "vulkan", "opencl", "cpu:1":
        x = x.to(name) + 1
    np.testing.assert_array_equal(x.numpy(), array + 4)


def test_limits(portable):
    limits = portable.limits
    assert min(limits.max_threads, *limits.max_local_size, *limits.max_groups) >= 64
    assert limits.shared_bytes >= 16000
    assert "int64" in limits.features
    assert kiln.device("cpu").limits.max_threads == 0


def test_a_missing_driver_or_compiler_is_named(program, tmp_path):
    nothing = {"OCL_ICD_VENDORS": str(tmp_path), "VK_ICD_FILENAMES": "/none"}
    nothing |= {"VK_DRIVER_FILES": "/none"}
    assert "pocl-opencl-icd" in program.error("sweep", "--device=opencl", env=nothing)
    assert "mesa-vulkan-drivers" in program.error("sweep", "--device=vulkan", env=nothing)
    assert "vulkan" not in program("devices", env=nothing).stdout
    assert "install glslc" in program.error("sweep", "--device=vulkan", env={"KILN_GLSLC": "/none"})


def test_a_forked_child_gets_an_error(portable):
    source = f"""if True:
        import os, kiln
        x = (kiln.ones(4, device="{portable}") + 1).realize()
        if os.fork() == 0:
            try:
                x.numpy()
            except kiln.UnavailableError as problem:
                print(problem, flush=True)
            del x
            os._exit(0)
        print(os.wait()[1], x.sum().item())
    """
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, timeout=60
    )
    assert "forked" in done.stdout
    assert done.stdout.endswith("\n0 8.0\n")


def test_the_tuner_and_the_bench_command(program, portable):
    line = "bench", "matmul", "--size=96", "--seconds=0.01", "--tune", "--tune-budget=0.5"
    cache = {"KILN_CACHE": os.fspath(program.folder / "cache")}
    (case,) = program.report(*line, "--device", portable, env=cache)["cases"]
    assert case["correct"]
    assert 0 < case["gflops"] < 2 * case["peak_gflops"]
    assert portable.description in (program.folder / "cache/tuning-v1/winners.txt").read_text()
