"""Which argument goes to which parameter."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..._errors import ShapeError
from ..syntax import per_node
from ..values.joining import is_fixed
from ..values.objects import ANYTHING, Arguments, Function, Value
from ..values.sequences import first_and_rest

if TYPE_CHECKING:
    from ..interpreter import Interpreter


class Parameter(NamedTuple):
    name: str
    kind: Literal["positional", "either", "named", "*", "**"]
    node: ast.arg | ast.expr
    annotation: ast.expr | None = None
    default: ast.expr | None = None


def parameters_of(function: Function) -> tuple[Parameter, ...]:
    return _parameters(function.node.args)


@per_node
def _parameters(given: ast.arguments) -> tuple[Parameter, ...]:
    ordered = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(ordered) - len(given.defaults)), *given.defaults]
    found = [
        Parameter(x.arg, "either" if x in given.args else "positional", x, x.annotation, default)
        for x, default in zip(ordered, defaults, strict=True)
    ]
    if rest := given.vararg:
        found.append(Parameter(rest.arg, "*", rest, rest.annotation))
    for x, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found.append(Parameter(x.arg, "named", x, x.annotation, default))
    if rest := given.kwarg:
        found.append(Parameter(rest.arg, "**", rest, rest.annotation))
    return tuple(found)


def bind(declared: tuple[Parameter, ...], arguments: Arguments) -> dict[str, Value] | None:
    """The parameters that get a value, or `None` if Python would refuse the call."""
    rest, named = arguments.positional, dict(arguments.named)
    bound: dict[str, Value] = {}
    is_plain = is_fixed(rest)
    for p in declared:
        if is_plain and rest and p.kind == "either" and p.name not in named:
            bound[p.name], rest = rest[0], rest[1:]
        elif p.kind == "*":
            bound[p.name], rest = rest, ()
        elif p.kind == "**":
            bound[p.name], named = named, {}
        elif p.kind != "positional" and p.name in named:
            bound[p.name] = named.pop(p.name)
        elif p.kind != "named" and rest:
            is_given = p.default is None or is_fixed(rest[:1])
            value, rest = first_and_rest(rest) if is_given else (ANYTHING, rest)
            bound[p.name] = value
        elif arguments.is_open:
            bound[p.name] = ANYTHING
        elif p.default is None:
            return None
    return None if named or (rest and is_fixed(rest)) else bound


def refuse_call(m: Interpreter, function: Function, arguments: Arguments) -> None:
    """For a `forward` that cannot take the arguments. mypy may know it only as a `Module`."""
    if function.name != "forward" or m.path or not is_fixed(arguments.positional):
        return
    if not function.scope.source.is_library and not arguments.is_open:
        given = [f"{len(arguments.positional) - 1} by position", *map(repr, arguments.named)]
        names = ", ".join(p.name for p in parameters_of(function)[1:])
        error = ShapeError(f"{function.title} takes ({names}) but gets {', '.join(given)}")
        m.fail(error).is_of_kind = True
