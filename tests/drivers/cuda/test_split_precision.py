"""Float32 products on tensor cores, on a GPU and on the emulator."""

import os
import subprocess
import sys

import numpy as np

import kiln
from bench.environment import BUILD


def check(device, size, kernels):
    generator = np.random.default_rng(0)
    a, b = (generator.random((size, size + 24), np.float32) - 0.3 for _ in range(2))
    a[0, 1], a[1, 0], a[2, 2], a[3, 3] = np.inf, np.nan, np.finfo(np.float32).max, 1e-30
    left, right = kiln.Tensor(a, device=device), kiln.Tensor(b, device=device)
    product = kiln.matmul(left, right.T, precision="split")
    assert len(kiln.profile(product.realize)) >= kernels
    with np.errstate(invalid="ignore"):
        found, exact = product.numpy(), a.astype(np.float64) @ b.T
    np.testing.assert_allclose(found[:3], exact[:3], rtol=1e-6)
    errors = [np.linalg.norm(x[3:] - exact[3:]) for x in (found, (left @ right.T).numpy())]
    assert errors[0] <= 2 * errors[1]


def test_split_is_as_accurate_as_float32(present):
    check(present("cuda"), 1024, 5)


def test_other_devices_take_it_as_float32():
    check("cpu", 40, 1)


def test_split_on_the_emulator():
    line = [BUILD / "emulator" / "emulate", sys.executable, __file__]
    subprocess.run(
        line,
        env={
            **os.environ,
            "KILN_EMULATED_PROCESSORS": "1",
            "PYTHONPATH": os.pathsep.join(sys.path),
        },
        check=True,
    )


if __name__ == "__main__":
    check("cuda", 160, 5)
