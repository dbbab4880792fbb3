"""What each form of statement does."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from ..._errors import ShapeError
from ..hints.reading import ALIAS
from ..python import containers, operators, patterns
from ..syntax import parts_of, written
from ..values.conditions import all_of
from ..values.effort import EFFORT
from ..values.objects import (
    ANYTHING,
    MISSING,
    Applied,
    Instance,
    ListValue,
    Scope,
    options,
)
from ..values.tensors import Static
from . import (
    assigning,
    classes,
    contexts,
    expressions,
    functions,
    loops,
    names,
    unsettling,
)
from .machine import NEITHER, Frame, PathEnds

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def run(m: Interpreter, block: Sequence[ast.stmt]) -> None:
    EFFORT.spend(3 * len(block))
    for statement in block:
        m.frame.node = statement
        if (form := _FORMS.get(type(statement).__name__)) is not None:
            form(m, statement)


def run_module(m: Interpreter) -> None:
    """What follows a statement that cannot end, such as an endless loop, is still checked."""
    for statement in m.frame.scope.source.tree.body:
        mark, is_through = len(m.trail), False
        with m.from_the_start():
            with suppress(PathEnds):
                run(m, [statement])
            is_through = True
        if not is_through:
            unsettling.give_up(m, mark)
            unsettling.give_up_names(m, statement)


def _assign(m: Interpreter, statement: ast.Assign) -> None:
    value = m.evaluate(statement.value)
    if len(statement.targets) > 1:
        value = assigning.identified(m, value, statement.targets[0])
    for target in statement.targets:
        if assigning.assign(m, target, value, statement.value):
            m.vouch(statement)


def _declare(m: Interpreter, statement: ast.AnnAssign) -> None:
    target, source = statement.target, statement.value
    if isinstance(target, ast.Name):
        m.frame.scope.declared[target.id] = statement.annotation
    if source is None:
        return
    if not m.depth:
        m.records.declared.update(parts_of(source))
    value = m.evaluate(source)
    if type(m.frame.scope.node) is ast.ClassDef and isinstance(target, ast.Name):
        functions.need_default(m, value, statement.annotation, source, f"`{target.id}`")
        m.write(m.frame.scope, target.id, value)
    elif assigning.assign(m, target, value, source):
        m.vouch(statement)


def _update(m: Interpreter, statement: ast.AugAssign) -> None:
    old, change = m.evaluate(statement.target), m.evaluate(statement.value)
    m.frame.node, m.frame.accepted = statement, []
    if type(old) is ListValue and type(statement.op) is ast.Add:
        if containers.add(m, old, m.items(change), "what is added"):
            m.vouch(statement, *parts_of(statement.value))
        return
    if type(statement.op) is ast.Add and all(type(x) is ListValue for x in options(old)):
        more = m.items(change)
        m.each([old], lambda holder: containers.add(m, holder, more, "what is added"))
        return
    value = operators.in_place(m, type(statement.op), old, change)
    if assigning.assign(m, statement.target, value) and operators.are_known(m, old, change):
        m.vouch(statement, statement.value)
        m.records.found.update([statement] * (not m.depth))
    if not m.depth and m.frame.scope.source is m.records.source:
        m.records.seen[statement.target] = [value]


def _if(m: Interpreter, statement: ast.If) -> None:
    truth = expressions.condition(m, statement.test)
    if isinstance(truth, bool):
        _visit_dead(m, statement.orelse if truth else statement.body)
        if truth and isinstance(statement.body[0], ast.Raise):
            _refuse(m, statement.test, is_needed=False)
    spared = expressions.spared_by(m, statement.test) if truth is None else NEITHER
    m.fork(truth, lambda: run(m, statement.body), lambda: run(m, statement.orelse), spared)


def _visit_dead(m: Interpreter, block: list[ast.stmt]) -> None:
    """A branch that is not taken has no mistakes, but mypy will ask about its types."""
    records = m.records
    is_own = not m.depth and m.frame.scope.source is records.source
    if is_own and block and block[0] not in records.dead:
        records.dead.add(block[0])
        frame = Frame(m.frame.scope, block[0], m.frame.function, m.frame.receiver)
        with m.on_trial(), m.recording(records.for_types_only()), m.in_place_of(frame):
            run(m, block)


def _assert(m: Interpreter, statement: ast.Assert) -> None:
    truth = expressions.condition(m, statement.test)
    if truth is False:
        _refuse(m, statement.test, is_needed=True)
        if m.depth or not m.is_certain or isinstance(statement.test, ast.Constant):
            raise PathEnds
    m.facts = m.facts.assuming(truth)


def _refuse(m: Interpreter, test: ast.expr, is_needed: bool) -> None:
    """A function's own test of its sizes, which fails for the numbers that it is given."""
    if m.depth and m.is_certain and (sides := expressions.is_about_sizes(m, test)):
        assert isinstance(test, ast.Compare)
        pairs = zip((test.left, test.comparators[0]), sides, strict=True)
        shown = [(written(node), str(Static(x) if type(x) is tuple else x)) for node, x in pairs]
        found = " and ".join(f"{name} is {x}" for name, x in shown if name != x)
        m.frame.node = test
        verb = "asserts" if is_needed else "raises an error if"
        m.fail(ShapeError(f"it {verb} `{written(test)}`, and {found}"))


def _raise(m: Interpreter, statement: ast.Raise) -> None:
    if statement.exc is not None:
        m.evaluate(statement.exc)
    raise PathEnds


def _match(m: Interpreter, statement: ast.Match) -> None:
    subject = m.evaluate(statement.subject)
    if isinstance(statement.subject, ast.Name | ast.Attribute):
        subject = assigning.identified(m, subject, statement.subject)

    def first_of(cases: list[ast.match_case]) -> None:
        if cases:
            truth = patterns.matches(m, cases[0].pattern, subject)
            if cases[0].guard and truth is not False:
                truth = all_of([truth, expressions.condition(m, cases[0].guard)])
            if truth is False:
                _visit_dead(m, cases[0].body)
            m.fork(truth, lambda: run(m, cases[0].body), lambda: first_of(cases[1:]))

    first_of(statement.cases)


def _import(m: Interpreter, statement: ast.Import | ast.ImportFrom) -> None:
    scope = m.frame.scope
    for alias in statement.names if isinstance(statement, ast.Import) else ():
        names.module_named(m, alias.name)
    for name, imported in names.imported_by(scope.source, statement):
        module = names.module_named(m, imported.module)
        if name == "*":
            scope.starred += [module] if module else []
            for shadowed in set(scope.cells) & set(module.cells if module else ()):
                if not str(shadowed).startswith("_"):
                    m.write(scope, shadowed, MISSING)
        elif module is not None and module.source.is_library:
            m.write(scope, name, imported if not m.path else names.resolved(m, imported))
        else:
            value = names.resolved(m, imported)
            scope.borrowed.add(name)
            m.write(scope, name, imported if value is ANYTHING and not m.path else value)


def _share(m: Interpreter, statement: ast.Global | ast.Nonlocal) -> None:
    own = m.frame.scope
    for name in statement.names:
        scope: Scope = names.module_of(own) if type(statement) is ast.Global else own.parent or own
        while scope.parent is not None and name not in scope.cells:
            scope = scope.parent
        own.outer_names[name] = scope


def _delete(m: Interpreter, statement: ast.Delete) -> None:
    for target in statement.targets:
        if isinstance(target, ast.Subscript):
            containers.delete(m, m.evaluate(target.value), m.evaluate(target.slice))
        elif isinstance(target, ast.Attribute) and type(x := m.evaluate(target.value)) is Instance:
            m.write(x, target.attr, MISSING)


def _define(m: Interpreter, statement: ast.FunctionDef | ast.ClassDef) -> None:
    if isinstance(statement, ast.ClassDef):
        value = classes.define(m, statement)
    else:
        value = functions.define(m, statement)
    m.write(m.frame.scope.outer_names.get(statement.name, m.frame.scope), statement.name, value)


def _alias(m: Interpreter, statement: Any) -> None:
    """`type Name[...] = ...`"""
    scope, variables = functions.with_type_parameters(m, statement)
    with m.quietly(), m.entering(Frame(scope, statement), m.depth):
        target = m.evaluate(statement.value)
    m.write(m.frame.scope, statement.name.id, Applied(ALIAS, (variables, target)))


_FORMS: Final[dict[str, Callable[[Interpreter, Any], object]]] = {
    "Expr": lambda m, statement: m.evaluate(statement.value),
    "Assign": _assign,
    "AnnAssign": _declare,
    "AugAssign": _update,
    "Return": lambda m, statement: functions.give_back(m, statement.value, statement),
    "If": _if,
    "Assert": _assert,
    "Raise": _raise,
    "While": lambda m, statement: loops.run_while(m, statement),
    "Break": lambda m, _: loops.jump(m, 0),
    "Continue": lambda m, _: loops.jump(m, 1),
    "Match": _match,
    "Delete": _delete,
    "TypeAlias": _alias,
    **dict.fromkeys(("For", "AsyncFor"), lambda m, statement: loops.run_for(m, statement)),
    **dict.fromkeys(("Try", "TryStar"), contexts.run_try),
    **dict.fromkeys(("With", "AsyncWith"), contexts.run_with),
    **dict.fromkeys(("Import", "ImportFrom"), _import),
    **dict.fromkeys(("Global", "Nonlocal"), _share),
    **dict.fromkeys(("FunctionDef", "AsyncFunctionDef", "ClassDef"), _define),
}
