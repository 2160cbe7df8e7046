"""PyTorch's own samples of its operators, forward and backward, on the interpreter.

A sample is passed over if PyTorch cannot trace it, or if it needs an operator that Kiln lacks.
"""

import contextlib
import operator
import os
import random
import traceback
import warnings

import torch
from torch.utils import _pytree

import kiln
from kiln._torch import compile_graph, decompositions, table

CASES, IN_CI = list(range(24)), 2  # shares of the OpInfos
DTYPES = os.environ.get(
    "KILN_TEST_DTYPES", "float32 int64 bool bfloat16 float64 uint8 complex64"
).split()
# Their results are random, or are not defined.
UNREPEATABLE = """bernoulli cauchy dropout empty exponential geometric log_normal multinomial normal
    rand rrelu uniform resize fractional_max_pool multi_head_attention""".split()

# Ties, steps and PyTorch's fixed-point interpolation, for which no one answer is right. A batch
# norm hands its statistics to the backward pass in bfloat16, and eager's hardsigmoid has a float32
# 1/6.
AMBIGUOUS = {
    torch.float64: ("hardsigmoid",),
    torch.bfloat16: (
        "batch_norm",
        "sort",
        "topk",
        "fmod",
        "remainder",
        "floor_rounding",
        "trunc_rounding",
        "floor_divide",
    ),
    torch.int64: ("topk",),
    torch.uint8: ("topk", "bilinear", "bicubic", "lanczos"),
}


class NotTraced(Exception):
    pass


def through_kiln(function, tensors):
    """What Dynamo would hand over, had it not entered the function."""
    graph = torch.fx.Graph()
    inputs = [graph.placeholder(f"x{i}") for i in range(len(tensors))]
    call = graph.call_function(function, tuple(inputs))
    graph.output([graph.call_function(operator.getitem, (call, i)) for i in range(function.count)])
    options = {"host": "interp", "fallback": False}
    try:
        return compile_graph(torch.fx.GraphModule({}, graph), tensors, options=options)
    except Exception as problem:
        is_kilns = "partition.py" in traceback.format_exc()
        if is_kilns and not isinstance(problem, kiln.UnavailableError):
            raise
        raise NotTraced from problem


def tensors_of(nest):
    return [x for x in _pytree.tree_leaves(nest) if isinstance(x, torch.Tensor)]


def with_gradients(function, tensors, drawn_as=None):
    outputs = list(function(*tensors))
    floats = [y for y in outputs if y.requires_grad]
    inputs = [x for x in tensors if x.requires_grad]
    if not floats or not inputs:
        return outputs
    generator = torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(y.shape, dtype=drawn_as or y.dtype, generator=generator).to(y.dtype)
        for y in floats
    ]
    with contextlib.suppress(kiln.UnavailableError):
        outputs += torch.autograd.grad(floats, inputs, cotangents, materialize_grads=True)
    return outputs


def check(info, sample):
    if sample.kwargs.get("dropout_p"):
        raise NotTraced
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = list({id(x): x for x in tensors_of(leaves)}.values())

    def function(*given):
        by_id = dict(zip(map(id, tensors), given, strict=True))
        first, rest, options = _pytree.tree_unflatten(
            [by_id.get(id(x), x) for x in leaves], structure
        )
        return tensors_of(info.op(first, *rest, **options))

    def copies():
        return [
            x.detach().clone().requires_grad_(x.requires_grad)
            if x.is_contiguous() and not x.storage_offset() and "as_strided" not in info.name
            else x
            for x in tensors
        ]

    try:
        function.count = len(function(*copies()))
        wanted = with_gradients(function, copies())
    except Exception as problem:
        raise NotTraced from problem
    found = with_gradients(through_kiln(function, copies()), copies())
    try:
        compare(found, wanted, tensors)
    except AssertionError:
        # Eager rounds after each step, even a sampler's coordinates, and Kiln only at the end.
        narrow = next((x.dtype for x in tensors if x.is_floating_point()), None)
        if narrow not in (torch.bfloat16, torch.float32):
            raise
        wide = [x.double() if x.dtype == narrow else x for x in copies()]
        exact = with_gradients(function, wide, narrow)
        compare(found, [y.to(z.dtype) for y, z in zip(exact, wanted, strict=True)], tensors)


def compare(found, wanted, tensors):
    for a, b in zip(found, wanted, strict=False):
        rough = max(
            (
                torch.finfo(x.dtype).eps
                for x in (*tensors, b)
                if x.is_floating_point() or x.is_complex()
            ),
            default=0,
        )
        rtol = (
            0
            if not (b.is_floating_point() or b.is_complex())
            else min(max(1000 * rough, 1e-9), 0.04)
        )
        size = b[b.isfinite()].abs().max().item() if rtol and b.isfinite().any() else 0
        torch.testing.assert_close(a, b, rtol=rtol, atol=rtol * max(size, 0.1) / 4, equal_nan=True)


def samples_of(info, dtypes, count, chooser):
    for dtype in dtypes:
        if any(word in info.full_name for word in AMBIGUOUS.get(dtype, ())):
            continue
        differentiates = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiates))
        for i in chooser.sample(range(len(samples)), min(count, len(samples))):
            yield f"{info.full_name} {dtype} sample {i}", samples[i]


def test_samples_agree_with_eager_pytorch(case, runs_all):
    from torch.testing._internal.common_methods_invocations import op_db

    chooser, failures, checked = random.Random(case), [], 0
    count = int(os.environ.get("KILN_TEST_SAMPLES", 1000 if runs_all else 1))
    for info in op_db[case :: len(CASES)]:
        if any(word in info.name for word in UNREPEATABLE):
            continue
        dtypes = [t for t in map(torch.__dict__.get, DTYPES) if t in info.supported_dtypes("cpu")]
        if not runs_all:
            dtypes = dtypes[:1] + chooser.sample(dtypes[1:], len(dtypes) > 1)
        for name, sample in samples_of(info, dtypes, count, chooser):
            try:
                with warnings.catch_warnings(action="ignore"):
                    check(info, sample)
                checked += 1
            except NotTraced:
                pass
            except Exception as problem:
                failures.append(f"{name}: {problem!r:.300} {getattr(problem, '__notes__', '')}")
    assert not failures, "\n".join(failures)
    assert checked >= 10


def test_core_aten_is_covered():
    names = (
        n.removeprefix("aten::").partition(".")
        for n in torch._C._dispatch_get_all_op_names()
        if n.startswith("aten::")
    )
    ops = [
        getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names
    ]
    missing = {
        op.overloadpacket.__name__
        for op in ops
        if torch.Tag.core in op.tags
        and not (table.row_of(op) or op in decompositions.table())
        and not (op._schema.is_mutable or op._can_decompose())
    }
    assert missing <= {
        "nonzero",
        "_local_scalar_dense",
        "sym_is_contiguous",
        "sym_storage_offset",
        "sym_stride",
    }
