"""The machine, with the operations that every part of the analysis may ask of it."""

from __future__ import annotations

import ast
from ast import Constant, Name
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar, Final

from .hints import conforming
from .hints.matching import Matcher
from .hints.reading import Hint
from .library import data, layers
from .library.obligations import under
from .python import containers
from .running import (
    assigning,
    attributes,
    calls,
    checking,
    classes,
    expressions,
    functions,
    names,
    remembering,
    statements,
)
from .running.machine import Machine
from .running.records import add_value
from .values.conditions import Truth
from .values.joining import any_one
from .values.objects import (
    ANYTHING,
    ITEMS,
    MISSING,
    Arguments,
    Bound,
    Choice,
    Class,
    Foreign,
    Function,
    Instance,
    ListValue,
    Mutable,
    Native,
    Scope,
    Value,
)
from .values.objects import options as options_of
from .values.sequences import ANY_ITEMS, Items
from .values.tensors import Axes, Static

if TYPE_CHECKING:
    from .running.names import Program

_NOT_FOLLOWED: Final = frozenset((bytes, complex))
_NEVER_SHOWN: Final = frozenset((Bound, Class, Foreign, Function, Native, Scope, bool, float, str))


class Interpreter(Machine):
    program: Program
    forms: ClassVar[dict[type, expressions.Form]] = expressions.FORMS

    def evaluate(self, node: ast.expr) -> Value:
        """Most of a run's time goes through here, so the usual cases take no further call."""
        self.steps += 1
        if type(node) is Name:
            scope = self.frame.scope
            value = scope.cells.get(node.id, MISSING)
            if type(value) in names.INDIRECT or scope.borrowed:
                value = names.look_up(self, node.id)
        elif type(node) is Constant:
            return ANYTHING if type(node.value) in _NOT_FOLLOWED else node.value
        else:
            value = self.forms[type(node)](self, node)
        if not self.depth or type(value) is Choice or type(value) is ListValue:
            value = self.resolved(value) if type(value) is Choice else value
            if not self.depth or type(value) not in _NEVER_SHOWN:
                self.note(node, value)
        elif type(value) not in _NEVER_SHOWN and self.in_calls is not None:
            self.in_calls[node].append(value)
        return value

    def note(self, node: ast.AST, value: Value) -> None:
        """Keep a value that the node has had, to show it."""
        if self.frame.scope.source is not self.records.source:
            return
        if type(value) is ListValue:
            value = ListValue(self.contents(value))
        if self.depth and self.in_calls is not None:
            self.in_calls[node].append(value)
        elif node in (seen := self.records.seen):
            add_value(seen[node], value)
        else:
            seen[node] = [value]

    def vouch(self, *nodes: ast.AST) -> None:
        """These are of the right kinds, whatever a checker of types makes of them."""
        if not self.depth and self.frame.scope.source is self.records.source:
            self.records.vouched.update(nodes)

    def read(self, target: Mutable, key: Hashable, default: Value) -> Value:
        value = target.cells.get(key, default)
        if self.reads is not None:
            self.reads.append((target, key, value, default))
        return value

    def contents(self, holder: Mutable) -> Items:
        """The items of a list, the pairs of a dict, or the layers of a `Sequential`."""
        items = self.resolved(self.read(holder, ITEMS, ()))
        items = any_one(options_of(items)) if type(items) is Choice else items
        return items if type(items) is tuple else ANY_ITEMS

    def items(self, value: Value) -> Items:
        """What a loop over it gives."""
        return containers.items_of(self, value)

    def store_item(self, holder: Value, key: Value, value: Value) -> None:
        containers.store_in_sequence(self, holder, key, value)

    def under_facts(self, value: Value) -> Value:
        return under(self.facts.sizes)(value) if self.facts.sizes else value

    def need(self, value: Value, hint: Hint, variables: Matcher, where: str) -> bool:
        return conforming.need(self, value, hint, variables, where)

    def call(self, callee: Value, arguments: Arguments) -> Value:
        return calls.call(self, callee, arguments)

    def call_declared(self, function: Function, arguments: Arguments) -> Value:
        return functions.call_declared(self, function, arguments)

    def sizes_of(self, layer: Instance, name: str) -> Value:
        return layers.sizes_of(self, layer, name)

    def initialise_freely(self, instance: Instance, prefix: str, rigid: bool) -> None:
        classes.initialise_freely(self, instance, prefix, rigid)

    def run(self, block: Sequence[ast.stmt]) -> None:
        statements.run(self, block)

    def run_module(self) -> None:
        statements.run_module(self)

    def condition(self, node: ast.expr) -> Truth:
        return expressions.condition(self, node)

    def holds_ours(self, value: Value) -> bool:
        return expressions.holds_ours(self, value)

    def bound_attribute(self, holder: Instance, name: str) -> Value:
        return attributes.bound_attribute(self, holder, name)

    def declaration(self, holder: Instance, name: str) -> tuple[Hint, Matcher] | None:
        return assigning.declaration(self, holder, name)

    def schedule(self, defined: Function | Class) -> None:
        checking.schedule(self, defined)

    def check_definitions(self) -> None:
        memories = remembering.of_long_calls(self.records.memories)
        for defined in self.records.definitions:
            checking.check_apart(self, defined, memories.copy())

    def any_call(
        self, function: Function, receiver: Value, prefix: str, rigid: bool
    ) -> functions.Entry:
        return checking.any_call(self, function, receiver, prefix, rigid)

    def typed_tensor(self, cls: Value, arguments: Arguments) -> Static:
        return data.typed_tensor(self, cls, arguments)

    def layout(self, nested: Value) -> tuple[Axes, data.Kinds]:
        return data.layout(nested)
