"""A call of the library's: by a handler that is registered for it, by its rule or by signature.

A handler is needed only where the result is more than a rule can say, as for a function that
takes a function. `@handles("name")` registers one, under the name that a rule would have.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from inspect import Parameter
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from ..._shapes.spec import RULES, Spec
from ..hints.reading import annotation
from ..running.parameters import bind, parameters_of
from ..values.effort import EFFORT
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    SIZES,
    Arguments,
    Class,
    Function,
    Instance,
    Value,
    inside,
)
from ..values.tensors import Static
from . import weights
from .kinds import refuses, refuses_integers
from .operands import frozen
from .ops import apply_named
from .rules import Picking, by_rule_names, parameters, picking

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@dataclass(slots=True)
class LibraryCall:
    """`given` has the arguments by name, with "*" for the rest of the positional ones, and
    "**key" for each other named one. `receiver` is `self`, which is not among them."""

    function: Function
    receiver: Value
    given: dict[str, Value]
    names: tuple[str, ...]

    def __getitem__(self, position: int) -> Value:
        return self.given.get(self.names[position], ANYTHING)


Handler: TypeAlias = Callable[["Interpreter", LibraryCall], Value]

HANDLERS: Final[dict[str, Handler]] = {}
_WITHOUT_RULES: Final = ("optim", "distributed", "testing", "nn.init")
_OPERATORS: Final = {"__neg__": "negate", "__invert__": "invert", "__abs__": "abs"}


def handles(*names: str) -> Callable[[Handler], Handler]:
    """A method of tensors is named as `Tensor.name`."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def call(m: Interpreter, function: Function, arguments: Arguments) -> Value:
    EFFORT.renew()
    values, named = arguments.positional, arguments.named
    own, names, places = _signature(function, len(values), *named)
    if not arguments.is_open and is_fixed(values) and places is not None:
        values = (*values, *named.values()) if named else values
        given = dict(zip(places[0], places[1](values), strict=False))
    elif (found := _by_name(function, arguments)) is None:
        return ANYTHING
    else:
        given = found
    receiver = given.pop(own, None)
    # The cache must not keep a user's class, and so its whole run.
    kind = receiver.cls.library_mro if type(receiver) is Instance else isinstance(receiver, Static)
    if (name := _registered(function, kind)) is None:
        return m.call_declared(function, arguments)
    whole = LibraryCall(function, receiver, given, names)
    return HANDLERS[name](m, whole) if name in HANDLERS else by_rule(m, name, whole)


def _by_name(function: Function, arguments: Arguments) -> dict[str, Value] | None:
    declared = parameters_of(function)
    if (bound := bind(declared, arguments)) is None:
        return None
    given: dict[str, Value] = {}
    for p in declared:
        if p.kind == "**":
            given |= {f"**{key}": value for key, value in bound.get(p.name, {}).items()}
            given |= {"**": ANYTHING} if arguments.is_open else {}
        elif p.name in bound:
            given["*" if p.kind == "*" else p.name] = bound[p.name]
    return given


@lru_cache(maxsize=1024)
def _signature(
    function: Function, count: int, *keywords: str
) -> tuple[str, tuple[str, ...], Picking | None]:
    """The name of its receiver, if it has one, and those of its other parameters. And where their
    values are among so many positional arguments and these named ones, if it takes them."""
    names = tuple(p.kind if p.kind in ("*", "**") else p.name for p in parameters_of(function))
    is_method = function.owner is not None and function.role != "static"
    own, others = (names[0], names[1:]) if is_method and names else ("", names)
    numbered = Arguments(tuple(range(count)), {key: count + at for at, key in enumerate(keywords)})
    if (places := _by_name(function, numbered)) is not None and "*" in places:
        places["*"] = slice(count - len(places["*"]), count)
    return own, others, None if places is None else picking(places)


@lru_cache(maxsize=1024)
def _registered(function: Function, receiver: tuple[Class, ...] | bool) -> str | None:
    """The name of its handler or its rule. `receiver` is its classes, or whether it is a tensor."""
    name, owner = function.name, function.owner
    if receiver is True:
        names = [f"Tensor.{name}", _OPERATORS.get(name, name)]
    elif owner is None:
        package = function.scope.source.module.removeprefix("typedtensor.")
        is_plain = not package.startswith(_WITHOUT_RULES)
        names = [f"{package.partition('.')[0].strip('_')}.{name}", *[name] * is_plain]
    else:
        classes = (owner,) if receiver is False else receiver
        names = [f"{cls.name}.{name}" for cls in classes if owner in cls.mro]
    return next((name for name in names if name in HANDLERS or name in RULES), None)


class _Needs(NamedTuple):
    """What a rule's parameters take."""

    sizes: bool  # The first takes those of a layer.
    strict: list[tuple[str, bool]]  # one tensor if true, and else any number of integers
    tensors: list[str]


@cache
def _needs(rule: str) -> _Needs:
    declared = parameters(rule)
    return _Needs(
        any(p.name == "sizes" and p.takes_tuple_only for p in declared[:1]),
        [
            (p.name, p.takes_one_tensor)
            for p in declared
            if p.takes_one_tensor or (p.kind is Parameter.VAR_POSITIONAL and not p.admits(Spec))
        ],
        [p.name for p in declared if Spec in p.classes],
    )


def by_rule(m: Interpreter, name: str, call: LibraryCall) -> Value:
    needs, receiver = _needs(name), call.receiver
    layer, leading = None, (receiver,) if isinstance(receiver, Static) else ()
    if needs.sizes and isinstance(receiver, Instance):
        layer, leading = receiver, (m.sizes_of(receiver, name.partition(".")[0]),)
        m.records.layers.pop(layer, None)
    given = by_rule_names(name, leading, call.given, call.names)
    for key, is_a_tensor in needs.strict:
        if not is_a_tensor:
            if refuses_integers(m, given[key], call.function.name, key):
                return ANYTHING
        elif type(x := given.get(key)) is not Static and refuses(m, x, name.partition(".")[0]):
            return ANYTHING
    for key in () if m.depth else needs.tensors:
        if key in given and _has_only_tensors(frozen(m, given[key])):
            m.frame.accepted.append(given[key])
    answer = apply_named(m, name, given, layer)
    if call.function.name == "__init__":
        weights.keep(m, receiver, call.function, call.given)
        return m.each([answer], partial(_keep_sizes, m, receiver, name))
    return _in_declared_form(m, call.function, answer) if type(answer) is tuple else answer


def _has_only_tensors(value: Value) -> bool:
    if (parts := inside(value)) is not None:
        return all(map(_has_only_tensors, parts))
    return type(value) is Static


def _keep_sizes(m: Interpreter, layer: Instance, rule: str, sizes: Value) -> None:
    if is_fixed(sizes):
        cls = next(
            cls for cls in layer.cls.mro if cls.is_library and rule.startswith(f"{cls.name}.")
        )
        m.write(layer, SIZES, sizes)
        m.write(layer, cls, sizes)


def _in_declared_form(m: Interpreter, function: Function, answer: Value) -> Value:
    """Several results may come as a named tuple."""
    if not is_fixed(answer):
        return answer
    declared = annotation(m, getattr(function.node, "returns", None), function.scope)
    if declared.kind != "instance" or not declared.detail.is_named_tuple:
        return answer
    result = Instance(declared.detail)
    result.cells.update(zip(declared.detail.scope.declared, answer, strict=False))
    return result
