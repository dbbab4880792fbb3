"""From the faults of a run to what the user is told: each mistake once, where it can be mended."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .._errors import DTypeError, TapeError
from .library.obligations import sizes_in
from .python.asserting import NotAsAsserted
from .running.records import Fault, Obligation, Records
from .sources import Source, statements_under, written
from .values.objects import Instance, Place
from .values.tensors import Static

RecordsOf: TypeAlias = Callable[[Source], Records]


class Note(NamedTuple):
    source: Source
    node: ast.expr | ast.stmt
    text: str


@dataclass(frozen=True)
class Problem:
    """`made` is where the layer that refused was made.

    One that `is_certain` happens whenever the module is run: it is under no undecided condition,
    in no `try`, and in no function that is only defined.
    """

    node: ast.expr | ast.stmt
    code: str
    message: str
    notes: tuple[Note, ...] = ()
    made: Place | None = None
    is_certain: bool = False


def problems_of(records: Records, records_of: RecordsOf) -> list[Problem]:
    """In the order of the file, and at most one for a line."""
    found: dict[int, Problem] = {}
    told: set[tuple[ast.AST, str]] = set()
    certain = {fault.places[-1].node for fault in records.faults if fault.is_certain}
    for fault in sorted(records.faults, key=lambda fault: len(fault.places)):
        last = fault.places[-1].node
        if len(fault.places) > 1 and (fault.is_caught or _is_told_further_in(fault, records_of)):
            continue
        problem = _problem(fault, records_of, last in certain)
        if (last, problem.message) not in told and problem.node.lineno not in found:
            told.add((last, problem.message))
            found[problem.node.lineno] = problem
    return [found[line] for line in sorted(found)]


def _function_at(place: Place) -> ast.stmt | None:
    """The outermost one around it."""
    functions = (x for x in statements_under(place.source.tree) if isinstance(x, ast.FunctionDef))
    return next(
        (x for x in functions if x.lineno <= place.node.lineno <= (x.end_lineno or 0)), None
    )


def _is_told_further_in(fault: Fault, records_of: RecordsOf) -> bool:
    """A function that is wrong for all its arguments is not blamed on each of its callers."""
    for place in fault.places[1:]:
        function = _function_at(place)
        for other in records_of(place.source).faults:
            if len(other.places) < len(fault.places) and not other.is_caught:
                first = other.places[0]
                if first.node is place.node or (function and _function_at(first) is function):
                    return True
    return False


def _code(error: Exception) -> str:
    if isinstance(error, NotAsAsserted):
        return "assert-type"
    return (
        "dtype"
        if isinstance(error, DTypeError)
        else "tape"
        if isinstance(error, TapeError)
        else "shape"
    )


def line_of(place: Place, seen_from: Source) -> str:
    if place.source is seen_from:
        return f"line {place.node.lineno}"
    return f"{os.path.basename(place.source.path)}:{place.node.lineno}"


def _call_text(node: ast.AST) -> str:
    """`Linear(dim, hidden)` for `nn.Linear(dim, hidden)`."""
    return written(node).removeprefix("tt.").removeprefix("nn.")


def _layer_note(fault: Fault, operands: tuple[object, ...]) -> str | None:
    """Where the layer was made, unless that is where it is used."""
    made, last = fault.layer and fault.layer.made, fault.places[-1]
    if made is None or (made.source is last.source and made.node.lineno == last.node.lineno):
        return None
    inputs = " and ".join(str(x) for x in operands if isinstance(x, Static))
    return f"{_call_text(made.node)}, made at {line_of(made, last.source)}, gets {inputs} here"


def _problem(fault: Fault, records_of: RecordsOf, is_certain: bool) -> Problem:
    first, last = fault.places[0], fault.places[-1]
    node, message, made = first.node, str(fault.error), fault.layer and fault.layer.made
    note = _layer_note(fault, fault.operands)
    if len(fault.places) > 1:
        obligation = _obligation(fault, records_of(last.source))
        owner = next((x for x in fault.receivers if _is_made_in(x, first.source)), None)
        if obligation is None:
            message = f"{_call_text(node)} fails at {line_of(last, first.source)}: {message}"
            note = note or f"`{written(last.node)}` fails here"
        else:
            subject = node
            if owner is not None and owner.made is not None:
                subject = owner.made.node
                node = subject if obligation.is_about_settings else node
            (a, b), (x, y) = obligation.clashes[0], fault.clashes[0]
            if isinstance(a, int):
                a, b, x, y = b, a, y, x
            note = _layer_note(fault, obligation.operands) or message
            message = f"{_call_text(subject)} needs {a} = {b}, but {x} is not {y}"
    notes = (Note(last.source, last.node, note),) if note else ()
    return Problem(node, _code(fault.error), message, notes, made, is_certain)


def _is_made_in(receiver: object, source: Source) -> bool:
    return (
        isinstance(receiver, Instance)
        and receiver.made is not None
        and receiver.made.source is source
    )


def _obligation(fault: Fault, records: Records) -> Obligation | None:
    """What the op needs in the function's own symbols, if that is what has failed."""
    key = fault.layer and fault.layer.made and fault.layer.made.node
    obligation = records.obligations.get(fault.places[-1].node, {}).get(key)
    if obligation is None or len(obligation.clashes) != 1 or len(fault.clashes) != 1:
        return None
    names, numbers = sizes_in(obligation.operands), sizes_in(fault.operands)
    if len(names) != len(numbers) or obligation.clashes == fault.clashes:
        return None
    for name, number in zip(obligation.clashes[0], fault.clashes[0], strict=True):
        if name not in names or any(
            x == name and y != number for x, y in zip(names, numbers, strict=True)
        ):
            return None
    return obligation


def undecided(records: Records) -> Iterator[Problem]:
    """What the file needs of its symbols."""
    for node, obligations in records.obligations.items():
        clashes = [pair for obligation in obligations.values() for pair in obligation.clashes]
        if clashes and isinstance(node, ast.expr | ast.stmt):
            message = f"this needs {clashes[0][0]} = {clashes[0][1]}, and no call decides that"
            yield Problem(node, "unknown-size", f"{message}; assert it, or call it with numbers")
