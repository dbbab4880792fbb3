"""From the faults of a run to what the user is told: each mistake once, where it can be mended."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Final, NamedTuple, TypeAlias

from .._errors import DTypeError, TapeError
from .._shapes.dims import Dim, Integer, as_symbol
from .._shapes.modules import for_any_input
from .library.obligations import sizes_in
from .python.asserting import NotAsAsserted
from .running.records import Fault, Obligation, Records
from .sources import Source
from .syntax import written
from .values.objects import Instance, Place
from .values.tensors import Static, parts_of

RecordsOf: TypeAlias = Callable[[Source], Records]

_LONGEST_SIZE: Final = 48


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
    told: set[tuple[ast.AST, object]] = set()
    certain = {fault.places[-1].node for fault in records.faults if fault.is_certain}
    depths_in = cache(lambda source: _shallowest(records_of(source)))
    for fault in sorted(records.faults, key=lambda fault: len(fault.places)):
        last = fault.places[-1].node
        if len(fault.places) > 1 and (fault.is_caught or _is_told_further_in(fault, depths_in)):
            continue
        problem = _problem(fault, records_of, last in certain)
        owner = next((x for x in fault.receivers if isinstance(x, Instance)), None)
        # A wrong model is told once for all its calls, and for all that are made alike.
        key = last, written(owner.made.node) if owner and owner.made else owner or problem.message
        if key not in told and problem.node.lineno not in found:
            found[problem.node.lineno] = problem
        told.add(key)
    return [found[line] for line in sorted(found)]


def _function_at(place: Place) -> ast.AST:
    """The outermost one around it, or else its own node."""
    blocks = place.source.blocks_at(place.node.lineno)
    return next((x for x in blocks if isinstance(x, ast.FunctionDef)), place.node)


def _shallowest(records: Records) -> dict[ast.AST, int]:
    """For each function that is wrong by itself, the fewest places that lead to a mistake."""
    faults = sorted(records.faults, key=lambda fault: -len(fault.places))
    return {_function_at(x.places[0]): len(x.places) for x in faults if not x.is_caught}


def _is_told_further_in(fault: Fault, depths_in: Callable[[Source], dict[ast.AST, int]]) -> bool:
    """A function that is wrong for all its arguments is not blamed on each of its callers."""
    depth = len(fault.places)
    return any(depths_in(x.source).get(_function_at(x), depth) < depth for x in fault.places[1:])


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
    made, last = fault.made, fault.places[-1]
    if made is None or (made.source is last.source and made.node.lineno == last.node.lineno):
        return None
    inputs = for_any_input(" and ".join(str(x) for x in operands if isinstance(x, Static)))
    return f"{_call_text(made.node)}, made at {line_of(made, last.source)}, gets {inputs} here"


def _as_written(node: ast.AST, records: Records) -> str:
    """The op, with its tensors in the symbols of its own function."""
    operands: list[ast.expr] = [node.left, node.right] if isinstance(node, ast.BinOp) else []
    if isinstance(node, ast.Call):
        operands = [getattr(node.func, "value", node.func), *node.args]
    values = [records.seen.get(operand, [None])[0] for operand in operands]
    shapes = [str(x) for x in values if type(x) is Static and x.shape and not x.has_unknown_size]
    if isinstance(node, ast.BinOp) and len(shapes) < 2:
        shapes = []
    own = records.seen.get(node, [None])[0]
    what = f"is {own}" if type(own) is Static and not own.has_unknown_size else "is"
    return f"`{written(node)}` {'gets ' + ' and '.join(shapes) if shapes else what} here"


def _problem(fault: Fault, records_of: RecordsOf, is_certain: bool) -> Problem:
    first, last = fault.places[0], fault.places[-1]
    node, message, note = first.node, str(fault.error), _layer_note(fault, fault.operands)
    if len(fault.places) > 1:
        records = records_of(last.source)
        if fault.input:
            message = (
                f"no input fits {fault.input} fails at {line_of(last, first.source)}: {message}"
            )
            note = note or _as_written(last.node, records)
        elif (obligation := _obligation(fault, records)) is None:
            message = f"{_call_text(node)} fails at {line_of(last, first.source)}: {message}"
            note = note or _as_written(last.node, records)
        else:
            owner = next((x for x in fault.receivers if _is_made_in(x, first.source)), None)
            subject = node if owner is None else owner.made.node
            node = subject if obligation.is_about_settings else node
            (a, b), (x, y) = obligation.clashes[0], fault.clashes[0]
            if isinstance(a, int):
                a, b, x, y = b, a, y, x
            note = _layer_note(fault, obligation.operands) or message
            message = f"{_call_text(subject)} needs {_equation(a, b)}, but {x} is not {y}"
    if fault.is_by_default:
        is_made_up = fault.input or isinstance(first.node, ast.ClassDef | ast.FunctionDef)
        what = "sizes" if is_made_up else "options"
        message = f"with the default {what}, {message}"
    notes = (Note(last.source, last.node, note),) if note else ()
    return Problem(node, _code(fault.error), message, notes, fault.made, is_certain)


def _equation(a: Dim, b: Dim) -> str:
    """`T = min(T, P)` is `T <= P`."""
    for size, other in (a, b), (b, a):
        key = getattr(as_symbol(other), "key", None)
        if isinstance(key, Integer) and key.identity == "min" and size in key.options:
            return " and ".join(f"{size} <= {x}" for x in key.options if x != size)
    return f"{a} = {b}"


def _is_made_in(receiver: object, source: Source) -> bool:
    return (
        isinstance(receiver, Instance)
        and receiver.made is not None
        and receiver.made.source is source
    )


def _obligation(fault: Fault, records: Records) -> Obligation | None:
    """What the op needs in the function's own symbols, if that is what has failed."""
    key = fault.made.node if fault.made else None
    obligation = records.obligations.get(fault.places[-1].node, {}).get(key)
    if obligation is None or len(obligation.clashes) != 1 or len(fault.clashes) != 1:
        return None
    operands = tuple(map(_with_last_axes, obligation.operands, fault.operands))
    names, numbers = sizes_in(obligation.operands), sizes_in(operands)
    if len(names) != len(numbers) or obligation.clashes == fault.clashes:
        return None
    for name, number in zip(obligation.clashes[0], fault.clashes[0], strict=True):
        if len(str(name)) > _LONGEST_SIZE:
            return None  # Nobody wrote it so, and the numbers say more.
        if name not in names or any(
            x == name and y != number for x, y in zip(names, numbers, strict=True)
        ):
            return None
    return obligation


def _with_last_axes(general: object, given: object) -> object:
    """Where the function knows only a tensor's last axes, the same ones of what it was given."""
    if type(general) is not Static or type(given) is not Static:
        return given
    head, run, tail = parts_of(general.shape)
    if run is None or len(head) + len(tail) > len(given.shape):
        return given
    return Static(given.shape[: len(head)] + given.shape[len(given.shape) - len(tail) :])


def _is_a_name_for_a_number(a: Dim, b: Dim) -> bool:
    """No call could decide what a `NewType` stands for."""
    is_named = any(isinstance(getattr(as_symbol(x), "key", None), str) for x in (a, b))
    return is_named and any(isinstance(x, int) for x in (a, b))


def undecided(records: Records) -> Iterator[Problem]:
    """What the file needs of its symbols."""
    for node, obligations in records.obligations.items():
        clashes = [pair for obligation in obligations.values() for pair in obligation.clashes]
        clashes = [pair for pair in clashes if not _is_a_name_for_a_number(*pair)]
        if clashes and isinstance(node, ast.expr | ast.stmt):
            message = f"this needs {_equation(*clashes[0])}, and no call decides that"
            yield Problem(node, "unknown-size", f"{message}; assert it, or call it with numbers")
