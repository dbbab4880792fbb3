"""Giving a value to a name, an attribute or an item, and holding it to what was declared."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING

from ..._errors import ShapeError
from ..._shapes.dims import UNKNOWN, differ
from ..hints.conforming import need_result, refine
from ..hints.examples import example
from ..hints.generics import variables_of
from ..hints.matching import Matcher
from ..hints.reading import Hint, annotation
from ..library import indexing
from ..python import containers, dicts
from ..syntax import parts_of, written
from ..values.conditions import is_zero
from ..values.joining import any_one, is_fixed
from ..values.objects import (
    ANYTHING,
    IS_OPEN,
    MISSING,
    SIZES,
    Arguments,
    Choice,
    Class,
    DictValue,
    Function,
    Instance,
    ListValue,
    Opaque,
    Scope,
    Value,
    is_dim,
    is_float,
    is_vague,
    options,
    size_of,
)
from ..values.sequences import Items, cut, item_at, length
from ..values.tensors import ANY_AXES, ANY_TENSOR, DATA, Static, refined
from . import unsettling
from .names import member_of

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def identified(m: Interpreter, value: Value, target: ast.expr) -> Value:
    """What is not known gets an identity, under the name that it is given."""
    if value is UNKNOWN:
        return m.fresh(written(target))
    if type(value) is Opaque and value.size is UNKNOWN:
        return Opaque(value.kind, m.fresh(written(target)))
    return value


def assign(m: Interpreter, target: ast.expr, value: Value, source: ast.expr | None = None) -> bool:
    """`source` is the value as it is written. Whether the target is sure to take such a value."""
    m.frame.accepted = []
    if type(value) is ListValue and value.is_a_view and type(target) not in (ast.Tuple, ast.List):
        unsettling.empty(m, value)  # The dict may change before it is read.
    if type(target) is ast.Name:
        if value is UNKNOWN or type(value) is Opaque:
            value = identified(m, value, target)
        scope = m.frame.scope
        if m.depth and not scope.declared and not scope.outer_names:  # Most are as simple as that.
            m.write(scope, target.id, value)
            is_taken = False
        else:
            value, is_taken = _to_name(m, target, value, source)
    elif isinstance(target, (ast.Tuple, ast.List)):
        return _unpack(m, target, value, source)
    elif isinstance(target, ast.Attribute):
        holder, value = m.evaluate(target.value), identified(m, value, target)
        m.frame.node = source or target
        put = partial(set_attribute, m, name=target.attr, value=value, target=target)
        is_taken = m.each([m.present(holder)], put) is True
    else:
        assert isinstance(target, ast.Subscript)
        is_taken = _to_item(m, target, value, source)
    m.note(target, value)
    if is_taken and not m.depth:
        m.vouch(target, *(parts_of(source) if source else ()))
    return is_taken


def as_declared(
    m: Interpreter, value: Value, hint: Hint, variables: Matcher, name: str, where: str
) -> Value:
    """The value, if it fits, with what the annotation adds. Otherwise what the annotation says."""
    if hint.kind == "any":
        return value
    if not need_result(m, value, hint, variables, where):
        return example(m, hint, variables, name)
    if isinstance(value, ListValue | DictValue) and hint.kind in ("list", "dict"):
        value.declared = hint, variables
    return refine(m, value, hint, variables, name)


def _to_name(
    m: Interpreter, target: ast.Name, value: Value, source: ast.expr | None
) -> tuple[Value, bool]:
    name = target.id
    scope = m.frame.scope.outer_names.get(name, m.frame.scope)
    if (declared := scope.declared.get(name)) is None:
        is_taken = not m.depth and _may_follow(m, scope.cells.get(name, MISSING), value)
    else:
        m.frame.node = source or target
        hint, variables = annotation(m, declared, scope), scope.variables or Matcher()
        value = as_declared(m, value, hint, variables, name, f"`{name}`")
        is_taken = bool(m.frame.accepted) or _is_a_sum(hint, value)
    m.write(scope, name, value)
    return value, is_taken


def _is_a_sum(hint: Hint, value: Value) -> bool:
    return hint.kind == "float" and type(value) is Static


def _may_follow(m: Interpreter, old: Value, new: Value) -> bool:
    """Without an annotation, a layer may follow any layer, and a tensor a number."""
    if is_dim(new) and is_dim(old):
        return True
    if not m.holds_ours(new):
        return False
    if old is MISSING or old is None:
        return True
    return any(is_dim(x) or is_float(x) or is_vague(x) for x in options(old)) or m.holds_ours(old)


def declaration(m: Interpreter, holder: Instance, name: str) -> tuple[Hint, Matcher] | None:
    """What the class's body or one of its methods says of an attribute."""
    if (found := holder.cls.declarations.get(name)) is None:
        return None
    cls, node = found
    return annotation(m, node, cls.scope), variables_of(m, holder, cls)


def set_attribute(
    m: Interpreter,
    holder: Value,
    name: str,
    value: Value,
    target: ast.expr | None = None,
    is_plain: bool = False,
) -> bool:
    """It `is_plain` if it passes over the class's own `__setattr__`."""
    if isinstance(holder, (Scope, Class)):
        scope = holder if isinstance(holder, Scope) else holder.scope
        if not scope.source.is_library:
            m.write(scope, name, value)
        return False
    if isinstance(holder, DictValue):
        dicts.store(m, holder, name, value)
    if not isinstance(holder, Instance):
        return False
    if name == "__dict__":
        unsettling.open_up(m, holder)
        return False
    if not is_plain and type(hook := holder.cls.own_setter) is Function:
        m.call(hook, Arguments((holder, name, value)))
        return False
    _, member = member_of(m, holder.cls.mro, name)
    if isinstance(member, Function) and member.role == "property" and not member.is_cached:
        if member.setter is not None:
            m.call(member.setter, Arguments((holder, value)))
        return False
    declared = declaration(m, holder, name)
    if declared is None or declared[0].kind == "any" or holder.cls.is_library:
        is_taken = not m.depth and _may_follow(m, holder.cells.get(name, MISSING), value)
    else:
        where = f"`{written(target)}`" if target else f"`{name}`"
        value = as_declared(m, value, *declared, where.strip("`"), where)
        is_taken = bool(m.frame.accepted)
    if SIZES in holder.cells and unsettling.is_setting(holder, name):
        unsettling.forget_sizes(m, holder)
    elif name in holder.cls.library_attributes:
        unsettling.after_replacing(m, holder, name, value)
    if name in holder.cls.private_twins:
        value = ANYTHING
    if type(value) is Static and value.role == DATA and name in holder.cells:
        value = value.with_role(None)  # In a buffer's place it becomes a constant.
    m.write(holder, name, value)
    return is_taken and IS_OPEN not in holder.cells


def _to_item(m: Interpreter, target: ast.Subscript, value: Value, source: ast.expr | None) -> bool:
    holder, key = m.evaluate(target.value), m.evaluate(target.slice)
    m.frame.node = target

    def store(holder: Value) -> bool:
        if type(holder) is not Static:
            m.frame.node = source or target
            return containers.store(m, holder, key, value, f"an item of `{written(target.value)}`")
        after = indexing.write(m, holder, key, value)
        if after != holder:
            _replace(m, target.value, after)
        return False

    return m.each([m.present(holder)], store) is True


def _replace(m: Interpreter, target: ast.expr, x: Static) -> None:
    """A tensor that was written to may have gained a tape. Its annotation is not held to that."""
    if isinstance(target, ast.Name):
        scope: Scope | None = m.frame.scope
        while scope is not None and target.id not in scope.cells:
            scope = scope.parent
        m.write(scope or m.frame.scope, target.id, x)
    elif isinstance(target, ast.Attribute | ast.Subscript):
        with m.quietly():
            holder = m.evaluate(target.value)
            if isinstance(target, ast.Subscript):
                containers.store(m, holder, m.evaluate(target.slice), x, "")
            elif isinstance(holder, Instance):
                m.write(holder, target.attr, x)


def _unpack(
    m: Interpreter, target: ast.Tuple | ast.List, value: Value, source: ast.expr | None
) -> bool:
    parts = target.elts
    m.frame.node = source or target
    values = value
    if not is_fixed(value) or len(value) != len(parts) or ast.Starred in map(type, parts):
        values = m.each([m.present(value)], lambda x: _spread(m, parts, x, source))
        if not is_fixed(values) or len(values) != len(parts):
            values = (ANYTHING,) * len(parts)
    sources: list[ast.expr | None] = [None] * len(parts)
    if isinstance(source, ast.Tuple | ast.List) and len(source.elts) == len(parts):
        sources = list(source.elts)
    taken = [
        assign(m, part.value if isinstance(part, ast.Starred) else part, item, given)
        for part, item, given in zip(parts, values, sources, strict=True)
    ]
    m.note(target, values)
    if isinstance(source, ast.Attribute) and source.attr == "shape" and not m.depth:
        _learn_shape(m, source.value, parts)
    if any(taken) and source is not None:
        m.vouch(target, source)
    return any(taken)


def _learn_shape(m: Interpreter, holder: ast.expr, parts: list[ast.expr]) -> None:
    """After `b, t, d = x.shape`, those are the sizes of `x`."""
    scope, names = m.frame.scope, [getattr(part, "id", None) for part in parts]
    if not isinstance(holder, ast.Name) or None in names or holder.id in names:
        return
    x = scope.cells.get(holder.id)
    if is_vague(x) and getattr(m.frame.function, "name", None) == "forward":
        x = ANY_TENSOR
    if type(x) is Static and x.has_unknown_size:
        sizes = (UNKNOWN if names.count(n) > 1 else size_of(scope.cells.get(n)) for n in names)
        named = Static(tuple(sizes))
        if ANY_AXES in x.shape or len(x.shape) == len(names):
            m.write(scope, holder.id, refined(x, named))


def _spread(m: Interpreter, parts: list[ast.expr], value: Value, source: ast.expr | None) -> Items:
    """A value for each name. A starred one gets a list."""
    items, count = m.items(value), len(parts)
    star = next((at for at, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
    if star is not None:
        front, rest = cut(items, star)
        middle, back = cut(rest, star + 1 - count) if star + 1 < count else (rest, ())
        return (*front, ListValue(middle), *back)
    if (refusal := _miscount(m, value, items, count, source)) is not None:
        m.fail(ShapeError(refusal))
        return (ANYTHING,) * count
    if is_fixed(items):
        return items if len(items) == count else (ANYTHING,) * count
    if not m.summarising:
        m.facts = m.facts.assuming(is_zero(length(items) - count))  # Or else Python raises.
    front = tuple(item for at, item in enumerate(items) if is_fixed(items[: at + 1]))[:count]
    back = tuple(item for at, item in enumerate(items) if is_fixed(items[at:]))
    back = back[max(len(front) + len(back) - count, 0) :]
    between = items[len(front) : len(items) - len(back)]
    return (*front, *[any_one(between)] * (count - len(front) - len(back)), *back)


def _miscount(
    m: Interpreter, value: Value, items: Items, count: int, source: ast.expr | None
) -> str | None:
    if type(value) is Static:
        size = size_of(item_at(value.shape, 0))
        if (type(size) is int or not m.depth) and not m.path and differ(size, count):
            return (
                f"cannot unpack {value} into {count} names: it is one tensor, and its first axis "
                f"has size {size}"
            )
    elif is_fixed(items) and len(items) != count:
        if getattr(source, "attr", None) == "shape":
            return f"cannot unpack the shape {Static(items)} into {count} names"
        if not m.path and items and all(type(x) in (Static, tuple, Choice) for x in items):
            shapes = ", ".join(str(x) if type(x) is Static else "(...)" for x in items[:4])
            shapes += ", ..." * (len(items) > 4)
            return f"cannot unpack {len(items)} pieces into {count} names: {shapes}"
    return None
