"""A matmul over two devices, by hand and in one line, and then a tensor-parallel MLP.

python sharding.py                        on two logical CPU devices
mpiexec -n 4 python sharding.py --mpi     the last two, with a device for each rank
"""

import sys

import numpy as np

import kiln
from kiln import Tensor

N = 256


def by_hand(x: Tensor, w: Tensor, devices: list[str]) -> Tensor:
    halves = [w[:, : N // 2], w[:, N // 2 :]]
    products = [
        x.to(device) @ half.to(device) for device, half in zip(devices, halves, strict=True)
    ]
    return kiln.concat([product.to(x.device) for product in products], axis=1)


def mlp(x: Tensor, up: Tensor, down: Tensor, devices: list[str]) -> Tensor:
    """The hidden layer is cut over the devices, and never leaves them."""
    return kiln.relu(x @ up.shard(devices, axis=1)) @ down.shard(devices, axis=0)


def check(name: str, found: Tensor, expected: Tensor) -> None:
    collectives = kiln.counters().collectives
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    print(f"{name} agrees with one device, after {collectives} collectives")
    kiln.reset_counters()


def main() -> None:
    devices, home = ["cpu:1", "cpu:2"], "cpu"
    if "--mpi" in sys.argv:
        kiln.distributed.init()
        devices, home = kiln.distributed.devices(), kiln.distributed.device()
    kiln.seed(0)  # every rank starts from the same numbers
    x, w, down = (kiln.kaiming_uniform((N, N), device=home).realize() for _ in range(3))
    if "--mpi" not in sys.argv:
        check("the split by hand", by_hand(x, w, devices), x @ w)
    check("the split in one line", x @ w.shard(devices, axis=1), x @ w)
    check("the MLP", mlp(x, w, down, devices), kiln.relu(x @ w) @ down)


if __name__ == "__main__":
    main()
