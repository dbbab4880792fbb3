"""`x[key]`: a slice that may be clamped, and a mask's selection, each get a size of their own."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Final

from ..._shapes import dtypes
from ..._shapes.dims import UNKNOWN, Dim, Integer, Polynomial, Unknown, symbol, symbols_in
from ..._shapes.dims import product as count_of
from ..._shapes.indexing import WHOLE, Span, is_never_negative, length
from ..syntax import written
from ..values import sequences
from ..values.joining import any_one, is_fixed
from ..values.objects import ListValue, Value, is_dim, is_number, options
from ..values.tensors import NO_TAPE, OWNS_TAPE, Run, Static, joint_tape
from .operands import for_each_option, frozen
from .ops import WINDOW, apply, selection
from .probing import Either

if TYPE_CHECKING:
    from ..interpreter import Interpreter

ANY_START: Final = "the start of a slice"
"""The identity of `i` in `x[i : i + n]`, where it stands for many numbers."""


def index(m: Interpreter, x: Static, key: Value, text: str = "mask") -> Value:
    """`text` is the key as the program has it."""
    items = key if type(key) is tuple and not text.startswith("range(") else (key,)
    items = tuple(_as_tensor(m, k) if isinstance(k, ListValue | tuple) else k for k in items)
    return for_each_option(m, frozen(m, items), lambda items: _index(m, x, items, text))


def write(m: Interpreter, x: Static, key: Value, value: Value) -> Static:
    """What `x` is after `x[key] = value`: it owns a tape if the value does."""
    part = index(m, x, key, written(getattr(m.frame.node, "slice", m.frame.node)))

    def fits(part: Value, value: Value) -> None:
        if type(part) is Static and (type(value) is Static or is_number(value)):
            apply(m, "with_index", part, (...,), value)

    m.each([part, frozen(m, value)], fits)
    tapes = [NO_TAPE if is_number(v) else getattr(v, "tape", None) for v in options(value)]
    m.program.overwritten.add(x.largest)
    return replace(x, tape=joint_tape([x.tape, *tapes]))


def _as_tensor(m: Interpreter, positions: ListValue | tuple[Value, ...]) -> Value:
    items = positions if isinstance(positions, tuple) else m.contents(positions)
    is_of_integers = not items or is_dim(any_one(items))
    return Static((sequences.length(items),), NO_TAPE, "i64") if is_of_integers else positions


def _index(m: Interpreter, x: Static, key: tuple[Value, ...], text: str) -> Value:
    is_followed = all(is_dim(k) or k is ... or isinstance(k, Span | Static | None) for k in key)
    if not is_fixed(key) or not is_followed:
        return Static(tape=OWNS_TAPE if x.tape == OWNS_TAPE else None, dtype=x.dtype)
    x, key = _clamped(m.under_facts(x), m.under_facts(key))
    if any(_starts_anywhere(item) for item in key):
        key = tuple(Span(UNKNOWN, UNKNOWN, k.step) if _starts_anywhere(k) else k for k in key)
    result = apply(m, "index", x, tuple(map(_item, key)))
    masks = [item for item in key if isinstance(item, Static) and item.dtype == dtypes.BOOL]
    if len(masks) != 1 or not isinstance(result, Static) or UNKNOWN in x.shape or m.summarising:
        return result
    is_plain = not any(isinstance(axis, Run) for axis in masks[0].shape)
    whole = count_of(masks[0].shape) if is_plain else UNKNOWN  # type: ignore[arg-type]
    if result.shape.count(UNKNOWN) != 1 or whole is UNKNOWN:
        return result
    count = selection(text, whole)
    return replace(result, shape=tuple(count if n is UNKNOWN else n for n in result.shape))


def _starts_anywhere(item: Value) -> bool:
    start = item.start if isinstance(item, Span) else None
    return start is not None and any(x.key == Integer(ANY_START) for x in symbols_in(start))


def _item(item: Value) -> Value:
    if isinstance(item, Static) and item.dtype is None:
        return Either((replace(item, dtype="i64"), replace(item, dtype="bool_")))
    if isinstance(item, Polynomial) and any(type(x.key) is Integer for x in symbols_in(item)):
        return UNKNOWN  # The rule takes a symbol to be 1 or more, as a size is.
    return item


def _clamped(x: Static, key: tuple[Value, ...]) -> tuple[Static, tuple[Value, ...]]:
    """The two, with each slice that may reach past its axis already taken."""
    shape, items = list(x.shape), list(key)
    dots = key.index(...) if ... in key else len(key)
    for places, step in (range(dots), 1), (range(len(key) - 1, dots, -1), -1):
        axes = iter(range(len(shape))[::step])
        for place in (place for place in places if key[place] is not None):
            axis, item = next(axes, None), key[place]
            if axis is None or isinstance(size := shape[axis], Run):
                break
            if (
                isinstance(item, Static)
                and item.dtype not in dtypes.INTEGERS
                and len(item.shape) != 1
            ):
                break
            if isinstance(item, Span) and (taken := _taken(item, size)) is not None:
                shape[axis], items[place] = taken, WHOLE
    return x.with_shape(tuple(shape)), tuple(items)


def _taken(span: Span, size: Dim) -> Dim | None:
    """The slice's length, as the lesser of two, unless it is sure which that is."""
    bounds = (size, span.start, span.stop)
    if (window := _window(span, size)) is not None:
        return window
    if not any(type(x) is Polynomial for x in bounds) or not isinstance(span.step, int | None):
        return None
    if UNKNOWN in bounds or (span.step or 1) < 0 or span.step == 0:
        return None
    start, stop = span.start, span.stop
    if stop is not None and not is_never_negative(-stop) and not is_never_negative(size - stop):
        if not is_never_negative(stop):
            return UNKNOWN  # It may count from either end.
        clamped = replace(span, stop=None)
    elif start is not None and is_never_negative(-start) and not is_never_negative(size + start):
        clamped = replace(span, start=None)
    elif start is not None and _is_a_difference(start) and not is_never_negative(size - start):
        return UNKNOWN
    else:
        return None
    asked = length(span, symbol("the whole axis")) if type(size) is int else length(span, size)
    whole = length(clamped, size)
    if not isinstance(asked, int | Polynomial) or not isinstance(whole, int | Polynomial):
        return UNKNOWN
    if symbols_in(symbol("the whole axis"))[0] in symbols_in(asked):
        return UNKNOWN
    return symbol(f"min({asked}, {whole})", Integer("min", (asked, whole)))


def _is_a_difference(bound: Dim) -> bool:
    """Whether it may count from either end, as `p - t` does, which may be written `-(t - p)`."""
    signs = {count > 0 for atoms, count in getattr(bound, "terms", ()) if atoms}
    return len(signs) > 1 and not is_never_negative(bound) and not is_never_negative(-bound)


def _window(span: Span, size: Dim) -> Dim | None:
    """The length of `x[i : i + n]` for an `i` that the data decides. It may be short of `n`,
    so an op that needs `n` has an obligation. One that needs another size is wrong."""
    if span.start is None or span.stop is None:
        return None
    keys = [name.key for name in symbols_in(span.start)]
    asked, is_any = span.stop - span.start, Integer(ANY_START) in keys
    is_by_data = any(type(key) is Integer for key in keys) and type(asked) is type(size) is int
    if not is_any and not is_by_data:
        return None
    if span.step is not None or isinstance(asked, Unknown) or not is_never_negative(asked - 1):
        return UNKNOWN if is_any else None
    if not is_any and not is_never_negative(span.start):
        return None
    lengths = (asked,) if type(size) is not int or type(asked) is not int else (min(asked, size),)
    if type(asked) is not int or type(size) is Polynomial:
        lengths = (asked, symbol("the rest", Integer(ANY_START)))
    rest = "..." if size is UNKNOWN else size - span.start
    return symbol(f"min({asked}, {rest})", Integer(WINDOW, lengths))
