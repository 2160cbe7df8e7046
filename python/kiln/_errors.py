"""Kiln's exceptions. Each is also the built-in one that a NumPy user would catch."""

import errno

import numpy as np


class Error(Exception):
    """The base of every exception that Kiln raises."""


class ArgumentError(Error, ValueError):
    """A value that the function does not accept."""


class ShapeError(Error, ValueError):
    """Sizes that disagree."""


class DTypeError(Error, TypeError):
    """A data type, or a type of argument, that the function does not accept."""


class IndexingError(Error, IndexError):
    """An index that is out of range, or is no index."""


class AxisError(Error, np.exceptions.AxisError):
    """An axis out of range. As in NumPy, it is both a ValueError and an IndexError."""


class RangeError(Error, OverflowError):
    """A number that its data type cannot hold."""


class LimitError(Error, ValueError):
    """Beyond a documented limit of Kiln or of the device."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, on the host or on a device."""


class FileError(Error, OSError):
    """A file could not be opened, read or written. `errno` gives the reason."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class FormatError(Error, ValueError):
    """A file is damaged or of another kind."""


class SourceError(Error, ValueError):
    """A mistake in the source of a kernel."""


class CompileError(Error, RuntimeError):
    """The device's compiler failed."""


class UnavailableError(Error, RuntimeError, ValueError):
    """A device, library or feature is absent."""


class DeviceError(Error, RuntimeError):
    """The device reported a failure."""


class ExchangeError(Error, BufferError):
    """Memory cannot be shared in the way that was asked for."""


class InternalError(Error, RuntimeError):
    """A bug in Kiln."""


class KernelWarning(UserWarning):
    """A kernel's source compiles, but is probably wrong."""


class MissingFileError(FileError, FileNotFoundError):
    pass


class ForbiddenFileError(FileError, PermissionError):
    pass


class DirectoryError(FileError, IsADirectoryError):
    pass


_BY_REASON = {
    errno.ENOENT: MissingFileError,
    errno.EACCES: ForbiddenFileError,
    errno.EPERM: ForbiddenFileError,
    errno.EISDIR: DirectoryError,
}

# In the order of the C API's kiln_status.
_BY_STATUS: tuple[type[BaseException], ...] = (
    InternalError,
    ArgumentError,
    ShapeError,
    DTypeError,
    IndexingError,
    AxisError,
    RangeError,
    LimitError,
    OutOfMemoryError,
    FileError,
    FormatError,
    SourceError,
    CompileError,
    UnavailableError,
    DeviceError,
    KeyboardInterrupt,
    InternalError,
)


def from_status(status: int, message: str, reason: int) -> BaseException:
    """The exception for a failure in C. `reason` is errno."""
    kind = _BY_STATUS[status]
    if kind is FileError:
        return _BY_REASON.get(reason, FileError)(reason, message)
    return kind(message)
