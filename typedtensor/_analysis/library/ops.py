"""Applying a rule to values, and what the checker knows beyond it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Final, TypeAlias, cast

from ..._shapes import tape
from ..._shapes.dims import UNKNOWN, Dim, Integer, Symbol, symbol, symbols_in
from ..running.records import Fault
from ..syntax import written
from ..values.effort import EFFORT
from ..values.isolation import NeedsContext, with_only
from ..values.joining import is_fixed
from ..values.objects import MISSING, Choice, Instance, Repeat, Value, size_of
from ..values.tensors import ANY_TENSOR, NO_TAPE, Role, Static
from . import weights
from .obligations import (
    Known,
    Outcome,
    obliging,
    outright,
    owes_nothing,
    sizes_in,
    symbols_under,
    under,
)
from .operands import for_each_option, frozen, key_of
from .ordering import ordered
from .ranges import with_largest
from .rules import ask, by_rule_names, fallback, tensors_among
from .slips import CHECKS

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_COUNTED_AT_RUN_TIME: Final = ("nonzero", "unique")
WINDOW: Final = "window"
"""The identity of the length of `x[i : i + n]`."""

Own: TypeAlias = tuple[Role | None, ...] | None
"""The roles of a layer's own weights. `None` for an op that is no layer's."""


def apply(m: Interpreter, name: str, *operands: Value) -> Value:
    """The result of an op whose operands are all positional."""
    return apply_named(m, name, by_rule_names(name, operands, {}))


def apply_named(
    m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None = None
) -> Value:
    EFFORT.renew()
    if (key := key_of(given.values())) is None:
        given = {parameter: frozen(m, value) for parameter, value in given.items()}
        if "tensors" in given:
            given["tensors"] = _not_empty(given["tensors"])
        if (key := key_of(given.values())) is None:
            once = partial(_apply_to_option, m, name, tuple(given), layer)
            return for_each_option(m, tuple(given.values()), once)
    return _applied(m, name, given, layer, key)


def _apply_to_option(
    m: Interpreter, name: str, keys: tuple[str, ...], layer: Instance | None, values: Value
) -> Value:
    return _applied(m, name, dict(zip(keys, values, strict=True)), layer, key_of(values))


def _not_empty(lists: Value) -> Value:
    """Of the lists that a join may get, those that it can take."""
    if type(lists) is not Choice:
        return lists
    yes, no = _not_empty(lists.yes), _not_empty(lists.no)
    return yes if no == () else no if yes == () else Choice(lists.condition, yes, no)


def _attempt(name: str, given: dict[str, Value], known: Known) -> Value:
    return ask(name, {key: known(value) for key, value in given.items()})


@dataclass(slots=True)
class _Entry:
    """What is known of an op on certain operands. Each part is worked out when first needed."""

    symbols: list[Symbol] | None = None  # those in the operands
    is_asked: bool = False
    outcome: Outcome | None = None  # if the operands fit whatever their symbols stand for
    is_on_numbers: bool = False
    result: Value = MISSING  # if it is the same wherever the op stands


@lru_cache(maxsize=8192)
def _entry(*key: object) -> _Entry:
    return _Entry()


@cache
def _anywhere(is_in_a_call: bool) -> Interpreter:
    """What is worked out with this for a machine holds in any run."""
    return cast("Interpreter", with_only(object, depth=int(is_in_a_call), under_facts=under({})))


def _looked_up(m: Interpreter, name: str, given: dict[str, Value], own: Own, key: object) -> _Entry:
    assert key is not None, "operands without a key would share one entry"
    entry, sizes = _entry(name, *given, key, own, m.depth > 0), m.facts.sizes
    if sizes and entry.symbols is None:
        entry.symbols = symbols_under(tuple(given.values()))
    if sizes and not sizes.keys().isdisjoint(entry.symbols or ()):
        given = {parameter: m.under_facts(x) for parameter, x in given.items()}
        entry = _entry(name, *given, key_of(given.values()), own, m.depth > 0)
    if not entry.is_asked:
        entry.outcome = outright(partial(_attempt, name, given))
        if entry.outcome is not None:
            answer = entry.outcome.result
            entry.is_on_numbers = _is_on_numbers(tuple(given.values()), answer)
            with suppress(NeedsContext):
                entry.result = _finished(_anywhere(m.depth > 0), name, given, own, answer)
        entry.is_asked = True
    return entry


def _applied(
    m: Interpreter, name: str, given: dict[str, Value], layer: Instance | None, key: object
) -> Value:
    if "tensors" in given and given["tensors"] == () and "[]" not in written(m.frame.node):
        return _value(fallback(name))  # A hook or a callback may have filled the list.
    own = None if layer is None else weights.roles_of(layer)
    entry = _looked_up(m, name, given, own, key)
    if entry.outcome is None:
        answer = obliging(m, partial(_attempt, name, given), tuple(given.values()), layer)
    else:
        answer = entry.outcome.result
        if m.depth:
            owes_nothing(m)
            if entry.is_on_numbers and not m.program.is_at_any_time:
                m.records.proven.add(m.frame.node)
    if name in CHECKS and type(answer) is Static and CHECKS[name](m, given, layer):
        return ANY_TENSOR
    result = _finished(m, name, given, own, answer) if entry.result is MISSING else entry.result
    if layer is not None:
        weights.need_dtype(m, layer, given)
    return result


def _finished(m: Interpreter, name: str, given: dict[str, Value], own: Own, answer: Value) -> Value:
    """The op's result, from its rule's answer."""
    operands = tuple(given.values())
    if isinstance(answer, Fault) or answer is None:
        answer = fallback(name, () if answer else operands)
    elif isinstance(answer, Static):
        if name == "concat":
            answer = _without_windows(answer, given["tensors"])
        answer = _with_origins(m, name, given, own, with_largest(name, given, answer))
    elif type(answer) is tuple and name not in _COUNTED_AT_RUN_TIME:
        answer = _with_origins(m, name, given, own, answer)
    if name in _COUNTED_AT_RUN_TIME and not getattr(operands[0], "has_unknown_size", True):
        answer = _counted(answer, _count(m, name, operands[0]))
    if isinstance(answer, Static) and tape.starts_afresh(name):
        return replace(answer, tape=NO_TAPE)
    return _value(answer)


def _is_on_numbers(operands: tuple[Value, ...], answer: Value) -> bool:
    tensors = [x for x in (*operands, answer) if type(x) is Static]
    is_known = all(type(size) is int for size in sizes_in(operands))
    return answer is not None and is_known and all(is_fixed(x.shape) for x in tensors)


def _with_origins(
    m: Interpreter, name: str, given: dict[str, Value], own: Own, answer: Value
) -> Value:
    """With what its operands hand on to it, which no rule knows of."""
    if type(answer) is not Static:
        each = partial(_with_origins, m, name, given, own)
        return tuple(map(each, answer)) if type(answer) is tuple else answer
    tensors = tensors_among(given)
    answer = ordered(m, name, given, tensors, answer, () if own is None else given["sizes"])
    return weights.with_role(m, name, tensors, answer, own or ())


def selection(mask: str, whole: Dim) -> Dim:
    """How many of so many elements the mask with this text selects."""
    return symbol(f"count({mask})", Integer((mask, whole), unlike=whole))


def _count(m: Interpreter, name: str, x: Static) -> Dim:
    mask = getattr(getattr(m.frame.node, "func", None), "value", None)
    if name == "nonzero" and mask is not None and len(x.shape) == 1 and not m.summarising:
        return selection(written(mask), size_of(x.shape[0]))
    return m.fresh(f"count({written(m.frame.node)})")


def _counted(answer: Value, count: Dim) -> Value:
    """With a symbol for the size that the elements decide."""
    if type(answer) is Static:
        return replace(answer, shape=tuple(count if n is UNKNOWN else n for n in answer.shape))
    return tuple(_counted(x, count) for x in answer) if type(answer) is tuple else answer


def _value(answer: Value) -> Value:
    if type(answer) is not tuple:
        return answer
    items = tuple(_value(item) for item in answer if item is not ...)
    return (Repeat(items),) if ... in answer else items


def holds_a_window(size: Value) -> bool:
    return any(getattr(name.key, "identity", None) == WINDOW for name in symbols_in(size))


def _without_windows(result: Static, parts: Value) -> Static:
    """The lengths of several `x[i : i + n]` have no known sum, since the last may be short."""
    if not any(map(holds_a_window, result.shape)):
        return result
    own = set(sizes_in(parts))
    sizes = (UNKNOWN if holds_a_window(n) and n not in own else n for n in result.shape)
    return replace(result, shape=tuple(sizes))
