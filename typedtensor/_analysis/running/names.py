"""Names and modules. The user's modules are run; the library's are only looked into."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from ..._shapes.dims import Dim, Symbol
from ..python.natives import foreign_value
from ..sources import LIBRARY, Source, library_source
from ..syntax import bindings
from ..values.effort import EFFORT
from ..values.integers import Integers
from ..values.objects import (
    ANYTHING,
    MISSING,
    Choice,
    Class,
    Function,
    Imported,
    Postponed,
    Scope,
    Value,
    is_vague,
)
from .machine import Frame
from .records import Records
from .unsettling import unsettle_module

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_LONGEST_CHAIN: Final = 16
INDIRECT: Final = frozenset((Choice, Imported, Postponed, type(MISSING)))
_IN_LIBRARY: Final[dict[tuple[str, str | None], Value]] = {}
"""What its modules' names have led to. No run changes that."""
_LIBRARY_MEMBERS: Final[dict[tuple[Class, str], tuple[Class, Value]]] = {}


class Program:
    """The modules of one run, which starts from one file."""

    def __init__(
        self, find: Callable[[str], Source | None], interpreter: Callable[..., Interpreter]
    ) -> None:
        self.find, self.interpreter = find, interpreter
        self.modules: dict[str, Scope | None] = {}
        self.integers = Integers()
        self.derived: dict[Hashable, Dim] = {}
        self.provisional: list[tuple[dict[Any, Value], Hashable]] = []  # see `Machine.keep`
        self.numbers: dict[Symbol, list[Dim]] = {}  # what each named size has been made from
        self.is_at_any_time = False  # Otherwise it is at the point that the run has reached.
        self.overwritten: set[int | None] = set()  # the largest ids of tensors written in place
        self.has_every_line = True  # Otherwise code that it cannot read has run before it.
        self.built: set[Class] = set()  # the layers of which the top level has made an instance
        self.made: set[Class] = set()  # those that it has given numbers
        self.too_costly: set[ast.AST] = set()  # the functions that are no longer followed
        self.failures = 0  # how often work has been broken off
        self.has_options = False  # It reads the command line.
        self.takes_defaults = False  # Those options have their defaults.

    def library_name(self, module: str, name: str) -> Value:
        found = _IN_LIBRARY.get((module, name))
        return found or from_module(machine_for(self, _library_scope(LIBRARY)), module, name)


def machine_for(
    program: Program, scope: Scope | None, records: Records | None = None
) -> Interpreter:
    assert scope is not None
    return program.interpreter(program, records or Records(None), Frame(scope, ast.Pass()))


@cache
def _library_scope(name: str) -> Scope | None:
    if (source := library_source(name)) is None:
        return None
    return postponing(Scope(source, source.tree))


def postponing(scope: Scope) -> Scope:
    """Give the scope its names, each to be worked out when it is first used."""
    for name, statements in bindings(scope.node).items():
        last = statements[-1]
        if isinstance(last, ast.AnnAssign):
            scope.declared[name] = last.annotation
        if not isinstance(last, ast.AnnAssign) or last.value is not None:
            scope.cells[name] = Postponed(tuple(statements))
    return scope


def module_named(m: Interpreter, name: str) -> Scope | None:
    """`None` for a module that is not read."""
    if name.partition(".")[0] == LIBRARY:
        return _library_scope(name)
    program = m.program
    if name not in program.modules:
        if parent := name.rpartition(".")[0]:
            module_named(m, parent)
        if name not in program.modules:
            _load(program, name)
    return program.modules[name]


def _load(program: Program, name: str) -> None:
    source = program.find(name)
    if source is None or not source.is_readable:
        program.modules[name] = None
        return
    scope = program.modules[name] = Scope(source, source.tree)
    scope.cells["__name__"] = name
    m = machine_for(program, scope)
    m.run_module()
    if program.is_at_any_time:
        unsettle_module(m, scope)


def resolved(m: Interpreter, value: Value) -> Value:
    """What an import gives. That of a module which is still being run may be unknown."""
    return from_module(m, value.module, value.name) if type(value) is Imported else value


def from_module(m: Interpreter, module: str, name: str | None) -> Value:
    if (found := _IN_LIBRARY.get((module, name))) is None:
        found = _followed(m, Imported(module, name))
        if module.partition(".")[0] == LIBRARY and not is_vague(found):
            _IN_LIBRARY[module, name] = found
    return found


def _followed(m: Interpreter, value: Value) -> Value:
    for _ in range(_LONGEST_CHAIN):
        if type(value) is not Imported:
            return value
        scope = module_named(m, value.module)
        full = f"{value.module}.{value.name}" if value.name else value.module
        if scope is None or value.name is None:
            return foreign_value(full) if scope is None else scope
        found = in_scope(m, scope, value.name, follows=False)
        if found is MISSING or found == value:
            found = module_named(m, full) or ANYTHING
        value = found
    return ANYTHING


def in_scope(m: Interpreter, scope: Scope, name: str, follows: bool = True) -> Value:
    """`MISSING` if it is not there."""
    value = scope.cells.get(name, MISSING)
    if type(value) is Postponed:
        value = _worked_out(m, scope, name, value)
    elif m.reads is not None and scope is not m.frame.scope and not scope.source.is_library:
        m.reads.append((scope, name, value, MISSING))
    if type(value) not in INDIRECT:
        return value
    if follows and type(value) is Imported:
        return from_module(m, value.module, value.name)
    if value is MISSING:
        for other in scope.starred:
            if not name.startswith("_") and name in other.cells:
                return in_scope(m, other, name, follows)
    return filled(value, MISSING) if type(value) is Choice else value


def filled(value: Value, default: Value) -> Value:
    """With the default on each path that has not assigned it. Without one, those are left out."""
    if type(value) is not Choice:
        return default if value is MISSING else value
    yes, no = filled(value.yes, default), filled(value.no, default)
    if yes is MISSING or no is MISSING:
        return no if yes is MISSING else yes
    return value if yes is value.yes and no is value.no else Choice(value.condition, yes, no)


def _worked_out(m: Interpreter, scope: Scope, name: str, postponed: Postponed) -> Value:
    last = postponed.statements[-1]
    if isinstance(last, ast.Import | ast.ImportFrom):
        value = dict(imported_by(scope.source, last))[name]
        scope.cells[name] = value
        return value
    scope.cells[name] = ANYTHING  # It may refer to itself.
    with EFFORT.afresh():
        machine_for(Program(lambda _: None, m.program.interpreter), scope).run(postponed.statements)
    return scope.cells[name]


def look_up(m: Interpreter, name: str) -> Value:
    own = m.frame.scope
    scope: Scope | None = own.outer_names.get(name, own)
    first = scope
    while scope is not None:
        if scope is first or type(scope.node) is not ast.ClassDef or m.frame.function is None:
            is_lacking = scope is own and name not in own.cells and not own.starred
            if not is_lacking and (value := in_scope(m, scope, name)) is not MISSING:
                if type(value) is int and name in scope.borrowed:
                    m.has_learnt = True
                return value
            if name in scope.local_names:
                return ANYTHING
        scope = scope.parent
    is_builtin = hasattr(builtins, name) or name == "reveal_type"
    return foreign_value(f"builtins.{name}") if is_builtin else ANYTHING


def module_of(scope: Scope) -> Scope:
    return scope if scope.parent is None else module_of(scope.parent)


def imported_by(
    source: Source, statement: ast.Import | ast.ImportFrom
) -> Iterator[tuple[str, Imported]]:
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            yield alias.asname or alias.name, Imported(source.absolute(statement), alias.name)
        elif alias.asname:
            yield alias.asname, Imported(alias.name)
        else:
            yield (top := alias.name.partition(".")[0]), Imported(top)


def member_of(m: Interpreter, mro: Sequence[Class], name: str) -> tuple[Class | None, Value]:
    is_fixed = mro and mro[0].is_library and mro is mro[0].mro
    if is_fixed and (found := _LIBRARY_MEMBERS.get((mro[0], name))) is not None:
        return found
    for cls in mro:
        if cls.is_library and name not in cls.scope.cells:
            continue
        if (value := in_scope(m, cls.scope, name)) is not MISSING:
            if is_fixed and type(value) is Function:
                _LIBRARY_MEMBERS[mro[0], name] = cls, value
            return cls, value
    return None, MISSING
