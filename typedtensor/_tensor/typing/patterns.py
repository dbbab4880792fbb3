"""What the arguments of a tensor type demand of a tensor at run time."""

from __future__ import annotations

import operator
import re
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import (
    Annotated,
    Any,
    Final,
    ForwardRef,
    Literal,
    NewType,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
)

import typing_extensions

from ..._devices.dtypes import BY_NAME, DType
from ..._errors import DTypeError, ShapeError, TapeError, TypedTensorError
from ..._shapes import annotations as rules
from ..._shapes.dims import UNKNOWN, Dim, Polynomial, Shape, differ, show, symbol, symbols_in
from ..._shapes.spec import Spec
from ..core import Core, NoTape, OwnsTape, Tape
from . import algebra

Axis: TypeAlias = Dim | str | frozenset[int]
"""A size, arithmetic or anything; a variable's name; or a choice of sizes."""

Bindings: TypeAlias = dict[str | Polynomial, tuple[Any, str]]
"""What each variable has turned out to be, and where. Arithmetic whose variables are not all
known yet waits here under its own key."""

UNIONS: Final = (typing.Union, types.UnionType)
UNPACKS: Final = (typing.Unpack, typing_extensions.Unpack)
ANY_AXES: Final = "..."

_ALIASES: Final = (
    typing_extensions.TypeAliasType,
    getattr(typing, "TypeAliasType", typing_extensions.TypeAliasType),
)
_ARITHMETIC: Final[dict[Any, Any]] = {
    algebra.Add: operator.add,
    algebra.Sub: operator.sub,
    algebra.Mul: operator.mul,
    algebra.Div: operator.floordiv,
}
_TAPES: Final = {NoTape: "NoTape", OwnsTape: "OwnsTape"}
_DTYPES: Final = {dtype: str(name) for name, dtype in BY_NAME.items()}


def is_arithmetic(hint: Any) -> bool:
    return get_origin(hint) in _ARITHMETIC


def aliased(hint: Any) -> Any:
    """What is one step behind a `type` statement or an `Annotated`. Any other hint is itself."""
    origin = get_origin(hint)
    if origin is Annotated:
        return hint.__origin__
    if isinstance(origin, _ALIASES) and origin not in _ARITHMETIC:
        # The value meets its variables in an order of its own, so put the declared one before it.
        declared = [_unpacked(variable) for variable in origin.__type_params__]
        both: Any = types.GenericAlias(tuple, (*declared, origin.__value__))
        return both[get_args(hint)].__args__[-1]
    return hint.__value__ if origin is None and isinstance(hint, _ALIASES) else hint


def unaliased(hint: Any) -> Any:
    while (meant := aliased(hint)) is not hint:
        hint = meant
    return hint


def _unpacked(variable: Any) -> Any:
    return next(iter(variable)) if isinstance(variable, typing.TypeVarTuple) else variable


def read_axis(hint: Any) -> Axis:
    hint = unaliased(hint)
    origin, args = get_origin(hint), get_args(hint)
    if hint is Any or hint is int:
        return UNKNOWN
    if isinstance(hint, TypeVar | NewType) or (isinstance(hint, type) and issubclass(hint, int)):
        return str(hint.__name__)
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__ if hint.__forward_arg__.isidentifier() else UNKNOWN
    if origin is Literal and all(type(size) is int and size >= 0 for size in args):
        return args[0] if len(args) == 1 else frozenset(args)
    if origin in _ARITHMETIC and len(args) == 2:
        result: Dim = _ARITHMETIC[origin](*(_as_dim(read_axis(arg)) for arg in args))
        return result
    if origin in UNIONS:
        choices = [read_axis(arg) for arg in args]
        sizes = [
            {c} if isinstance(c, int) else c for c in choices if isinstance(c, int | frozenset)
        ]
        return frozenset().union(*sizes) if len(sizes) == len(choices) else UNKNOWN
    raise ShapeError(
        f"{type_name(hint)} is not a size; an axis is a `Literal` of zero or more, a TypeVar, a "
        "NewType, `Add`, `Sub`, `Mul` or `Div` of those, or `Any`"
    )


def _as_dim(axis: Axis) -> Dim:
    if isinstance(axis, str):
        return symbol(axis)
    return UNKNOWN if isinstance(axis, frozenset) else axis


def type_name(hint: Any) -> str:
    """A hint as it would be written, without the modules of its parts."""
    if isinstance(hint, type) and get_origin(hint) is None:
        return "None" if hint is type(None) else hint.__name__
    return re.sub(r"[\w.<>]+\.(?=[A-Za-z_])|[~+-](?=[A-Za-z_])", "", repr(hint))


@dataclass(frozen=True, slots=True)
class ShapePattern:
    """Leading axes; then, if `rest` names them, any number of others; then trailing axes."""

    head: tuple[Axis, ...]
    rest: str | None = None
    tail: tuple[Axis, ...] = ()

    @classmethod
    def read(cls, hint: Any) -> ShapePattern:
        """From a tuple type."""
        hint = unaliased(hint)
        if isinstance(hint, TypeVar | typing.TypeVarTuple):
            return cls((), f"*{hint.__name__}")
        items = get_args(hint)
        if hint in (Any, tuple) or isinstance(hint, ForwardRef) or items[1:] == (...,):
            return cls((), ANY_AXES)
        if get_origin(hint) is not tuple:
            raise ShapeError(
                f"the shape of a `Tensor` is a tuple type, as in `Tensor[tuple[B, D]]`, "
                f"not {type_name(hint)}; `Tensor2D[B, D]` says the same"
            )
        parts: list[Axis | ShapePattern] = []
        for item in items:
            if get_origin(item) in UNPACKS or getattr(item, "__unpacked__", False):
                inner = cls.read(get_args(item)[0] if get_origin(item) in UNPACKS else item)
                parts += [*inner.head, *([cls((), inner.rest)] if inner.rest else []), *inner.tail]
            else:
                parts.append(read_axis(item))
        runs = [(at, part.rest) for at, part in enumerate(parts) if isinstance(part, ShapePattern)]
        axes = tuple(part for part in parts if not isinstance(part, ShapePattern))
        if len(runs) > 1:
            raise ShapeError(f"a shape can have only one starred part, unlike {type_name(hint)}")
        return cls(axes[: runs[0][0]], runs[0][1], axes[runs[0][0] :]) if runs else cls(axes)

    def misfit(self, shape: Shape, bound: Bindings, where: str) -> str | None:
        """Why the shape does not fit, if it does not. New variables are bound."""
        axes, sizes = self.head, shape
        if self.rest is not None:
            axes += self.tail
            start, stop = len(self.head), len(shape) - len(self.tail)
            if stop < start:
                return rules.wrong_rank(len(shape), len(axes), takes_more=True)
            sizes, run = shape[:start] + shape[stop:], shape[start:stop]
            if self.rest != ANY_AXES:
                known, source = bound.setdefault(self.rest, (run, where))
                if known != run and (len(known) != len(run) or any(map(differ, known, run))):
                    return rules.bound_to(self.rest, show(known), source)
        elif len(shape) != len(axes):
            return rules.wrong_rank(len(shape), len(axes))
        for axis, size in zip(axes, sizes, strict=True):
            if (why := axis_misfit(axis, size, bound, where)) is not None:
                return why
        return None

    def __str__(self) -> str:
        parts = (*self.head, *([self.rest] if self.rest else []), *self.tail)
        return f"[{', '.join(map(show_axis, parts))}]"


def show_axis(axis: Axis) -> str:
    return _either(map(str, sorted(axis))) if isinstance(axis, frozenset) else str(axis)


def _either(choices: Iterable[str]) -> str:
    return " or ".join(choices)


def axis_misfit(axis: Axis, size: Dim, bound: Bindings, where: str) -> str | None:
    """Why an axis cannot have this size, if it cannot."""
    if size is UNKNOWN or axis is UNKNOWN:
        return None
    if not isinstance(axis, str):
        if isinstance(axis, int):
            return None if axis == size else f"{size} is not {axis}"
        if isinstance(axis, frozenset):
            return None if size in axis else f"{size} is not {show_axis(axis)}"
        assert isinstance(axis, Polynomial)
        variables = _known(axis, bound)
        if isinstance(value := rules.evaluated(axis, variables), int):
            return None if value == size else rules.comes_to(axis, value, variables)
    known, source = bound.setdefault(axis, (size, where))
    return None if known == size else rules.bound_to(axis, known, source)


def evaluate_axis(axis: Axis, bound: Bindings) -> Dim:
    """The size, in terms of the variables that are not bound yet."""
    dim = _as_dim(axis)
    return rules.evaluated(dim, _known(dim, bound))


def _known(dim: Dim, bound: Bindings) -> rules.Known:
    return {name: bound[name.name] for name in symbols_in(dim) if name.name in bound}


def settle(bound: Bindings) -> str | None:
    """Check the arithmetic that was waiting for its variables, and solve what is linear in one.

    The result says what does not hold, if anything.
    """
    for dim in [key for key in bound if isinstance(key, Polynomial)]:
        known = _known(dim, bound)
        unbound = symbols_in(rules.evaluated(dim, known))
        try:
            found = rules.solve(dim, *bound[dim], known, unbound)
        except ShapeError as error:
            return str(error)
        if found is not None:
            del bound[dim]
            bound.update({name.name: value for name, value in found.items()})
            return settle(bound)
    return None


@dataclass(frozen=True, slots=True)
class Choice:
    """The tapes or dtypes that are allowed, by name, and the variable that stands for the one."""

    allowed: tuple[str, ...]
    variable: str | None = None

    @classmethod
    def read(cls, hint: Any, base: type) -> Choice:
        """`base` is `Tape` or `DType`."""
        hint, members = unaliased(hint), _TAPES if base is Tape else _DTYPES
        if hint in (Any, base, object) or isinstance(hint, ForwardRef):
            return cls(tuple(members.values()))
        if isinstance(hint, TypeVar):
            limits = hint.__constraints__ or (hint.__bound__ or Any,)
            return cls(cls._any_of(limits, base), hint.__name__)
        if get_origin(hint) in UNIONS:
            return cls(cls._any_of(get_args(hint), base))
        if hint in members:
            return cls((members[hint],))
        what, error = ("tape", TapeError) if base is Tape else ("dtype", DTypeError)
        raise error(
            f"{type_name(hint)} is not a {what}; a tensor type takes one argument for each axis, "
            "then `NoTape` or `OwnsTape`, then a dtype, as in `Tensor1D[N, NoTape, i64]`"
        )

    @classmethod
    def _any_of(cls, hints: Iterable[Any], base: type) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for h in hints for name in cls.read(h, base).allowed))

    def misfit(self, found: str | None, bound: Bindings, where: str) -> str | None:
        """What was needed in place of `found`, if anything."""
        if found not in self.allowed:
            return _either(self.allowed)
        if self.variable is not None:
            known, source = bound.setdefault(self.variable, (found, where))
            if known != found:
                return rules.marker_bound_to(self.variable, known, source)
        return None


@dataclass(frozen=True, slots=True)
class Pattern:
    shape: ShapePattern
    tape: Choice
    dtype: Choice

    @classmethod
    def read(cls, shape: ShapePattern, tape: Any, dtype: Any) -> Pattern:
        return cls(shape, Choice.read(tape, Tape), Choice.read(dtype, DType))

    def mismatch(self, x: object, bound: Bindings, where: str) -> TypedTensorError | None:
        """The error for an `x` that does not fit. `where` names the place that needs it to."""
        if not isinstance(x, Core):
            return DTypeError(
                f"{where} needs a tensor of shape {self.shape} but gets {type(x).__name__}; "
                "convert it with `tt.tensor`"
            )
        if error := self.spec_mismatch(x._cell.value.spec, bound, where):
            return error
        tape = "OwnsTape" if x._owns_tape else "NoTape"
        if (needed := self.tape.misfit(tape, bound, where)) is not None:
            is_variable = self.tape.variable is not None
            return rules.wrong_tape(
                where, needed, tape, trace=not x._owns_tape, variable=is_variable
            )
        return None

    def spec_mismatch(self, spec: Spec, bound: Bindings, where: str) -> TypedTensorError | None:
        """`mismatch`, of the shape and dtype alone."""
        if (why := self.shape.misfit(spec.shape, bound, where)) is not None:
            return rules.wrong_shape(where, self.shape, spec, why)
        if (needed := self.dtype.misfit(spec.dtype, bound, where)) is not None:
            return rules.wrong_dtype(where, needed, spec.dtype)
        return None

    def mismatch_alone(self, x: object, where: str) -> TypedTensorError | None:
        """`mismatch`, for a tensor that shares its variables with no other."""
        bound: Bindings = {}
        error = self.mismatch(x, bound, where)
        if error is None and bound and (why := settle(bound)) is not None:
            return ShapeError(why)
        return error
