"""Living in a Python process: importing, threads, Ctrl-C, memory and exit."""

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
