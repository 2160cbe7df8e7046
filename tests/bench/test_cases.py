"""Kiln and every form of its peers compute what each case says, and a wrong result is noticed."""

import numpy as np
import pytest
import torch

from bench import generator, graph_suite, vision
from bench.environment import ROOT
from bench.layers import attention, convolutions, products, streams
from bench.layers.attention import Attention
from bench.layers.convolutions import Layer
from bench.modes import MODES
from bench.session import WrongResult
from bench.training import attention as backward_attention
from workloads import oracle

F32 = MODES["f32"]
QUICK_WORKLOADS = [problem for problem in vision.problems() if "cifar" not in problem.name]


def test_a_seed_fixes_the_graphs():
    first, again, other = ([p.graph for p in generator.problems(seed, 6)] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("generate", [attention.generate, convolutions.generate])
def test_a_seed_fixes_the_layers_and_each_has_its_own_name(generate, on_gpu):
    many = generate("1", 60, on_gpu)
    assert many[:12] == generate("1", 12, on_gpu) != generate("2", 12, on_gpu)
    assert len({case.name for case in many}) == 60


def test_operations_are_counted_as_the_workloads_page_does():
    flops = {problem.name: problem.work()[0] for problem in vision.problems()}
    assert flops.keys() == {path.stem for path in (ROOT / "workloads").glob("*.json")}
    assert (flops["full_reduce_op"], round(flops["first_op_conv"], -4)) == (1544, 58.46e6)


@pytest.mark.parametrize(
    "problem", QUICK_WORKLOADS + generator.problems(2, 36, small=True), ids=lambda p: p.name
)
def test_graphs(session, problem):
    stored = oracle.make_inputs(problem.graph, 0)
    contest = graph_suite.contest(session, problem, stored, F32, compiler=None)
    assert contest.prepare(session)()["all peers (us)"].keys() == contest.forms.keys()
    with pytest.raises(WrongResult):
        contest.check(torch.full([np.prod(problem.graph["nodes"][-1]["shape"])], 0.5), False)


def in_both_layouts(*layers):
    return [layer._replace(layout=layout) for layer in layers for layout in ("NCHW", "NHWC")]


LAYERS = [
    *(products.cases(["40x24x33 nt"], MODES[name])[0] for name in ("f64", "f32", "bf16", "int8")),
    *attention.cases(
        [
            Attention(2, 4, 2, 70, 70, 16, "causal"),
            Attention(2, 2, 2, 9, 21, 8, "padded"),
            Attention(2, 2, 2, 9, 21, 8, "biased"),
            Attention(2, 4, 2, 1, 33, 8),
        ],
        F32,
    ),
    *convolutions.cases(
        in_both_layouts(
            Layer(3, 4, 6, 9, 3, stride=2, groups=2),
            Layer(3, 4, 6, 8, 4, stride=2, work="transposed"),
            Layer(3, 4, 4, 8, 3, stride=2, groups=4, work="input gradient"),
            Layer(3, 4, 6, 8, 3, stride=2, groups=2, work="weight gradient"),
        ),
        F32,
    ),
    streams.case("cumsum", (5, 40, 3), 1),
    streams.case("log_softmax", (4, 301), 1, "f16"),
    streams.case("transpose", (20, 30)),
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case.name)
def test_layers(session, case, monkeypatch):
    row = case.function(session, *case.arguments)()
    assert row["ratio"] > 0 and "notes" not in row

    def with_its_last_element_wrong(x):
        values = torch.from_dlpack(x, copy=True)
        values.view(-1)[-1] += 3 * values.abs().max()
        return values

    monkeypatch.setattr("bench.pytorch.from_kiln", with_its_last_element_wrong)
    with pytest.raises(WrongResult):
        case.function(session, *case.arguments)


def test_attentions_backward_pass(session):
    finish = backward_attention.prepare(session, Attention(1, 4, 2, 40, 40, 8, "causal"), F32)
    assert finish()["all peers (us)"].keys() == {"PyTorch"}
