"""The items of tuples and lists, among which a `Repeat` or a `Run` stands for several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, TypeAlias

from ..._shapes.dims import UNKNOWN, Dim, Integer, symbols_in
from ..._shapes.indexing import Span
from .conditions import with_sizes
from .joining import any_one, is_fixed, one_of
from .objects import ANYTHING, Repeat, Value, is_dim, is_layer
from .tensors import ANY_AXES, Run, Static

Items: TypeAlias = tuple[Value, ...]

LONGEST: Final = 256
"""More like items than this are not spelt out."""

ANY_ITEMS: Final[Items] = (Repeat((ANYTHING,)),)
ANY_PAIRS: Final[Items] = (Repeat(((ANYTHING, ANYTHING),)),)


def length(items: Items) -> Dim:
    if is_fixed(items):
        return len(items)
    total: Dim = 0
    for item in items:
        if isinstance(item, Repeat):
            total += item.count * length(item.items)
        else:
            total += UNKNOWN if isinstance(item, Run) else 1
    return total


def may_be_zero(count: Dim) -> bool:
    """An axis that has a size variable is taken not to be empty."""
    if isinstance(count, int):
        return False
    least = with_sizes(count, {x: 0 if type(x.key) is Integer else 2 for x in symbols_in(count)})
    return not isinstance(least, int) or least < 1


def repeated(items: Items, count: Dim) -> Items:
    if not items or (isinstance(count, int) and count * len(items) <= LONGEST):
        return items * count if isinstance(count, int) else ()
    if not is_fixed(items):
        return (Repeat((any_one(items),), length(items) * count),)
    return (Repeat(items, count),)


def backwards(items: Items) -> Items:
    return tuple(
        Repeat(backwards(x.items), x.count) if isinstance(x, Repeat) else x for x in reversed(items)
    )


def first_and_rest(items: Items) -> tuple[Value, Items]:
    """It is taken to have an item, as the program takes it."""
    if not items:
        return ANYTHING, ()
    first = items[0]
    if type(first) is not Repeat and type(first) is not Run:
        return first, items[1:]
    if isinstance(first, Repeat) and items[1:] and may_be_zero(first.count):
        either = one_of([first_and_rest(first.items)[0], first_and_rest(items[1:])[0]])
        return either, (Repeat((any_one(items),), length(items) - 1),)
    if isinstance(first, Repeat):
        return first_and_rest(first.items + repeated(first.items, first.count - 1) + items[1:])
    return UNKNOWN, (ANY_AXES, *items[1:])


def cut(items: Items, at: int) -> tuple[Items, Items]:
    """`items[:at]` and `items[at:]`."""
    if is_fixed(items[:at] if at >= 0 else items[at:]):
        return items[:at], items[at:]
    if at < 0:
        end, start = cut(backwards(items), -at)
        return backwards(start), backwards(end)
    if at > LONGEST:
        return (Repeat((any_one(items),)),), (Repeat((any_one(items),)),)
    front: list[Value] = []
    while items and len(front) < at:
        item, items = first_and_rest(items)
        front.append(item)
    return tuple(front), items


def item_at(items: Items, index: Value) -> Value:
    if type(index) not in (int, bool):
        return one_of(items)
    if is_fixed(items):
        return items[index] if -len(items) <= index < len(items) else ANYTHING
    found = cut(items, index + 1)[0][-1:] if index >= 0 else cut(items, index)[1][:1]
    return any_one(found)


def sliced(items: Items, span: Span) -> Items:
    start, stop, step = span.start, span.stop, span.step
    if all(isinstance(bound, int | None) for bound in (start, stop, step)) and step != 0:
        if is_fixed(items):
            return items[span.slice]
        if span == Span(step=-1):
            return backwards(items)
        if step is None and start is None and isinstance(stop, int) and stop > 0:
            return _at_most(items, stop)
        if step is None and stop is None and isinstance(start, int) and start < 0:
            return backwards(_at_most(backwards(items), -start))
        if step is None and not (isinstance(start, int) and isinstance(stop, int) and start < 0):
            items = cut(items, stop)[0] if isinstance(stop, int) else items
            return cut(items, start)[1] if isinstance(start, int) else items
        if isinstance(step, int) and isinstance(start := start or 0, int) and stop is None:
            return _every(items, start, step) or (Repeat((any_one(items),)),)
    return (Repeat((any_one(items),)),) if items else ()


def _every(items: Items, first: int, step: int) -> Items | None:
    """`items[first::step]`, if each run repeats whole steps, as where a loop appends in pairs."""
    if not 0 <= first < step or any(isinstance(x, Run) for x in items):
        return None
    taken: list[Value] = []
    for item in items:
        if not isinstance(item, Repeat):
            taken, first = [*taken, item] if first == 0 else taken, (first - 1) % step
        elif len(item.items) % step:
            return None
        else:
            taken.append(Repeat(item.items[first::step], item.count))
    return tuple(taken)


def _at_most(items: Items, count: int) -> Items:
    """`items[:count]`, of a list that may be shorter. A shape is taken to have those axes."""
    taken = cut(items, count)[0]
    sure = sum(not isinstance(x, Repeat) or not may_be_zero(x.count) for x in items)
    is_long = any(isinstance(x, Run) or type(getattr(x, "count", None)) is int for x in items)
    if is_long or count <= max(sure, 1):
        return taken
    return (*taken[:sure], Repeat((any_one(taken[sure:]),)))


def mapped(items: Items, change: Callable[[Value], Value]) -> Items:
    return tuple(
        Repeat(mapped(x.items, change), x.count) if isinstance(x, Repeat) else change(x)
        for x in without_runs(items)
    )


def without_runs(items: Items) -> Items:
    if Run not in map(type, items):
        return items
    return tuple(Repeat((UNKNOWN,)) if isinstance(x, Run) else x for x in items)


def zipped(sequences: Sequence[Items]) -> Items:
    """Where a length is not known, the sequences are taken to have the same."""
    if all(map(is_fixed, sequences)):
        return tuple(zip(*sequences, strict=False))
    rests = _cut_to_the_shortest(list(map(without_runs, sequences)))
    ends: list[list[Value]] = [[], []]
    for end in ends:
        while all(rests) and any(is_fixed(rest[:1]) for rest in rests):
            firsts, others = zip(*map(first_and_rest, rests), strict=True)
            end.append(firsts)
            rests = list(others)
        rests = list(map(backwards, rests))
    if ends[1] and _may_stop_short(sequences):
        ends[1] = [(ANYTHING,) * len(sequences)]
    counts = set(map(length, rests))
    count = counts.pop() if len(counts) == 1 else UNKNOWN
    middle = repeated((tuple(map(any_one, rests)),), count) if all(rests) else ()
    return (*ends[0], *middle, *reversed(ends[1]))


def _may_stop_short(sequences: Sequence[Items]) -> bool:
    """Whether like layers, such as norms, may end before a list that has an unlike last one."""
    ends = [items[-1] for items in sequences] if UNKNOWN in map(length, sequences) else []
    runs = [x for x in ends if isinstance(x, Repeat) and all(map(is_layer, x.items))]
    return bool(runs) and any(map(is_layer, ends))


def _cut_to_the_shortest(sequences: list[Items]) -> list[Items]:
    """Without the items at the end of one that is surely so much longer than another."""
    lengths = list(map(length, sequences))
    gaps = ([own - other for other in lengths] for own in lengths)
    spare = [max((gap for gap in row if type(gap) is int), default=0) for row in gaps]
    return list(map(_without_the_last, sequences, spare))


def _without_the_last(items: Items, count: int) -> Items:
    if count > LONGEST and not is_fixed(items):
        return (items[0], Repeat((any_one(items),))) if items[1:] else items
    return cut(items, -count)[0] if count else items


def counting(start: Dim, count: Dim, step: Dim = 1) -> Items:
    """A `range`. Of a long one only the ends are known."""
    if isinstance(count, int) and count <= LONGEST:
        return tuple(start + step * index for index in range(count))
    if isinstance(count, int):
        return start, Repeat((UNKNOWN,), count - 2), start + step * (count - 1)
    return start, Repeat((UNKNOWN,), count - 1)


def rows(x: Static) -> Items:
    if not x.shape or isinstance(x.shape[0], Run):
        return (Repeat((replace(x, shape=(ANY_AXES,)),)),)
    return repeated((replace(x, shape=x.shape[1:]),), x.shape[0])


def are_sizes(items: Value) -> bool:
    return is_fixed(items) and all(map(is_dim, items))
