"""Gradients: `grad`, `vjp`, and the transforms that change what they see."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from kiln import _arguments, _core, _dtypes, _locations, _parameters, _tree
from kiln._dtypes import DTypeLike
from kiln._errors import ArgumentError, DTypeError, ShapeError
from kiln._tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MIXED = {"float16": 3, "bfloat16": 4, "float32": 0}  # the C API's kiln_precision


def _check_function(operation: str, function: Any) -> None:
    if not callable(function):
        raise DTypeError(f"{operation}: expected a function, not {type(function).__name__}")


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


class _Inputs:
    """The arguments to differentiate by. The function is given a copy of each tensor, so that other
    uses of that tensor stay constants; but a module itself, whose parameters are followed wherever
    they are used."""

    def __init__(self, operation: str, arguments: dict[int, Any]) -> None:
        self._operation, self._nests = operation, arguments
        self._by_name = _parameters.named_parameters(arguments)
        tensors = (value for value in self._by_name.values() if isinstance(value, Tensor))
        self._device = next((tensor.device for tensor in tensors), None)
        self._traced: dict[str, Tensor] = {}
        _parameters.map_parameters(self._add, arguments)
        self.tensors = tuple(_parameters.unique(self._traced).values())
        self.given = self._substitute(arguments, "")

    def _add(self, name: str, value: Any, is_in_module: bool) -> None:
        if not is_in_module:
            value = Tensor(value, device=None if isinstance(value, Tensor) else self._device)
        if value.dtype.kind in "biu":
            raise DTypeError(
                f"{self._operation}: argument {name} is of {value.dtype}, but only floats have"
                " gradients. Convert it, or pass it as an argument that is not differentiated"
            )
        self._traced[name] = value

    def _substitute(self, nest: Any, name: str) -> Any:
        if name in self._traced:
            return self._traced[name]
        parts = None if isinstance(nest, _parameters.Container) else _tree.split(nest)
        if parts is None:
            return nest
        prefix = f"{name}." if name else ""
        return parts[0](
            [self._substitute(v, f"{prefix}{k}") for k, v in _parameters.children(nest)]
        )

    def write_back(self) -> None:
        """The function's writes to its arguments reach the caller, as in a plain call."""
        for name, traced in self._traced.items():
            original = self._by_name[name]
            if traced is not original and traced._is_written and isinstance(original, Tensor):
                original[...] = traced

    def nests_of(self, gradients: Sequence[Tensor]) -> dict[int, Any]:
        by_id = dict(zip(map(id, self.tensors), gradients, strict=True))
        nests: dict[int, Any] = _parameters.map_parameters(
            lambda name, *_: by_id[id(self._traced[name])], self._nests
        )
        return nests


def _differentiate(
    operation: str, function: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool
) -> Callable[..., Any]:
    _check_function(operation, function)
    positions = _arguments.integers(operation, argnums)
    wants_value = operation == "value_and_grad"

    @functools.wraps(function, updated=())
    def differentiated(*arguments: Any, **options: Any) -> Any:
        count = len(arguments)
        if any(not -count <= position < count for position in positions):
            raise ArgumentError(
                f"{operation}: argnums is {argnums}, but there are {count} arguments"
            )
        inputs = _Inputs(operation, {p % count: arguments[p] for p in positions})
        if not inputs.tensors:
            raise DTypeError(f"{operation}: there are no floats in argument {argnums}")
        aux = []

        def run() -> Any:
            result = function(
                *(inputs.given.get(*item) for item in enumerate(arguments)), **options
            )
            if not has_aux:
                return result
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise DTypeError(f"{operation}: with has_aux, the function must return a pair")
            aux.append(result[1])
            return result[0]

        with _locations.of_kernels():
            results = _core.grad(run, inputs.tensors, wants_value)
        inputs.write_back()
        nests = inputs.nests_of(results[: len(inputs.tensors)])
        found = tuple(nests[position % count] for position in positions)
        gradients = found if isinstance(argnums, Sequence) else found[0]
        if wants_value:
            return (results[-1], *aux) if aux else results[-1], gradients
        return (gradients, *aux) if aux else gradients

    return differentiated


def grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, whose result is a float scalar.

    It is by the argument at `argnums`, or a tuple of those by several. An argument may nest in
    tuples, lists, dicts, dataclasses and modules, and its gradient nests likewise. With `has_aux`
    the function returns `(scalar, anything)`, and the result is `(gradient, anything)`.
    """
    return _differentiate("grad", function, argnums, has_aux)


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the result is `(function's result, gradient)`."""
    return _differentiate("value_and_grad", function, argnums, has_aux)


def _in_order(operation: str, nest: Any, like: Any) -> Iterator[Any]:
    """What `nest` has in the place of each tensor of `like`. None stands for zeros."""
    places = dict(_parameters.children(like))
    if _is_tensor(like):
        yield nest
    elif nest is None or not places:
        yield from (None for _ in _tree.flatten(like, _is_tensor)[0])
    elif len(given := dict(_parameters.children(nest))) != len(places):
        raise ShapeError(f"{operation} must be a {type(like).__name__} of {len(places)}")
    else:
        by_key = isinstance(like, dict)
        if by_key and given.keys() != places.keys():
            raise ShapeError(f"{operation} must have the keys {list(places)}")
        for (key, place), value in zip(places.items(), given.values(), strict=True):
            yield from _in_order(operation, given[key] if by_key else value, place)


def vjp(function: Callable[..., Any], /, *arguments: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives `function(*arguments)` and its pullback, which takes a cotangent that nests as the
    result does, and returns a tuple with the gradient by each argument.

    With `has_aux` the function returns `(result, anything)`, and `anything` comes third.
    """
    _check_function("vjp", function)
    inputs = _Inputs("vjp", dict(enumerate(arguments)))
    results: list[Any] = []

    def run() -> tuple[Tensor, ...]:
        result = function(*inputs.given.values())
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DTypeError("vjp: with has_aux, the function must return a pair")
        results.extend(result if has_aux else [result])
        return tuple(_tree.flatten(results[0], _is_tensor)[0])

    with _locations.of_kernels() as launches:
        handle = _core.vjp(run, inputs.tensors)
    inputs.write_back()
    outputs, structure = _tree.flatten(results[0], _is_tensor)
    if not outputs:
        raise DTypeError(f"vjp: expected tensors for the result, not {type(results[0]).__name__}")
    like = _tree.unflatten(structure, map(_core.copy, outputs))

    def pull_back(cotangent: Any) -> tuple[Any, ...]:
        given = tuple(
            0 if c is None else c for c in _in_order("vjp: the cotangent", cotangent, like)
        )
        with _locations.of_kernels(launches):
            gradients = _core.pull_back(handle, given, len(given), len(inputs.tensors))
        if not _core.capturing() and not _core.differentiating():
            _core.realize(gradients)
        return tuple(inputs.nests_of(gradients).values())

    return results[0], pull_back, *results[1:]


def checkpoint(function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """The same function, whose steps a backward pass computes again instead of keeping them."""
    _check_function("checkpoint", function)

    @functools.wraps(function, updated=())
    def checkpointed(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        result: Result = _core.checkpoint(lambda: function(*arguments, **options))
        return result

    return checkpointed


def _takes_three(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return True
    return False


def custom_vjp(
    function: Callable[Parameters, Result], backward: Callable[..., Any], /
) -> Callable[Parameters, Result]:
    """The same function, with `backward` for its gradient. Both may launch kernels.

    `backward(arguments, cotangent)` is given the tuple of positional arguments, and returns a tuple
    with a gradient or None for each. If it takes a third parameter, that is the function's result.
    """
    _check_function("custom_vjp", function)
    _check_function("custom_vjp", backward)

    @functools.wraps(function, updated=())
    def customized(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if not _core.differentiating():
            return function(*arguments, **options)
        inputs, of_inputs = _tree.flatten(arguments, _is_tensor)
        stopped = [_core.stop_gradient(x) for x in inputs]
        result = function(*_tree.unflatten(of_inputs, iter(stopped)), **options)
        if any(x._is_written for x in stopped):
            raise ArgumentError(
                "custom_vjp: the function must return its results, not write to arguments"
            )
        outputs, of_outputs = _tree.flatten(result, _is_tensor)

        def call_backward(*tensors: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
            given = _tree.unflatten(of_inputs, iter(tensors[0]))
            value, cotangent = (_tree.unflatten(of_outputs, iter(some)) for some in tensors[1:])
            gradients = backward(given, cotangent, *[value][: _takes_three(backward)])
            if len(given) == 1 and not isinstance(gradients, tuple):
                gradients = (gradients,)
            found = _in_order("custom_vjp: the backward function's result", gradients, given)
            return tuple(
                None if g is None else Tensor(g, device=None if _is_tensor(g) else x.device)
                for g, x in zip(found, tensors[0], strict=True)
            )

        attached = _core.attach_backward(call_backward, tuple(inputs), tuple(outputs))
        final: Result = _tree.unflatten(of_outputs, iter(attached))
        return final

    return customized


@contextlib.contextmanager
def autocast(dtype: DTypeLike = "bfloat16", /) -> Iterator[None]:
    """Within it, float32 products, convolutions and attention round their operands to this half
    type, and sum in float32. So do their gradients. Tensors keep their types."""
    name = _dtypes.as_dtype(dtype).name
    if name not in _MIXED:
        raise DTypeError(f"autocast: expected bfloat16, float16 or float32, not {name}")
    before = _core.set_default_precision(_MIXED[name])
    try:
        yield
    finally:
        _core.set_default_precision(before)
