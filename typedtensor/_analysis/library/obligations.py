"""What an op needs of sizes whose numbers have yet to arrive.

A rule lets two sizes pass if they may be equal. That is an obligation, and it is settled when the
same line is run again from a caller that has the numbers. Until then it is recorded, so that the
error can show the sizes as they were written, and assumed, so that a contradiction is found.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

from ..._shapes.dims import (
    CLASHES,
    UNKNOWN,
    Dim,
    Exact,
    Integer,
    Polynomial,
    Symbol,
    Variable,
    as_symbol,
    substitute,
    symbol,
    symbols_in,
)
from ..._shapes.indexing import Span
from ..running.records import MISTAKES, Clashes, Fault, Obligation
from ..sources import LIBRARY
from ..values.conditions import is_zero, with_sizes
from ..values.objects import Instance, Opaque, Repeat, Value, is_dim
from ..values.tensors import ANY_AXES, Static
from .inputs import axes_in, is_senseless

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Known: TypeAlias = Callable[[Value], Value]
Attempt: TypeAlias = Callable[[Known], Value]
"""It checks some values, each passed through the function, and raises if they do not fit."""

_MOST_EXCUSES: Final = 4


class Outcome(NamedTuple):
    result: Value = None
    error: Exception | None = None
    clashes: Clashes = ()


class Refused(Exception):
    """An outcome that was remembered."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def with_each_size(value: Value, change: Callable[[Polynomial], Dim]) -> Value:
    kind = type(value)
    if kind is Polynomial:
        return change(value)
    if kind is tuple:
        return tuple([with_each_size(item, change) for item in value])
    if kind is Static:
        return value.with_shape(with_each_size(value.shape, change))
    if kind is Span:
        return Span(*with_each_size((value.start, value.stop, value.step), change))
    if kind is Repeat:
        return Repeat(*with_each_size((value.items, value.count), change))
    return (
        Opaque(value.kind, with_each_size(value.size, change))
        if isinstance(value, Opaque)
        else value
    )


def symbols_under(value: Value) -> list[Symbol]:
    found: list[Symbol] = []

    def noted(size: Polynomial) -> Dim:
        found.extend(symbols_in(size))
        return size

    with_each_size(value, noted)
    return found


def under(sizes: Mapping[Symbol, Dim]) -> Known:
    if not sizes:
        return lambda value: value
    return partial(with_each_size, change=partial(with_sizes, sizes=sizes))


@lru_cache(maxsize=1024)
def _exact(dim: Polynomial) -> Dim:
    return substitute(dim, lambda name: symbol(name.name, Exact(name.key)))


def _plain(dim: Polynomial) -> Dim:
    return substitute(dim, lambda x: symbol(x.name, x.key.key if type(x.key) is Exact else x.key))


def tried(work: Callable[[], Value]) -> Outcome:
    clashes: list[tuple[Dim, Dim]] = []
    token = CLASHES.set(clashes)
    try:
        return Outcome(work())
    except Refused as refused:
        return refused.outcome
    except MISTAKES as error:
        # It may be remembered, and any traceback would keep the whole run.
        error.__traceback__ = error.__context__ = error.__cause__ = None
        return Outcome(None, error, tuple(dict.fromkeys(clashes)))
    finally:
        CLASHES.reset(token)


def holds(m: Interpreter, attempt: Attempt) -> None:
    """Check a value against an annotation."""
    outcome = _excusing(m, attempt, None, is_annotation=True)
    if outcome.error is None and m.facts.needed:
        outcome = _contradiction(m, attempt) or outcome
    if outcome.error is not None:
        m.fail(outcome.error, outcome.clashes).is_of_annotation = True


def obliging(
    m: Interpreter, attempt: Attempt, operands: tuple[Value, ...], layer: Instance | None
) -> Value | Fault:
    """Ask a rule, and give its result or the fault that was reported."""
    outcome = _excusing(m, attempt, operands[1] if layer and operands[1:] else None, False)
    if outcome.error is None:
        strict = Outcome()
        if any(type(size) is Polynomial for size in sizes_in(operands)):
            strict = tried(partial(attempt, partial(_exact_under, m.facts.sizes)))
        if strict.error is not None:
            clashes = with_each_size(strict.clashes, _plain)
            outcome = (m.facts.needed and _contradiction(m, attempt)) or outcome
            if clashes and axes_in(*clashes[0]) and outcome.error is None:
                outcome = _of_an_input(m, attempt, strict, operands) or outcome
            _record(m, Obligation(strict.error, clashes, layer, operands), operands, layer)
            if clashes and all(m.facts.show_equal(*pair) for pair in clashes):
                m.records.settled.add((m.frame.scope.source.path, m.frame.node))
        else:
            owes_nothing(m)
    if outcome.error is None:
        return outcome.result
    fault = m.fail(outcome.error, outcome.clashes)
    fault.layer, fault.operands = layer, operands
    return fault


def _of_an_input(
    m: Interpreter, attempt: Attempt, strict: Outcome, operands: tuple[Value, ...]
) -> Outcome | None:
    """A made-up input has the sizes that the op needs. It is the error if none sensibly could."""
    facts, operands, error = m.facts, m.under_facts(operands), strict.error
    for _ in range(_MOST_EXCUSES):
        clashes = with_each_size(strict.clashes, _plain)
        is_of_any_rank = any(ANY_AXES in getattr(x, "shape", ()) for x in operands)
        if not clashes or (clashes[1:] and is_of_any_rank) or not axes_in(*clashes[0]):
            break
        a, b = clashes[0]
        if is_senseless(m, a, b, operands):
            return Outcome(None, error, clashes)
        if len(names := symbols_in(a - b)) == 1:
            may_be_one = not tried(partial(attempt, under({**m.facts.sizes, names[0]: 1}))).error
            m.facts = m.facts if may_be_one else m.facts.assuming(is_zero(a - b))
        if (more := facts.assuming(is_zero(a - b))).sizes == facts.sizes:
            break
        facts, operands = more, under(more.sizes)(operands)
        strict = tried(partial(attempt, partial(_exact_under, facts.sizes)))
    return None


def _exact_under(sizes: Mapping[Symbol, Dim], value: Value) -> Value:
    return with_each_size(under(sizes)(value), _exact)


def outright(attempt: Attempt) -> Outcome | None:
    """The outcome, if the values fit whatever numbers their symbols stand for."""
    outcome = tried(partial(attempt, under({})))
    if outcome.error or tried(partial(attempt, partial(with_each_size, change=_exact))).error:
        return None
    return outcome


def owes_nothing(m: Interpreter) -> None:
    """The op fits outright. In a call, that settles what it needed in its own function."""
    if m.depth:
        m.records.settled.add((m.frame.scope.source.path, m.frame.node))


def sizes_in(value: Value) -> list[Dim]:
    """In the order in which they stand."""
    kind = type(value)
    if kind is tuple or kind is Static or kind is Repeat:
        found: list[Dim] = []
        for part in value if kind is tuple else value.shape if kind is Static else value.items:
            found += (part,) if type(part) is int or type(part) is Polynomial else sizes_in(part)
        return found
    if kind is Span:
        return sizes_in((value.start, value.stop, value.step))
    return [value] if is_dim(value) else [value.size] if isinstance(value, Opaque) else []


def _record(
    m: Interpreter, obligation: Obligation, operands: tuple[Value, ...], layer: Instance | None
) -> None:
    if m.depth == 0:
        names = [name for pair in obligation.clashes for size in pair for name in symbols_in(size)]
        obligation = replace(obligation, is_about_settings=all(x in m.settings for x in names))
        m.records.obligations.setdefault(m.frame.node, {}).setdefault(
            layer and layer.made and layer.made.node, obligation
        )
    for a, b in obligation.clashes if layer is not None and len(obligation.clashes) == 1 else ():
        for size, other in (a, b), (b, a):
            name = as_symbol(size)
            is_plain = name and isinstance(name.key, Integer) and not name.key.options
            if name and is_plain and (a in operands[0] or b in operands[0]):
                m.facts = m.facts.needing(name, other)
                return


def _contradiction(m: Interpreter, attempt: Attempt) -> Outcome | None:
    """The error, if it cannot hold together with what the layers before it need."""
    needed = under(m.facts.needed)
    outcome = tried(lambda: attempt(lambda value: needed(m.under_facts(value))))
    is_about_a_number = any(_variable_and_number(*clash) for clash in outcome.clashes)
    is_chosen = bool(m.path) and all(as_symbol(x) for clash in outcome.clashes for x in clash)
    is_chosen |= any(m.facts.has_tested_equal(*clash) for clash in outcome.clashes)
    return outcome if outcome.clashes and not is_about_a_number and not is_chosen else None


def _excusing(m: Interpreter, attempt: Attempt, x: Value, is_annotation: bool) -> Outcome:
    """The outcome, once the clashes that only the numbers can decide are assumed away."""
    facts, is_lasting = m.facts, True
    for _ in range(_MOST_EXCUSES):
        outcome = tried(partial(attempt, under(facts.sizes)))
        if any(facts.has_tested_equal(*pair) for pair in outcome.clashes):
            return Outcome()
        excused = (pair for pair in outcome.clashes if _is_excused(m, *pair, x, is_annotation))
        if (pair := next(excused, None)) is None:
            if outcome.error is None and is_lasting:
                m.facts = facts
            return outcome
        facts = facts.assuming(is_zero(pair[0] - pair[1]))
        is_lasting &= _named_size(pair[0] - pair[1]) is None  # It may be another elsewhere.
    return outcome


def _variable_and_number(a: Dim, b: Dim) -> Symbol | None:
    name = as_symbol(b if isinstance(a, int) else a if isinstance(b, int) else None)
    return name if name and isinstance(name.key, Variable) else None


def _named_size(gap: Dim) -> Symbol | None:
    """The user's `NewType`, if that is its one symbol."""
    names = symbols_in(gap)
    is_named = len(names) == 1 and isinstance(names[0].key, str)
    return names[0] if is_named and not str(names[0].key).startswith(f"{LIBRARY}.") else None


def _is_excused(m: Interpreter, a: Dim, b: Dim, x: Value, is_annotation: bool) -> bool:
    """`x` is the input, where it is a layer that refuses."""
    names = symbols_in(a - b)
    if not names or m.facts.decide(is_zero(a - b)) is False:
        return False
    if m.path and m.facts.sizes and 0 in (a, b):
        return True  # A branch for `n == 2 * n` has made a size zero, and is never taken.
    is_a_multiple = len(names) == 1 and with_sizes(a - b, {names[0]: 0}) == 0
    if m.path and set(names) <= m.settings.variables:
        if not is_a_multiple:
            return True  # The flag that chose this branch may come with sizes that are equal.
        if any(x in m.settings and size == 0 for x, size in m.facts.sizes.items()):
            return True  # `if i == self.skip` in the first trip, which no caller may ask for.
    if name := _variable_and_number(a, b):
        number = a if isinstance(a, int) else b
        if isinstance(x, Static):
            return number not in x.shape and _may_be_fixed(m, name)  # Else axes are mixed up.
        is_learnt = m.has_learnt or (not is_annotation and _is_of_a_weight(m, number))
        return (m.depth > 0 and not is_annotation) or (is_learnt and _may_be_fixed(m, name))
    if name := _named_size(a - b):
        made_from = m.program.numbers.get(name, [UNKNOWN])
        gaps = (with_sizes(a - b, {name: size}) for size in made_from)
        return is_annotation or any(gap == 0 or not isinstance(gap, int) for gap in gaps)
    return False


def _may_be_fixed(m: Interpreter, name: Symbol) -> bool:
    """A variable of `forward` may be its layer's width, unless it is the batch's size."""
    batches = [as_symbol(given.shape[0]) for given in m.inputs if len(given.shape) > 1]
    lasts = [as_symbol(given.shape[-1]) for given in m.inputs if given.shape]
    return name not in m.settings.variables and (name in lasts or name not in batches)


def _is_of_a_weight(m: Interpreter, number: Dim) -> bool:
    """Whether a tensor of `self`, or a global one that the op names, has this size, and no
    input: else axes are mixed up."""
    held = [*m.frame.receiver.cells.values()] if isinstance(m.frame.receiver, Instance) else []
    own, outer = m.frame.scope, m.frames[0].scope
    names = (x.id for x in ast.walk(m.frame.node) if isinstance(x, ast.Name))
    held += [outer.cells.get(name) for name in names if name not in own.cells]
    is_held = any(type(x) is Static and number in x.shape for x in held)
    return is_held and not any(number in x.shape for x in m.inputs)
