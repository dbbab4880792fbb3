"""A call of the library's: by a handler that is registered for it, by its rule or by signature.

A handler is needed only where the result is more than a rule can say, as for a function that
takes a function. `@handles("name")` registers one, under the name that a rule would have.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import Parameter
from typing import TYPE_CHECKING, Final, TypeAlias

from ..._shapes.spec import RULES, Spec
from ..hints.reading import annotation
from ..running.parameters import bind, parameters_of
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
from .kinds import refuses, refuses_integers
from .ops import apply_named, frozen
from .rules import by_rule_names, parameters

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@dataclass
class LibraryCall:
    """`given` has the arguments by name, with "*" for the rest of the positional ones, and
    "**key" for each other named one. `receiver` is `self`, which is not among them."""

    function: Function
    receiver: Value
    given: dict[str, Value]
    names: list[str]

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
    declared = parameters_of(function)
    if (bound := bind(declared, arguments)) is None:
        return ANYTHING
    given: dict[str, Value] = {}
    for p in declared:
        if p.kind == "**":
            given |= {f"**{key}": value for key, value in bound.get(p.name, {}).items()}
            given |= {"**": ANYTHING} if arguments.is_open else {}
        elif p.name in bound:
            given["*" if p.kind == "*" else p.name] = bound[p.name]
    names = [p.kind if p.kind in ("*", "**") else p.name for p in declared]
    is_method = function.owner is not None and function.role != "static"
    receiver = given.pop(names.pop(0), None) if is_method and names else None
    whole = LibraryCall(function, receiver, given, names)
    for name in _names(function, receiver):
        if name in HANDLERS:
            return HANDLERS[name](m, whole)
        if name in RULES:
            return by_rule(m, name, whole)
    return m.call_declared(function, arguments)


def _names(function: Function, receiver: Value) -> list[str]:
    """Those under which it may have a handler or a rule."""
    name, owner = function.name, function.owner
    if isinstance(receiver, Static):
        return [f"Tensor.{name}", _OPERATORS.get(name, name)]
    if owner is None:
        package = function.scope.source.module.removeprefix("typedtensor.")
        is_plain = not package.startswith(_WITHOUT_RULES)
        return [f"{package.partition('.')[0].strip('_')}.{name}", *[name] * is_plain]
    classes = receiver.cls.mro if isinstance(receiver, Instance) else (owner,)
    is_ours = classes[0].is_library  # The cache must not keep a user's class, and so its whole run.
    return (_method_names if is_ours else _method_names.__wrapped__)(classes, owner, name)


@cache
def _method_names(classes: tuple[Class, ...], owner: Class, name: str) -> list[str]:
    return [f"{cls.name}.{name}" for cls in classes if cls.is_library and owner in cls.mro]


def by_rule(m: Interpreter, name: str, call: LibraryCall) -> Value:
    declared, who = parameters(name), name.partition(".")[0]
    receiver, first = call.receiver, declared[0] if declared else None
    layer, leading = None, (receiver,) if isinstance(receiver, Static) else ()
    if (
        isinstance(receiver, Instance)
        and first
        and first.name == "sizes"
        and first.takes_tuple_only
    ):
        layer, leading = receiver, (m.sizes_of(receiver, who),)
        m.records.layers.pop(layer, None)
    given = by_rule_names(name, leading, call.given, call.names)
    for p in declared:
        if p.takes_one_tensor and p.name in given and refuses(m, given[p.name], who):
            return ANYTHING
        is_of_integers = p.kind is Parameter.VAR_POSITIONAL and not p.admits(Spec)
        if is_of_integers and refuses_integers(m, given[p.name], call.function.name, p.name):
            return ANYTHING
    for p in () if m.depth else declared:
        if p.name in given and Spec in p.classes and _has_only_tensors(frozen(m, given[p.name])):
            m.frame.accepted.append(given[p.name])
    answer = apply_named(m, name, given, layer)
    if call.function.name == "__init__":
        return m.each([answer], lambda sizes: _keep_sizes(m, receiver, name, sizes))
    return _in_declared_form(m, call.function, answer)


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
