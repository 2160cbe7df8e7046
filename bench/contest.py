"""The usual case: a function under `kiln.jit`, against PyTorch's forms of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import kiln
from bench import method, pytorch
from bench.method import Captured, Clock, Entrant
from bench.pytorch import Check, Forms
from bench.session import Finish, Row, Session


class Contest(NamedTuple):
    function: Callable[..., kiln.Tensor]
    arguments: Sequence[kiln.Tensor]
    forms: Forms
    check: Check
    flops: float
    size: float
    """The bytes that are read and written."""
    as_peers_have_it: Callable[[Any], Any] = lambda result: result
    """Puts the axes of Kiln's result, as one of PyTorch's tensors, in the order of the forms'."""
    variants: Mapping[str, Callable[[], kiln.Tensor]] = {}
    """Other ways to call Kiln, each of which gives the column "NAME ratio"."""
    rivals: Mapping[str, Entrant] = {}
    """Peers with clocks of their own."""
    yardsticks: Mapping[str, Callable[[], Any]] = {}
    """Other work for PyTorch, whose time is given over Kiln's in the column of this name."""

    def prepare(self, session: Session, **facts: Any) -> Finish:
        """Compiles and checks both sides. The `facts` go into the row."""
        untuned = self._captured(session, method.graph_repeats(session, self.flops, self.size))
        repeats = untuned.repeats
        ours: dict[str, Clock] = {"untuned": untuned.clock}
        for name, call in self.variants.items():
            self._check(call())
            ours[name] = method.kiln_clock(session.device, call)
        peers = {**pytorch.entrants(session, self.forms, self.check, repeats), **self.rivals}

        def finish() -> Row:
            if session.options.tune:
                kiln.tuning.clear()
                with kiln.tuning.searching(session.options.tune):
                    ours["tuned"] = self._captured(session, repeats).clock
                kiln.tuning.clear()
            beside = {
                n: pytorch.clock(session, call, repeats) for n, call in self.yardsticks.items()
            }
            row = method.race(session, ours, peers, beside)
            rates = {"GFLOPS": self.flops, "GB/s": self.size}
            row |= {heading: amount / row["Kiln (us)"] / 1e3 for heading, amount in rates.items()}
            return row | untuned.facts | {"repeats": repeats} | facts

        return finish

    def _captured(self, session: Session, repeats: int) -> Captured:
        captured = Captured(session.device, self.function, self.arguments, repeats)
        self._check(captured.output)
        return captured

    def _check(self, result: kiln.Tensor) -> None:
        self.check(self.as_peers_have_it(pytorch.from_kiln(result)), False)
