"""Checking a module: its top level is run, and then each of its functions and classes by itself."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from pkgutil import iter_modules
from typing import Final, TypeAlias

from . import interpreter as interpreter
from . import library, python
from .losses import losses
from .problems import Problem, problems_of, undecided
from .room import with_room
from .running import rehearsing, statements, unsettling
from .running.machine import Frame
from .running.names import Program
from .running.records import Records, distinct
from .showing import shown, unknown_in
from .sources import LIBRARY, Source
from .values.objects import DIMS, Scope, Value, is_vague, options
from .values.tensors import Static

Preparation: TypeAlias = Callable[[interpreter.Interpreter], None]
"""It gives a module the names that it has before its first line, as a notebook's cell has."""

_PYTHON_FRAMES: Final = 20_000
_has_unknown_size: Final = attrgetter("has_unknown_size")

# Importing these registers their handlers.
for _package in library, python:
    for _module in iter_modules(_package.__path__, f"{_package.__name__}."):
        import_module(_module.name)


class Project:
    """Some modules as they are at one time. `find` gives `None` for one that is not to be read."""

    def __init__(
        self,
        find: Callable[[str], Source | None],
        machine: Callable[..., interpreter.Interpreter] = interpreter.Interpreter,
    ) -> None:
        self._find, self._machine = find, machine
        self._sources: dict[str, Source | None] = {}
        self._records: dict[Source, Records] = {}

    def find(self, module: str) -> Source | None:
        if module not in self._sources:
            is_ours = module.partition(".")[0] == LIBRARY
            self._sources[module] = None if is_ours else self._find(module)
        return self._sources[module]

    def survey(self, module: str | Source, prepare: Preparation | None = None) -> Survey:
        """It raises `SyntaxError` if the module's own file cannot be parsed."""
        source = self.find(module) if isinstance(module, str) else module
        if source is None:
            raise ModuleNotFoundError(module)
        if source not in self._records:
            self._records[source] = with_room(lambda: self._run(source, prepare))
        return Survey(self, source, self._records[source])

    def _top_level(
        self, source: Source, prepare: Preparation | None, takes_defaults: bool = False
    ) -> interpreter.Interpreter:
        program, records = Program(self.find, interpreter.Interpreter), Records(source)
        program.takes_defaults = takes_defaults
        program.integers.begin_a_part()  # The first is the library's.
        scope = program.modules[source.module] = Scope(source, source.tree)
        scope.cells["__name__"] = "__main__"
        m = self._machine(program, records, Frame(scope, ast.Pass()))
        if prepare is not None:
            prepare(m)
        statements.run_module(m)
        rehearsing.try_unused(m)
        return m

    def _run(self, source: Source, prepare: Preparation | None) -> Records:
        """Each module gets a run of its own, so that the order of the files does not matter."""
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_FRAMES))
        m = self._top_level(source, prepare)
        program, records = m.program, m.records
        if program.has_options:
            records.add_defaults(_finished(self._top_level(source, prepare, takes_defaults=True)))
        if prepare is None:
            with m.recording(replace(records, source=None, settled=set())):
                rehearsing.try_defaults(m)
        program.is_at_any_time, count = True, len(records.faults)
        for module in filter(None, list(program.modules.values())):
            unsettling.unsettle_module(m, module)
        program.integers.begin_a_part()
        m.check_definitions()
        records.drop_disproved(count)
        return _finished(m)


def _finished(m: interpreter.Interpreter) -> Records:
    """Closures hold the machine in cycles. Through it, the records would be left to the collector,
    which takes several times as long to free them."""
    records = m.records
    records.memories.clear()
    vars(m).clear()
    return records


def _are_known(values: list[Value]) -> bool:
    if {*map(type, values)} == {Static}:
        return not any(map(_has_unknown_size, values))
    if DIMS.issuperset(map(type, values)):
        return bool(values)
    every = [x for value in values for x in options(value)]
    every += [part for x in every if type(x) is tuple for part in x]
    return bool(every) and not any(is_vague(x) or unknown_in(x) for x in every)


class Survey:
    """What was found in one module."""

    def __init__(self, project: Project, source: Source, records: Records) -> None:
        self._project, self.source, self.records = project, source, records

    @cached_property
    def problems(self) -> list[Problem]:
        def records_of(source: Source) -> Records:
            return self._project.survey(source).records

        return problems_of(self.records, records_of)

    def values(self, node: ast.AST) -> list[Value]:
        """Those of an expression, a target or a parameter, in the symbols of its own function.

        Where that function does not tell its sizes, they are those of the calls in this module.
        """
        records = self.records
        seen = records.seen.get(node, [])
        if _are_known(seen):
            return seen
        found = []
        for in_calls in records.ran, records.by_default, records.called:
            found.append(distinct(in_calls.get(node, ())))
            if _are_known(found[-1]):
                return found[-1]
        ran, _, called = found
        return ran or called or seen if all(map(is_vague, seen)) else seen

    def shown(self, node: ast.AST) -> str:
        """Such as `[B, T, cfg.dim] Tp`. Nothing where it has no tensor and no layer."""
        return shown(self.values(node))

    def losses(self, others: Iterable[Survey] = ()) -> list[Problem]:
        """Where a size becomes unknown, and what no call decides, here or in those others."""
        path, surveys = self.source.path, [self, *others]
        found = list(losses(self.source.tree, self.records, self.values))
        for problem in undecided(self.records):
            if not any((path, problem.node) in x.records.settled for x in surveys):
                found.append(problem)
        found = [x for x in found if not self.source.ignores(x.node, x.code)]
        wrong = {problem.node.lineno for problem in self.problems}
        by_line = {x.node.lineno: x for x in reversed(found) if x.node.lineno not in wrong}
        return [by_line[line] for line in sorted(by_line)]
