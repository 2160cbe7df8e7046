"""Whole training steps with AdamW, and attention's backward pass."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kiln
from bench import fresh, method, pytorch
from bench.environment import BUILD, ROOT
from bench.modes import MODES
from bench.report import Mean, Table, race_columns
from bench.session import Case, Row, Session, WrongResult
from bench.training import attention, costs, fine_tuning, networks, peers
from bench.training.networks import Job

_ON_GPUS = Job("gpt2", 16, 1024), Job("resnet18", 256, 224)
_ON_CPUS = Job("gpt2", 2, 256), Job("resnet18", 16, 224)
_COSTS = {"first step s": ".1f", "GB": ".2f", "peer GB": ".2f"}
_CHECKED_STEPS, _STEPS_IN_A_RUN, _MANY_STEPS = 3, 10, 10_000


def _other_sizes(job: Job) -> Job:
    return job._replace(batch=job.batch * 3 // 2, size=job.size * 5 // 8)


def _forms(session: Session, job: Job) -> dict[str, tuple[bool, Any]]:
    """Whether each is compiled, and its layout."""
    if job.network == "gpt2":
        return {"compiled" if session.on_gpu else "eager": (session.on_gpu, None)}
    if session.on_gpu:
        return {"compiled NHWC": (True, torch.channels_last)}
    return {
        "eager NHWC": (False, torch.channels_last),
        "eager NCHW": (False, torch.contiguous_format),
    }


def _in_runs(session: Session, clock: method.Clock) -> method.Clock:
    """On a GPU the host prepares a step while the one before it runs, as in a training loop."""
    return lambda calls: clock(max(calls, _STEPS_IN_A_RUN if session.on_gpu else 1))


def _race(session: Session, job: Job) -> Row:
    """Both sides start from the same weights, and their first losses must agree."""
    pytorch.configure(session, MODES["f32"])
    torch.compiler.reset()
    model = networks.model_for(job, session.device)
    state = {name: pytorch.copy_from_kiln(x).cpu() for name, x in model.state_dict().items()}
    step = networks.step_for(job, model, session.device)
    losses = torch.tensor([step().item() for _ in range(_CHECKED_STEPS)])
    if not losses[-1] < losses[0]:
        raise WrongResult(f"the loss does not fall: {losses.tolist()}")
    row: Row = {}

    def enter(compiles: bool, layout: Any) -> method.Clock:
        pytorch.let_cudnn_search(True)
        placed = {name: x.to(pytorch.place(session)) for name, x in state.items()}
        peer: Callable[[], Any] = peers.step_for(job, placed, compiles, layout)
        del placed
        theirs = torch.tensor(
            [pytorch.run_once(session, peer).item() for _ in range(_CHECKED_STEPS)]
        )
        if not torch.allclose(losses, theirs, rtol=1e-3 if job.dtype == "float32" else 1e-2):
            raise WrongResult(f"the losses are {losses.tolist()} and {theirs.tolist()}")
        if session.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            pytorch.run_once(session, peer)
            row["peer GB"] = torch.cuda.max_memory_allocated() / 1e9
        return _in_runs(session, pytorch.clock(session, peer))

    entrants = {
        name: functools.partial(enter, *form) for name, form in _forms(session, job).items()
    }
    return (
        method.race(session, _in_runs(session, method.kiln_clock(session.device, step)), entrants)
        | row
    )


def _step(session: Session, job: Job) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        seconds, size = fresh.call(costs.of_first_steps, job, session.device, KILN_CACHE=cache)
    return _race(session, job) | {"first step s": seconds, "GB": size}


def _growth(session: Session) -> Row:
    return {"growth KB": fresh.call(costs.of_many_steps, _MANY_STEPS, session.device)}


def _fashion(session: Session, *line: str) -> Row:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "KILN_CACHE": cache,
            "KILN_DEVICE": session.device,
            "PYTHONPATH": str(Path(kiln.__file__).parents[1]),
        }
        start = time.perf_counter()
        text = subprocess.check_output(line, text=True, env=environment)
    row = {"right %": float(text.partition("%")[0]), "seconds": time.perf_counter() - start}
    if row["right %"] < 91:
        raise WrongResult(text)
    return row


def _following(session: Session) -> Row:
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    names = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(snapshot_download("openai-community/gpt2", allow_patterns=names))
    text = (ROOT / "docs" / "architecture.md").read_text()
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    ours, theirs = fine_tuning.losses(folder, np.resize(tokens, (20, 1, 33)), session.device)
    difference = float(np.abs(np.subtract(ours, theirs)).max())
    if not difference < 0.01:
        raise WrongResult(f"the losses are {ours} and {theirs}")
    return {"loss differs by": difference}


def tables(session: Session) -> Iterator[Table]:
    jobs = _ON_GPUS if session.on_gpu else _ON_CPUS
    target = 1.05 if session.on_gpu else 1.3
    for mode in session.modes("bf16" if session.on_gpu else "bf16 f32"):
        typed = [job._replace(dtype=mode.dtype) for job in (*jobs, *map(_other_sizes, jobs))]
        cases = [Case(job.name, _step, (job,)) for job in typed]
        yield Table(
            f"training steps in {mode.name}", cases, [Mean(target, target)], race_columns() | _COSTS
        )
    for mode in session.modes("bf16", "f16") if session.on_gpu else session.modes("f32"):
        means = [Mean(0.85 if session.on_gpu else None)]
        yield Table(
            f"attention's backward pass in {mode.name}",
            attention.cases(session, mode),
            means,
            parallel=True,
        )
    many = [Case(f"{_MANY_STEPS} steps", _growth)]
    yield Table("memory over a long run", many, (), {"growth KB": ".0f"}, "growth KB")
    examples = [
        Case(
            "Fashion-MNIST in Python",
            _fashion,
            (sys.executable, str(ROOT / "examples" / "fashion_mnist.py")),
        ),
        Case("Fashion-MNIST in C", _fashion, (str(BUILD / "examples" / "fashion_mnist"),)),
        Case("GPT-2 for 20 steps", _following),
    ]
    yield Table(
        "the examples that train",
        examples,
        (),
        {"right %": ".2f", "seconds": ".0f", "loss differs by": ".1e"},
        "seconds",
    )
