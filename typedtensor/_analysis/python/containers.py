"""Reading, writing and going through the items of whatever has some."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from ..._errors import ShapeError
from ..._shapes.dims import UNKNOWN, Dim
from ..._shapes.indexing import Span
from ..hints.conforming import need_result, refine
from ..hints.reading import annotation, is_type, subscripted
from ..library import indexing, tensors
from ..running import classes, unsettling
from ..running.names import member_of
from ..syntax import written
from ..values.joining import any_one, chosen, either, is_fixed
from ..values.objects import (
    ANYTHING,
    CLOCK,
    ITEMS,
    MISSING,
    SOME_STR,
    Arguments,
    Choice,
    Class,
    DictValue,
    Foreign,
    Instance,
    ListValue,
    Mutable,
    Opaque,
    Repeat,
    TypeVariable,
    Value,
    is_vague,
    options,
    size_of,
)
from ..values.sequences import (
    ANY_ITEMS,
    LONGEST,
    Items,
    cut,
    item_at,
    length,
    mapped,
    repeated,
    rows,
    sliced,
)
from ..values.tensors import Array, Static
from . import arrays, dicts

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_NEAR_AN_END: Final = 8
MEMBERS: Final = ("members",)
"""The cell of a set's first items, and of the members that they stand for."""


def _special(m: Interpreter, holder: Instance, name: str, *given: Value) -> Value:
    if member_of(m, holder.cls.mro, name)[0] is None:
        return ANYTHING
    return m.call(m.bound_attribute(holder, name), Arguments(given))


def items_of(m: Interpreter, value: Value) -> Items:
    value = m.present(value)
    kind = type(value)
    if kind is tuple:
        return value  # type: ignore[no-any-return]
    if kind is ListValue:
        items = m.contents(value)
        if value.is_iterator and items:  # How much of it is used up is not followed.
            m.write(value, ITEMS, (Repeat((any_one(items),)),))
        return items
    if kind is Choice:
        found = m.each([value], lambda option: items_of(m, option))
        found = any_one(options(found)) if type(found) is Choice else found
        return found if type(found) is tuple else ANY_ITEMS
    if kind is DictValue:
        return mapped(dicts.pairs_of(m, value), lambda pair: pair[0])
    if kind is Static or kind is Array:
        return tensors.iterated(m, value) if kind is Static else rows(value)
    if kind is str:
        return tuple(value) if len(value) <= LONGEST else repeated((SOME_STR,), len(value))
    if kind is Class and value.members:
        return tuple(dict.fromkeys(value.members.values()))
    if kind is TypeVariable:
        return (value,)
    if kind is not Instance:
        return (Repeat((ANYTHING,), count_of(m, value)),) if is_vague(value) else ANY_ITEMS
    if value.cls.is_named_tuple:
        return tuple(
            m.bound_attribute(value, p.name) for p, _, _ in classes.fields_of(m, value.cls)
        )
    owner = member_of(m, value.cls.mro, "__iter__")[0]
    if ITEMS in value.cells and owner is not None and owner.is_library:
        return m.contents(value)
    iterator = _special(m, value, "__iter__")
    return _given_by(m, iterator) if type(iterator) is Instance else items_of(m, iterator)


def _given_by(m: Interpreter, iterator: Instance) -> Items:
    """What its `__next__` gives, any number of times."""
    unsettling.unsettle(m, iterator, "self.")
    m.summarising += 1
    try:
        found = m.fork(None, lambda: _special(m, iterator, "__next__"), lambda: MISSING)
    finally:
        m.summarising -= 1
    return () if found is MISSING else (Repeat((found,)),)


def members_of(m: Interpreter, holder: ListValue | DictValue) -> Items:
    """Its items. Those of a set are known but for their order, until it is changed."""
    items, (first, members) = m.contents(holder), holder.cells.get(MEMBERS, (None, ()))
    return members if items is first else items


def count_of(m: Interpreter, value: Value) -> Dim:
    """`len(value)`"""
    if isinstance(value, Opaque):
        shown = getattr(m.frame.node, "args", None) or [m.frame.node]
        return (
            m.derived(f"len({written(shown[0])})", "len", value.size)
            if isinstance(shown, list)
            else UNKNOWN
        )
    if type(value) is Instance and not value.cls.is_named_tuple:
        return size_of(_special(m, value, "__len__"))
    if type(value) is DictValue and not dicts.has_known_keys(dicts.pairs_of(m, value)):
        return UNKNOWN
    if isinstance(value, Static):
        return size_of(value.shape[0]) if value.shape else UNKNOWN
    count = length(m.items(value))
    is_asked = isinstance(m.frame.node, ast.Call) and written(m.frame.node.func) == "len"
    return m.fresh(written(m.frame.node)) if count is UNKNOWN and is_asked else count


def item(m: Interpreter, holder: Value, key: Value) -> Value:
    holder = m.present(holder)
    kind = type(holder)
    if kind is Static:
        node = getattr(m.frame.node, "slice", m.frame.node)
        return indexing.index(m, holder, key, written(node))
    if kind is Class and holder.members:
        return holder.members.get(key, ANYTHING) if type(key) is str else ANYTHING
    if kind is Foreign and holder.name == "sys.modules" and type(key) is str:
        return m.frames[0].scope if key == "__main__" else m.program.modules.get(key) or ANYTHING
    if is_type(holder):
        return subscripted(holder, key if type(key) is tuple else (key,))
    if kind is Choice or type(key) is Choice:
        return m.each([holder, key], lambda holder, key: item(m, holder, key))
    value = _item(m, holder, key)
    if isinstance(value, Mutable) or (
        type(value) is tuple and any(isinstance(x, Mutable) for x in value)
    ):
        m.frame.picks += 1
    return value


def need_item(m: Interpreter, holder: Value, key: Value, name: str) -> None:
    """An empty list is let be, since a hook or a callback may have filled it."""
    items = m.resolved(holder.cells[ITEMS]) if type(holder) is ListValue else holder
    if type(key) is not int or not is_fixed(items) or -len(items) <= key < len(items):
        return
    is_followed = items or getattr(holder, "is_drained", False)
    if is_followed and m.is_certain and not m.program.is_at_any_time:
        why = f"has no item {key}, since its length is {len(items)}" if items else "is empty here"
        m.fail(ShapeError(f"`{name}` {why}"))


def _item(m: Interpreter, holder: Value, key: Value) -> Value:
    kind = type(holder)
    if kind is DictValue:
        return dicts.item(m, holder, key)
    if kind is Array:
        return arrays.item(m, holder, key)
    if kind is Instance and not holder.cls.is_named_tuple:
        return _special(m, holder, "__getitem__", key)
    if kind is ListValue:
        items = m.resolved(m.read(holder, ITEMS, ()))
        found = m.each([items], lambda x: _item(m, x if type(x) is tuple else ANY_ITEMS, key))
        return ListValue(found) if type(key) is Span else found
    if kind is tuple or kind is Instance:
        items = m.items(holder)
        return sliced(items, key) if type(key) is Span else item_at(items, key)
    if is_vague(holder) and isinstance(key, str | int):
        return Opaque("anything", m.derived(written(m.frame.node), holder.size, "item", key))
    return _of_text(holder, key) if kind is str else ANYTHING


def _of_text(text: str, key: Value) -> Value:
    if type(key) is Span and key.step != 0:
        is_known = all(isinstance(x, int | None) for x in (key.start, key.stop, key.step))
        return text[key.slice] if is_known else SOME_STR
    return text[key] if type(key) is int and -len(text) <= key < len(text) else SOME_STR


def _changed(items: Value, change: Callable[[Items], Items]) -> Value:
    if type(items) is Choice:
        return chosen(items.condition, _changed(items.yes, change), _changed(items.no, change))
    return change(items if type(items) is tuple else ANY_ITEMS)


def change(m: Interpreter, holder: Mutable, work: Callable[[Items], Items]) -> None:
    for alias in holder.aliases or [holder]:
        alias.edited = next(CLOCK)
    _change(m, holder, work)


def _change(m: Interpreter, holder: Mutable, work: Callable[[Items], Items]) -> None:
    m.write(holder, ITEMS, _changed(m.resolved(m.read(holder, ITEMS, ())), work))


def extend(m: Interpreter, holder: Mutable, more: Items) -> None:
    def longer(items: Items) -> Items:
        both = items + more
        if (most := getattr(holder, "most", None)) is not None and both:
            holder.edited = next(CLOCK)
            is_known = type(most) is int and most > 0 and is_fixed(both)
            return both[-most:] if is_known else (Repeat((any_one(both),)),)
        return both if len(both) <= 8 * LONGEST else (Repeat((any_one(both),), length(both)),)

    _change(m, holder, longer)


def _admitted(
    m: Interpreter, holder: ListValue | DictValue, value: Value, where: str, key: Value = None
) -> tuple[Value, bool]:
    """The value as the container's annotation has it, and whether that is sure to allow it."""
    if holder.declared is None:
        return value, not m.depth and m.holds_ours(value)
    (whole, variables), m.frame.accepted = holder.declared, []
    hint = whole.parts[-1]
    if isinstance(cls := whole.detail, Class):
        hint, where = annotation(m, cls.scope.declared.get(key), cls.scope), f"item {key!r}"
    if not need_result(m, value, hint, variables, where):
        return ANYTHING, True
    return refine(m, value, hint, variables, "an item"), bool(m.frame.accepted)


def add(m: Interpreter, holder: ListValue, more: Items, where: str) -> bool:
    """Extend a list of the user's. Whether it is sure to allow these items."""
    taken: list[bool] = []

    def admit(value: Value) -> Value:
        value, is_taken = _admitted(m, holder, value, where)
        taken.append(is_taken)
        return value

    extend(m, holder, mapped(more, admit) if holder.declared or not m.depth else more)
    return bool(taken) and all(taken)


def store(m: Interpreter, holder: Value, key: Value, value: Value, where: str) -> bool:
    """`holder[key] = value`. Whether the holder is sure to allow it."""
    if type(holder) is Instance:
        _special(m, holder, "__setitem__", key, value)
    if not isinstance(holder, ListValue | DictValue):
        return False
    if type(key) is Span:
        _store_slice(m, holder, key, m.items(value))
        return False
    value, is_taken = _admitted(m, holder, value, where, key)
    if isinstance(holder, DictValue):
        m.each([key], lambda key: dicts.store(m, holder, key, value))
    else:
        store_in_sequence(m, holder, key, value)
    return is_taken


def _store_slice(m: Interpreter, holder: ListValue | DictValue, span: Span, more: Items) -> None:
    items = m.contents(holder)
    are_known = all(isinstance(bound, int | None) for bound in (span.start, span.stop))
    if not are_known or span.step is not None or not is_fixed(items) or holder.declared:
        return unsettling.empty(m, holder)
    start, stop, _ = span.slice.indices(len(items))
    m.write(holder, ITEMS, (*items[:start], *more, *items[max(start, stop) :]))


def store_in_sequence(m: Interpreter, holder: Mutable, key: Value, value: Value) -> None:
    def replaced(items: Items) -> Items:
        if type(key) is int and is_fixed(items) and -len(items) <= key < len(items):
            return (*items[:key], value, *items[key:][1:])
        if type(key) is int and not is_fixed(items) and -_NEAR_AN_END <= key < _NEAR_AN_END:
            front, back = cut(items, key + (key >= 0))
            return (*front[:-1], value, *back) if key >= 0 else (*front, value, *back[1:])
        return mapped(items, lambda old: either(old, value))

    change(m, holder, replaced)


def without(items: Items, key: Value) -> Items:
    """After `del items[key]`."""
    if is_fixed(items) and type(key) is int and -len(items) <= key < len(items):
        return (*items[:key], *items[key:][1:])
    if key in (0, -1) and items:
        return sliced(items, Span(1) if key == 0 else Span(stop=-1))
    return (Repeat((any_one(items),)),) if items else ()


def delete(m: Interpreter, holder: Value, key: Value) -> None:
    for option in options(holder):
        if type(option) is DictValue:
            dicts.remove(m, option, key)
        elif type(option) is ListValue:
            change(m, option, lambda items: without(items, key))
