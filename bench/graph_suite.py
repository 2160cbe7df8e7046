"""Graph files, checked by the oracle and raced against PyTorch."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kiln
from bench import pytorch, pytorch_forms
from bench.contest import Contest
from bench.modes import Mode
from bench.problem import Arrays, Problem
from bench.report import race_columns
from bench.session import Finish, Session, WrongResult
from workloads import oracle

_CHECKED_TERMS, _LEAST_CHECKED, _MOST_CHECKED = 200_000, 2, 2000
_PEER_SLACK = 16  # Winograd's method rounds more than a direct convolution does
COLUMNS = {**race_columns(), "kernels": "d", "extra MB": ".1f", "about": "s"}


class Judge:
    """Holds each result to the oracle: at a sample, and where it is furthest from the first."""

    def __init__(self, problem: Problem, stored: Arrays, mode: Mode) -> None:
        self._evaluator = oracle.Evaluator(problem.graph, stored, mode.rounding)
        self._output, self._order = problem.graph["output"], problem.output_order
        size = math.prod(self._evaluator.nodes[self._output]["shape"])
        affordable = _CHECKED_TERMS * size // max(1, problem.work()[0])
        count = min(max(affordable, _LEAST_CHECKED), _MOST_CHECKED)
        self._positions = np.append(np.random.default_rng(0).integers(size, size=count), size - 1)
        self._wanted, self._bound = self._evaluator.flat(self._output, self._positions)
        self._first: tuple[Any, float] | None = None

    def check(self, output: Any, is_peer: bool) -> None:
        """A peer's output has the operation's axes, and Kiln's has the graph's."""
        output = output.permute(self._order) if is_peer and self._order else output
        flat = output.reshape(-1).float()
        slack = _PEER_SLACK if is_peer else 1
        sample = flat[self._positions].cpu().numpy()
        if wrong := np.count_nonzero(~(abs(sample - self._wanted) <= slack * self._bound)):
            raise WrongResult(f"{wrong} of {sample.size} outputs fail the oracle")
        if self._first is None:
            self._first = flat, slack
            return
        furthest = int((flat - self._first[0]).abs_().argmax())
        wanted, bound = (x.item() for x in self._evaluator.flat(self._output, np.array([furthest])))
        for values, allowed in (self._first, (flat, slack)):
            if not abs((found := float(values[furthest])) - wanted) <= allowed * bound:
                raise WrongResult(f"output {furthest} is {found:.7g}, not {wanted:.7g}")


def modes(session: Session) -> list[Mode]:
    return session.modes(
        "f32 tf32 f16" if session.on_gpu else "f32", "tf32", "split", "f16", "bf16"
    )


def _peer_operands(
    session: Session, problem: Problem, stored: Arrays, mode: Mode
) -> dict[str, Any]:
    return {
        name: array.item() if array.shape == (1,) else _on_device(session, array, mode)
        for name, array in {**stored, **problem.operands(stored)}.items()
    }


def _on_device(session: Session, array: np.ndarray[Any, Any], mode: Mode) -> Any:
    """A row-major copy, in PyTorch's own aligned memory."""
    flipped = min(array.strides, default=0) < 0
    source = torch.from_numpy(array.copy() if flipped else np.ascontiguousarray(array))
    return source.to(pytorch.place(session), copy=True).to(getattr(torch, mode.dtype))


def contest(
    session: Session, problem: Problem, stored: Arrays, mode: Mode, compiler: str | None
) -> Contest:
    """Against PyTorch's eager forms, and those of torch.compile in the mode `compiler`.

    All of Kiln's inputs are arguments, so none is packed beforehand.
    """
    pytorch.configure(session, mode)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{problem.name}.json")
        path.write_text(json.dumps(problem.graph))
        graph = kiln.load_graph(path)
    names = [entry.name for entry in graph.inputs if not entry.constant]
    forms, (flops, elements) = {}, problem.work()
    if not session.options.alone:
        given = _peer_operands(session, problem, stored, mode)
        forms = pytorch_forms.eager_forms(problem, given)
        forms |= pytorch_forms.compiled_forms(problem, given, compiler) if compiler else {}
    return Contest(
        lambda *inputs: graph(dict(zip(names, inputs, strict=True)), precision=mode.precision),
        [pytorch.to_kiln(session, _on_device(session, stored[name], mode)) for name in names],
        forms,
        Judge(problem, stored, mode).check,
        flops,
        size=elements * getattr(torch, mode.dtype).itemsize,
    )


def prepare(session: Session, problem: Problem, mode: Mode) -> Finish:
    stored, about = (
        oracle.make_inputs(problem.graph, session.options.seed),
        problem.graph.get("about"),
    )
    prepared = contest(session, problem, stored, mode, "default")
    return prepared.prepare(session, **({"about": about} if about else {}))
