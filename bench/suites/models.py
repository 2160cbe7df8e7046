"""Whole models: against ONNX Runtime on the CPU, and torch.compile with graph replay on a GPU."""

import copy
import functools
import tempfile
from collections.abc import Iterator
from typing import Any

import torch

import kiln
from bench import first_result, fresh, method, models, onnx_runtime, pytorch
from bench.modes import Mode
from bench.report import Mean, Table
from bench.session import Case, Finish, Row, Session

_COSTS = {"cold s": ".2f", "warm s": ".2f", "peak MB": ".0f", "peer MB": ".0f"}
_LARGE = "resnet50", "vit", "convnext", "mobilenetv3", "bert"
_LAYERS_OF_ROUNDING = 10  # a model's error, over that of one product


def _forms(session: Session, module: Any, inputs: dict[str, Any], mode: Mode) -> pytorch.Forms:
    """Eager in each layout. Compiling is slow, and tensor cores always want the channels last."""
    torch.compiler.reset()
    dtype = getattr(torch, mode.dtype)
    forms: pytorch.Forms = {}
    tensors = [torch.from_numpy(x).to(pytorch.place(session)) for x in inputs.values()]
    layouts = {"": torch.contiguous_format}
    if "pixel_values" in inputs:
        layouts = {" NHWC": torch.channels_last, " NCHW": torch.contiguous_format}
    for name, layout in layouts.items():
        laid_out = copy.deepcopy(module).to(pytorch.place(session), dtype, memory_format=layout)
        given = [x.to(dtype, memory_format=layout) if x.ndim == 4 else x for x in tensors]
        if name != " NCHW" or mode.name == "f32":
            forms[f"compiled{name}"] = functools.partial(pytorch.compiled(laid_out), *given)
        forms[f"eager{name}"] = functools.partial(laid_out, *given)
    return forms


def _check(session: Session, module: Any, inputs: dict[str, Any], mode: Mode) -> pytorch.Check:
    """The first and the last of the batch, against the module in float32 on the CPU."""
    ends = [0, -1]
    wanted = module(*(torch.from_numpy(x[ends]) for x in inputs.values()))
    tolerance = mode.tolerance * _LAYERS_OF_ROUNDING
    return pytorch.close_to(wanted.to(pytorch.place(session)), tolerance, lambda y: y[ends])


def _prepare(session: Session, name: str, batch: int, mode: Mode) -> Finish:
    pytorch.configure(session, mode)
    module, inputs = models.with_random_weights(name), models.inputs_for(name, batch)
    check, path = _check(session, module, inputs, mode), models.random_path_of(name, module)
    model = kiln.load_onnx(path, session.device, dtype=mode.dtype)
    tensors = {key: kiln.Tensor(x, device=session.device) for key, x in inputs.items()}
    check(pytorch.from_kiln(model(tensors)["output"]), False)
    forms: pytorch.Forms = {}
    if session.on_gpu and not session.options.alone:
        forms = _forms(session, module, inputs, mode)
    elif not session.options.alone:
        runtime = onnx_runtime.load(path, session.options.threads)
        forms = {"ONNX Runtime": lambda: runtime.run(None, inputs)[0]}
    ours = method.kiln_clock(session.device, lambda: model(tensors))
    return functools.partial(method.race, session, ours, pytorch.entrants(session, forms, check))


def _costs(session: Session, name: str) -> Row:
    path, threads = str(models.random_path_of(name)), session.options.threads
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            fresh.call(first_result.of_model, name, path, KILN_CACHE=cache) for _ in range(2)
        )
    row = {"cold s": cold[0], "warm s": warm[0], "peak MB": warm[1]}
    if not session.options.alone:
        row["peer MB"] = fresh.call(first_result.of_onnx_runtime, name, path, threads)[1]
    return row


def tables(session: Session) -> Iterator[Table]:
    large = Mean(1.25, 1.0, label=", ".join(_LARGE), counts=lambda case: case.split()[0] in _LARGE)
    for mode in session.modes("f16 f32", "bf16") if session.on_gpu else session.modes("f32"):
        cases = [
            Case(f"{name} batch {batch}", _prepare, (name, batch, mode))
            for name in models.NAMES
            for batch in (1, 64 if session.on_gpu else 16)
        ]
        means = [Mean(), large] if session.on_gpu and mode.name != "f32" else [Mean(0.9)]
        yield Table(f"models in {mode.name}", cases, means, parallel=True)
    if not session.on_gpu:
        cases = [Case(name, _costs, (name,)) for name in models.NAMES]
        yield Table("loading a model, up to its first result", cases, (), _COSTS, "warm s")
