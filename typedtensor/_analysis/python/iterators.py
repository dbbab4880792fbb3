"""`itertools`."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import TYPE_CHECKING

from ..._shapes.indexing import Span
from ..running import expressions
from ..values.joining import any_one, is_fixed
from ..values.objects import ANYTHING, Arguments, ListValue, Native, Repeat, Value, foreign, size_of
from ..values.sequences import ANY_ITEMS, LONGEST, repeated, sliced, zipped
from .builtins import iterator
from .natives import native

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@native("itertools.pairwise")
def pairs(m: Interpreter, given: Arguments) -> Value:
    items = m.items(given.get(0))
    return iterator(zipped([sliced(items, Span(stop=-1)), sliced(items, Span(1))]))


@native("itertools.accumulate")
def running_totals(m: Interpreter, given: Arguments) -> Value:
    source, first = given.get(0), given.named.get("initial")
    items = m.items(source) if isinstance(source, tuple | ListValue) else ANY_ITEMS
    if not is_fixed(items):
        return ANYTHING
    step = given.get(1, "func") or foreign("operator.add")
    totals = itertools.accumulate(items, lambda *pair: m.call(step, Arguments(pair)), initial=first)
    return iterator(tuple(totals))


@native("itertools.chain")
def chained(m: Interpreter, given: Arguments) -> Value:
    if not is_fixed(given.positional):
        return ANYTHING
    return iterator(tuple(item for part in given.positional for item in m.items(part)))


native("itertools.chain.from_iterable")(lambda m, x: chained(m, Arguments(m.items(x.get(0)))))
native("itertools.repeat")(lambda m, x: iterator(repeated((x.get(0),), size_of(x.get(1, "times")))))


@native("itertools.cycle")
def for_ever(m: Interpreter, given: Arguments) -> Value:
    items = m.items(given.get(0))
    is_short = is_fixed(items) and 0 < len(items) <= 8
    return iterator((Repeat(items if is_short else (any_one(items),)),))


@native("itertools.islice")
def some_of(m: Interpreter, given: Arguments) -> Value:
    bounds = given.positional[1:4] if given.positional[2:] else (None, given.get(1))
    return iterator(sliced(m.items(given.get(0)), expressions.span_of(*bounds)))


@native("itertools.starmap")
def spread(m: Interpreter, given: Arguments) -> Value:
    each = Native(lambda m, row: m.call(given.get(0), Arguments(m.items(row.get(0)))))
    return m.call(foreign("builtins.map"), Arguments((each, given.get(1))))


@native("itertools.zip_longest")
def padded(m: Interpreter, given: Arguments) -> Value:
    lists = [m.items(part) for part in given.positional if is_fixed(given.positional)]
    if not lists or not all(map(is_fixed, lists)):
        return ANYTHING
    return iterator(tuple(itertools.zip_longest(*lists, fillvalue=given.named.get("fillvalue"))))


@native("itertools.product")
def every_way(m: Interpreter, given: Arguments) -> Value:
    times = given.named.get("repeat", 1)
    if type(times) is not int or times > 8 or not is_fixed(given.positional):
        return ANYTHING
    lists = [m.items(part) for part in given.positional] * times
    if all(map(is_fixed, lists)) and math.prod(map(len, lists)) <= LONGEST:
        return iterator(tuple(itertools.product(*lists)))
    return iterator((Repeat((tuple(map(any_one, lists)),)),))


def _chosen(name: str, m: Interpreter, given: Arguments) -> Value:
    items, count = m.items(given.get(0)), given.get(1, "r")
    if not is_fixed(items) or type(count) is not int or not 0 <= count <= 8:
        return ANYTHING
    found = tuple(itertools.islice(getattr(itertools, name)(items, count), LONGEST + 1))
    return iterator(found if len(found) <= LONGEST else (Repeat(((any_one(items),) * count,)),))


for _name in "combinations", "combinations_with_replacement", "permutations":
    native(f"itertools.{_name}")(partial(_chosen, _name))
