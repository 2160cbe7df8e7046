"""Nests of parameters: the containers of _tree.py, and modules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kiln import _files, _tree
from kiln._errors import DTypeError, FormatError, LimitError, ShapeError
from kiln._tensor import Tensor

_MAX_NESTING = 64


class Container:
    """The base of `kiln.nn.Module`. Its float tensors are parameters, unless they are buffers."""

    _buffers: frozenset[str] = frozenset()
    _is_frozen = False
    _is_value = False  # it only holds tensors, as a gradient does, so `jit` takes them as inputs


def _keys(nest: Any, count: int) -> list[Any]:
    if isinstance(nest, dict):
        return list(nest)
    if _tree.is_record(nest):
        return _tree.attribute_names(nest)
    return list(getattr(nest, "_fields", range(count)))


def children(nest: Any) -> list[tuple[Any, Any]]:
    if isinstance(nest, Container):
        return list(vars(nest).items())
    parts = list((_tree.split(nest) or (None, ()))[1])
    return list(zip(_keys(nest, len(parts)), parts, strict=True)) if parts else []


def _check_depth(above: tuple[int, ...]) -> None:
    if len(above) > _MAX_NESTING:
        raise LimitError(f"modules, lists and dicts nest deeper than {_MAX_NESTING}")


def walk(nest: Any, name: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Everything in the nest, with its dotted name."""
    if id(nest) in above:  # such as a module's reference to its parent
        return
    _check_depth(above)
    yield name, nest
    for key, child in children(nest):
        yield from walk(child, f"{name}.{key}" if name else str(key), (*above, id(nest)))


def replace_tensors(module: Container, function: Callable[[Tensor], Tensor]) -> None:
    """Throughout the module, once all have been made. Tied weights stay tied."""
    found = [value for _, value in walk(module)]
    tensors = {id(value): value for value in found if isinstance(value, Tensor)}
    fresh = {key: function(tensor) for key, tensor in tensors.items()}
    for owner in {id(value): value for value in found if isinstance(value, Container)}.values():
        for key, value in children(owner):
            leaves, structure = _tree.flatten(value, lambda v: isinstance(v, Tensor | Container))
            if any(id(leaf) in fresh for leaf in leaves):
                vars(owner)[key] = _tree.unflatten(structure, (fresh.get(id(v), v) for v in leaves))


def _is_parameter(key: Any, value: Any, owner: Container | None) -> bool:
    if owner is None:
        return _tree.is_array(value) or type(value) in (int, float) or hasattr(value, "__array__")
    is_float = isinstance(value, Tensor) and value.dtype.kind not in "biu"
    return is_float and not owner._is_frozen and key not in owner._buffers


_NOTHING: Any = object()


def _visit(
    function: Callable[[str, Any, bool], Any],
    value: Any,
    key: Any,
    name: str,
    owner: Container | None,
    above: tuple[int, ...],
) -> Any:
    """As a closure that calls itself, this would hold its tensors until a garbage collection."""
    if _is_parameter(key, value, owner):
        return function(name, value, owner is not None)
    if id(value) in above:
        return _NOTHING
    _check_depth(above)
    is_module = isinstance(value, Container)
    inner, above = value if is_module else owner, (*above, id(value))
    parts = {
        k: _visit(
            function,
            child,
            k if is_module else key,
            f"{name}.{k}" if name else str(k),
            inner,
            above,
        )
        for k, child in children(value)
    }
    found = {k: part for k, part in parts.items() if part is not _NOTHING}
    if owner is not None and not found:
        return _NOTHING
    if is_module:
        module = object.__new__(type(value))
        vars(module).update(found, _is_value=True)
        return module
    split = _tree.split(value)
    return split[0]([found.get(k) for k in parts]) if split else value


def map_parameters(function: Callable[[str, Any, bool], Any], nest: Any) -> Any:
    """A nest of `function(name, parameter, is_in_module)`. A module becomes another of its class,
    with only the attributes that hold parameters."""
    return _visit(function, nest, None, "", None, ())


def named_parameters(nest: Any) -> dict[str, Any]:
    """A tensor that is in two places has both names."""
    found: dict[str, Any] = {}
    map_parameters(lambda name, value, _: found.setdefault(name, value), nest)
    return found


def unique(named: dict[str, Any]) -> dict[str, Any]:
    """Each tensor under its first name."""
    first = {id(value): name for name, value in reversed(named.items())}
    return {name: value for name, value in named.items() if first[id(value)] == name}


def tree_map(function: Callable[..., Any], nest: Any, /, *others: Any) -> Any:
    """A nest like the first, of `function` on the tensors that the nests have in each place.

    Of a module it visits the parameters, as a gradient has them.
    """
    if not callable(function):
        raise DTypeError(f"tree_map: expected a function, not {type(function).__name__}")
    named = [named_parameters(each) for each in (nest, *others)]
    for other in named[1:]:
        if odd := other.keys() ^ named[0].keys():
            raise ShapeError(f"tree_map: only some of the nests have {min(odd)!r}")
    results: dict[Any, Any] = {}

    def apply(name: str, value: Any, is_in_module: bool) -> Any:
        key = id(value) if is_in_module else name  # tied weights stay tied
        if key not in results:
            results[key] = function(*(each[name] for each in named))
        return results[key]

    return map_parameters(apply, nest)


def load_tensors(operation: str, targets: dict[str, Tensor], given: Mapping[str, Any]) -> None:
    """Writes each target, in place, once all have been checked."""
    values = {}
    for name, target in targets.items():
        if name not in given:
            raise ShapeError(f"{operation}: {name!r} is missing")
        values[name] = Tensor(given[name])
        if values[name].shape != target.shape:
            shapes = f"{list(target.shape)}, not {list(values[name].shape)}"
            raise ShapeError(f"{operation}: {name!r} must have shape {shapes}")
    for name, target in targets.items():
        target[...] = values[name].to(target.device)


def read_checkpoint(path: _files.Path) -> dict[str, Tensor]:
    state = _files.load(path, device="cpu")
    if not isinstance(state, dict):
        raise FormatError(f"load: {path!s} holds one tensor, not named ones")
    return state
