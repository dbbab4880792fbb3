"""The standard library's containers that make their own fields or items."""

from __future__ import annotations

import ast
from keyword import iskeyword
from typing import TYPE_CHECKING

from ..._shapes.dims import UNKNOWN
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    ITEMS,
    Arguments,
    DictValue,
    ListValue,
    Repeat,
    Value,
    empty_class,
    foreign,
    size_of,
)
from ..values.sequences import mapped, repeated
from . import containers, dicts, methods
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter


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


@native("set", "frozenset")
def distinct(m: Interpreter, given: Arguments) -> Value:
    """Its members come in any order."""
    source = given.get(0, default=())
    items = tuple(source) if type(source) is str else m.items(source)
    if not items or not all(type(x) in (str, int) for x in items):
        return ANYTHING
    members = tuple(dict.fromkeys(items))
    result = ListValue((Repeat((any_one(members),), len(members)),))
    result.cells[containers.MEMBERS] = result.cells[ITEMS], members
    return result


@native("collections.deque")
def queue(m: Interpreter, given: Arguments) -> Value:
    result, most = ListValue(()), given.get(1, "maxlen")
    result.most = None if most is None else size_of(most)
    containers.extend(m, result, m.items(given.get(0, "iterable", ())))
    return result


@native("builtins.dict.fromkeys")
def with_one_value(m: Interpreter, given: Arguments) -> Value:
    result = DictValue(())
    dicts.update(m, result, mapped(m.items(given.get(0)), lambda key: (key, given.get(1))))
    return result


@native("random.sample", "random.choices")
def sampled(m: Interpreter, given: Arguments) -> Value:
    count = given.named.get("k", given.get(1) if len(given.positional) == 2 else None)
    return ListValue(repeated((any_one(m.items(given.get(0))),), size_of(count)))


native("random.choice")(lambda m, given: any_one(m.items(given.get(0))))
native("random.randint", "random.randrange")(lambda m, given: UNKNOWN)


@native(
    "easydict.EasyDict",
    "munch.Munch",
    "ml_collections.ConfigDict",
    "omegaconf.OmegaConf.create",
    takes_open=True,
)
def config(m: Interpreter, given: Arguments) -> Value:
    """Its items are its attributes too."""
    result = DictValue(())
    methods.update(result, m, given)
    return result
