"""The standard library's containers that make their own fields or items."""

from __future__ import annotations

import ast
from keyword import iskeyword
from typing import TYPE_CHECKING

from ..sources import Source
from ..values.joining import is_fixed
from ..values.objects import ANYTHING, Arguments, Class, DictValue, Scope, Value, foreign
from . import dicts, methods
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def empty_class(name: str, *bases: Value) -> Class:
    source = Source("types", "", f"class {name}: pass")
    node = source.tree.body[0]
    assert isinstance(node, ast.ClassDef)
    cls = Class(node, Scope(source, node), bases)
    cls.mro = (cls,)
    return cls


@native("collections.namedtuple")
def named_tuple(m: Interpreter, given: Arguments) -> Value:
    name, fields = given.get(0, "typename"), given.get(1, "field_names")
    fields = tuple(fields.replace(",", " ").split()) if type(fields) is str else m.items(fields)
    defaults = m.items(given.named.get("defaults") or ())
    if not all(type(x) is str and x.isidentifier() for x in (name, *fields)):
        return ANYTHING
    if not is_fixed(defaults) or iskeyword(name):
        return ANYTHING
    cls = empty_class(name, foreign("typing.NamedTuple"))
    cls.is_dataclass = True
    cls.scope.declared.update((field, ast.parse("object", mode="eval").body) for field in fields)
    cls.scope.cells.update(zip(reversed(fields), reversed(defaults), strict=False))
    return cls


@native("collections.defaultdict")
def with_default(m: Interpreter, given: Arguments) -> Value:
    result = DictValue(())
    result.cells[dicts.FACTORY] = given.get(0)
    methods.update(result, m, Arguments(given.positional[1:], given.named))
    return result
