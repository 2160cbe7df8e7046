"""What a training step keeps, in which type, and in which order it runs."""

import numpy as np
import pytest
import torch

import kiln
from against_torch import assert_matches, normal
from examples.finetune_gpt2 import GPT2
from kiln import nn


def test_each_weight_gets_its_gradient_before_the_pass_goes_on():
    """So no layer's activations outlive its turn. A product's flops tell its layer."""
    layers = [nn.Linear(width, width + 1, False, "interp") for width in range(2, 6)]
    net = nn.Sequential(*(step for layer in layers for step in (layer, kiln.tanh)))
    x = kiln.Tensor(normal(16384, 2), "float32", "interp")
    gradient = kiln.jit(lambda x: kiln.grad(lambda net: net(x).max())(net))
    products = [
        r for r in kiln.profile(lambda: gradient(x)) if r.name.startswith(("conv", "matmul"))
    ]
    sizes = [record.flops // len(x) for record in products]
    assert len(sizes) == 11
    assert max(sizes[-3:]) < min(sizes[4:6])


def test_cross_entropy_makes_the_loss_and_the_gradient_in_one_kernel():
    logits, labels = normal(32, 32768), np.arange(32) * 1000
    labels[3] = -100
    function = kiln.jit(kiln.value_and_grad(kiln.cross_entropy))
    tensors = kiln.Tensor(logits, "float32", "cpu"), kiln.Tensor(labels, device="cpu")
    results = []
    records = kiln.profile(lambda: results.extend(function(*tensors)))
    (large,) = (record for record in records if record.bytes > logits.size)
    assert large.bytes < 2.1 * tensors[0].nbytes
    x = torch.tensor(logits, requires_grad=True)
    (loss := torch.nn.functional.cross_entropy(x, torch.tensor(labels))).backward()
    assert_matches(results[0], loss, 1e-5)
    assert_matches(results[1], x.grad, 1e-5)


@pytest.mark.parametrize(
    "name,rows,classes,dtype", [("cpu", 512, 32771, "float32"), ("cuda", 64, 16411, "bfloat16")]
)
def test_logits_that_are_overwritten_by_their_gradient_or_have_padded_rows(
    present, name, rows, classes, dtype
):
    arrays, labels = (normal(rows, 16), normal(classes, 16) / 4), np.arange(rows) * 59

    def loss_of(x, w):
        with kiln.autocast(dtype):
            return kiln.cross_entropy(x @ w.T, labels)

    found = kiln.jit(kiln.grad(loss_of, (0, 1)))(
        *(kiln.Tensor(a, "float32", present(name)) for a in arrays)
    )
    x, w = (torch.tensor(a, requires_grad=True) for a in arrays)
    torch.nn.functional.cross_entropy(x @ w.T, torch.tensor(labels)).backward()
    for actual, own in zip(found, (x, w), strict=True):
        assert_matches(actual, own.grad, 1e-4 if dtype == "float32" else 2e-2)


def test_batch_norm_does_not_cancel_around_a_large_mean():
    x = (normal(8, 3, 5, 5) + np.reshape([1e4, 0, -300], (3, 1, 1))).astype(np.float32)
    x[:, 1] = 7
    layer = nn.BatchNorm2d(3, device="interp")
    expected = torch.nn.functional.batch_norm(torch.tensor(x).double(), None, None, training=True)
    assert_matches(layer(kiln.Tensor(x, device="interp")), expected, 1e-3)


@pytest.mark.parametrize("name", ["interp", "cuda"])
def test_gradients_in_bfloat16_are_near_those_in_float32(present, name):
    config = {"vocab_size": 19, "n_positions": 64, "n_embd": 32, "n_head": 2, "n_layer": 1}
    model, tokens = GPT2(config).to(present(name)), np.arange(128).reshape(2, 64) % 19
    model.wte.weight *= 0.2

    def gradients(model, dtype):
        def loss_of(model, tokens):
            with kiln.autocast(dtype):
                return kiln.cross_entropy(model(tokens), 18 - tokens)

        on_device = kiln.Tensor(tokens, device=model.wte.weight.device)
        return [g.numpy() for g in kiln.jit(kiln.grad(loss_of))(model, on_device).parameters()]

    mixed = gradients(model, "bfloat16")
    for found, exact in zip(mixed, gradients(model.to("interp"), "float32"), strict=True):
        assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)


def test_a_softmax_of_large_logits_in_bfloat16_has_one_maximum():
    """Its rounding would scale the probabilities, whose gradients would no longer sum to zero."""
    layer = nn.Linear(8, 5, device="interp")
    layer.bias += 100.3

    def loss_of(layer, x):
        with kiln.autocast("bfloat16"):
            return kiln.cross_entropy(layer(x), np.arange(16) % 5)

    g = kiln.jit(kiln.grad(loss_of))(layer, kiln.Tensor(normal(16, 8), "float32", "interp"))
    assert abs(g.bias.sum().item()) < 0.01


def test_a_write_to_what_rests_on_weights_waits_for_its_other_readers():
    weight = kiln.Tensor(np.arange(6.0), device="interp")

    @kiln.jit
    def function(x):
        doubled = weight * 2 * weight.max()
        part = doubled[1:3]
        doubled[1:3] = 0
        return part, doubled * x

    part, rest = function(kiln.Tensor(np.ones(6), device="interp"))
    assert (part.tolist(), rest.tolist()) == ([10, 20], [0, 0, 0, 30, 40, 50])


@pytest.mark.parametrize("activation", [kiln.silu, kiln.gelu, lambda x: kiln.gelu(x, "tanh")])
def test_an_activation_is_made_again_beside_its_slope(activation):
    """The kernel with the slope reads one matrix and writes two."""
    net = nn.Sequential(
        nn.Linear(2, 64, False, "interp"), activation, nn.Linear(64, 2, False, "interp")
    )
    x = kiln.Tensor(normal(64, 2), "float32", "interp")
    gradient = kiln.jit(kiln.grad(lambda net, x: (net(x) ** 2).sum()))
    matrices = [record.bytes // (4 * 64 * 64) for record in kiln.profile(lambda: gradient(net, x))]
    assert sorted(filter(None, matrices)) == [1, 1, 1, 2, 3]


def test_two_results_of_a_product_on_tensor_cores(present):
    """Each of the kernels around the activation stores two matrices."""
    arrays = normal(512, 64), normal(256, 64, seed=1) / 8, normal(64, 256) / 8

    def loss_of(x, up, down, gelu=kiln.gelu):
        return ((gelu(x @ up.T, approximate="tanh") @ down.T) ** 2).sum()

    @kiln.jit
    def gradients(*tensors):
        with kiln.autocast("bfloat16"):
            return kiln.grad(loss_of, (0, 1, 2))(*tensors)

    inputs = [torch.tensor(a, requires_grad=True) for a in arrays]
    loss_of(*inputs, torch.nn.functional.gelu).backward()
    found = gradients(*(kiln.Tensor(a, "float32", present("cuda")) for a in arrays))
    for actual, x in zip(found, inputs, strict=True):
        assert_matches(actual, x.grad, 2e-2)


def test_the_phases_of_a_strided_gradient_store_their_own_pixels():
    """With the channels last, each applies the mask of the relu, and nothing interleaves them."""
    arrays = normal(32, 32, 3, 3), normal(32, 32, 3, 3), normal(4, 32, 16, 16)

    def loss(library, first, second, x):
        y = library.conv2d(x, first, padding=1)
        y = (y - y.mean((2, 3), keepdims=True) + x).relu()
        return library.conv2d(y, second, stride=2, padding=1).square().mean()

    tensors = [kiln.Tensor(a, "float32", "cpu") for a in arrays]
    gradient = kiln.jit(kiln.grad(lambda *tensors: loss(kiln, *tensors)))
    names = [record.name for record in kiln.profile(lambda: gradient(*tensors))]
    assert sum("where" in name for name in names) == 4
    first, *others = (torch.from_numpy(a).double() for a in arrays)
    loss(torch, first.requires_grad_(), *others).backward()
    np.testing.assert_allclose(gradient(*tensors).numpy(), first.grad, rtol=1e-3, atol=1e-2)
