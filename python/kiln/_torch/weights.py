"""Parameters as Kiln's weights, which it packs and folds again only after they have changed.

A version counter misses writes through `.data`, and those of batch norm. So a weight's storage is
marked copy-on-write: PyTorch takes the mark off before any write, and copies nothing, since no
other storage shares the memory.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch

from kiln import Tensor, _core
from kiln._torch.strides import ALIGNMENT, Layout
from kiln._torch.table import DTYPES

is_unchanged = torch._C._is_cow_tensor
storage_address = torch._C._data_address  # data_ptr() would count as a write

_lock = threading.Lock()
_views: weakref.WeakKeyDictionary[Any, dict[Any, Tensor]] = (
    weakref.WeakKeyDictionary()
)  # by storage


def address_of(tensor: torch.Tensor) -> int:
    address: int = storage_address(tensor) + tensor.storage_offset() * tensor.itemsize
    return address


def _borrow(device: str, dtype: torch.dtype, layout: Layout, address: int) -> Tensor:
    return _core.borrow_constant(device, DTYPES[dtype], layout.memory_shape, address)


def _mark(tensor: torch.Tensor) -> bool:
    """Memory that NumPy, a file or another process shares can change without PyTorch."""
    storage = tensor.untyped_storage()
    if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # its allocator is not one of PyTorch's own
        return False
    return True


def follow(tensor: torch.Tensor, device: str) -> Tensor | None:
    """The tensor's memory as a weight, brought up to date; or None if it cannot be one. All
    captures share that, and so what is packed from it."""
    address = address_of(tensor)
    layout = Layout.of(tensor, address)
    if not tensor.numel() or address % ALIGNMENT or not layout.is_whole:
        return None
    with _lock:
        views = _views.setdefault(tensor.untyped_storage(), {})
        if not is_unchanged(tensor):
            if not _mark(tensor):
                return None
            for key, weight in views.items():
                weight[...] = _borrow(*key)
        key = device, tensor.dtype, layout, address
        if key not in views:
            views[key] = _borrow(*key)
        return views[key]
