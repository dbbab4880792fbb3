"""`custom_op`: an op of the user's own, for eager, lazy and compiled code alike."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, TypeVar, cast, get_args, get_origin

from ..._errors import ConfigError, DTypeError, ShapeError
from ..._ops.live import LiveFloat
from ..._shapes.dims import UNKNOWN, Dim, Shape
from ..._shapes.spec import Spec
from ..core import Core, apply, apply_all, integers, need_tensor
from ..typing.annotations import local_names, parts, resolve
from ..typing.hints import is_tensor_type, pattern_of
from ..typing.patterns import (
    ANY_AXES,
    UNIONS,
    Bindings,
    Pattern,
    axis_misfit,
    evaluate_axis,
    read_axis,
    settle,
    unaliased,
)
from .custom_ops import Invocation, UserMultiOp, UserOp

Function = TypeVar("Function", bound=Callable[..., Any])


def custom_op(
    *,
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    shape: Callable[..., Any] | None = None,
    inputs: Sequence[str] | None = None,
    backprop_inputs: Sequence[str] | None = None,
) -> Callable[[Function], Function]:
    """Make an op of a function's signature, which is its shape rule. The body never runs.

    `forward(*arguments)` gets read-only arrays for the tensors, and returns an array.
    `backward(grad, out, *arguments)` gets tensors, and returns a gradient or `None` for each tensor
    argument. For an op that returns a tuple, `grad` and `out` are tuples.
    `shape(*arguments)` gets shapes for the tensors, and returns what the signature cannot say.
    `inputs` names the arguments that `forward` gets, and `backprop_inputs` those that `backward`
    returns gradients of.

    >>> import typedtensor as tt
    >>> N, Tp = TypeVar("N", bound=int), TypeVar("Tp", bound=tt.Tape)
    >>> @custom_op(forward=lambda x: x**3, backward=lambda grad, out, x: 3 * x * x * grad)
    ... def cube(x: tt.Tensor1D[N, Tp]) -> tt.Tensor1D[N, Tp]:
    ...     raise NotImplementedError
    >>> x = tt.tensor([1.0, 2.0]).trace()
    >>> cube(x).sum().backward()[x].tolist()
    [3.0, 12.0]
    """

    def define(declaration: Function) -> Function:
        rule, signature = _Rule(declaration, shape), inspect.signature(declaration)
        name, names = rule.name, tuple(signature.parameters)
        for parameter in signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ConfigError(
                    f"the op {name} must name each argument, and so not `{parameter}`"
                )
        for option, chosen in (("inputs", inputs), ("backprop_inputs", backprop_inputs)):
            if isinstance(chosen, str) or not set(chosen or ()) <= set(names):
                raise ConfigError(
                    f"`{option}` must list names among {name}'s arguments {names}, not {chosen!r}"
                )

        @wraps(declaration)
        def op(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            operands = rule.operands(given.arguments)
            call = Invocation(
                name,
                forward,
                backward,
                rule,
                {key: None if key in operands else x for key, x in given.arguments.items()},
                tuple(operands),
                frozenset(key for key, x in operands.items() if not isinstance(x, Core)),
                names if inputs is None else tuple(inputs),
                tuple(rule.tensors if backprop_inputs is None else backprop_inputs),
                rule.several,
            )
            if rule.several:
                return tuple(apply_all(UserMultiOp(call), *operands.values()))
            return apply(UserOp(call), *operands.values())

        return cast(Function, op)

    return define


class _Rule:
    """A signature as a shape rule. Its annotations are read at the first call."""

    def __init__(self, declaration: Any, shape: Callable[..., Any] | None) -> None:
        self.name: str = declaration.__name__
        self._declaration, self._names, self._shape = declaration, local_names(declaration), shape

    @cached_property
    def _hints(self) -> dict[str, Any]:
        hints = resolve(self._declaration, self._names)
        return {name: unaliased(hint) for name, hint in hints.items()}

    @cached_property
    def tensors(self) -> dict[str, Pattern]:
        found = {}
        for name, hint in self._hints.items():
            members = set(get_args(hint)) - {type(None)} if get_origin(hint) in UNIONS else {hint}
            if name == "return" or not any(map(is_tensor_type, parts(hint))):
                continue
            if len(members) > 1 or not is_tensor_type(member := unaliased(members.pop())):
                raise ConfigError(f"`{name}` of the op {self.name} must be one tensor, or None")
            found[name] = pattern_of(member)
        return found

    @property
    def several(self) -> bool:
        return get_origin(self._hints.get("return")) is tuple

    @cached_property
    def results(self) -> list[Pattern]:
        declared = self._hints.get("return")
        hints = list(map(unaliased, get_args(declared))) if self.several else [declared]
        if not hints or not all(map(is_tensor_type, hints)):
            raise ConfigError(f"the op {self.name} must be declared to return a tensor or a tuple")
        return list(map(pattern_of, hints))

    def operands(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in arguments.items():
            if name in self.tensors:
                if value is not None or get_origin(self._hints[name]) not in UNIONS:
                    found[name] = need_tensor(f"{self.name}: argument `{name}`", value)
            elif isinstance(value, LiveFloat):
                found[name] = value.value
            elif isinstance(value, Core):
                raise DTypeError(
                    f"{self.name} gets a tensor for `{name}`, which is not annotated as one"
                )
        if not any(isinstance(x, Core) for x in found.values()):
            raise ConfigError(f"the op {self.name} needs an argument that is annotated as a tensor")
        device = next(x._cell.value.device for x in found.values() if isinstance(x, Core))
        return {name: x if isinstance(x, Core) else x.to(device) for name, x in found.items()}

    def __call__(self, arguments: dict[str, Any]) -> tuple[Spec, ...]:
        bound: Bindings = {}
        for name, value in arguments.items():
            where, hint = f"argument `{name}`", self._hints.get(name)
            if isinstance(value, Spec):
                if error := self.tensors[name].spec_mismatch(value, bound, where):
                    raise type(error)(f"{self.name}: {error}")
            elif isinstance(hint, TypeVar) and hint.__bound__ is int:
                [size] = integers(self.name, (value,))
                if why := axis_misfit(
                    read_axis(hint), UNKNOWN if size == -1 else size, bound, where
                ):
                    raise ShapeError(f"{self.name}: {where} is {size} but {why}")
        if why := settle(bound):
            raise ShapeError(f"{self.name}: {why}")
        specs = [x for x in arguments.values() if isinstance(x, Spec)]
        sized = not any(UNKNOWN in spec.shape for spec in specs)
        shapes = self._shapes(arguments, bound, sized)
        dtypes = [self._dtype(result, bound, specs[0]) for result in self.results]
        return tuple(map(Spec, shapes, dtypes))

    def _shapes(self, arguments: dict[str, Any], bound: Bindings, sized: bool) -> list[Shape]:
        if self._shape is None:
            return [self._declared(result, bound, sized) for result in self.results]
        given = self._shape(*(x.shape if isinstance(x, Spec) else x for x in arguments.values()))
        shapes = [tuple(map(_as_size, shape)) for shape in (given if self.several else [given])]
        if len(shapes) != len(self.results):
            raise ShapeError(f"{self.name}'s `shape` must return {len(self.results)} shapes")
        for shape, result in zip(shapes, self.results, strict=True):
            self._need_sizes(shape)
            if why := result.shape.misfit(shape, bound, "the result") or settle(bound):
                raise ShapeError(
                    f"{self.name}'s `shape` gives {Spec(shape, None)} where its signature says "
                    f"{result.shape}: {why}"
                )
        return shapes

    def _declared(self, result: Pattern, bound: Bindings, sized: bool) -> Shape:
        pattern = result.shape
        head, tail = (
            [evaluate_axis(x, bound) for x in run] for run in (pattern.head, pattern.tail)
        )
        rest = (
            bound[pattern.rest][0] if pattern.rest in bound and pattern.rest != ANY_AXES else None
        )
        shape = tuple(x if isinstance(x, int) else UNKNOWN for x in (*head, *(rest or ()), *tail))
        if (pattern.rest and rest is None) or (sized and UNKNOWN in shape):
            raise ConfigError(
                f"{self.name}'s arguments do not decide its result's shape {pattern}; "
                "use their variables in it, or give `custom_op` a `shape` function"
            )
        self._need_sizes(shape)
        return shape

    def _need_sizes(self, shape: Shape) -> None:
        if not all(x is UNKNOWN or (isinstance(x, int) and x >= 0) for x in shape):
            raise ShapeError(f"{self.name} would give shape {Spec(shape, None)}, which cannot be")

    def _dtype(self, result: Pattern, bound: Bindings, first: Spec) -> str | None:
        choice = result.dtype
        if choice.variable in bound:
            return cast(str, bound[choice.variable][0])
        if len(choice.allowed) == 1:
            return choice.allowed[0]
        if choice.variable is None and first.dtype in choice.allowed:
            return first.dtype
        raise ConfigError(f"{self.name}'s arguments do not decide its result's dtype; declare it")


def _as_size(size: Any) -> Dim:
    return cast(Dim, size.__index__() if hasattr(size, "__index__") else size)
