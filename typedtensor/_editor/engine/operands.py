"""What an expression's value can depend on: its code, and what its names and attributes hold."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Final

from ..._analysis.interpreter import Interpreter
from ..._analysis.running.names import INDIRECT, look_up
from ..._analysis.syntax import nodes_under, per_node
from ..._analysis.values.conditions import Condition, Not, Test
from ..._analysis.values.objects import (
    DIMS,
    MISSING,
    Bound,
    Choice,
    Class,
    DTypeValue,
    Foreign,
    Function,
    Instance,
    ListValue,
    Mutable,
    Opaque,
    Ratio,
    Repeat,
    Scope,
    Value,
)
from ..._analysis.values.tensors import Array, Run, Static, in_full
from ..._shapes.indexing import Span

_FIRST_CREDIT: Final = 4
_MOST_NODES: Final = 200
_MOST_OBJECTS: Final = 64
_UNCHANGING: Final = DIMS | {
    *(bool, float, str, type(None), type(...)),
    *(Opaque, Foreign, Ratio, DTypeValue, Run, Span),
}
_DEFINED: Final = frozenset((Scope, Function, Class))
_DETAILS: Final[dict[type, Callable[[Any], object]]] = {
    ast.Name: attrgetter("id"),
    ast.Attribute: attrgetter("attr"),
    ast.keyword: attrgetter("arg"),
    ast.Constant: attrgetter("value", "value.__class__"),
    ast.Call: lambda x: (len(x.args), len(x.keywords)),
    ast.Compare: lambda x: tuple(map(type, x.ops)),
    ast.Slice: lambda x: (x.lower is None, x.upper is None, x.step is None),
    **dict.fromkeys((ast.BinOp, ast.UnaryOp), attrgetter("op.__class__")),
    **dict.fromkeys((ast.Tuple, ast.List), lambda x: len(x.elts)),
    **dict.fromkeys((ast.Subscript, ast.Starred), lambda _: None),
}
"""For each kind of node that evaluates all its parts: what tells it from others of its kind."""


class Unfit(Exception):
    """A value belongs to one run, as a class of the user's does."""


@dataclass(slots=True)
class Code:
    key: tuple[object, ...]  # It is equal for the same code anywhere.
    parts: list[ast.AST]  # the nodes under it
    chains: list[tuple[str, tuple[str, ...]]]  # as `self.cfg.dim`: a name and its attributes
    credit: int = _FIRST_CREDIT  # It runs out where looking for a trace is mostly in vain.


@per_node
def code_of(node: ast.expr) -> Code | None:
    """`None` if it has a branch, a loop or a definition."""
    nodes: list[Any] = nodes_under(node)
    kinds = list(map(type, nodes))
    if len(nodes) > _MOST_NODES or not _DETAILS.keys() >= set(kinds):
        return None
    after: dict[ast.AST, tuple[str, ...]] = {}
    for x in nodes:
        if type(x) is ast.Attribute:
            after[x.value] = (x.attr, *after.get(x, ()))
    chains = dict.fromkeys([(x.id, after.get(x, ())) for x in nodes if type(x) is ast.Name])
    return Code((*kinds, *[_DETAILS[type(x)](x) for x in nodes]), nodes[1:], list(chains))


@dataclass(slots=True)
class Operands:
    key: list[object]  # It is equal in any run for values with which an expression does the same.
    roots: list[Value]  # for each chain, the value of its name
    ends: list[Value]  # and its first value that is no object of the user's
    objects: dict[Mutable, int]  # those on the way and in the ends, with their numbers

    @property
    def has_choices(self) -> bool:
        return Choice in self.key


def operands_of(m: Interpreter, code: Code) -> Operands:
    """It raises `Unfit`."""
    found = Operands([], [], [], {})
    key, objects = found.key, found.objects
    scope = m.frame.scope
    for name, attributes in code.chains:
        value: Value = scope.cells.get(name, MISSING)
        if type(value) in INDIRECT or scope.borrowed:
            value = look_up(m, name)
            value = m.resolved(value) if type(value) is Choice else value
        found.roots.append(value)
        for attribute in attributes:
            if type(value) is not Instance or value.cls.is_library:
                break
            key += objects.setdefault(value, len(objects)), "Module" in value.cls.ancestors
            value = value.cells.get(attribute, MISSING)
        found.ends.append(value)
    describe(found.ends, key, objects)
    return found


def describe(values: Iterable[Value], key: list[object], objects: dict[Mutable, int]) -> None:
    """Add the values to the key, and number the objects in them. It raises `Unfit`."""
    for value in values:
        kind = type(value)
        if kind is Static or kind is Array:
            key += kind, in_full(value)
        elif kind in _UNCHANGING or (kind is tuple and DIMS.issuperset(map(type, value))):
            key += kind, value
        elif kind is tuple or kind is Repeat:
            items = value if kind is tuple else (*value.items, value.count)
            key += kind, len(items)
            describe(items, key, objects)
        elif kind is Instance or kind is ListValue:
            _describe_object(value, key, objects)
        elif kind is Choice and is_lasting(value.condition):
            key += kind, value.condition
            describe((value.yes, value.no), key, objects)
        elif kind is Bound and type(value.receiver) is Static:
            key.append(kind)
            describe((value.function, value.receiver), key, objects)
        elif kind in _DEFINED and (value if kind is Scope else value.scope).source.is_library:
            key.append(value)
        else:
            raise Unfit


def is_lasting(condition: Condition | None) -> bool:
    """Whether it names no class and no object, which would belong to one run."""
    if isinstance(condition, Test):
        return type(condition.other) in _UNCHANGING
    if isinstance(condition, Not):
        return is_lasting(condition.inner)
    return condition is None or all(map(is_lasting, condition.parts))


def _describe_object(x: Instance | ListValue, key: list[object], seen: dict[Mutable, int]) -> None:
    is_fit = x.cls.is_library if isinstance(x, Instance) else _is_a_plain_list(x)
    if not is_fit or x.aliases is not None or len(seen) >= _MOST_OBJECTS:
        raise Unfit
    if x in seen:
        key += Mutable, seen[x]
    else:
        seen[x] = len(seen)
        key.append((x.cls, x.is_exact, *x.cells) if isinstance(x, Instance) else (x.is_drained,))
        describe(x.cells.values(), key, seen)


def _is_a_plain_list(x: ListValue) -> bool:
    return not x.is_iterator and x.declared is None and x.most is None
