"""`x.at[index].add(values)` and its like."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kiln import _core

if TYPE_CHECKING:
    from kiln._tensor import Tensor
    from kiln._typing import TensorLike

_SET, _ADD, _MULTIPLY, _MAX, _MIN = range(5)  # as in kiln_update


class Selection:
    """Elements of a tensor. Each method gives a new tensor, in which they are changed.

    Repeated indices all count, and the result is the same in every run.
    """

    __slots__ = ("_key", "_x")

    def __init__(self, x: Tensor, key: Any) -> None:
        self._x, self._key = x, key

    def get(self) -> Tensor:
        """The elements themselves: `x[index]`."""
        return self._x[self._key]

    def set(self, values: TensorLike, /) -> Tensor:
        """Replaces them. Of repeated indices the last wins."""
        return _core.at(self._x, self._key, _SET, values)

    def add(self, values: TensorLike, /) -> Tensor:
        """Adds to them, as `np.add.at` does."""
        return _core.at(self._x, self._key, _ADD, values)

    def multiply(self, values: TensorLike, /) -> Tensor:
        """Multiplies them."""
        return _core.at(self._x, self._key, _MULTIPLY, values)

    def max(self, values: TensorLike, /) -> Tensor:
        """Raises them to at least the values."""
        return _core.at(self._x, self._key, _MAX, values)

    def min(self, values: TensorLike, /) -> Tensor:
        """Lowers them to at most the values."""
        return _core.at(self._x, self._key, _MIN, values)


class Indexer:
    """What `x.at` is."""

    __slots__ = ("_x",)

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any, /) -> Selection:
        return Selection(self._x, key)
