"""kiln.nn and kiln.optim, against PyTorch's."""

import gc

import numpy as np
import pytest
import torch

import kiln
from against_torch import assert_matches, normal
from kiln import nn

LABELS = np.array([0, 2, 1, 2, 0])


def convolutional(nn, relu, flatten, **options):
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False, **options),
        nn.BatchNorm2d(4, **options),
        relu,
        flatten,
        nn.LayerNorm(36, **options),
        nn.Linear(36, 6, **options),
        nn.RMSNorm(6, 1e-6, **options),
        nn.Linear(6, 3, **options),
    )


def small_network(device="interp"):
    flatten = lambda x: x.reshape(len(x), -1)  # noqa: E731
    return convolutional(nn, kiln.relu, flatten, device=device, dtype=kiln.float64)


def batch(step):
    return kiln.Tensor(normal(5, 2, 3, 3, seed=step), device="interp")


def loss_of(net, x):
    return kiln.cross_entropy(net(x), LABELS)


def stepper(net, optimizer, max_norm=None):
    def step(x):
        loss, gradients = kiln.value_and_grad(loss_of)(net, x)
        if max_norm:
            gradients, _ = kiln.optim.clip_grad_norm(gradients, max_norm)
        optimizer.step(gradients)
        return loss

    return step


@pytest.mark.parametrize("wrap", [lambda f: f, kiln.jit])
@pytest.mark.parametrize(
    "name,options,max_norm",
    [
        ("SGD", {}, 0.1),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, None),
        ("SGD", {"momentum": 0.9, "nesterov": True}, 100),
        ("AdamW", {"betas": (0.8, 0.9), "weight_decay": 0.5}, None),
    ],
)
def test_steps_follow_pytorch_while_the_rate_changes(name, options, max_norm, wrap):
    theirs = convolutional(torch.nn, torch.nn.ReLU(), torch.nn.Flatten(), dtype=torch.float64)
    ours = small_network()
    ours.load_state_dict(theirs.state_dict())
    optimizer = getattr(kiln.optim, name)(ours, lr=0.1, **options)
    peer = getattr(torch.optim, name)(theirs.parameters(), lr=0.1, **options)
    step = wrap(stepper(ours, optimizer, max_norm))
    for number in range(4):
        optimizer.lr = peer.param_groups[0]["lr"] = 0.1 / (number + 1)
        x = batch(number)
        loss = torch.nn.functional.cross_entropy(
            theirs(torch.tensor(x.numpy())), torch.tensor(LABELS)
        )
        loss.backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm)
        peer.step()
        peer.zero_grad()
        assert_matches(step(x), loss, 1e-8)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    for key, value in theirs.state_dict().items():
        assert_matches(ours.state_dict()[key], value, 1e-7)
    assert_matches(ours.eval()(x), theirs.eval()(torch.tensor(x.numpy())), 1e-7)


def test_one_capture_serves_every_rate_and_another_serves_evaluation():
    net, calls = nn.Sequential(small_network(), nn.Dropout(0.5)), []
    optimizer = kiln.optim.AdamW(net)

    @kiln.jit
    def step(net, optimizer, x):
        calls.append(1)
        return stepper(net, optimizer)(x)

    for number in range(3):
        optimizer.lr *= 0.5
        step(net, optimizer, batch(number))
    assert (len(calls), optimizer.steps, optimizer.lr) == (1, 3, 1e-3 / 8)
    run = kiln.jit(net)
    assert not kiln.array_equal(run(batch(0)), run(batch(0)))
    net.eval()
    assert kiln.array_equal(run(batch(0)), run(batch(0)))


def test_the_gradient_and_the_update_may_be_captured_apart():
    net, calls = small_network(), []
    twin = small_network()
    twin.load_state_dict(net.state_dict())
    optimizer, whole = kiln.optim.AdamW(net), stepper(twin, kiln.optim.AdamW(twin.parameters()))
    gradient = kiln.jit(kiln.grad(loss_of))
    update = kiln.jit(lambda g: (calls.append(1), optimizer.step(g)))
    for number in range(3):
        halves = [kiln.tree_map(lambda g: g / 2, gradient(net, batch(number))) for _ in range(2)]
        update(kiln.tree_map(kiln.add, *halves))
        whole(batch(number))
    assert len(calls) == 1
    assert all(map(kiln.allclose, net.parameters(), twin.parameters()))


class Tied(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(4, 3, "interp", kiln.float64)
        self.heads = {"out": nn.Linear(3, 4, False)}
        self.heads["out"].weight = self.table.weight
        self.fixed = nn.Linear(3, 3, device="interp").freeze()
        self.register_buffer("scale", kiln.full((), 2.0, device="interp"))
        self.look_up = lambda ids: self.table(ids)
        self.table.parent = self

    def forward(self, ids):
        return self.heads["out"](self.look_up(ids) * self.scale).sum() + self.fixed.bias.sum()


def test_tied_frozen_and_exempt_parameters():
    net = Tied()
    assert [name for name, _ in net.named_parameters()] == ["table.weight"]
    w = torch.tensor(net.table.weight.numpy(), requires_grad=True)
    (2 * w[[1, 1, 3]] @ w.T).sum().backward()
    g = kiln.grad(lambda net: net([1, 1, 3]))(net)
    assert_matches(g.table.weight, w.grad)
    assert g.heads["out"].weight is g.table.weight
    assert_matches(kiln.optim.clip_grad_norm(g, 1)[1], w.grad.norm())
    kiln.optim.SGD(net, 0.5, weight_decay=1, no_decay=lambda name, _: "table" in name).step(g)
    assert_matches(net.heads["out"].weight, w - 0.5 * w.grad)
    assert net.to("interp:1").heads["out"].weight is net.table.weight
    assert net.scale.device == "interp:1"


def test_a_saved_model_and_optimiser_resume_to_the_same_bits(tmp_path):
    def start():
        net = nn.Sequential(nn.Dropout(0.3), small_network())
        optimizer = kiln.optim.AdamW(net, lr=0.01)
        return net, optimizer, kiln.jit(stepper(net, optimizer))

    path = tmp_path / "run.safetensors"
    net, optimizer, step = start()
    step(batch(0))
    optimizer.lr = 0.02
    optimizer.save(path)
    losses = [step(batch(n)).item() for n in (1, 2)]
    kiln.seed(99)
    other, resumed, step = start()
    step(batch(5))
    resumed.load(path)
    assert [step(batch(n)).item() for n in (1, 2)] == losses
    assert all(map(kiln.array_equal, net.state_dict().values(), other.state_dict().values()))
    assert kiln.array_equal(
        other.load(path)[1][0].weight, kiln.load(path, device="interp")["1.0.weight"]
    )


class Decoder(nn.Module):
    def __init__(self, **options):
        self.table, self.norm = nn.Embedding(7, 6, **options), nn.LayerNorm(6, **options)
        self.qkv, self.out = nn.Linear(6, 18, **options), nn.Linear(6, 6, **options)
        self.gain = kiln.ones(6, **options)

    def forward(self, ids):
        x = self.table(ids)
        heads = self.qkv(self.norm(x)).reshape(*ids.shape, 3, 2, 3).permute(2, 0, 3, 1, 4)
        attended = kiln.attention(*heads, causal=True).permute(0, 2, 1, 3).reshape(x.shape)
        x = x + kiln.dropout(self.out(attended), 0.2) * kiln.exp(self.gain)
        return kiln.cross_entropy(x @ self.table.weight.T, ids) + (self.out.weight**2).sum()


@pytest.mark.parametrize("wrap", [lambda f: f, kiln.jit])
@pytest.mark.parametrize("is_replicated", [False, True])
def test_a_sharded_batch_trains_as_a_whole_one_with_one_collective_for_the_gradients(
    wrap, is_replicated
):
    mesh, nets = ["interp:1", "interp:2", "interp:3"], []
    ids = kiln.randint(0, 7, (5, 4), device="interp")
    for batch in ids, ids.shard(mesh, 0):
        kiln.seed(1)
        nets.append(Decoder(device="interp", dtype=kiln.float64))
        net = nets[-1].to(batch.device) if is_replicated else nets[-1]
        optimizer = kiln.optim.SGD(net, 0.1, momentum=0.5)
        step = wrap(lambda ids, n=net, o=optimizer: o.step(kiln.grad(Decoder.forward)(n, ids)))
        for _ in range(2):
            step(batch)
    for whole, sharded in zip(*(net.parameters() for net in nets), strict=True):
        np.testing.assert_allclose(sharded.numpy(), whole.numpy(), 1e-10)
    _, pull_back = kiln.vjp(lambda net: net(batch), net)
    kiln.reset_counters()
    pull_back(1)
    assert kiln.counters().collectives == 1


def test_batch_norm_over_a_sharded_batch_uses_the_whole_batch():
    nets = small_network(), small_network()
    nets[1].load_state_dict(nets[0].state_dict())
    for net, x in zip(nets, (batch(0), batch(0).shard(["interp:1", "interp:2"], 0)), strict=True):
        kiln.jit(stepper(net, kiln.optim.SGD(net, 0.1), max_norm=0.5))(x)
    for whole, sharded in zip(*(net.state_dict().values() for net in nets), strict=True):
        np.testing.assert_allclose(sharded.numpy(), whole.numpy(), 1e-10)


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask():
    x = kiln.ones(4000, device="interp")
    y, pull_back = kiln.vjp(lambda x: kiln.dropout(x, 0.25), x)
    assert set(y.tolist()) == {0, 4 / 3}
    assert abs(y.mean() - 1) < 0.05
    assert kiln.array_equal(pull_back(x)[0], y)
    assert kiln.array_equal(kiln.dropout(x, 0), x)
    assert not kiln.dropout(x, 1).any()


def test_bad_input_is_refused_and_changes_nothing():
    net = small_network()
    optimizer, before = kiln.optim.AdamW(net), net.state_dict()
    g = kiln.tree_map(kiln.ones_like, net)
    g[7].bias = kiln.ones(4, device="interp")
    with pytest.raises(kiln.ShapeError, match=r"has shape \[3\], but its gradient has \[4\]"):
        optimizer.step(g)
    del g[7].bias
    with pytest.raises(kiln.ShapeError, match=r"AdamW: there is no gradient for '7.bias'"):
        optimizer.step(g)
    with pytest.raises(kiln.ShapeError, match=r"'7.bias' must have shape \[3\], not \[1\]"):
        net.load_state_dict({name: t + 1 for name, t in before.items()} | {"7.bias": [0.0]})
    with pytest.raises(kiln.ArgumentError, match="lr must be at least 0"):
        optimizer.lr = -1

    @kiln.jit
    def step(x, labels):
        optimizer.step(kiln.grad(lambda net: kiln.cross_entropy(net(x), labels))(net))

    for label in 3, -1:
        with pytest.raises(kiln.IndexingError, match="a label is neither one of the 3 classes"):
            step(batch(0), np.array([0, 1, label, 0, 0]))
    assert optimizer.steps == 0
    assert all(map(kiln.array_equal, net.state_dict().values(), before.values()))


def test_a_step_frees_its_gradients_without_a_garbage_collection():
    weights = [kiln.ones(4)]
    optimizer = kiln.optim.AdamW(weights, 0.1)

    def step():
        gradients = kiln.grad(lambda w: w[0].sum())(weights)
        optimizer.step(kiln.optim.clip_grad_norm(gradients, 1.0)[0])

    step()
    gc.collect()
    step()
    assert gc.collect() == 0
