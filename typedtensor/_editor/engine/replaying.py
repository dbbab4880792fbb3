"""A machine that replays what it has evaluated before, in this check or in an earlier one.

After an edit nearly every expression has the code and the operands that it had. What it did then
it would do again, so the result is that of a fresh check.
"""

from __future__ import annotations

import ast
from typing import Any, ClassVar, Final

from ..._analysis.running.expressions import FORMS, Form
from ..._analysis.running.machine import MOST_STEPS
from ..._analysis.values.effort import EFFORT
from ..._analysis.values.objects import MISSING, Place, Value
from ..._analysis.values.trees import copied
from .definitions import Checks
from .interrupting import Interruptible
from .operands import Code, Operands, Unfit, code_of, operands_of
from .tracing import Context, Trace, context_of, traced

_CHECKS_IN_A_GENERATION: Final = 8
_MOST_IN_A_GENERATION: Final = 20_000


class Traces:
    """Those of one file. One that several checks in a row have not used is dropped."""

    def __init__(self) -> None:
        self.young: dict[object, Trace | None] = {}
        self.old: dict[object, Trace | None] = {}
        self._checks = 0

    def count_a_check(self) -> None:
        self._checks += 1
        if self._checks % _CHECKS_IN_A_GENERATION == 0:
            self.young, self.old = {}, self.young


def _recalled(m: Any, node: ast.expr) -> Value:
    if (code := code_of(node)) is not None and code.credit > 0:
        try:
            trace = _trace_of(m, node, code, operands := operands_of(m, code))
        except Unfit:
            trace = None
        code.credit += -1 if trace is None else 1
        if trace and m.steps + trace.steps <= MOST_STEPS and EFFORT.allows(trace.work):
            return _replayed(m, trace, [node, *code.parts], operands)
    return FORMS[type(node)](m, node)


def _trace_of(m: Replaying, node: ast.expr, code: Code, operands: Operands) -> Trace | None:
    context, traces = context_of(m, operands.has_choices), m.traces
    key = code.key, context, *operands.key
    trace: Trace | None = traces.young.get(key, MISSING)
    if trace is MISSING:
        if len(traces.young) >= _MOST_IN_A_GENERATION:
            return None
        if (trace := traces.old.pop(key, MISSING)) is MISSING:
            trace = traced(node, code, operands, Context(*context))
        traces.young[key] = trace
    return trace


def _replayed(m: Replaying, trace: Trace, nodes: list[Any], operands: Operands) -> Value:
    spent, frame, records = EFFORT.spent, m.frame, m.records
    values = [*operands.ends, *operands.objects, *trace.constants]
    if trace.templates:
        copies = dict(zip(trace.objects, operands.objects, strict=True))
        values += copied(trace.templates, copies, since=trace.time)
        for layer, at in trace.made:
            copies[layer].made = Place(frame.scope.source, nodes[at])  # type: ignore[attr-defined]
    if (in_calls := m.in_calls) is not None and m.depth:
        for at, value in trace.notes:
            in_calls[nodes[at]].append(values[value])
    else:
        for at, value in trace.notes:
            m.note(nodes[at], values[value])
    if (reads := m.reads) is not None:
        for at, cell, default in trace.reads:
            reads.append((values[at], cell, values[at].cells.get(cell, default), default))
    for at in trace.settled:
        records.settled.add((frame.scope.source.path, nodes[at]))
    for name, places in trace.marks:
        getattr(records, name).update(map(nodes.__getitem__, places))
    m.steps += trace.steps
    m.layers_made += trace.layers_made
    m.has_learnt |= trace.has_learnt
    frame.picks += trace.picks
    frame.node = nodes[trace.last_node]
    EFFORT.repeat(trace.work, spent)
    return values[trace.result]


class Replaying(Interruptible):
    forms: ClassVar[dict[type, Form]] = FORMS | dict.fromkeys(
        (ast.Call, ast.BinOp, ast.Subscript), _recalled
    )

    def __init__(self, traces: Traces, checks: Checks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.traces, self._checks = traces, checks

    def check_definitions(self) -> None:
        if self.records.source is self._checks.source:
            self._checks.run(self)
        else:
            super().check_definitions()
