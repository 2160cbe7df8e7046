"""`torch.compile` with Kiln's backend, against the default one, on the same modules and calls."""

import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from bench import fresh, method, models, pytorch
from bench.modes import MODES
from bench.report import Mean, Table
from bench.session import Case, Finish, Row, Session, WrongResult

_DECODERS = {
    "gpt2": ("GPT2LMHeadModel", {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}),
    "llama": (  # SmolLM2-135M, with a third of its layers
        "LlamaForCausalLM",
        {
            "vocab_size": 49152,
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 10,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
        },
    ),
}
_NAMES = "resnet18", "resnet50", "mobilenetv3", "convnext", "vit", "distilbert", *_DECODERS
_FIRST_CALL = {"Kiln s": ".1f", "default s": ".1f", "ratio": ".2f"}
_TOLERANCES = {"cpu": 2e-2, "cuda": 0.5}  # of a gradient through many layers, against eager's


class _Work:
    """A forward pass, or that and a backward one. A GPU infers in float16 and trains under
    bfloat16 autocast, with the channels last, as a user who cared for speed would."""

    def __init__(self, name: str, trains: bool, place: str) -> None:
        self._trains, self._is_on_gpu = trains, place != "cpu"
        batch = 64 if self._is_on_gpu else 4
        if name in _DECODERS:
            self._module = _decoder(name)
            inputs = [torch.randint(40000, (8, 1024) if self._is_on_gpu else (2, 128))]
        else:
            self._module = models.with_random_weights(name)
            inputs = list(map(torch.from_numpy, models.inputs_for(name, batch).values()))
        for layer in self._module.modules():  # dropout stays off, so that results can be checked
            layer.training = trains and isinstance(layer, torch.nn.BatchNorm2d)
        dtype = torch.float16 if self._is_on_gpu and not trains else torch.float32
        self._module.to(place, dtype, memory_format=torch.channels_last).requires_grad_(trains)
        self._inputs = [
            x.to(place, dtype, memory_format=torch.channels_last) if x.ndim == 4 else x.to(place)
            for x in inputs
        ]

    def in_float64(self) -> "_Work":
        wide = copy.deepcopy(self)
        wide._module.double()
        wide._inputs = [x.double() if x.is_floating_point() else x for x in self._inputs]
        return wide

    def _forward(self, *inputs: torch.Tensor) -> Any:
        if hasattr(self._module, "lm_head"):
            labels = inputs[0] if self._trains else None
            return self._module(*inputs, labels=labels, use_cache=False)[0]
        output = self._module(*inputs)
        return output.float().sin().mean() if self._trains else output

    def call(self, backend: str | None) -> Callable[[], Any]:
        """It gives the output, or the largest parameter's gradient."""
        forward = self._forward
        if backend:
            forward = torch.compile(forward, backend=backend, dynamic=False)
        parameters = sorted(self._module.parameters(), key=torch.numel)

        def run() -> Any:
            with torch.set_grad_enabled(self._trains):
                with torch.autocast("cuda", torch.bfloat16, self._trains and self._is_on_gpu):
                    output = forward(*self._inputs)
                return torch.autograd.grad(output, parameters)[-1] if self._trains else output

        return run


def _decoder(name: str) -> Any:
    import transformers

    kind = getattr(transformers, _DECODERS[name][0])
    decoder = kind(kind.config_class(**_DECODERS[name][1]))
    decoder.loss_type = "ForCausalLM"  # or a warning would break the graph
    return decoder


def _prepare(session: Session, name: str, trains: bool) -> Finish:
    pytorch.configure(session, MODES["f32"])
    torch.compiler.reset()
    place = pytorch.place(session)
    work, wait = _Work(name, trains, str(place)), torch.cuda.synchronize if session.on_gpu else None
    tolerance = _TOLERANCES[place.type] / (1 if trains else 20)
    eager = pytorch.close_to(work.call(None)().double(), tolerance)

    def check(found: torch.Tensor, is_peer: bool) -> None:
        """Eager's own gradient is far off where it rounds a ReLU's input across zero."""
        try:
            eager(found, is_peer)
        except WrongResult:
            pytorch.close_to(work.in_float64().call(None)().double(), tolerance)(found, is_peer)

    # The peer takes writable pointers to its parameters, after which Kiln would pack them again.
    ours, peer = work.call("kiln"), copy.deepcopy(work).call("inductor")
    check(ours(), False)
    if not session.options.alone:
        peer()

    def finish() -> Row:
        clock = method.finishing_clock(ours, wait) if wait else method.host_clock(ours)
        default = method.host_entrant(peer, lambda found: check(found, True), wait)
        return method.race(session, clock, {"default backend": default})

    return finish


def first_call_seconds(name: str, trains: bool, place: str, backend: str) -> float:
    """From `torch.compile` to the first result. Eager PyTorch has already run once."""
    work = _Work(name, trains, place)
    work.call(None)().cpu()
    start = time.perf_counter()
    work.call(backend)().cpu()
    return time.perf_counter() - start


def _first_call(session: Session, name: str, trains: bool) -> Row:
    def seconds(backend: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(("KILN_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
            place = str(pytorch.place(session))
            return fresh.call(first_call_seconds, name, trains, place, backend, **caches)

    row = {"Kiln s": seconds("kiln")}
    if not session.options.alone:
        row["default s"] = seconds("inductor")
        row["ratio"] = row["default s"] / row["Kiln s"]
    return row


def tables(session: Session) -> Iterator[Table]:
    for trains, kind in enumerate(("inference", "training")):
        cases = [Case(name, _prepare, (name, bool(trains))) for name in _NAMES]
        yield Table(f"torch.compile, {kind}", cases, [Mean(1.1)], parallel=True)
        cases = [Case(name, _first_call, (name, bool(trains))) for name in _NAMES]
        title = f"torch.compile, first call of {kind} from empty caches"
        yield Table(title, cases, [Mean(5)], _FIRST_CALL, "Kiln s")
