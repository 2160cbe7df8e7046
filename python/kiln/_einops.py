"""Kiln as a back end of einops, which finds its back ends among the subclasses of its own class.

Neither package imports the other, so the subclass is made once both are loaded, in either order.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

from kiln import _creation, _math, _views
from kiln._tensor import Tensor


@functools.cache  # which also keeps the class alive
def _backend() -> type:
    from einops._backends import AbstractBackend

    class KilnBackend(AbstractBackend):  # type: ignore[misc]
        framework_name = "kiln"
        from_numpy = Tensor
        to_numpy = staticmethod(Tensor.numpy)
        arange = staticmethod(_creation.arange)
        stack_on_zeroth_dimension = staticmethod(_views.stack)
        add_axis = staticmethod(_views.expand_dims)
        tile = staticmethod(_views.tile)
        concat = staticmethod(_views.concat)
        einsum = staticmethod(_math.einsum)

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def is_float_type(self, x: Tensor) -> bool:
            return x.dtype.kind in "fc"

    return KilnBackend


class _Watcher:
    """A finder of modules that finds none, and only sees einops being imported."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> None:
        if name == "einops.einops":
            _backend()


def register() -> None:
    if "einops._backends" in sys.modules:
        _backend()
    else:
        sys.meta_path.insert(0, _Watcher())
