"""One value for two: where paths meet, and where a loop comes round."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import takewhile
from typing import Final

from ..._shapes.dims import UNKNOWN
from .conditions import Condition
from .effort import EFFORT
from .objects import (
    ANYTHING,
    ITEMS,
    MISSING,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_STR,
    Choice,
    DictValue,
    Function,
    Instance,
    ListValue,
    Mutable,
    Opaque,
    Repeat,
    Value,
    is_dim,
    is_float,
    is_layer,
    is_vague,
    options,
)
from .tensors import ANY_AXES, Array, Run, Static, merged

MOST_OPTIONS: Final = 8
_DEEPEST: Final = 12
_OF_ANY_LENGTH: Final = frozenset((Repeat, Run))


def same(a: Value, b: Value) -> bool:
    return a is b or (type(a) is type(b) and bool(a == b))


def is_fixed(items: Value) -> bool:
    """Whether it is a tuple of known length."""
    return type(items) is tuple and _OF_ANY_LENGTH.isdisjoint(map(type, items))


def chosen(condition: Condition | None, yes: Value, no: Value) -> Value:
    """`yes if condition else no`, which keeps both for as long as there are few."""
    if same(yes, no):
        return yes
    if condition is None or (is_float(yes) and is_float(no)):
        return either(yes, no)
    if type(yes) is type(no) is Static and yes.shape == no.shape:
        return merged([yes, no])
    if is_fixed(yes) and is_fixed(no) and len(yes) == len(no):
        return tuple(chosen(condition, *pair) for pair in zip(yes, no, strict=True))
    yes = yes.yes if isinstance(yes, Choice) and yes.condition == condition else yes
    no = no.no if isinstance(no, Choice) and no.condition == condition else no
    choice = Choice(condition, yes, no)
    return choice if len(options(choice)) <= MOST_OPTIONS else either(yes, no)


def any_one(values: Iterable[Value], depth: int = 0) -> Value:
    """What holds of each of them. A `Repeat` stands for its items."""
    found = [any_one(x.items, depth) if isinstance(x, Repeat) else x for x in values]
    found = [UNKNOWN if isinstance(x, Run) else x for x in found] or [ANYTHING]
    return reduce(lambda a, b: joined(a, b, depth), found)


def joined(a: Value, b: Value, depth: int = 0) -> Value:
    """What holds of both. That is `a` itself if it covers `b`, which tells a loop to stop."""
    if same(a, b) or b is MISSING:
        return a
    if a is MISSING:
        return b
    EFFORT.spend(1)
    if isinstance(a, Choice) or isinstance(b, Choice) or a is None or b is None:
        every = options(a) + options(b)
        present = [x for x in every if x is not None] or [None]
        whole = reduce(lambda x, y: joined(x, y, depth), present)
        is_optional = len(present) < len(every) and whole is not None and not is_vague(whole)
        return Choice(None, whole, None) if is_optional else whole
    if isinstance(a, Static) or isinstance(b, Static):
        return _joined_tensors(a, b)
    if type(a) is type(b) and depth < _DEEPEST:
        return _joined_alike(a, b, depth + 1)
    return _joined_scalars(a, b)


def either(a: Value, b: Value) -> Value:
    """`joined`, for a value through which the program may go on to change either one."""
    return standing_for(joined(a, b), (a, b))


def one_of(values: Sequence[Value]) -> Value:
    """`any_one`, for a value through which the program may go on to change any of them."""
    return standing_for(any_one(values), values)


def standing_for(both: Value, values: Sequence[Value], depth: int = 0) -> Value:
    """Make each object in `both` an alias of those that are in its place in the values."""
    others = [x for x in _spread(values) if x is not both]
    EFFORT.spend(1 + len(others) // 4)
    if not others or depth >= _DEEPEST:
        return both
    if type(both) is Choice:
        for option in options(both):
            standing_for(option, others, depth)
    elif type(both) is tuple:
        _items_standing_for(both, [x for x in others if type(x) is tuple], depth + 1)
    elif _is_changeable(both):
        for other in (x for x in others if type(x) is type(both)):
            if both.aliases is None or both.aliases is not other.aliases:
                both.may_be(other)
                for key, part in both.cells.items():
                    standing_for(part, [other.cells.get(key)], depth + 1)
    return both


def _is_changeable(value: Value) -> bool:
    """Like layers are taken to change alike."""
    return isinstance(value, ListValue | DictValue | Instance) and not is_layer(value)


def changeable_in(items: Iterable[Value]) -> list[Mutable]:
    """The lists, dicts and records among the items, and in their tuples."""
    parts = (
        changeable_in(x) if type(x) is tuple else [x] * _is_changeable(x) for x in _spread(items)
    )
    return [x for part in parts for x in part]


def _spread(items: Iterable[Value]) -> list[Value]:
    found: list[Value] = []
    for x in items:
        found += _spread(x.items) if type(x) is Repeat else options(x) if type(x) is Choice else [x]
    return found


def _items_standing_for(both: Value, rows: list[Value], depth: int) -> None:
    alike = (all(x is column[0] for x in column) for column in zip(both, *rows, strict=False))
    kept = sum(takewhile(bool, alike))
    both, rows = both[kept:], [row[kept:] for row in rows]
    is_in_step = is_fixed(both) and all(len(row) == len(both) and is_fixed(row) for row in rows)
    every = [] if is_in_step else _spread(x for row in rows for x in row)
    for at, item in enumerate(both if is_in_step else _spread(both)):
        if type(item) in (tuple, Choice) or _is_changeable(item):
            standing_for(item, [row[at] for row in rows] if is_in_step else every, depth)


def _joined_tensors(a: Value, b: Value) -> Value:
    if type(a) is type(b) is Static:
        return merged([a, b])
    if type(a) is type(b) is Array:
        both = merged([a, b])
        return Array(both.shape, both.tape, both.dtype)
    tensor, other = (a, b) if type(a) is Static else (b, a)
    is_number = is_float(other) or is_dim(other)  # A sum starts as 0.0, and is taken to grow.
    return tensor if is_number and type(tensor) is Static else ANYTHING


def _joined_scalars(a: Value, b: Value) -> Value:
    def kind(x: Value) -> object:
        return x.kind if isinstance(x, Opaque) else "int" if is_dim(x) else type(x).__name__

    kinds = {kind(a), kind(b)}
    if kinds <= {"int", "float"}:
        return UNKNOWN if kinds == {"int"} else SOME_FLOAT
    return SOME_BOOL if kinds == {"bool"} else SOME_STR if kinds == {"str"} else ANYTHING


def _joined_alike(a: Value, b: Value, depth: int) -> Value:
    if isinstance(a, tuple):
        return _joined_items(a, b, depth)
    if isinstance(a, ListValue | DictValue):
        items = joined(a.cells[ITEMS], b.cells[ITEMS], depth)
        return a if same(items, a.cells[ITEMS]) else type(a)(items)
    if isinstance(a, Instance) and a.cls is b.cls:
        if a.cls.is_library and a.cells == b.cells:
            return a
        cells = {key: joined(x, b.cells.get(key, MISSING), depth) for key, x in a.cells.items()}
        if all(same(x, a.cells[key]) for key, x in cells.items()):
            return a
        both = Instance(a.cls, a.made, a.is_exact and b.is_exact)
        both.cells = cells
        return both
    return a if isinstance(a, Function) and a.node is b.node else _joined_scalars(a, b)


def _joined_items(a: tuple[Value, ...], b: tuple[Value, ...], depth: int) -> tuple[Value, ...]:
    EFFORT.spend((len(a) + len(b)) // 16)
    if len(a) == len(b) and all(map(_are_of_one_form, a, b)):
        return tuple(_joined_item(x, y, depth) for x, y in zip(a, b, strict=True))
    if any(isinstance(item, Run) for item in a + b):
        return (ANY_AXES,)
    kept = 0
    while kept < min(len(a), len(b)) and same(a[kept], b[kept]) and is_fixed(a[kept : kept + 1]):
        kept += 1
    rest = a[kept:] + b[kept:]
    if a[kept:] and isinstance(run := a[kept], Repeat) and len(run.items) > 1:
        # A loop that adds several items on each trip keeps them in their order.
        added = b[kept + 1 :]
        if len(a) == kept + 1 and b[kept:][:1] == (run,) and len(added) == len(run.items):
            return (*a[:kept], Repeat(_joined_items(run.items, added, depth)))
    return (*a[:kept], Repeat(rest if not a[kept:] and is_fixed(rest) else (any_one(rest, depth),)))


def _are_of_one_form(a: Value, b: Value) -> bool:
    if isinstance(a, Repeat) and isinstance(b, Repeat):
        return len(a.items) == len(b.items)
    return same(a, b) or is_fixed((a, b))


def _joined_item(a: Value, b: Value, depth: int) -> Value:
    if not isinstance(a, Repeat):
        return joined(a, b, depth)
    count = a.count if a.count == b.count else UNKNOWN
    return Repeat(_joined_items(a.items, b.items, depth), count)
