"""The backend of `torch.compile(module, backend="kiln")`. docs/torch-compile.md describes it.

AOTAutograd gives functional graphs of ATen operators, one for each pass. `partition` cuts each into
segments, between which PyTorch runs what the `table` lacks. A `segment` is captured once for each
shape, and replayed in PyTorch's memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from kiln._errors import ArgumentError
from kiln._torch import (
    attention,
    decompositions,
    ops_complex,
    ops_creation,
    ops_elementwise,
    ops_indexing,
    ops_norms,
    ops_products,
    ops_reductions,
    ops_views,
    ops_windows,
    saved,
)
from kiln._torch.partition import compile_pass
from kiln._torch.table import Settings

__all__ = ["compile_graph"]

# Importing these fills the table.
_LOWERINGS = (
    ops_complex,
    ops_creation,
    ops_elementwise,
    ops_indexing,
    ops_norms,
    ops_products,
    ops_reductions,
    ops_views,
    ops_windows,
)


def _compile_inference(settings: Settings, module: torch.fx.GraphModule, inputs: Any) -> Any:
    """Only here are parameters weights: training changes them at every step."""
    metadata = getattr(TracingContext.try_get(), "fw_metadata", None)
    return compile_pass(settings, module, inputs, metadata.static_input_indices if metadata else ())


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What Dynamo calls for each graph. Every `mode` is the same, and the `name` is for Dynamo."""
    given = dict(options or {})
    settings = Settings(given.pop("host", "cpu"), bool(given.pop("fallback", True)))
    if given:
        raise ArgumentError(
            f"the options of the kiln backend are host and fallback, not {list(given)}"
        )
    if settings.host not in ("cpu", "interp"):
        raise ArgumentError(f"the option host is 'cpu' or 'interp', not {settings.host!r}")
    attention.keep_whole(module)
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=functools.partial(compile_pass, settings),
        inference_compiler=functools.partial(_compile_inference, settings),
        partition_fn=saved.split,
        decompositions=decompositions.table(),
        keep_inference_input_mutations=True,
    )(module, inputs)
    return compiled
