"""The data types, which compare equal to NumPy's."""

from __future__ import annotations

import builtins
from typing import Any, TypeAlias

import numpy as np

from kiln import _core
from kiln._errors import DTypeError, UnavailableError


class DType:
    """A data type, such as `kiln.float32`. NumPy accepts it wherever it takes a dtype."""

    __slots__ = ("itemsize", "kind", "name")
    name: str
    kind: str
    """NumPy's letter: b, i, u, f or c."""
    itemsize: int

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's own object for this type. Those of bfloat16 and float8 come from ml_dtypes."""
        if self.name not in OF_ML_DTYPES:
            return np.dtype(self.name)
        try:
            import ml_dtypes
        except ImportError:
            message = f"NumPy needs the package ml_dtypes for {self.name}; or cast to float32 first"
            raise UnavailableError(message) from None
        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return found

    __numpy_dtype__ = dtype

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return as_dtype(other) is self
        except DTypeError:
            return False

    def __hash__(self) -> int:
        try:
            return hash(self.dtype)
        except UnavailableError:
            return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"kiln.{self.name}"


DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"

bool = DType("bool", "b", 1)
int8 = DType("int8", "i", 1)
int16 = DType("int16", "i", 2)
int32 = DType("int32", "i", 4)
int64 = DType("int64", "i", 8)
uint8 = DType("uint8", "u", 1)
uint16 = DType("uint16", "u", 2)
uint32 = DType("uint32", "u", 4)
uint64 = DType("uint64", "u", 8)
float16 = DType("float16", "f", 2)
bfloat16 = DType("bfloat16", "f", 2)
float32 = DType("float32", "f", 4)
float64 = DType("float64", "f", 8)
float8_e4m3fn = DType("float8_e4m3fn", "f", 1)
float8_e5m2 = DType("float8_e5m2", "f", 1)
complex64 = DType("complex64", "c", 8)
complex128 = DType("complex128", "c", 16)

OF_ML_DTYPES = frozenset(("bfloat16", "float8_e4m3fn", "float8_e5m2"))
"""The names of the types that NumPy lacks."""

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}

# NumPy counts bytes in its short names, so "i8" and "u8" keep its meaning: 64 bits.
_SHORT_NAMES = {
    "bf16": bfloat16,
    "f8e4m3": float8_e4m3fn,
    "f8e5m2": float8_e5m2,
    **{
        f"{t.kind}{8 * t.itemsize}": t
        for t in BY_NAME.values()
        if t.itemsize > 1 and t is not bfloat16
    },
}


def as_dtype(like: Any) -> DType:
    """The type that a Kiln type, a name, or anything that NumPy takes as a dtype stands for."""
    if isinstance(like, DType):
        return like
    if isinstance(like, str) and (known := BY_NAME.get(like) or _SHORT_NAMES.get(like)):
        return known
    try:
        name = repr(like) if like is None else np.dtype(like).name
    except (TypeError, ValueError, SyntaxError):
        name = repr(like)
    if name not in BY_NAME:
        raise DTypeError(f"Kiln has no data type {name}; it has {', '.join(BY_NAME)}")
    return BY_NAME[name]


def promote_types(a: DTypeLike, b: DTypeLike, /) -> DType:
    """The type that an operation on tensors of both types gives."""
    return BY_NAME[_core.promote_types(as_dtype(a), as_dtype(b))]
