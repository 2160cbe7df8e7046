"""Living in a Python process: importing, threads, Ctrl-C, memory and exit."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
from against_numpy import assert_close, run_python, sample, tensor


def test_importing_starts_nothing():
    program = """
        import os, sys, numpy
        threads = len(os.listdir("/proc/self/task"))
        import kiln
        print(len(os.listdir("/proc/self/task")) - threads)
        print("ml_dtypes" in sys.modules, "libcuda" in open("/proc/self/maps").read())
        print("kiln.tensorflow" in sys.modules, kiln.tensorflow.op.__name__, kiln.torch.op.__name__)
    """
    assert run_python(program).split() == ["0", "False", "False", "False", "op", "op"]


def test_other_threads_run_while_a_kernel_compiles(tmp_path):
    """The compiler waits for a file that only another Python thread can make."""
    compiler = tmp_path / "cc"
    compiler.write_text(
        f"#!/bin/sh\ncd {tmp_path}; touch asked; until [ -e answered ]; do sleep 0.01; done\n"
        'cd - >/dev/null; exec cc "$@"\n'
    )
    compiler.chmod(0o755)
    program = f"""
        import os, threading, time, kiln
        def answer():
            while not os.path.exists("{tmp_path}/asked"):
                time.sleep(0.01)
            open("{tmp_path}/answered", "w").close()
        threading.Thread(target=answer, daemon=True).start()
        print((kiln.Tensor([1, 2], device="cpu") + 1).tolist(), kiln.counters().compiles)
    """
    assert run_python(program, KILN_CC=compiler, KILN_CACHE=tmp_path / "cache") == "[2, 3] 1\n"


def test_threads_share_tensors(device):
    weights = sample((8, 8))
    shared = kiln.tanh(tensor(weights, device=device))

    def work(seed):
        x = sample((3, 8), seed=seed)
        assert_close(tensor(x, device=device) @ shared, x @ np.tanh(weights))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))


ENDLESS = {
    "one interpreted kernel": 'kiln.arange(10**12, device="interp").sum().item()',
    "one compiled kernel": 'kiln.sin(kiln.arange(10**13, device="cpu")).sum().item()',
    "few rows": 'kiln.sin(kiln.arange(10**14, device="cpu")).reshape(2, -1).max(1).numpy()',
    "the buffer protocol": 'np.asarray(kiln.arange(10**12, device="interp").sum())',
}


@pytest.mark.parametrize("work", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_long_work_and_kiln_goes_on(work):
    program = f"""
        import signal, kiln, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("started", flush=True)
            {work}
        except KeyboardInterrupt:
            print(kiln.arange(5, device="interp").sum().item())
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "10\n"
        finally:
            child.kill()


@contextlib.contextmanager
def signalled(handler):
    """Calls the handler after each 20 ms of the process's CPU time."""
    before = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def ctrl_c():
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    raise KeyboardInterrupt


# So many elements keep every core in slowly_zero() for a few tenths of a second.
LONG = 2**21 * len(os.sched_getaffinity(0))


def slowly_zero(x):
    """Zeros. The vector form of `tan` leaves huge angles to the C library, one at a time."""
    for _ in range(4):
        x = kiln.tan(x * 1e30 + 1e30)
    return x - x


@pytest.mark.parametrize(("name", "size"), [("cpu", LONG), ("interp", 2**19)])
@pytest.mark.parametrize("operation", ["sum", "cumsum"])
def test_a_stopped_kernel_can_run_again(name, size, operation):
    x = kiln.arange(size, dtype="float64", device=name).realize()
    first, again = (getattr(slowly_zero(x) + 1, operation)(0) for _ in range(2))
    first.realize()
    kiln.reset_counters()
    with pytest.raises(KeyboardInterrupt), signalled(ctrl_c):
        again.realize()
    assert kiln.counters().kernels == 0
    np.testing.assert_array_equal(again.numpy(), getattr(np.ones(size), operation)())


@pytest.mark.parametrize(("name", "size"), [("cpu", LONG), ("interp", 2**18)])
def test_ctrl_c_leaves_no_tensor_half_written(name, size):
    x = kiln.arange(size, dtype="float64", device=name).realize()

    @kiln.jit
    def step(x):
        x[:] = x + 1 + slowly_zero(x)

    step(x)
    with pytest.raises(KeyboardInterrupt), signalled(ctrl_c):
        step(x)
    assert len(np.unique(x.numpy() - np.arange(size))) == 1


def test_a_signal_handler_may_run_kernels_in_the_middle_of_one():
    a = sample((300, 300), np.float32)
    x, products = tensor(a, device="cpu"), []
    (x @ x).realize()
    rows = kiln.arange(LONG, dtype="float64", device="cpu").reshape(-1, 256).realize()
    with signalled(lambda: products.append((x @ x).numpy())):
        sums = (slowly_zero(rows) + 1).sum(0).numpy()
    np.testing.assert_array_equal(sums, np.full(256, LONG // 256))
    np.testing.assert_allclose(products[0], a @ a, rtol=1e-3, atol=1e-3)


def test_repeated_calls_leave_memory_flat():
    program = """
        import contextlib, kiln, numpy as np
        def resident_kilobytes():
            return 4 * int(open("/proc/self/statm").read().split()[1])
        array = np.ones((32, 32), np.float32)
        x, step = kiln.Tensor(array, device="cpu"), kiln.jit(lambda x: x @ x)
        def work(times):
            for _ in range(times):
                y = (x @ x).realize()
                y[0] = array[0]
                np.from_dlpack(step(kiln.from_dlpack(array)))
                with contextlib.suppress(ValueError):
                    x @ x[1:]
        work(2000)
        before = resident_kilobytes()
        work(30_000)
        print(resident_kilobytes() - before)
    """
    assert int(run_python(program)) < 500  # the least leak, 32 bytes a turn, would be 960


def test_exit_is_clean_with_work_in_every_state():
    run_python("""
        import threading, kiln, numpy as np
        borrowed = kiln.from_dlpack(np.ones(3))
        lent, capsule, lazy = np.from_dlpack(borrowed + 1), borrowed.__dlpack__(), borrowed * 2
        step = kiln.jit(lambda x: x + 1)
        step(borrowed)
        def forever():
            while True:
                (kiln.from_dlpack(np.ones(100_000)) + 1).realize()
        threading.Thread(target=forever, daemon=True).start()
    """)


def test_counters_timing_and_profiles(device, capsys):
    a = tensor(sample((16, 16)), device=device)
    kiln.reset_counters()
    with kiln.timing("multiply", flops=2 * 16**3) as timer:
        (a @ a).realize()
    counters = kiln.counters()
    assert (counters.kernels, counters.flops, counters.bytes_copied) == (1, 2 * 16**3, 0)
    assert counters.bytes_allocated == a.nbytes
    rate = 2 * 16**3 / timer.seconds / 1e9
    assert capsys.readouterr().out == f"multiply: {timer.seconds * 1e3:.3f} ms, {rate:.2f} GFLOPS\n"
    (record,) = kiln.profile(lambda: (a @ a).realize())
    assert (record.device, record.flops) == (device, 2 * 16**3)
    assert 0 < kiln.elapsed(lambda: (a @ a).realize(), device) < 60
