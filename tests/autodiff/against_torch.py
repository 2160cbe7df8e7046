"""Comparing a function's gradients with PyTorch's, in float64."""

import numpy as np
import torch

import kiln


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def small_integers(*shape, seed=0):
    """As floats, so that there are ties and zeros."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(np.float64)


def assert_matches(actual, expected, tolerance=1e-10):
    actual, expected = actual.astype(kiln.float64).numpy(), expected.numpy(force=True)
    assert actual.shape == expected.shape
    finite = np.abs(expected[np.isfinite(expected)])
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * finite.max(initial=1e-3))


def _torch_gradients(outputs, inputs, cotangents):
    pairs = [(y, c) for y, c in zip(outputs, cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in inputs]
    ys, cs = zip(*pairs, strict=True)
    return torch.autograd.grad(ys, inputs, cs, create_graph=True, materialize_grads=True)


def check(ours, theirs, *arrays, device="interp", dtype="float64", tolerance=1e-10, order=1):
    """The results, and their pullback of random cotangents; at order 2, that of the pullback."""
    tensors = [kiln.Tensor(a, dtype, device) for a in arrays]
    inputs = [torch.tensor(x.astype(kiln.float64).numpy(), requires_grad=True) for x in tensors]

    def random_like(values):
        drawn = [kiln.Tensor(normal(*y.shape, seed=1), dtype, device) for y in values]
        return drawn, [torch.tensor(c.astype(kiln.float64).numpy()) for c in drawn]

    expected = theirs(*(x * 1 for x in inputs))
    result, pull_back = kiln.vjp(ours, *(x.copy() for x in tensors))
    (cotangent,), given = random_like([expected])
    gradients = _torch_gradients([expected], inputs, given)
    for actual, wanted, x in zip(pull_back(cotangent), gradients, tensors, strict=True):
        assert (actual.dtype, actual.device) == (x.dtype, x.device)
        assert_matches(actual, wanted, tolerance)
    assert_matches(result, expected, tolerance)
    if order > 1:
        _, pull_back = kiln.vjp(lambda *x: kiln.vjp(ours, *x)[1](cotangent), *tensors)
        cotangents, given = random_like(gradients)
        second = _torch_gradients(gradients, inputs, given)
        for actual, wanted in zip(pull_back(tuple(cotangents)), second, strict=True):
            assert_matches(actual, wanted, tolerance)
