"""Attention: against the fastest fused kernel behind PyTorch's scaled_dot_product_attention."""

import functools
import random
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln
from bench import pytorch
from bench.contest import Contest
from bench.modes import Mode
from bench.pytorch import Check, Forms
from bench.session import Case, Finish, Session

_CHECKED_QUERIES = 48


class Attention(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    mask: Literal["", "causal", "padded", "biased"] = ""
    """Causal is for as many queries as keys. Padding is a boolean mask of each sequence's keys,
    and a bias is added to each head's scores."""

    @property
    def name(self) -> str:
        heads = f"{self.heads}" + f"({self.key_heads})" * (self.key_heads != self.heads)
        return f"{self.batch},{heads} {self.queries}x{self.keys}x{self.width} {self.mask}".strip()

    @property
    def flops(self) -> int:
        whole = 4 * self.batch * self.heads * self.queries * self.keys * self.width
        return whole // 2 if self.mask == "causal" else whole


ON_GPUS = [
    Attention(4, 16, 16, 4096, 4096, 128),
    Attention(4, 16, 16, 4096, 4096, 128, "causal"),
    Attention(8, 12, 12, 1024, 1024, 64, "causal"),
    Attention(2, 32, 8, 2048, 2048, 128, "causal"),
    Attention(64, 12, 12, 197, 197, 64),
    Attention(2, 8, 8, 2048, 2048, 256),
    Attention(1, 32, 8, 1, 8192, 128),
]
ON_CPUS = [Attention(1, 12, 12, 1024, 1024, 64, "causal")]
_FAMILIES = "causal", "grouped", "masked", "width", "odd", "decode"


def _draw(dice: random.Random, family: str) -> Attention:
    batch, heads = dice.choice((1, 2, 4, 8, 16, 32)), dice.choice((8, 12, 16, 32))
    tokens, width = dice.choice((256, 512, 1024, 2048, 4096, 8192)), dice.choice((64, 128))
    plain = Attention(batch, heads, heads, tokens, tokens, width, dice.choice(("", "causal")))
    shared = heads // dice.choice((2, 4, heads))
    match family:
        case "causal":
            return plain._replace(mask="causal")
        case "grouped":
            return plain._replace(key_heads=shared)
        case "masked":
            return plain._replace(mask=dice.choice(("padded", "biased")))
        case "width":
            return plain._replace(width=dice.choice((32, 40, 80, 96, 160, 192, 256)))
        case "odd":
            queries = dice.randrange(tokens // 2, tokens) | 1
            keys = queries if plain.mask else dice.choice((queries, 77, 1501))
            return plain._replace(queries=queries, keys=keys)
        case _:
            keys = dice.choice((4096, 8192, 32768, dice.randrange(2000, 20000)))
            return Attention(batch, heads, dice.choice((shared, heads // 4, heads)), 1, keys, width)


def generate(seed: str, count: int, on_gpu: bool) -> list[Attention]:
    """The families take turns, and a case does not depend on `count`."""
    least, most = (1e10, 2e11) if on_gpu else (2e8, 4e9)
    largest = 2**26 if on_gpu else 2**23  # elements of the keys, or of a bias
    drawn: list[Attention] = []
    for position in range(count):
        dice = random.Random(f"{seed} {position}")
        while len(drawn) == position:
            case = _draw(dice, _FAMILIES[position % len(_FAMILIES)])
            keys = case.batch * case.key_heads * case.keys * case.width
            bias = case.heads * case.queries * case.keys * (case.mask == "biased")
            is_sized = keys >= largest // 16 if case.queries == 1 else least <= case.flops <= most
            if is_sized and max(keys, bias) <= largest and case not in drawn + ON_GPUS + ON_CPUS:
                drawn.append(case)
    return drawn


def check(q: Any, k: Any, v: Any, mode: Mode, bias: Any = None, causal: bool = False) -> Check:
    """By the definition, in float64, for some queries of every head."""
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    count = min(queries, _CHECKED_QUERIES)
    rows = torch.linspace(0, queries - 1, count, device=q.device).round().long()
    by_key_head = batch, k.shape[1], -1
    scores = q[:, :, rows].double().reshape(*by_key_head, width) @ k.double().mT / width**0.5
    scores = scores.reshape(batch, heads, count, keys)
    if bias is not None:
        scores += bias.expand(-1, -1, queries, -1)[:, :, rows]
    if causal:
        is_later = torch.arange(keys, device=q.device) > rows[:, None] + keys - queries
        scores.masked_fill_(is_later, -torch.inf)
    wanted = scores.softmax(-1).reshape(*by_key_head, keys) @ v.double()
    wanted = wanted.reshape(batch, heads, count, width)
    return pytorch.close_to(wanted, mode.tolerance, lambda result: result[:, :, rows])


def forms(
    session: Session, q: Any, k: Any, v: Any, bias: Any = None, causal: bool = False
) -> Forms:
    """A boolean mask is given as a bias, which PyTorch would otherwise make of it in each call."""

    def attend(queries: Any) -> Any:
        return functional.scaled_dot_product_attention(
            queries, k, v, bias, is_causal=causal, enable_gqa=queries.shape[1] != k.shape[1]
        ).reshape(q.shape)

    def by(backend: SDPBackend, queries: Any) -> Any:
        with sdpa_kernel(backend):
            return attend(queries)

    kernels: dict[str, Callable[[Any], Any]] = {"PyTorch": attend}
    if session.on_gpu:
        kernels = {"cuDNN": functools.partial(by, SDPBackend.CUDNN_ATTENTION)}
        if bias is None:
            kernels["FlashAttention"] = functools.partial(by, SDPBackend.FLASH_ATTENTION)
        else:  # FlashAttention takes no mask
            kernels["memory-efficient"] = functools.partial(by, SDPBackend.EFFICIENT_ATTENTION)
    layouts = {"": q}
    if q.shape[2] == 1 and q.shape[1] != k.shape[1] and bias is None:
        layouts[", heads as rows"] = q.reshape(*k.shape[:2], -1, q.shape[3])
    return {
        name + layout: functools.partial(kernel, queries)
        for name, kernel in kernels.items()
        for layout, queries in layouts.items()
    }


def _masks(session: Session, case: Attention, mode: Mode) -> tuple[Any, Any]:
    """As Kiln is given it, and as a bias."""
    if case.mask == "biased":
        bias = pytorch.normal(session, mode, 1, case.heads, case.queries, case.keys)
        return bias, bias
    if case.mask == "padded":
        bias = pytorch.normal(session, mode, case.batch, 1, 1, case.keys).zero_()
        lengths = torch.randint(
            case.keys // 2, case.keys, (case.batch, 1, 1, 1), device=bias.device
        )
        counts = torch.arange(case.keys, device=bias.device) < lengths
        return counts, bias.masked_fill_(~counts, -torch.inf)
    return None, None


def prepare(session: Session, case: Attention, mode: Mode) -> Finish:
    pytorch.configure(session, mode)
    q = pytorch.normal(session, mode, case.batch, case.heads, case.queries, case.width)
    k, v = pytorch.normal(session, mode, 2, case.batch, case.key_heads, case.keys, case.width)
    (mask, bias), causal = _masks(session, case, mode), case.mask == "causal"
    operands = [q, k, v] + ([] if mask is None else [mask])
    return Contest(
        functools.partial(kiln.attention, causal=causal),
        [pytorch.to_kiln(session, x) for x in operands],
        forms(session, q, k, v, bias, causal),
        check(q, k, v, mode, bias, causal),
        case.flops,
        size=sum(x.nbytes for x in [q, *operands]),
    ).prepare(session)


def cases(listed: list[Attention], mode: Mode) -> list[Case]:
    return [Case(case.name, prepare, (case, mode)) for case in listed]
