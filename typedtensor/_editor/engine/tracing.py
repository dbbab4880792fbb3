"""Evaluating an expression apart from its run, and keeping all that it does.

It gets copies of its operands, and a machine that has only what `Context` holds. If it asks for
more, finds a mistake or changes an operand, nothing is kept. So a trace holds wherever the code,
the operands and the context are the same.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from typing import Final, NamedTuple

from ..._analysis.interpreter import Interpreter
from ..._analysis.running.machine import Frame, PathEnds
from ..._analysis.running.names import Program
from ..._analysis.running.records import Records
from ..._analysis.sources import Source
from ..._analysis.values.conditions import Facts
from ..._analysis.values.effort import EFFORT, Exhausted, Work
from ..._analysis.values.isolation import NeedsContext, with_only
from ..._analysis.values.objects import (
    CLOCK,
    Foreign,
    Instance,
    Mutable,
    Place,
    Scope,
    Value,
    empty_class,
    is_layer,
)
from ..._analysis.values.tensors import Static
from ..._analysis.values.trees import copied
from .operands import Code, Operands, Unfit, describe, is_lasting

_SOURCE: Final = with_only(Source, path="", is_library=False)
_ELSEWHERE: Final = Place(_SOURCE, ast.Pass())
"""Where the operands' copies were made."""
_RECORD: Final = empty_class("Record")
_LAYER: Final = empty_class("Layer", Foreign(name="Module"))
_SETS_OF_NODES: Final = ("proven", "vouched", "found", "maybe_found", "layer_calls", "declared")
_REPLAYED: Final = ("source", "settled", "seen", "called", "ran", *_SETS_OF_NODES)
_NOT_REPLAYED: Final = [x.name for x in fields(Records) if x.name not in _REPLAYED]


class Context(NamedTuple):
    is_in_a_call: bool
    is_at_any_time: bool
    forks: int  # It stops at 1 where no operand is a choice.
    is_summarising: bool
    is_shown: bool
    sizes: tuple[Value, ...]
    needed: tuple[Value, ...]
    tests: tuple[Value, ...] | None  # only where an operand is a choice
    has_returned: bool


def context_of(m: Interpreter, has_choices: bool) -> tuple[Value, ...]:
    """The fields of a `Context`. It raises `Unfit`."""
    if has_choices and not all(map(is_lasting, m.facts.tests)):
        raise Unfit
    return (
        m.depth > 0,
        m.program.is_at_any_time,
        len(m.path) if has_choices else int(bool(m.path)),
        m.summarising > 0,
        m.frame.scope.source is m.records.source,
        tuple(m.facts.sizes.items()),
        tuple(m.facts.needed.items()),
        tuple(m.facts.tests.items()) if has_choices else None,
        has_choices and m.frame.exit is not None and bool(m.frame.exit.arrivals),
    )


@dataclass(slots=True)
class Trace:
    """A node is given by its place in the expression, and a value by its place among these, one
    after another: the ends of the chains, the operands' objects, `constants` and `templates`."""

    constants: list[Value]
    templates: tuple[Value, ...]  # They hold objects, so each use gets copies.
    objects: list[Mutable]  # In the templates, these stand for the operands' objects.
    time: int  # The objects that are younger are the expression's own.
    made: list[tuple[Mutable, int]]  # the layers among those, each with its call
    result: int
    last_node: int
    notes: list[tuple[int, int]]
    reads: list[tuple[int, Value, Value]]
    settled: list[int]
    marks: list[tuple[str, list[int]]]
    steps: int
    work: Work
    layers_made: int
    picks: int
    has_learnt: bool


def traced(node: ast.expr, code: Code, operands: Operands, context: Context) -> Trace | None:
    copies: dict[Mutable, Mutable] = {}
    with EFFORT.afresh():
        ends = [_copy(value, copies) for value in operands.ends]
    for copy in copies.values():
        if isinstance(copy, Instance):
            copy.made = _ELSEWHERE
    m = _machine(node, _names(code, operands.roots, ends, copies), context)
    objects, facts, time = [copies[x] for x in operands.objects], m.facts, next(CLOCK)
    try:
        before = _described(ends)
        result, work = EFFORT.measure(lambda: m.forms[type(node)](m, node))
        has_written = any(x.born < time for x, _, _ in m.trail) or _described(ends) != before
        if has_written or m.facts is not facts:
            return None
        if any(getattr(m.records, name) for name in _NOT_REPLAYED):
            return None
        return _trace(m, [node, *code.parts], ends, objects, time, result, work)
    except (NeedsContext, Unfit, Exhausted, PathEnds):
        return None


def _copy(value: Value, copies: dict[Mutable, Mutable]) -> Value:
    """A tensor is copied too, so that it is known from an equal one that an op gives."""
    return value.with_shape(value.shape) if isinstance(value, Static) else copied(value, copies)


def _names(
    code: Code, roots: list[Value], ends: list[Value], copies: dict[Mutable, Mutable]
) -> dict[Hashable, Value]:
    """An object of the user's gets a stand-in, with only the attributes that the chains read."""
    names: dict[Hashable, Value] = {}
    for (name, attributes), value, end in zip(code.chains, roots, ends, strict=True):
        cells, rest = names, iter(attributes)
        while type(value) is Instance and not value.cls.is_library:
            if value not in copies:
                copies[value] = Instance(_LAYER if is_layer(value) else _RECORD)
            cells[name] = copies[value]
            cells, name = copies[value].cells, next(rest)
            value = value.cells[name]
        cells[name] = end
    return names


def _machine(node: ast.expr, names: dict[Hashable, Value], context: Context) -> Interpreter:
    scope = with_only(Scope, cells=names, borrowed=(), outer_names={}, source=_SOURCE)
    records = Records(_SOURCE if context.is_shown else None)
    frame = with_only(Frame, scope=scope, node=node, picks=0, accepted=[])
    facts = with_only(Facts, sizes=dict(context.sizes), needed=dict(context.needed))
    if context.tests is not None:
        facts, frame.detours = Facts(dict(context.tests), facts.sizes, facts.needed), []
    if context.tests is not None and not context.has_returned:
        frame.exit = None
    return with_only(
        Interpreter,
        program=with_only(Program, interpreter=Interpreter, is_at_any_time=context.is_at_any_time),
        frame=frame,
        facts=facts,
        records=records,
        in_calls=records.ran if context.is_shown else None,
        depth=int(context.is_in_a_call),
        path=[None] * context.forks,
        summarising=int(context.is_summarising),
        trail=[],
        reads=[],
        steps=0,
        layers_made=0,
    )


def _described(values: Iterable[Value]) -> tuple[list[object], dict[Mutable, int]]:
    key: list[object] = []
    objects: dict[Mutable, int] = {}
    describe(values, key, objects)
    return key, objects


def _trace(
    m: Interpreter,
    nodes: list[ast.AST],
    ends: list[Value],
    objects: list[Mutable],
    time: int,
    result: Value,
    work: Work,
) -> Trace:
    records, node_at = m.records, {node: at for at, node in enumerate(nodes)}
    noted = records.seen | records.called | records.ran
    if not node_at.keys() >= {*noted, m.frame.node}:
        raise Unfit
    notes = [(node_at[node], value) for node, values in noted.items() for value in values]
    given = {id(value) for value in (*ends, *objects)}
    own = {id(x): x for x in (result, *(x for _, x in notes)) if id(x) not in given}.values()
    constants: list[Value] = []
    templates: list[Value] = []
    made: dict[Mutable, Place] = {}
    for value in own:
        held = _described([value])[1]
        (templates if held else constants).append(value)
        made |= {x: x.made for x in held if x.born > time and isinstance(x, Instance) and x.made}
    if not all(place.node in node_at for place in made.values()):
        raise Unfit
    value_at = {id(x): at for at, x in enumerate([*ends, *objects, *constants, *templates])}
    reads = {(value_at[id(x)], key): absent for x, key, _, absent in m.reads or () if x in objects}
    marks = ((name, getattr(records, name)) for name in _SETS_OF_NODES)
    return Trace(
        constants=constants,
        templates=tuple(templates),
        objects=objects if templates else [],
        time=time,
        made=[(layer, node_at[place.node]) for layer, place in made.items()],
        result=value_at[id(result)],
        last_node=node_at[m.frame.node],
        notes=[(at, value_at[id(value)]) for at, value in notes],
        reads=[(at, key, absent) for (at, key), absent in reads.items()],
        settled=[node_at[node] for _, node in records.settled],
        marks=[(name, [node_at[x] for x in marked]) for name, marked in marks if marked],
        steps=m.steps,
        work=work,
        layers_made=m.layers_made,
        picks=m.frame.picks,
        has_learnt="has_learnt" in vars(m),
    )
