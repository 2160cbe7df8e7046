"""Trains a small convolutional network to tell ten kinds of clothes apart.

sudo apt install dataset-fashion-mnist
pip install tqdm
python examples/fashion_mnist.py
"""

import argparse
import gzip
import time
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import kiln
from kiln import Tensor, nn

SIDE, BATCH, PEAK_RATE = 28, 100, 4e-3


def read(folder: Path, part: str) -> tuple[Any, Any]:
    """The images and the labels. Each file is a short header, and then bytes."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(len(labels[8:]), 1, SIDE, SIDE), labels[8:]


def stage(inputs: int, outputs: int) -> nn.Module:
    """Halves the height and the width."""
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(
        convolution, lambda x: kiln.max_pool2d(x, 2), nn.BatchNorm2d(outputs), kiln.relu
    )


def network() -> nn.Module:
    return nn.Sequential(
        lambda images: images.astype(kiln.float32) / 255,
        stage(1, 32),
        stage(32, 64),
        lambda x: x.reshape(len(x), -1),
        nn.Linear(64 * (SIDE // 4) ** 2, 128),
        kiln.relu,
        nn.Dropout(0.2),
        nn.Linear(128, 10),
    )


def train(net: nn.Module, images: Any, labels: Any, steps: int) -> None:
    optimizer = kiln.optim.AdamW(net, weight_decay=0.05)

    def loss_of(net: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return kiln.cross_entropy(net(images), labels)

    @kiln.jit
    def step(images: Tensor, labels: Tensor) -> Any:
        loss, gradients = kiln.value_and_grad(loss_of)(net, images, labels)
        optimizer.step(gradients)
        return loss

    dice, batches = np.random.default_rng(0), len(labels) // BATCH
    for done in (progress := trange(steps, unit="step", disable=None)):
        if done % batches == 0:
            order = dice.permutation(len(labels))
        chosen = order[done % batches * BATCH :][:BATCH]
        optimizer.lr = PEAK_RATE * min(5 * (done + 1), 1.25 * (steps - done)) / steps
        loss = step(Tensor(images[chosen]), Tensor(labels[chosen]))
        if done % 20 == 0:
            progress.set_postfix_str(f"loss {loss.item():.3f}")


def accuracy(net: nn.Module, images: Any, labels: Any) -> float:
    predict = kiln.jit(lambda images: net(images).argmax(1))
    guesses = [predict(Tensor(images[i : i + BATCH])).numpy() for i in range(0, len(labels), BATCH)]
    return float(np.mean(np.concatenate(guesses) == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--steps", type=int, default=1200, help=f"of {BATCH} images each")
    options = parser.parse_args()
    try:
        training, test = read(options.folder, "train"), read(options.folder, "t10k")
    except (OSError, EOFError, ValueError) as problem:
        parser.error(f"{options.folder} should hold Fashion-MNIST: {problem}")
    kiln.seed(0)
    net, start = network(), time.perf_counter()
    train(net, *training, options.steps)
    share = accuracy(net.eval(), *test)
    print(f"{share:.2%} of the test set is right, after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
