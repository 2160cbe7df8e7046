"""Products with quantised weights: against ggml on a CPU, and float16 weights on a GPU.

A model reads each matrix once for a token, so few tokens meet more copies than the caches hold.
"""

import functools
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import kiln
from bench import ggml_peer, method
from bench.method import Clock, Entrant
from bench.quantized_weights import FORMATS, Array, random_blocks
from bench.report import Mean, Table, race_columns
from bench.session import Case, Finish, Row, Session, WrongResult

_COLUMNS = {"GB/s": ".1f", "GFLOPS": ".0f", **race_columns()}
_COMMON = "q4_0", "q4_k", "q6_k", "q8_0"
_COLD_BYTES, _MOST_COPIES, _FEW_TOKENS = 160 << 20, 32, 64
_POOL_ROWS = 80  # which all the others repeat


def _clock(
    session: Session, x: kiln.Tensor, copies: Sequence[kiln.Tensor], check: Callable[[Array], None]
) -> Clock:
    """Each product has its own name for `x`, so that it gets a kernel of its own."""
    products = kiln.jit(lambda *xs: [x @ w.T for x, w in zip(xs, copies, strict=True)])
    replay = functools.partial(products, *(x.copy() for _ in copies))
    check(replay()[0].numpy())
    return method.kiln_clock(session.device, replay, len(copies))


def _prepare(session: Session, format: str, tokens: int, rows: int, length: int) -> Finish:
    generator, device = np.random.default_rng(session.options.seed), session.device
    pool = random_blocks(format, (_POOL_ROWS, length), generator)
    values = kiln.from_blocks(pool, format, (_POOL_ROWS, length), device="cpu").numpy()
    order = np.arange(rows) % _POOL_ROWS
    blocks, x = pool[order], generator.standard_normal((tokens, length), np.float32)
    wanted = (x @ values.T)[:, order]

    def check(result: Array) -> None:
        if not abs(result - wanted).max() < 0.1 * wanted.std():
            raise WrongResult("the product differs from NumPy's")

    def count_for(size: int) -> int:
        return min(-(-_COLD_BYTES // size), _MOST_COPIES) if tokens <= _FEW_TOKENS else 1

    def ggml() -> Clock:
        peer = ggml_peer.Products(format, blocks, x, count, session.options.threads)
        peer.run()
        check(peer.result())
        clock = method.host_clock(peer.run)
        return lambda calls: clock(-(-calls // count)) / count

    def halves() -> Clock:
        half = copies[0].astype("float16").realize()
        others = [(half + 0).realize() for _ in range(count_for(half.nbytes))]
        return _clock(session, given.astype("float16").realize(), others, check)

    count, given = count_for(blocks.nbytes), kiln.Tensor(x, device=device)
    copies = [kiln.from_blocks(blocks, format, (rows, length), device=device) for _ in range(count)]
    ours = _clock(session, given, copies, check)
    peers: dict[str, Entrant] = {"Kiln in float16": halves}
    if device == "cpu":
        peers = {"ggml": ggml} if ggml_peer.is_present() else {}

    def finish() -> Row:
        row = method.race(session, ours, peers)
        rates = {"GB/s": blocks.nbytes, "GFLOPS": 2 * tokens * rows * length}
        return row | {name: amount / row["Kiln (us)"] / 1e3 for name, amount in rates.items()}

    return finish


def _table(title: str, sizes: Sequence[tuple[str, int, int, int]], target: float | None) -> Table:
    cases = [Case("{} {}x{}x{}".format(*size), _prepare, size) for size in sizes]
    return Table(title, cases, [Mean(target)], _COLUMNS, parallel=True)


def tables(session: Session) -> Iterator[Table]:
    """The sizes are those of an 8B model's matrices, or on a CPU of a 1B's."""
    on_cpu = session.device == "cpu"
    if not on_cpu and any(x in session.device.description for x in ("llvmpipe", "pthread", "cpu-")):
        return
    width, hidden, prompt = (2048, 8192, 256) if on_cpu else (4096, 14336, 2048)
    one = [(format, 1, hidden, width) for format in FORMATS]
    one += [(format, 1, width, k) for format in _COMMON for k in (width, hidden)]
    yield _table("quantised, one token", one, 1.05 if on_cpu else None)
    few = [(format, tokens, hidden, width) for format in _COMMON for tokens in (2, 4, 16, 64)]
    yield _table("quantised, a few tokens", few, None)
    many = [(format, prompt, hidden, width) for format in FORMATS]
    many += [(format, prompt, width, hidden) for format in _COMMON]
    yield _table("quantised, a prompt", many, 1.3 if on_cpu else None)
    pick = random.Random(session.options.seed)
    drawn = [
        (
            pick.choice(list(FORMATS)),
            round(prompt ** pick.random()),
            8 * pick.randint(width // 16, hidden // 8),
            256 * pick.randint(width // 512, hidden // 256),
        )
        for _ in range(session.options.count or 8)
    ]
    yield _table("quantised, sizes from a seed", drawn, None)
