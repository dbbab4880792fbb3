"""A kernel's live values, as the checker's own."""

from __future__ import annotations

import ast
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Any, Final

from ..._analysis import Source
from ..._analysis.interpreter import Interpreter
from ..._analysis.running import names
from ..._analysis.values import objects, tensors
from ..._analysis.values.objects import ANYTHING, ITEMS, Arguments, Imported, Scope, Value
from ..._analysis.values.sequences import repeated
from ..._shapes.dims import UNKNOWN
from .. import live
from ..live import Thing
from .unannotated import Unannotated

_ANY_TYPE: Final = ast.parse("object", mode="eval").body


def revive(m: Interpreter, values: live.Live) -> None:
    """Put the notebook's names in the machine's scope, and the user's modules in its program."""
    m.program.has_every_line = False
    scopes = {values.notebook: m.frame.scope}
    for space in values.modules:
        source = Source(space.module, space.module, "")
        scopes[space] = m.program.modules[space.module] = Scope(source, source.tree)
    reviver = _Reviver(m, scopes)
    with m.quietly():
        for space, scope in scopes.items():
            scope.cells.update(reviver.by_name(space.names).items())


class _Reviver:
    def __init__(self, m: Interpreter, scopes: dict[live.Namespace, Scope]) -> None:
        self._m, self._scopes = m, scopes
        self._made: dict[Any, Value] = dict(scopes.items())
        self._layers: dict[str, dict[Any, Value]] = {}

    def by_name(self, things: dict[str, Thing]) -> dict[str, Value]:
        return {name: self.value(thing) for name, thing in things.items()}

    def value(self, thing: Thing) -> Value:
        match thing:
            case tuple():
                return tuple(map(self.value, thing))
            case live.Unread():
                return ANYTHING
            case live.Named(module, name):
                return self._named(module, name)
            case live.Array(shape, tape, dtype):
                kind = tensors.Array if tape is None else tensors.Static
                sizes = tuple(UNKNOWN if size is None else size for size in shape)
                return kind(sizes, tape or tensors.NO_TAPE, dtype)
            case live.Bound(function, receiver):
                return objects.Bound(self.value(function), self.value(receiver))
            case live.Method(role, function):
                found = self.value(function)
                return ANYTHING if found is ANYTHING else replace(found, role=role)
            case None | int() | float() | str():
                return thing
        if thing is not ... and thing not in self._made:
            self._made[thing] = ANYTHING  # Unless it says more before it turns to its parts.
            self._made[thing] = getattr(self, f"_{type(thing).__name__.lower()}")(thing)
        return self._made.get(thing, thing)

    def _named(self, module: str, name: str | None) -> Value:
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names:
            module = module.lstrip("_")  # Where `_operator` has a function, `operator` has it too.
        return names.resolved(self._m, Imported(module, name))

    def _call(self, call: live.Call) -> Value:
        return self._m.call(self.value(call.function), self._arguments(call))

    def _arguments(self, call: live.Call) -> Arguments:
        return Arguments(self.value(call.positional), self.by_name(call.named))

    def _loader(self, thing: live.Loader) -> Value:
        """The cell may change the dataset, or a global that it reads, before it loops."""
        maker, given = self.value(thing.call.function), self._arguments(thing.call)

        def one_pass(m: Interpreter, _: Arguments) -> Value:
            with m.quietly():
                return m.items(m.call(maker, given))

        cls = objects.empty_class("Loader")
        cls.scope.cells["__iter__"] = objects.Native(one_pass)
        return objects.Instance(cls)

    def _container(self, thing: live.Container) -> Value:
        is_list = thing.kind == "list"
        made = self._made[thing] = objects.ListValue(()) if is_list else objects.DictValue(())
        some = repeated(
            (self.value(thing.each) if is_list else (ANYTHING, ANYTHING),), thing.length
        )
        made.cells[ITEMS] = some if thing.items is None else self.value(thing.items)
        return made

    def _function(self, thing: live.Function) -> Value:
        """Annotations that nothing checks cannot make a call fail, so they are left out."""
        kind = Source if thing.is_checked else Unannotated
        source, definitions = _parsed(kind, thing.namespace.module, thing.origin)
        found = definitions.get((thing.line, thing.name), [])
        if len(found) != 1:
            return ANYTHING
        closure = Scope(source, ast.Pass(), self._scopes[thing.namespace])
        made = self._made[thing] = objects.Function(found[0], closure, is_checked=thing.is_checked)
        closure.cells.update(self.by_name(thing.closure).items())
        made.defaults = self.by_name(thing.defaults)
        if isinstance(owner := closure.cells.get("__class__"), objects.Class):
            made.owner = owner
        return made

    def _class(self, thing: live.Class) -> Value:
        bases, home = self.value(thing.bases), self._m.frame.scope
        node = ast.parse("class _: pass").body[0]
        assert isinstance(node, ast.ClassDef)
        node.name = thing.name
        made = self._made[thing] = objects.Class(node, Scope(home.source, node, home), bases)
        line = [x for base in bases if isinstance(base, objects.Class) for x in base.mro]
        made.mro = (made, *reversed(dict.fromkeys(reversed(line))))
        made.scope.owner, made.is_dataclass = made, thing.fields is not None
        made.scope.declared.update(dict.fromkeys(thing.fields or (), _ANY_TYPE))
        for name, member in self.by_name(thing.members).items():
            made.scope.cells[name] = member
            if isinstance(member, objects.Function) and name not in (thing.fields or ()):
                member.owner = member.owner or made
        if thing.is_an_enum:
            made.members = dict(made.scope.cells)
        return made

    def _instance(self, thing: live.Instance) -> Value:
        if not isinstance(cls := self.value(thing.cls), objects.Class):
            return ANYTHING
        made = self._made[thing] = objects.Instance(cls)
        if thing.settings is not None:
            if (key := repr(thing.settings)) not in self._layers:
                self._layers[key] = getattr(self._call(thing.settings), "cells", {})
            made.cells.update(self._layers[key])
        made.cells.update(self.by_name(thing.attributes).items())
        if thing.layers is not None:
            made.cells[ITEMS] = self.value(thing.layers)
        return made


@lru_cache(maxsize=256)
def _parsed(
    kind: type[Source], module: str, origin: live.Origin
) -> tuple[Source, dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]]]:
    """With its functions, by the line and the name that Python gives each one's code."""
    source = kind(module, *origin)
    found: dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(source.tree) if source.is_readable else ():
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0].lineno
            found.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    return source, found
