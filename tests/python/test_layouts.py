"""Random convolutional networks under `jit`, where Kiln chooses each image's layout."""

import os
import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import kiln

NETWORKS = int(os.environ.get("KILN_TEST_NETWORKS", "4"))


class Network:
    """Each layer is a pair of functions, for Kiln and PyTorch, of all the images before it."""

    def __init__(self, seed, device, dtype):
        self.choose, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.device, self.dtype, self.layers = device, dtype, []
        size = (
            self.choose([1, 2]),
            self.choose([3, 16]),
            *self.choose([(12, 20), (33, 17), (48, 48)]),
        )
        self.images = [self.draw(*size)]
        self.add(self.convolution)
        kinds = [self.convolution, self.convolution, self.depthwise, self.concat, self.concat]
        kinds += [self.pooling, self.take, self.group_norm, self.shuffle, self.edges]
        for _ in range(7):
            self.add(self.choose(kinds))
        self.add(self.convolution)

    def draw(self, *shape):
        return torch.from_numpy(self.rng.standard_normal(shape)).half().float()

    def weights(self, *shape):
        values = (self.draw(*shape) / np.prod(shape[1:]) ** 0.5).half().float()
        return values, self.tensor(values)

    def tensor(self, values):
        return kiln.Tensor(values.numpy(), self.dtype, self.device).realize()

    def add(self, kind):
        ours, theirs = kind(self.images[-1])
        self.layers.append(ours)
        self.images.append(theirs)

    def convolution(self, x):
        taps, outputs = self.choose([1, 3]), self.choose([1, 3, 8, 12, 16, 32, 36, 64])
        w, own = self.weights(outputs, x.shape[1], taps, taps)
        return (
            lambda h: kiln.tanh(kiln.conv2d(h[-1], own, padding=taps // 2)),
            functional.conv2d(x, w, padding=taps // 2).tanh(),
        )

    def depthwise(self, x):
        w, own = self.weights(x.shape[1], 1, 3, 3)
        options = {"padding": 1, "groups": x.shape[1]}
        return lambda h: kiln.conv2d(h[-1], own, **options), functional.conv2d(x, w, **options)

    def concat(self, x):
        axis = self.choose([1, 1, 1, 2, 3])

        def fits(y):
            return all(y.shape[i] == x.shape[i] for i in range(4) if i != axis)

        others = [i for i, y in enumerate(self.images) if fits(y)]
        count = self.choose([1, 2, 5]) if x.numel() < 1 << 17 else 1
        parts = [-1] + [self.choose(others) for _ in range(count)]
        return (
            lambda h: kiln.concat([h[i] for i in parts], axis),
            torch.cat([self.images[i] for i in parts], axis),
        )

    def pooling(self, x):
        name, stride = self.choose(["max_pool2d", "avg_pool2d"]), self.choose([1, 2])
        return (
            lambda h: getattr(kiln, name)(h[-1], 3, stride, 1),
            getattr(functional, name)(x, 3, stride, 1),
        )

    def take(self, x):
        axis = self.choose([0, 1, 2, 3])
        places = self.rng.integers(x.shape[axis], size=x.shape[axis] + (axis > 1))
        own = kiln.Tensor(places, device=self.device)
        return lambda h: kiln.take(h[-1], own, axis), x.index_select(axis, torch.tensor(places))

    def group_norm(self, x):
        groups = self.choose([n for n in (1, 2, 3, 4, 8, 16) if x.shape[1] % n == 0])

        def ours(h):
            rows = h[-1].reshape(len(x), groups, -1)
            return kiln.layer_norm(rows, eps=0.1).reshape(h[-1].shape)

        return ours, functional.group_norm(x, groups, eps=0.1)

    def shuffle(self, x):
        n, c, height, width = x.shape
        if c % 4:
            return lambda h: h[-1][:, ::-1], x.flip(1)

        def ours(h):
            blocks = h[-1].reshape(n, c // 4, 2, 2, height, width).permute(0, 1, 4, 2, 5, 3)
            return blocks.reshape(n, c // 4, 2 * height, 2 * width)

        return ours, functional.pixel_shuffle(x, 2)

    def edges(self, x):
        widths = [(0, 0), (0, 0), (1, 1), (1, 1)]
        return (
            lambda h: kiln.pad(h[-1], widths, "edge"),
            functional.pad(x, (1, 1, 1, 1), "replicate"),
        )

    def __call__(self, x):
        images = [x]
        for layer in self.layers:
            images.append(layer(images))
        return images[-1]


@pytest.mark.parametrize("seed", range(NETWORKS))
def test_random_networks_agree_with_pytorch(seed, fast_device):
    is_half = fast_device != "cpu" and seed % 2
    network = Network(seed, fast_device, kiln.float16 if is_half else kiln.float32)
    found = kiln.jit(lambda x: network(x))(network.tensor(network.images[0]))
    assert_allclose(found.numpy(), network.images[-1].numpy(), atol=3e-2 if is_half else 1e-4)


def test_branches_write_into_their_concatenation_with_the_channels_last():
    def weights(*shape):
        return (kiln.randn(*shape, device="cpu") / 8).realize()

    first, left, right = weights(32, 8, 1, 1), weights(32, 32, 1, 1), weights(32, 32, 1, 1)
    last = weights(32, 64, 1, 1)

    def block(x):
        x = kiln.conv2d(x, first)
        both = kiln.concat([kiln.conv2d(x, left), kiln.conv2d(x, right)], 1)
        return kiln.conv2d(kiln.max_pool2d(both, 3, 1, 1), last)

    x, replay = weights(1, 8, 40, 40), kiln.jit(block)
    assert_allclose(replay(x).numpy(), block(x).numpy(), atol=1e-4)
    pooling = next(k for k in kiln.profile(lambda: replay(x)) if k.name.startswith("maxpool"))
    assert np.prod(pooling.grid) <= 40, "a strided pooling has an instance for each pixel"
