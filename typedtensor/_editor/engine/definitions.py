"""Keeping what the check of a function or a class has found, for as long as nothing that it has
read changes. An edit to a training loop then checks no model again, and one to a model only that
model and its users.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import fields
from typing import Any, NamedTuple

from ..._analysis.interpreter import Interpreter
from ..._analysis.running.checking import check_apart
from ..._analysis.running.records import Fault, Records
from ..._analysis.running.remembering import of_long_calls
from ..._analysis.sources import Source
from ..._analysis.syntax import statements_under
from ..._analysis.values.objects import CLOCK, Class, Function, Instance, Scope, Value
from .dependencies import Dependencies, Entry, Tables, Watched


class _Check(NamedTuple):
    records: Records
    entries: list[Entry]
    key: list[object]
    code: set[ast.AST]  # the file's definitions among what it has read
    unread: list[str]  # modules that were not found


class _Memories(dict[Hashable, Any]):
    """A check that recalls a call of the top level's lacks that call's values."""

    def __init__(self, earlier: dict[Hashable, Any]) -> None:
        super().__init__(earlier)
        self._time, self.has_recalled = next(CLOCK), False

    def get(self, key: Hashable, default: Any = None) -> Any:
        memory = super().get(key, default)
        self.has_recalled |= memory is not None and memory.time < self._time
        return memory


class _Watcher:
    """Of one run."""

    def __init__(self, m: Interpreter) -> None:
        self.tables, self.modules = Tables(), list[Scope]()
        self.reading: Dependencies | None = None
        self._machine = m
        self._watch("derived", m.program, "derived")

    def _watch(self, name: Hashable, owner: object, attribute: str) -> None:
        table = self.tables.by_name[name] = getattr(owner, attribute)
        setattr(owner, attribute, Watched(name, table, self._tell))

    def _tell(self, entry: Entry) -> None:
        if self.reading is not None:
            self.reading.add(entry)

    def dependencies(self, defined: Function | Class, entries: list[Entry]) -> Dependencies:
        """With all that a check may read beside the tables."""
        m, program = self._machine, self._machine.program
        for module in list(filter(None, program.modules.values()))[len(self.modules) :]:
            self.modules.append(module)
            for attribute in "cells", "declared", "hints":
                self._watch((module.source.module, attribute), module, attribute)
        roots: list[Value] = [defined, m.facts, program.numbers, program.overwritten]
        roots += program.too_costly, program.failures, program.has_options
        roots += [(x.borrowed, x.starred, x.outer_names) for x in self.modules]
        known = (entry for entry in entries if entry[0] in self.tables.by_name)
        found = Dependencies(self.tables, roots, known)
        found.key.insert(0, [module.source.outline for module in self.modules])
        return found

    def close(self) -> None:
        """What is kept refers to its classes, and through the modules would keep the whole run."""
        for table in self.tables.by_name.values():
            table.clear()
        vars(self).clear()


class Checks:
    """Those of one file. Its versions must share the nodes that an edit has left alone."""

    def __init__(self) -> None:
        self.source: Source | None = None
        self._kept: dict[ast.AST, _Check] = {}

    def turn_to(self, source: Source) -> None:
        nodes = set(statements_under(source.tree))
        self.source = source
        self._kept = {node: check for node, check in self._kept.items() if check.code <= nodes}

    def run(self, m: Interpreter) -> None:
        watcher, memories = _Watcher(m), of_long_calls(m.records.memories)
        for defined in m.records.definitions:
            check = self._kept.get(defined.node)
            if check is not None and _holds(m, check, watcher.dependencies(defined, check.entries)):
                _move(check.records.faults, watcher.modules)
                _add(m.records, check.records)
            else:
                self._kept.pop(defined.node, None)
                _add(m.records, self._check(m, defined, watcher, _Memories(memories)))
        watcher.close()

    def _check(
        self, m: Interpreter, defined: Function | Class, watcher: _Watcher, memories: _Memories
    ) -> Records:
        watcher.reading = read = watcher.dependencies(defined, [])
        with m.recording(records := Records(self.source)):
            check_apart(m, defined, memories)
        watcher.reading, entries = None, list(read.entries)
        records.source, records.memories = None, {}
        # A check that has changed its run for good cannot be left out of the next.
        if not memories.has_recalled and watcher.dependencies(defined, entries).key == read.key:
            used = (x for x in read.objects if isinstance(x, Class | Function))
            own = (x.node for x in used if x.scope.source is self.source)
            code: set[ast.AST] = {node for node in own if isinstance(node, ast.stmt)}
            unread = [name for name, module in m.program.modules.items() if module is None]
            self._kept[defined.node] = _Check(records, entries, read.key, code, unread)
        return records


def _holds(m: Interpreter, check: _Check, now: Dependencies) -> bool:
    return now.key == check.key and not any(map(m.program.find, check.unread))


def _move(faults: list[Fault], modules: list[Scope]) -> None:
    """Into the present versions of their files."""
    sources = {module.source.path: module.source for module in modules}
    for fault in faults:
        made = (x.made for x in (fault.layer, *fault.receivers) if isinstance(x, Instance))
        for place in filter(None, [*fault.places, *made]):
            place.source = sources.get(place.source.path, place.source)


def _add(whole: Records, part: Records) -> None:
    whole.faults += part.faults
    whole.seen |= part.seen
    whole.obligations |= part.obligations
    for node, values in part.called.items():
        whole.called[node] += values
    for field in fields(Records):
        if isinstance(marks := getattr(whole, field.name), set):
            marks |= getattr(part, field.name)
