"""What the arguments of many functions may be."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from kiln._tensor import Tensor

TensorLike: TypeAlias = "Tensor | np.ndarray[Any, Any] | np.generic | complex | Sequence[Any]"
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None
Precision: TypeAlias = Literal["full", "tf32", "split"] | None
