"""What a run leaves behind: its mistakes, its obligations, and the values that it has seen."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Final

from ..._errors import TypedTensorError
from ..._shapes.dims import Dim
from ..sources import Source
from ..values.joining import joined
from ..values.objects import Bound, Choice, Instance, Mutable, Place, Value

MISTAKES: Final = (TypedTensorError, IndexError)
"""What a rule raises for a program that is wrong."""

Clashes = tuple[tuple[Dim, Dim], ...]
Values = dict[ast.AST, list[Value]]

_MOST_SEEN: Final = 16


def add_value(values: list[Value], value: Value) -> None:
    """Each is kept once. Past a few, the last stands for the rest."""
    kind = type(value)
    for old in values:
        if old is value or (type(old) is kind and old == value):
            return
    values.append(joined(values.pop(), value) if len(values) >= _MOST_SEEN else value)


def distinct(values: Iterable[Value]) -> list[Value]:
    """Of all that an expression was in calls. Merging whole models would cost too much."""
    found: list[Value] = []
    for value in values:
        if len(found) < _MOST_SEEN or not isinstance(value, Mutable | Choice | tuple | Bound):
            add_value(found, value)
    return found


def _no_values() -> Values:
    return defaultdict(list)


@dataclass
class Fault:
    """`places` lead from the code that is being checked, through each call, to the mistake.

    `receivers` has the `self` of each of those calls, and `layer` the layer that refused.
    """

    error: Exception
    places: list[Place]
    receivers: list[Value]
    clashes: Clashes = ()
    layer: Instance | None = None
    is_of_annotation: bool = False
    is_of_kind: bool = False  # mypy may say the same in its own words.
    is_certain: bool = False  # It happens whenever the code that is being checked is run.
    is_caught: bool = False  # It is inside a `try`.
    is_by_default: bool = False  # It takes the defaults of the command line's options.
    input: str = ""  # The method that no input fits, and the one that got furthest.
    runs: bool = False  # The run time allows it, though the result is hardly what was meant.
    operands: tuple[Value, ...] = ()

    @property
    def made(self) -> Place | None:
        return self.layer.made if self.layer else None


def _is_annotated(fault: Fault) -> bool:
    place = fault.places[0]
    blocks = place.source.blocks_at(place.node.lineno)
    given = (x for block in blocks if isinstance(block, ast.FunctionDef) for x in block.args.args)
    return all(x.annotation or x.arg in ("self", "cls") for x in given)


@dataclass(frozen=True)
class Obligation:
    """What an op needs of sizes that are still symbols, as the error that it would be otherwise."""

    error: Exception
    clashes: Clashes
    layer: Instance | None = None
    operands: tuple[Value, ...] = ()
    is_about_settings: bool = False  # The constructor's arguments alone decide it.


@dataclass
class Records:
    """`seen` and `called` have an expression's values in its own scope's run, and in calls of it.
    `ran` has those of the calls that the module's top level makes, which have the real numbers.
    Most of those in calls are never asked for, so they keep their repeats until they are.

    An op has an obligation for each layer that it uses, under the call that made that layer.
    """

    source: Source | None
    faults: list[Fault] = field(default_factory=list)
    obligations: dict[ast.AST, dict[object, Obligation]] = field(default_factory=dict)
    proven: set[ast.AST] = field(default_factory=set)  # ops that a call has run on numbers
    settled: set[tuple[str, ast.AST]] = field(default_factory=set)  # by path, in any file
    seen: Values = field(default_factory=dict)
    called: Values = field(default_factory=_no_values)
    ran: Values = field(default_factory=_no_values)
    by_default: Values = field(default_factory=dict)
    # What the checker answers for in the place of mypy, which does not know one layer from another:
    vouched: set[ast.AST] = field(default_factory=set)  # values that are of the kind needed
    found: set[ast.AST] = field(default_factory=set)  # attributes that exist
    maybe_found: set[ast.AST] = field(default_factory=set)  # a tensor's, of an unknown value
    layer_calls: set[ast.AST] = field(default_factory=set)
    asserted: set[ast.AST] = field(default_factory=set)  # calls of `assert_type`
    # Where an unknown size is meant:
    declared: set[ast.AST] = field(default_factory=set)
    returned: set[ast.AST] = field(default_factory=set)
    # What is left to do, and what has been done:
    definitions: list[Value] = field(default_factory=list)  # those that are still to be checked
    layers: dict[Instance, Place] = field(default_factory=dict)  # made, and not yet called
    defined: set[ast.AST] = field(default_factory=set)
    dead: set[ast.AST] = field(default_factory=set)
    asked: set[Dim] = field(default_factory=set)  # the sizes that weights need of a made-up input
    memories: dict[Hashable, Any] = field(default_factory=dict)

    def add_defaults(self, other: Records) -> None:
        """Those of a run in which the command line's options had their defaults."""
        self.by_default = other.seen | other.ran
        self.settled |= other.settled
        self.proven |= other.proven
        told = {fault.places[-1].node for fault in self.faults}
        for fault in other.faults:
            if fault.places[-1].node not in told:
                self.faults.append(replace(fault, is_certain=False, is_by_default=True))

    def drop_disproved(self, start: int) -> None:
        """Of the faults from here on, which were found without a caller. Where a function has no
        annotations they rest on guesses, which count for less than a call with real numbers."""
        self.faults[start:] = [
            fault
            for fault in self.faults[start:]
            if fault.runs or fault.places[-1].node not in self.proven or _is_annotated(fault)
        ]

    def for_types_only(self) -> Records:
        """Records that add to these only what the checker vouches for."""
        return replace(
            self,
            faults=[],
            obligations={},
            seen={},
            called=_no_values(),
            ran=_no_values(),
            layers={},
            defined=set(),
            memories={},
        )
