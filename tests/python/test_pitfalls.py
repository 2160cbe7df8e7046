"""Faults that tensor compilers are known for, on every device. Inputs are real buffers."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy import nan

import kiln
from against_numpy import assert_same, run, run_python, tensor


@pytest.fixture
def f32(device):
    return lambda values: tensor(values, "float32", device)


@pytest.fixture
def i32(device):
    return lambda values: tensor(values, "int32", device)


def test_padding_is_not_computed_on(f32):
    assert kiln.pad(1 / f32([2, -4]), 1).tolist() == [0, 0.5, -0.25, 0]
    assert kiln.pad(kiln.exp(f32([0, 0])), 1).tolist() == [0, 1, 1, 0]
    assert kiln.exp(kiln.pad(f32([0, 0]), 1)).tolist() == [1, 1, 1, 1]
    assert kiln.pad(f32([-5, -2, -7]), (1, 0)).reshape(2, 2).max(1).tolist() == [0, -2]


def test_views_of_views(i32):
    padded = kiln.pad(i32([[1, 2, 3]]), ((1, 0), (0, 2)))
    assert padded.reshape(5, 2).tolist() == [[0, 0], [0, 0], [0, 1], [2, 3], [0, 0]]
    assert i32(range(6)).reshape(2, 3).T.reshape(2, 3).tolist() == [[0, 3, 1], [4, 2, 5]]
    x = i32(range(10))
    assert x[::-1][1:8:3][::-1].tolist() == [2, 5, 8]
    assert x[7:-20:-3].tolist() == [7, 4, 1]
    assert x[2:5:-1].numpy().shape == (0,)


def test_tensors_without_elements(f32):
    assert f32(np.zeros((3, 0))).sum(1).tolist() == [0, 0, 0]
    assert f32(np.zeros((0, 3))).sum(1).numpy().shape == (0,)
    assert kiln.concat([f32([]), f32([4, 5])]).tolist() == [4, 5]
    with pytest.raises(ValueError, match="max"):
        f32([]).max()


def test_nan_wins_and_the_first_of_equals(f32):
    x = f32([3, nan, 8, nan])
    assert np.isnan(x.max().item())
    assert x.argmax().item() == 1
    assert_same(kiln.maximum(x, 5), np.array([5, nan, 8, nan], np.float32))
    assert (f32([[1, 2, 9], [9, 0, 3]]).T + 1).argmax().item() == 1


def test_half_types_accumulate_in_float32(device):
    u = tensor([200] * 4 + [-200] * 4 + [3], "float16", device)
    v = tensor([200] * 8 + [1], "float16", device)
    assert (u @ v).item() == 3
    assert tensor(np.ones(6000), "float16", device).sum().item() == 6000


def test_long_sums_stay_accurate_along_any_axis(fast_device):
    x = tensor(np.full(20_000_000, 0.3, np.float32), device=fast_device)
    assert x.sum().item() == pytest.approx(6e6, rel=1e-4)
    assert x.reshape(-1, 2).sum(0).tolist() == pytest.approx([3e6] * 2, rel=1e-4)
    assert x.reshape(2, -1).sum(1).tolist() == pytest.approx([3e6] * 2, rel=1e-4)
    assert x.reshape(-1, 40).sum(0).tolist() == pytest.approx([15e4] * 40, rel=1e-4)


def test_a_long_sum_on_one_thread():
    program = """
        import kiln, numpy as np
        print(kiln.Tensor(np.full(20_000_000, 0.3, np.float32), device="cpu").sum().item())
    """
    assert float(run_python(program, KILN_THREADS=1)) == pytest.approx(6e6, rel=1e-4)


def test_activations_do_not_overflow(f32):
    x = f32([-120, -15, 15, 120])
    assert kiln.tanh(x).tolist() == [-1, -1, 1, 1]
    assert kiln.gelu(x, approximate="tanh").tolist() == pytest.approx([0, 0, 15, 120], abs=1e-30)
    assert kiln.sigmoid(x).tolist() == pytest.approx([0, 3.059022e-7, 0.9999997, 1], 1e-6, 1e-30)


def test_division_remainder_and_powers(i32, f32, device):
    a, b = i32([-7, 7, -7, 7]), i32([2, -2, -2, 2])
    assert (a // b).tolist() == [-4, -4, 3, 3]
    assert (a % b).tolist() == [1, -1, -1, 1]
    assert (i32([-(2**31), 5]) // i32([-1, 0])).tolist() == [-(2**31), 0]
    powers = f32([-2, -2, -2, 0, -0.5]) ** f32([3, 2, 0.5, 0, -1])
    assert_same(powers, np.array([-8, 4, nan, 1, -2], np.float32))
    assert (tensor([3], device=device) ** tensor([39], device=device)).tolist() == [3**39]


def test_a_write_reads_its_whole_value_first(device):
    for size in (6, 1000 if device == "interp" else 1_000_000):
        expected = np.arange(size)
        x = tensor(expected, device=device)
        x[2:] = x[:-2]
        expected[2:] = expected[:-2].copy()
        assert_same(x, expected)


def test_a_write_does_not_reach_earlier_results(f32):
    x = f32([1, 2, 3])
    y = x * 2
    x[0] = 50
    assert x.tolist() == [50, 2, 3]
    assert y.tolist() == [2, 4, 6]


def test_more_than_two_billion_elements(fast_device):
    if "llvmpipe" in fast_device.description:
        with pytest.raises(kiln.OutOfMemoryError):  # it has 2 GiB in all
            kiln.zeros((65537, 32768), kiln.uint8, device=fast_device).realize()
        return
    x = kiln.zeros((65537, 32768), kiln.uint8, device=fast_device).realize()
    x[-1, -1] = 9
    x.realize()
    assert (x + 1)[-1, -2:].tolist() == [1, 10]
    assert x.argmax().item() == 2147516415


def test_a_sum_of_five_thousand_buffers(f32):
    total = f32(np.zeros(4))
    for i in range(5000):
        total = total + f32(np.full(4, i % 3))
    assert total.tolist() == [4999] * 4


def test_grids_beyond_the_limit_of_one_axis(fast_device):
    x = tensor(np.ones((70000, 2, 2), np.float32), device=fast_device)
    assert ((x @ x).numpy() == 2).all()
    assert (kiln.full(40_000_000, 7, kiln.uint8, device=fast_device).numpy() == 7).all()


def test_half_arithmetic(device):
    assert (tensor([1.5, -2], "float16", device) * 2).tolist() == [3, -4]


def test_a_locale_with_decimal_commas(tmp_path):
    subprocess.run(
        ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"], check=True
    )
    program = """
        import locale, kiln
        locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
        x = kiln.Tensor([2, 1], "float32", "cpu")
        results = kiln.concat([x[:1] * 1.25, x[1:] * (1 / 7), x[1:] + kiln.inf, kiln.gelu(x[1:])])
        print(*results.numpy(), hex(results.view("uint32")[1]), locale.str(0.5))
    """
    words = run_python(program, LOCPATH=tmp_path, KILN_CACHE=tmp_path / "cache").split()
    assert list(map(float, words[:4])) == pytest.approx([2.5, 1 / 7, np.inf, 0.841345])
    assert words[4:] == ["0x3e124925", "0,5"]


ADD_ONE = """
import kiln
print((kiln.Tensor([1, 2], "float32", "cpu") + 1).tolist(), kiln.counters().compiles)
"""


def test_a_cache_shared_by_eight_processes_and_then_damaged(tmp_path):
    environment = {**os.environ, "KILN_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", ADD_ONE]
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(8)
    ]
    for process in processes:
        assert process.communicate()[0].startswith(b"[2.0, 3.0]")
    assert run_python(ADD_ONE, KILN_CACHE=tmp_path) == "[2.0, 3.0] 0\n"
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.truncate(path, path.stat().st_size // 2)
    assert run_python(ADD_ONE, KILN_CACHE=tmp_path) == "[2.0, 3.0] 1\n"


# Breaks each write to a file that the cache has not yet put in place.
BROKEN_WRITES = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t write(int file, const void *data, size_t bytes) {
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/kernels-v1/"))
        return syscall(SYS_write, file, data, bytes);
    syscall(SYS_write, file, data, bytes / 2);
    FAULT;
    return -1;
}
"""


@pytest.mark.parametrize(("fault", "status"), [("errno = ENOSPC", 0), ("raise(SIGKILL)", -9)])
def test_a_full_disk_or_a_kill_leaves_a_usable_cache(tmp_path, fault, status):
    shim, cache = tmp_path / "shim.so", tmp_path / "cache"
    run("cc", "-shared", "-fPIC", f"-DFAULT={fault}", "-xc", "-", "-o", shim, input=BROKEN_WRITES)
    environment = {**os.environ, "KILN_CACHE": cache, "LD_PRELOAD": shim}
    done = subprocess.run([sys.executable, "-c", ADD_ONE], env=environment, capture_output=True)
    assert (done.returncode, done.stdout) == (status, b"" if status else b"[2.0, 3.0] 1\n")
    for compiles in (1, 0):
        assert run_python(ADD_ONE, KILN_CACHE=cache) == f"[2.0, 3.0] {compiles}\n"


def test_the_cache_sees_a_changed_constant_or_helper(tmp_path):
    program = """
        import kiln
        x = kiln.zeros(1, "int32", device="cpu")
        source = "int helper() { return %d; } void f(int *x) { *x = helper() + N; }"
        kiln.Kernel(source, {"N": %d})(x, grid=1)
        print(x.item())
    """
    for numbers in ((0, 3), (0, 4), (1, 4)):
        assert int(run_python(program % numbers, KILN_CACHE=tmp_path)) == sum(numbers)


def test_no_folder_has_to_allow_execution(tmp_path):
    program = ADD_ONE + "print(open('/proc/self/maps').read())"
    printed = run_python(program, KILN_CACHE=tmp_path, TMPDIR=tmp_path)
    assert "memfd:kiln-kernel" in printed
    assert str(tmp_path) not in printed


def test_threads_keep_to_the_set_of_cpus():
    program = """
        import os
        allowed = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, allowed)
        import kiln
        kiln.rand(10**6, device="cpu").sum().item()
        tasks = map(int, os.listdir("/proc/self/task"))
        print(all(os.sched_getaffinity(task) == allowed for task in tasks))
        print(kiln.device("cpu").description)
    """
    printed = run_python(program, KILN_THREADS="")
    assert printed.startswith("True")
    assert ", 1 thread" in printed


def test_no_home_directory():
    program = "import os\nfor name in 'HOME', 'XDG_CACHE_HOME', 'KILN_CACHE': del os.environ[name]"
    printed = run_python(program + ADD_ONE, HOME="", XDG_CACHE_HOME="", KILN_CACHE="")
    assert printed.startswith("[2.0, 3.0]")


def test_a_forked_child_computes_and_exits():
    program = """
        import os, sys, kiln, numpy as np
        def total():
            return kiln.Tensor(np.ones(10**6, np.float32), device="cpu").sum().item()
        total()
        if os.fork() == 0:
            print(total())
            sys.exit()
        print(os.wait()[1])
    """
    assert run_python(program, KILN_THREADS=4).split() == ["1000000.0", "0"]
