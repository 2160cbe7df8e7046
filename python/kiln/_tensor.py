"""The Tensor class. Its operators, indexing and `realize` come from the extension."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any, Self, SupportsIndex

import numpy as np

from kiln import (
    _at,
    _core,
    _devices,
    _dlpack,
    _dtypes,
    _hooks,
    _math,
    _methods,
    _numpy,
    _reductions,
    _sharding,
    _sorting,
    _views,
    _writes,
)
from kiln._arguments import spread
from kiln._devices import Device
from kiln._dtypes import DType, DTypeLike
from kiln._errors import ArgumentError, DTypeError, ShapeError
from kiln._typing import Shape, TensorLike

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12"

_NO_NUMBER_IN_CAPTURE = (
    "jit: a tensor has no value while the function is captured, so it cannot be a slice bound, a"
    " size, a condition or a Python number. For x[:p], mask with"
    " `kiln.where(kiln.arange(len(x)) < p, x, 0)`, or use `kiln.attention(..., length=p)`. For"
    " x[p : p + n], index by a tensor: `x[p + kiln.arange(n)]`. For a condition, use `kiln.where`."
    " Or pass p as a Python number, which is captured anew for each value"
)


class Tensor(_methods.Chained):
    """A lazy array on a device, with NumPy's operators, broadcasting and indexing.

    Operations only record work, which runs, fused, when a result is needed. Tensors are values:
    a write to one never changes another, not even one that it is a view of. A write that would
    therefore be lost, such as `x[0][1] = 5`, is an error.

    `Tensor(data)` copies anything that NumPy makes an array of, and gives it NumPy's type. A
    tensor of another library is copied on its own device, unless `device` is given.
    """

    __slots__ = ("__weakref__",)
    __module__ = "kiln"

    def __new__(
        cls, data: TensorLike, dtype: DTypeLike | None = None, device: str | None = None
    ) -> Self:
        if isinstance(data, Tensor):
            tensor = _core.copy(data) if dtype is None else _core.astype(data, dtype)
            tensor = tensor if device is None else _core.to(tensor, device)
        elif hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
            return cls(_dlpack.from_dlpack(data, copy=True), dtype, device)
        else:
            tensor = _hooks.operand(data, device, "Tensor", dtype)
        return super().__new__(cls, tensor)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return _dtypes.BY_NAME[self._dtype_name]

    @property
    def device(self) -> Device:
        """Where the tensor is kept and computed."""
        return _devices.named(self._device_name)

    @property
    def shard_axis(self) -> int | None:
        """The axis along which it is sharded, or None if each holds all of it."""
        axis = _core.shard_axis(self)
        return None if axis < 0 else axis

    @property
    def shards(self) -> list[Tensor]:
        """What each of its devices in this process holds."""
        return _core.shards(self)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, once they are computed."""
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return _core.permute(self, None)

    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
        return _views.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return _core.real(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return _core.imag(self)

    @property
    def at(self) -> _at.Indexer:
        """`x.at[index].set(v)`, `add`, `multiply`, `max` and `min` give a changed copy of x.

        Once nothing else refers to x, the copy takes over its memory, and costs what is written.
        """
        return _at.Indexer(self)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Computes the tensor and copies it to a new array. `np.from_dlpack` shares instead."""
        return _numpy.to_array(self)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return _numpy.to_plain_array(self).tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"item: a tensor of shape {list(self.shape)} is not one number")
        try:
            return _numpy.to_plain_array(self).item()
        except ArgumentError:
            if not _core.capturing() or _core.differentiating():
                raise
        raise ArgumentError(_NO_NUMBER_IN_CAPTURE)

    def to(self, device: str, /) -> Tensor:
        """The same values on another device."""
        return _core.to(self, device)

    def copy(self) -> Tensor:
        """A tensor with the same values. No data is copied until one of the two is written to."""
        return _core.copy(self)

    def reshape(self, *shape: Shape) -> Tensor:
        """The same elements in another shape. One size may be -1, to be worked out."""
        return _core.reshape(self, spread(shape))

    def permute(self, *axes: Shape | None) -> Tensor:
        """Axis i of the result is axis `axes[i]` of this. With no axes the order is reversed."""
        return _core.permute(self, spread(axes) if axes else None)

    def expand(self, *shape: Shape) -> Tensor:
        """Repeats the tensor to fill `shape`, in which -1 keeps a size."""
        return _core.expand(self, spread(shape))

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """As `to`. Kiln orders the copy itself, so it takes no stream."""
        if stream is not None:
            raise ArgumentError(f"to_device: the stream must be None, not {stream!r}")
        return _core.to(self, device)

    transpose = permute
    flatten = ravel = _views.ravel
    astype = _math.astype
    view = _math.bitcast
    clip = _math.clip
    dot = _math.dot
    diagonal = _views.diagonal
    flip = _views.flip
    nonzero = _views.nonzero
    pad = _views.pad
    repeat = _views.repeat
    shard = _sharding.shard
    squeeze = _views.squeeze
    swapaxes = _views.swapaxes
    take = _views.take
    unsqueeze = _views.expand_dims
    argsort = _sorting.argsort
    bincount = _sorting.bincount
    multinomial = _sorting.multinomial
    searchsorted = _sorting.searchsorted
    topk = _sorting.topk
    unique = _sorting.unique
    all = _reductions.all
    any = _reductions.any
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    cumprod = _reductions.cumprod
    cumsum = _reductions.cumsum
    max = _reductions.max
    mean = _reductions.mean
    min = _reductions.min
    prod = _reductions.prod
    std = _reductions.std
    sum = _reductions.sum
    trace = _reductions.trace
    var = _reductions.var

    def __len__(self) -> int:
        if self.ndim == 0:
            raise DTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return _writes.rows(self, range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return _writes.rows(self, range(len(self))[::-1])

    def __contains__(self, value: TensorLike) -> bool:
        return bool(_reductions.any(self == value))

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return _core.floor_divide(other, self), _core.remainder(other, self)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(f"the truth of shape {list(self.shape)} is ambiguous: use any or all")
        return bool(self.item())

    def _number(self, wanted: str) -> Any:
        if self.size != 1:
            raise DTypeError(f"a tensor of shape {list(self.shape)} is not one {wanted}")
        return self.item()

    def __int__(self) -> int:
        return int(self._number("int"))

    def __float__(self) -> float:
        return float(self._number("float"))

    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    def __index__(self) -> int:
        if self.ndim != 0 or self.dtype.kind not in "iu":
            raise DTypeError(f"a tensor of {self.dtype} and shape {list(self.shape)} is no index")
        return int(self.item())

    def __repr__(self) -> str:
        values = _numpy.values_text(self, "Tensor(", ", ")
        shown = values is not None and 0 < self.size <= np.get_printoptions()["threshold"]
        shape = "" if shown else f"shape={self.shape}, "
        return f"Tensor({values or '...'}, {shape}dtype={self.dtype}, device='{self.device}')"

    def __str__(self) -> str:
        return _numpy.values_text(self, "", " ") or repr(self)

    def __format__(self, specification: str) -> str:
        return format(self._number("number"), specification) if specification else str(self)

    def __copy__(self) -> Tensor:
        return _core.copy(self)

    def __deepcopy__(self, memo: object) -> Tensor:
        return _core.copy(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), None, str(self.device))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:  # NumPy has already tried the buffer protocol
            raise ArgumentError(f"NumPy cannot see {self.dtype} on {self.device} without a copy")
        array = self.numpy()
        array.flags.writeable = bool(copy)  # as on the CPU: a write would not reach the tensor
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The module `kiln.array_api`, for libraries that follow the array API standard."""
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(
                f"the array API's version is one of {API_VERSIONS}, not {api_version!r}"
            )
        return importlib.import_module("kiln.array_api")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _numpy.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Any:
        return _numpy.call_with_arrays(
            getattr(function, "_implementation", function), arguments, options
        )

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Computes the tensor and shares its memory, for another library's `from_dlpack`."""
        return _dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _core.dlpack_device(self._device_name)


def realize(*tensors: Tensor) -> None:
    """Computes several tensors together, so that work they share is done once."""
    _core.realize(tensors)


_core.connect(Tensor, _hooks)
