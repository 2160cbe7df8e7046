"""Weights, writes, shapes, memory and streams, and what is left to PyTorch."""

import copy
import gc
import importlib.metadata
import logging
import tomllib
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import kiln
from bench.environment import ROOT


def compiled(function, host="interp", fallback=False, **options):
    return torch.compile(
        function, backend="kiln", options={"host": host, "fallback": fallback}, **options
    )


def network(place):
    layers = nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(64, 64)
    return nn.Sequential(*layers).eval().to(place), torch.randn(2, 16, 4, 4, device=place)


def need_gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU: PyTorch has no CUDA device")


def test_the_build_has_the_entry_point_of_the_package():
    group = "torch_dynamo_backends"
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][
        group
    ]
    assert importlib.metadata.entry_points(group=group)["kiln"].value == declared["kiln"]


@torch.no_grad()
def test_weights_are_packed_once_and_follow_every_kind_of_change(place):
    model, x = network(place)
    fast = torch.compile(model, backend="kiln")

    def kernels():
        kiln.reset_counters()
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
        return kiln.counters().kernels

    first, steady = kernels(), kernels()
    assert steady < first
    other = network(place)[0]
    changes = [
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.data.mul_(-1),
        lambda: model[4].weight.data[3, 5].fill_(9),
        lambda: model[1].train()(torch.randn(4, 16, 2, 2, device=place)) is model.eval(),
        lambda: model.load_state_dict(other.state_dict()),
        lambda: setattr(model[0].weight, "data", torch.randn_like(model[0].weight)),
        lambda: setattr(model[4], "weight", nn.Parameter(torch.randn_like(model[4].weight))),
    ]
    for change in changes:
        change()
        kernels()
        assert kernels() == steady


@torch.no_grad()
def test_a_parameter_that_numpy_shares_is_read_at_each_call():
    model, x = network("cpu")
    shared, fast = model[0].weight.detach().numpy(), compiled(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        shared *= -1


@torch.no_grad()
def test_modules_that_share_a_graph_keep_their_own_weights_and_are_freed(place):
    (first, x), (second, _) = network(place), network(place)
    call = compiled(lambda model: model(x))
    for model in (first, second, first, second):
        assert_close(call(model), model(x), rtol=1e-4, atol=1e-4)
    storage = weakref.ref(first[0].weight.untyped_storage())
    del first
    gc.collect()
    assert storage() is None
    assert_close(call(second), second(x), rtol=1e-4, atol=1e-4)


def test_training_with_a_compiled_optimiser_follows_eager(place):
    eager = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 3)).to(place)
    model, x = copy.deepcopy(eager), torch.randn(5, 4, device=place)
    for each, wrap in ((eager, lambda f: f), (model, compiled)):
        optimiser = torch.optim.AdamW(each.parameters(), 0.1, foreach=True)
        forward, step = wrap(each), wrap(optimiser.step)
        for _ in range(3):
            forward(x).square().sum().backward()
            step()
            optimiser.zero_grad()
    assert_close(model.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-4)


def test_each_new_value_is_made_in_its_own_input(place):
    def step(p, m, v, g):
        m.lerp_(g, 0.1), v.mul_(0.9).addcmul_(g, g)
        p.addcdiv_(m, v.sqrt())

    found = [torch.rand(1 << 14, device=place) for _ in range(4)]
    wanted, fast = copy.deepcopy(found), compiled(step)
    kiln.reset_counters()
    fast(*found), step(*wanted)
    assert kiln.counters().bytes_copied == 0
    assert_close(found, wanted)


def test_new_sizes_reuse_the_graph_and_its_kernels(place):
    weight = torch.randn(8, 8, device=place, requires_grad=True)

    def function(x):
        y = (x @ weight).tanh()[:, 1:] / x.shape[1]
        return y.reshape(-1, 8), x.shape[1] * 2

    fast = compiled(function, dynamic=True)
    for i, length in enumerate((5, 7, 12)):
        x = torch.randn(3, length, 8, device=place)
        with torch.compiler.set_stance("fail_on_recompile" if i else "default"):
            found, wanted = fast(x), function(x)
        assert_close(found, wanted)
        assert_close(*(torch.autograd.grad(y.square().sum(), weight) for y, _ in (found, wanted)))


def test_writes_reach_the_callers_tensors(place):
    def function(cache, a, b, rows, position, only_written):
        cache.index_copy_(1, position, a[:, None])
        old = a.clone()
        a.copy_(b), b.copy_(old)
        rows[1:].mul_(2)
        only_written.fill_(3)
        return cache.sum(1), a

    def run(call):
        torch.manual_seed(0)
        cache, a, b, wide, last = (
            torch.randn(*s, device=place) for s in ((2, 5, 3), (2, 3), (2, 3), (4, 6), (2,))
        )
        for position in (1, 4):
            total, same = call(
                cache, a, b, wide[:, 1::2], torch.tensor([position], device=place), last
            )
        assert same is a
        return cache, a, b, wide, last, total

    assert_close(run(compiled(function)), run(function))


def test_results_have_eager_strides_and_aliases_and_nothing_is_copied(place):
    def function(x, y):
        z = x * 2 + y
        return z, z[:, 1], x.transpose(0, 2)

    x = torch.randn(2, 3, 4, 5, device=place).contiguous(memory_format=torch.channels_last)
    y = torch.randn(12, device=place)[1::2][:5]  # neither dense nor aligned
    fast = compiled(function)
    fast(x, y)
    kiln.reset_counters()
    found = fast(x, y)
    assert (
        kiln.counters().kernels,
        kiln.counters().bytes_copied,
        kiln.counters().bytes_allocated,
    ) == (1, 0, 0)
    assert_close(found, function(x, y), check_stride=True)
    assert found[1].data_ptr() == found[0][:, 1].data_ptr()
    assert found[2].data_ptr() == x.data_ptr()


def test_what_kiln_lacks_runs_in_pytorch_and_one_line_lists_it(place, caplog):
    def function(x):
        return torch.cummax(torch.lgamma(x.exp()) * 2, 0).values.sin() + torch.lgamma(x)

    x = torch.rand(6, device=place)
    with caplog.at_level(logging.WARNING, "kiln.torch"):
        assert_close(compiled(function, fallback=True)(x), function(x))
    if place == "cpu":  # the same list is given once
        lines = [r.getMessage() for r in caplog.records if r.name == "kiln.torch"]
        assert lines == [
            "kiln: these operators run in PyTorch: aten.cummax.default, aten.lgamma.default"
        ]
    with pytest.raises(Exception, match=r"Kiln lacks these operators: aten\.cummax"):
        compiled(function)(x)


def test_sizes_that_depend_on_values(place):
    def function(x):
        return x[x > 0].exp().cumsum(0) * (x > 0).sum().item()

    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        fast = compiled(function, fallback=True, fullgraph=True)
        for x in torch.randn(2, 9, device=place):
            assert_close(fast(x), function(x))


def test_dropout_follows_pytorchs_seed_and_its_gradient_has_the_same_mask(place):
    fast, x = (
        compiled(lambda x: F.dropout(x, 0.25)),
        torch.ones(4000, device=place, requires_grad=True),
    )
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first)
    assert not torch.equal(first, second)
    assert abs((first == 0).float().mean().item() - 0.25) < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize(
    ("queries", "kind"), [(3, "causal"), (7, "causal"), (5, "bool"), (5, "bias")]
)
def test_attention_and_its_gradients(place, queries, kind):
    shapes = (2, 4, queries, 8), (2, 2, 5, 8), (2, 2, 5, 8), (4, queries, 5)
    *operands, bias = inputs = [torch.randn(s, device=place, requires_grad=True) for s in shapes]

    def function(q, k, v):
        mask = {"causal": None, "bool": (bias > 0) | (bias == bias.amax(-1, True)), "bias": bias}[
            kind
        ]
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, enable_gqa=True
        )

    found, wanted = compiled(function)(*operands), function(*operands)
    assert_close(found, wanted, check_stride=True)
    gradients = (
        torch.autograd.grad(y.sin().sum(), inputs, materialize_grads=True) for y in (found, wanted)
    )
    assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_pytorchs_transformer_under_autocast_checkpointing_and_in_inference(place):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True).to(place)
    x = torch.randn(2, 5, 8, device=place, requires_grad=True)

    def function(x):
        with torch.autocast(place, torch.bfloat16):
            return torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    found, wanted = compiled(function)(x), function(x)
    assert_close(found, wanted, rtol=0.03, atol=0.03)
    assert_close(
        *(torch.autograd.grad(y[..., 0].sum(), x) for y in (found, wanted)), rtol=0.05, atol=0.05
    )
    with torch.inference_mode():
        padding = torch.arange(5, device=place) >= torch.tensor([[5], [3]], device=place)
        for mask in (None, padding):
            assert_close(
                compiled(layer.eval())(x, None, mask), layer(x, None, mask), rtol=1e-4, atol=1e-4
            )


@torch.no_grad()
def test_multi_head_attention_in_inference(place):
    layer, x = (
        nn.MultiheadAttention(8, 2, batch_first=True).eval().to(place),
        torch.randn(2, 5, 8, device=place),
    )
    projections = layer.in_proj_weight, layer.in_proj_bias, *layer.out_proj.parameters()
    hidden = torch.arange(5, device=place) >= torch.tensor([[5], [3]], device=place)

    def function(x):
        return torch._native_multi_head_attention(
            x, x, x, 8, 2, *projections, hidden, True, True, 1
        )

    assert_close(compiled(function)(x), layer(x, x, x, hidden), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_attention_inside_a_branch_is_left_to_pytorch():
    def function(x):
        branches = lambda x: F.scaled_dot_product_attention(x, x, x) + 1, torch.sin
        return torch.cond(x.sum() > 0, *branches, [x]).exp()

    for x in (torch.rand(1, 2, 3, 4), -torch.rand(1, 2, 3, 4)):
        assert_close(compiled(function, fallback=True)(x), function(x))


def test_every_distribution_draws_anew_with_the_right_moments(place):
    def function(x):
        return torch.stack(
            [
                torch.rand_like(x),
                torch.randn_like(x),
                torch.normal(x + 2, 3.0),
                x.clone().uniform_(-1, 3),
                x.clone().exponential_(2),
                torch.bernoulli(x + 0.3),
                torch.randint_like(x, 2, 6),
                torch.randperm(len(x), device=place) / len(x),
            ]
        )

    fast, x = compiled(function), torch.zeros(3000, device=place)
    first, second = fast(x), fast(x)
    assert (first != second).any(1).all()
    assert_close(torch.std_mean(first, 1), torch.std_mean(function(x), 1), rtol=0.1, atol=0.1)


def test_weight_norm_and_its_gradients(place):
    layer = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2), dim=2).to(place)
    x = torch.randn(2, 3, 5, device=place)
    losses = (call(x).sin().sum() for call in (compiled(layer), layer))
    assert_close(
        *(torch.autograd.grad(y, [*layer.parameters()]) for y in losses), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error(index):
    fast = compiled(lambda i: F.embedding(i, torch.ones(4, 2)))
    with pytest.raises(IndexError, match="out of bounds"):
        fast(torch.tensor([0, index]))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match=r"host and fallback, not \['fast'\]"):
        torch.compile(torch.sin, backend="kiln", options={"fast": True})(torch.ones(2))


@torch.no_grad()
def test_work_is_queued_on_pytorchs_stream_and_can_be_captured_in_its_graph():
    need_gpu()
    model = nn.Sequential(nn.Embedding(9, 64), nn.Linear(64, 64), nn.Softmax(-1)).cuda()
    fast, ids = compiled(model), torch.zeros(4, dtype=torch.int64, device="cuda")
    fast(ids.add_(0))  # CUDA loads a kernel at its first launch, and waits for the GPU to do so
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        found = fast(ids.add_(3))
        assert not stream.query()
        assert_close(found, model(ids))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = fast(ids)
    ids.fill_(7)
    graph.replay()
    assert_close(found, model(ids))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
@pytest.mark.parametrize("bounds", [(0, 1.5, 1), (1.0, 5.000001, 2.0), (-0.9, 2.1, 2.0)])
def test_integers_between_fractional_bounds_are_eagers(bounds, dtype):
    def count():
        return torch.arange(*bounds, dtype=dtype)

    found = torch.compile(count, backend="kiln", options={"host": "interp"})()
    assert found.tolist() == count().tolist()


def test_gradients_that_pytorch_broadcasts_or_leaves_empty():
    def loss(spectra, points):
        sound = torch.istft(spectra, 10, 2, window=torch.ones(10) + points[0, 0])
        return sound.square().sum() + torch.cdist(points, torch.zeros(0, 3, 5)).sum()

    spectra = torch.randn(3, 6, 6, dtype=torch.complex64, requires_grad=True)
    given = spectra, torch.rand(4, 5, requires_grad=True)
    compiled = torch.compile(loss, backend="kiln", options={"host": "interp"})
    found, wanted = (torch.autograd.grad(f(*given), given) for f in (compiled, loss))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
