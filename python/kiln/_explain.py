"""A report of what a function runs, as text and as a page."""

from __future__ import annotations

import html
import os
from collections.abc import Callable
from typing import Any

from kiln import _core, _tree
from kiln._measuring import KernelRecord, as_records
from kiln._tensor import Tensor, realize


class Report:
    """What `explain` found. It prints as text, and a notebook shows its page."""

    launches: list[KernelRecord]
    """In the order that they ran."""

    def __init__(self, handle: object, launches: list[Any]) -> None:
        self._handle, self.launches = handle, as_records(launches)

    def __repr__(self) -> str:
        return _core.report_text(self._handle).rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        page = html.escape(_core.report_page(self._handle))
        size = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{size}" srcdoc="{page}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page: one HTML file, which loads nothing."""
        _core.report_save(self._handle, os.fsencode(path))


def _realize(nest: object) -> None:
    realize(*_tree.flatten(nest, lambda value: isinstance(value, Tensor))[0])


def explain(function: Callable[..., object], /, *arguments: Any, **keywords: Any) -> Report:
    """Calls the function from 2 to 10 times, computes its results, and reports its kernels."""
    _realize((arguments, keywords))
    title = getattr(function, "__name__", type(function).__name__)
    return Report(*_core.explain(title, lambda: _realize(function(*arguments, **keywords))))
