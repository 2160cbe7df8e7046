"""Matrix products in every type: against cuBLAS, or the fastest BLAS and PyTorch on a CPU."""

from typing import Any

import torch
from torch.nn import functional

import kiln
from bench import blas, pytorch
from bench.contest import Contest
from bench.modes import Mode
from bench.pytorch import Forms
from bench.session import Case, Finish, Session

_SCALE = 0.5  # of each float8 operand


def dimensions(name: str) -> tuple[int, int, int]:
    """M, N and K of a case whose name starts with N or MxNxK."""
    m, n, k = (list(map(int, name.split()[0].split("x"))) * 3)[:3]
    return m, n, k


def _product(a: kiln.Tensor, b: kiln.Tensor, mode: Mode) -> kiln.Tensor:
    if mode.name == "f8":
        return (kiln.matmul(a, b, acc="float32") * _SCALE**2).astype("bfloat16")
    return kiln.matmul(a, b, acc="int32" if mode.name == "int8" else None, precision=mode.precision)


def _padded_product(a: Any, b: Any) -> Any:
    """cuBLAS's fast kernels need rows of whole 16-byte words, which is worth two copies."""
    wide_a, wide_b = (functional.pad(x, (0, -x.shape[1] % 8, 0, -len(x) % 8)) for x in (a, b))
    return (wide_a @ wide_b)[: len(a), : b.shape[1]]


def _forms(session: Session, a: Any, b: Any, mode: Mode) -> Forms:
    if mode.name == "f8":
        scale = torch.full((), _SCALE, device=a.device)
        return {"cuBLAS": lambda: torch._scaled_mm(a, b, scale, scale, out_dtype=torch.bfloat16)}
    if mode.name == "f32" and not session.on_gpu:
        return {name: prepare(a, b) for name, prepare in blas.libraries().items()}
    multiply, result = (torch._int_mm, torch.int32) if mode.name == "int8" else (torch.mm, a.dtype)
    forms: Forms = {"cuBLAS" if session.on_gpu else "PyTorch": lambda: multiply(a, b)}
    if session.on_gpu and a.is_floating_point() and (len(b) % 8 or b.shape[1] % 8):
        forms["cuBLAS, padding first"] = lambda: _padded_product(a, b)
    if not session.on_gpu and a.element_size() < 4:  # for CPUs that lack the instructions
        forms["MKL, widening first"] = lambda: (a.float() @ b.float()).to(result)
    return forms


def prepare(session: Session, name: str, mode: Mode, eager: bool) -> Finish:
    pytorch.configure(session, mode)
    (m, n, k), ways = dimensions(name), name.split()[1]
    stored = [
        pytorch.normal(session, mode, *(shape if way == "n" else shape[::-1]))
        for shape, way in zip([(m, k), (k, n)], ways, strict=True)
    ]

    def logical(matrices: Any) -> list[Any]:
        return [x.T if way == "t" else x for x, way in zip(matrices, ways, strict=True)]

    # Freivalds's check, in which every element counts: (a @ b) @ v against a @ (b @ v).
    a, b = logical(stored)
    probe = torch.randint(2, (n,), device=a.device).double() * 2 - 1
    wanted = a.double() @ (b.double() @ probe) * (_SCALE**2 if mode.name == "f8" else 1)
    arguments = [pytorch.to_kiln(session, x) for x in stored]
    left, right = logical(arguments)
    return Contest(
        lambda *matrices: _product(*logical(matrices), mode=mode),  # type: ignore[misc]
        arguments,
        _forms(session, a, b, mode),
        pytorch.close_to(wanted, mode.tolerance, lambda product: product.double() @ probe),
        flops=2 * m * n * k,
        size=a.element_size() * (m * k + k * n + m * n),
        variants={"eager": lambda: _product(left, right, mode).realize()} if eager else {},
    ).prepare(session)


def cases(names: list[str], mode: Mode, eager: bool = False) -> list[Case]:
    """A name is a size, then a letter for each operand: t if it is stored transposed, or else n."""
    return [Case(name, prepare, (name, mode, eager)) for name in names]
