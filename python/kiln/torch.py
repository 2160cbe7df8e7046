"""Tile kernels as PyTorch ops. docs/pytorch.md has examples."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, cast

from kiln import _core, _ops
from kiln._errors import ArgumentError
from kiln._ops import Defines, Definition, Gradient, Source
from kiln._typing import Shape

__all__ = ["op"]

_serials = itertools.count()


@functools.cache
def _library() -> Any:
    """Cached, since PyTorch unregisters the ops of a library that is freed."""
    return _ops.framework("torch").library.Library("kiln", "FRAGMENT")


def _launcher(torch: Any, definition: Definition) -> Callable[..., None]:
    """This runs at every call, so it looks up all that it can beforehand."""
    handle, grid, written = definition.kernel._handle, definition.grid, definition.written
    pointers = [
        (i, getattr(torch, parameter.dtype.name))
        for i, parameter in enumerate(definition.parameters)
        if parameter.is_pointer
    ]
    first = pointers[0][0]
    mark_changed = torch.autograd.graph.increment_version
    current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
        lambda index: torch.cuda.current_stream(index).cuda_stream
    )

    def launch_with_copy(arguments: tuple[Any, ...], i: int) -> None:
        tensor = arguments[i]
        copy = tensor.clone(memory_format=torch.contiguous_format)
        aliases = [
            k for k, dtype in pointers if dtype is tensor.dtype and arguments[k].is_set_to(tensor)
        ]
        launch(*(copy if k in aliases else x for k, x in enumerate(arguments)))
        if any(k in written for k in aliases):
            tensor.copy_(copy)

    def launch(*arguments: Any) -> None:
        words, index = list(arguments), arguments[first].get_device()
        for i, dtype in pointers:
            tensor = arguments[i]
            if tensor.dtype is not dtype:
                raise definition.misfit(i, tensor.dtype)
            if tensor.get_device() != index:
                raise ArgumentError(
                    f"{definition.name}: the tensors are on different devices, "
                    f"{arguments[first].device} and {tensor.device}"
                )
            if not tensor.is_contiguous():
                return launch_with_copy(arguments, i)
            words[i] = tensor.data_ptr(), tensor.nbytes
        if index < 0:
            _core.kernel_launch_on(handle, tuple(words), grid, "cpu", 0)
        else:
            _core.kernel_launch_on(
                handle, tuple(words), grid, f"cuda:{index}", current_stream(index)
            )
        for w in written:
            mark_changed(arguments[w])

    return launch


def _schema(definition: Definition, writes: bool) -> str:
    declarations = []
    for i, (_, dtype, is_pointer, is_written) in enumerate(definition.parameters):
        number = "float" if "float" in dtype.name else "bool" if dtype.name == "bool" else "SymInt"
        tensor = f"Tensor(a{i}!)" if writes and is_written else "Tensor"
        declarations.append(f"{tensor if is_pointer else number} arg{i}")
    results = [] if writes else ["Tensor"] * len(definition.outputs)
    return f"({', '.join(declarations)}) -> ({', '.join(results)})"


def _define(torch: Any, name: str, schema: str, run: Any, fake: Any) -> Any:
    if hasattr(torch.ops.kiln, name):
        raise ArgumentError(f"another op is called kiln::{name} already")
    _library().define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CPU", "CUDA"):
        _library().impl(name, run, key)
    torch.library.register_fake(f"kiln::{name}", fake, lib=_library())
    return getattr(torch.ops.kiln, name).default


def _define_in_place(torch: Any, definition: Definition, name: str) -> Any:
    return _define(
        torch, name, _schema(definition, True), _launcher(torch, definition), lambda *_: None
    )


def _define_pure(torch: Any, definition: Definition, name: str) -> Any:
    """Autograd takes only ops that change no argument, so this one works on copies."""
    launch, dense = _launcher(torch, definition), torch.contiguous_format
    copied = {*definition.written, *definition.outputs}

    def run(*arguments: Any) -> Any:
        own = [x.clone(memory_format=dense) if i in copied else x for i, x in enumerate(arguments)]
        launch(*own)
        return _ops.one_or_all([own[i] for i in definition.outputs])

    def fake(*arguments: Any) -> Any:
        return _ops.one_or_all(
            [torch.empty_like(arguments[i], memory_format=dense) for i in definition.outputs]
        )

    return _define(torch, name, _schema(definition, False), run, fake)


def _add_gradient(torch: Any, operator: Any, forward: Definition, backward: Gradient) -> None:
    differentiate = _define_pure(torch, backward, f"{operator.__name__.split('.')[0]}_gradient")
    tensors = [i for i in backward.saved if forward.parameters[i].is_pointer]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        results = output if isinstance(output, tuple) else (output,)
        values = {**dict(enumerate(inputs)), **dict(zip(forward.outputs, results, strict=True))}
        ctx.save_for_backward(*(values[i] for i in tensors))
        ctx.others = {
            i: (x.shape, x.dtype) if forward.parameters[i].is_pointer else x
            for i, x in values.items()
        }

    def run(*arguments: Any) -> Any:
        results = differentiate(*arguments)
        return results if isinstance(results, tuple) else (results,)

    def apply(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        def zeros(i: int) -> Any:
            return incoming[0].new_zeros(ctx.others[i][0], dtype=ctx.others[i][1])

        values = {**ctx.others, **dict(zip(tensors, ctx.saved_tensors, strict=True))}
        return tuple(backward.apply(run, values, incoming, zeros))

    torch.library.register_autograd(operator, apply, setup_context=save, lib=_library())


@functools.cache
def _in_place_class(torch: Any) -> Any:
    class Op(torch.library.CustomOpDef):  # type: ignore[misc]  # so that opcheck takes it
        """An op that changes tensors cannot return them, so this does."""

        def __init__(self, operator: Any, outputs: tuple[int, ...]) -> None:
            self.operator = self._opoverload = operator
            self._outputs = outputs

        def __call__(self, *arguments: Any) -> Any:
            self.operator(*arguments)
            if len(self._outputs) == 1:
                return arguments[self._outputs[0]]
            return tuple(arguments[i] for i in self._outputs)

        def __repr__(self) -> str:
            return f"<kiln.torch.op {self.operator}>"

    return Op


def op(
    source: Source,
    outputs: Iterable[int],
    grid: str | Shape,
    *,
    defines: Defines = None,
    name: str | None = None,
    gradient: Source | None = None,
    gradient_grid: str | Shape | None = None,
) -> Callable[..., Any]:
    """Registers the kernel as a `torch.library` op on CPU and CUDA tensors, and gives that.

    It takes the kernel's arguments, changes the tensors that the kernel stores to, and returns
    those at `outputs`. With `gradient` it changes none, and returns new ones. That is a second
    kernel, whose parameters have the names of the first one's, or those with `grad_` before them.
    """
    forward = Definition(source, outputs, grid, defines)
    backward = None if gradient is None else Gradient(forward, gradient, gradient_grid, defines)
    if name is not None and not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"the name of an op is letters, digits and underscores, not {name!r}")
    torch = _ops.framework("torch")
    name = name or f"{forward.name}_{next(_serials)}"
    if backward is None:
        registered: Any = _in_place_class(torch)(
            _define_in_place(torch, forward, name), forward.outputs
        )
    else:
        registered = _define_pure(torch, forward, name)
        _add_gradient(torch, registered, forward, backward)
    return cast(Callable[..., Any], registered)
