"""Tile kernels as TensorFlow ops. docs/tensorflow.md has examples."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from kiln import _core, _dtypes, _export, _ops
from kiln._errors import ArgumentError, CompileError, FileError, UnavailableError
from kiln._ops import Defines, Definition, Gradient, Source
from kiln._typing import Shape

__all__ = ["empty", "op", "source"]

_Run: TypeAlias = Callable[..., list[Any]]
_loaded: dict[str, tuple[str, Any]] = {}  # the source and the library, by the op's name


def _text(definition: Definition, name: str | None) -> str:
    handle, kind = definition.kernel._handle, _export.FORMATS.index("tensorflow")
    return _core.export_source(
        handle, kind, definition.grid, definition.outputs, name or "", "", ""
    )


def source(
    source: Source,
    outputs: Iterable[int],
    grid: str | Shape,
    *,
    defines: Defines = None,
    name: str | None = None,
) -> str:
    """The op's source, in C and CUDA. It needs neither Kiln nor TensorFlow's headers."""
    return _text(Definition(source, outputs, grid, defines), name)


def _compile(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CompileError(f"{command[0]} could not build the op:\n{done.stderr[:4000]}")


def _compilers(tf: Any) -> tuple[list[str], str | None]:
    chosen = os.environ.get("KILN_CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    words = [chosen] if shutil.which(chosen) else shlex.split(chosen)
    if not shutil.which(words[0]):
        raise UnavailableError(
            f"no C compiler: '{chosen}' was not found (install one, or set KILN_CC)"
        )
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
    nvcc = shutil.which("nvcc") or shutil.which(toolkit)
    return words, nvcc if tf.config.list_physical_devices("GPU") else None


def _build(text: str, folder: Path, cc: list[str], nvcc: str | None, libraries: list[str]) -> bytes:
    (folder / "op.c").write_text(text)
    if nvcc:
        sm = re.findall(r"^#else /\* for sm_(\w+)", text, re.MULTILINE)[0]
        # -arch=sm_90a would also compile for sm_90, which lacks wgmma.
        target = f"-gencode=arch=compute_{sm},code=[sm_{sm},compute_{sm}]"
        flags = "-x cu -std=c++17 --fmad=false -Xcompiler -fPIC -c op.c"
        _compile(folder, nvcc, target, *flags.split())
        flags = "-DWITH_CUDA op.o -lcudart_static -lstdc++ -ldl -lpthread -lrt"
        libraries = [f"-L{Path(nvcc).resolve().parents[1]}/lib64", *flags.split(), *libraries]
    command = [*cc, "-O2", "-shared", "-fPIC", "op.c", "-o", "op.so", *libraries, "-lm"]
    try:
        _compile(folder, *command, "-fopenmp")
    except CompileError:  # without OpenMP it runs on one thread
        _compile(folder, *command)
    return (folder / "op.so").read_bytes()


def _load(tf: Any, text: str) -> Any:
    """A cached library ends with its own checksum, so damage only costs a build."""
    recipe = (*_compilers(tf), list(tf.sysconfig.get_link_flags()))
    key = hashlib.sha256(repr((text, recipe, tf.__version__)).encode()).hexdigest()[:32]
    cache = None
    with contextlib.suppress(FileError):
        cache = _core.export_cache()
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        path = Path(cache or folder, f"{key}.so")
        stored = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(stored[:-32]).digest() != stored[-32:]:
            library, whole = _build(text, Path(folder), *recipe), Path(folder, "whole")
            whole.write_bytes(library + hashlib.sha256(library).digest())
            whole.replace(path)
        return tf.load_op_library(str(path))


def _registered(tf: Any, definition: Definition, name: str | None) -> _Run:
    text = _text(definition, name)
    registered = re.findall(r'TF_NewOpDefinitionBuilder\("(\w+)"', text)[0]
    if registered not in _loaded:
        _loaded[registered] = text, _load(tf, text)
    if _loaded[registered][0] != text:
        raise ArgumentError(f"another op is called {registered} already")
    function = getattr(_loaded[registered][1], registered)

    def run(*arguments: Any) -> list[Any]:
        results = function(**{f"arg{i}": value for i, value in enumerate(arguments)})
        return list(results) if isinstance(results, tuple | list) else [results]

    return run


def _converted(tf: Any, definition: Definition, arguments: Sequence[Any]) -> list[Any]:
    definition.check_count(arguments)
    tensors = []
    for i, (value, parameter) in enumerate(zip(arguments, definition.parameters, strict=True)):
        dtype = tf.as_dtype(parameter.dtype.name)
        found = getattr(value, "dtype", None)
        if parameter.is_pointer and found is not None and found != dtype:
            raise definition.misfit(i, getattr(found, "name", found))
        try:
            tensors.append(tf.convert_to_tensor(value, dtype))
        except (TypeError, ValueError):
            raise definition.misfit(i, repr(value)[:100]) from None
    return tensors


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
    """Generates, builds, caches and loads the kernel as an op, and gives a function that runs it.

    The function takes the kernel's arguments, and returns new values of the pointers at `outputs`.
    It changes no tensor that it is given. `gradient` is a second kernel, whose parameters have the
    names of the first one's, or those with `grad_` before them.
    """
    forward = Definition(source, outputs, grid, defines)
    backward = None if gradient is None else Gradient(forward, gradient, gradient_grid, defines)
    tf = _ops.framework("tensorflow")
    run = _registered(tf, forward, name)
    if backward:
        run_backward = _registered(tf, backward, name and f"{name}Gradient")
        run = _with_gradient(tf, forward, run, backward, run_backward)

    def call(*arguments: Any) -> Any:
        return _ops.one_or_all(run(*_converted(tf, forward, arguments)))

    unconverted: Callable[..., Any] = tf.autograph.experimental.do_not_convert(call)
    return unconverted


def _with_gradient(
    tf: Any, forward: Definition, run: _Run, backward: Gradient, run_backward: _Run
) -> Any:
    def differentiable(*arguments: Any) -> tuple[list[Any], _Run]:
        results = run(*arguments)
        values = {**dict(enumerate(arguments)), **dict(zip(forward.outputs, results, strict=True))}

        def differentiate(*incoming: Any) -> list[Any]:
            dense = [
                tf.zeros_like(result) if given is None else tf.convert_to_tensor(given)
                for given, result in zip(incoming, results, strict=True)
            ]
            return backward.apply(run_backward, values, dense, lambda i: tf.zeros_like(values[i]))

        return results, differentiate

    return tf.custom_gradient(differentiable)


def empty(shape: Any, dtype: Any) -> Any:
    """A tensor with no values yet, to pass as an output. `shape` may be a tensor."""
    tf = _ops.framework("tensorflow")
    dtype = dtype if isinstance(dtype, tf.DType) else tf.as_dtype(_dtypes.as_dtype(dtype).name)
    return tf.raw_ops.Empty(shape=tf.cast(shape, tf.int32), dtype=dtype)
