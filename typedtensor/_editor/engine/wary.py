"""A run that knows when it may be wrong.

The checker takes it that what it cannot follow changes no shape. That is nearly always so, which
is enough for a warning. To refuse a cell it must be sure, so it notes each thing that might.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from ..._analysis.interpreter import Interpreter
from ..._analysis.running.machine import Frame
from ..._analysis.syntax import is_generator
from ..._analysis.values.joining import any_one, is_fixed
from ..._analysis.values.objects import (
    ANYTHING,
    CLOCK,
    Arguments,
    Bound,
    Class,
    Foreign,
    Function,
    Instance,
    ListValue,
    Mutable,
    Repeat,
    Scope,
    Value,
    is_float,
    is_number,
    options,
)
from ..._analysis.values.sequences import Items, length, without_runs

MAY_CHANGE_ANY_NAME: Final = frozenset(("exec", "get_ipython", "globals", "locals", "user_ns"))

_MAY_CHANGE_A_SHAPE: Final = frozenset(
    (*MAY_CHANGE_ANY_NAME, "register_forward_hook", "resize", "TYPE_CHECKING")
)
_NOT_FOLLOWED: Final = re.compile(
    r"builtins\.eval|sys\.modules|importlib\.reload|functools\.(lru_)?cache"
    r"|heapq\.heap.*|bisect\.insort.*|operator\.(set|del)item"
)
_DECIDE_A_SHAPE: Final = frozenset(
    [
        "__class__",
        "dilation",
        "dtype",
        "forward",
        "kernel_size",
        "padding",
        "shape",
        "stride",
        "weight",
    ]
)
_LET_ERRORS_OUT: Final = re.compile(r"(numpy|tempfile|tqdm)\..*")


class Wary(Interpreter):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._has_doubts = False
        self._latest: dict[ast.AST, Value] = {}
        self._lost: set[Hashable] = set()  # attributes that were set on objects not known

    @property
    def is_certain(self) -> bool:
        is_reached = super().is_certain and not self._has_doubts
        return is_reached and not any(map(self._may_hide_errors, self.frames))

    def _may_hide_errors(self, frame: Frame) -> bool:
        """Whether it is inside a `with` whose context is not known."""
        line = getattr(frame.node, "lineno", 0)
        return not all(
            self._lets_errors_out(item.context_expr)
            for block in frame.scope.source.blocks_at(line)
            if isinstance(block, ast.With | ast.AsyncWith)
            for item in block.items
        )

    def _lets_errors_out(self, context: ast.expr) -> bool:
        called = getattr(context, "func", context)
        if getattr(called, "id", None) == "open":  # IPython has one of its own.
            return True
        maker = self._latest.get(called)
        if isinstance(maker, Foreign):
            return _LET_ERRORS_OUT.fullmatch(maker.name) is not None
        maker = maker.function if type(maker) is Bound else maker
        is_ours = type(maker) is Function and maker.scope.source.is_library
        return is_ours or type(self._latest.get(context)) is Instance  # Its `__exit__` is read.

    def evaluate(self, node: ast.expr) -> Value:
        if isinstance(node, ast.GeneratorExp):
            with self._put_off():
                return super().evaluate(node)
        value = self._latest[node] = super().evaluate(node)
        if not self.frame.scope.source.is_library:
            self._has_doubts |= getattr(node, "id", getattr(node, "attr", 0)) in _MAY_CHANGE_A_SHAPE
            self._has_doubts |= type(value) is Foreign and bool(_NOT_FOLLOWED.fullmatch(value.name))
        return value

    def call(self, callee: Value, arguments: Arguments) -> Value:
        name = callee.name if type(callee) is Foreign else None
        if name == "builtins.setattr":
            self._set(arguments.get(0), arguments.get(1))
        self._has_doubts |= name == "builtins.vars" and type(arguments.get(0)) is not Instance
        if name == "builtins.zip" and not all(map(self._is_counted, arguments.positional)):
            super().call(callee, arguments)
            return ANYTHING  # The checker takes an unknown length not to be the shortest.
        if name != "builtins.map" and not _runs_later(callee):
            return super().call(callee, arguments)
        with self._put_off():
            return super().call(callee, arguments)

    def _is_counted(self, value: Value) -> bool:
        """An iterator is not asked, since that would use it up."""
        is_iterator = type(value) is ListValue and value.is_iterator
        return is_fixed(self.contents(value) if is_iterator else self.items(value))

    @contextmanager
    def _put_off(self) -> Iterator[None]:
        """For code that the checker runs at once, but Python later, if ever."""
        mark, time = len(self.trail), next(CLOCK)
        with self.catching_errors(True):
            yield
        self._has_doubts |= any(target.born < time for target, _, _ in self.trail[mark:])

    def items(self, value: Value) -> Items:
        """Of `range(n)`, the checker runs a first trip that may never be."""
        items = super().items(value)
        if isinstance(count := length(items), int):
            return items
        return (Repeat((any_one(without_runs(items)),), count),)

    def write(self, target: Mutable, key: Hashable, value: Value) -> None:
        """After a loop with no trips, a name is still `None`, and a sum still 0."""
        old = target.cells.get(key, ANYTHING)
        is_unsure = self.summarising and (old is None or is_number(old)) and not is_number(value)
        super().write(target, key, ANYTHING if is_unsure else value)

    def note(self, node: ast.AST, value: Value) -> None:
        """Each target of an assignment comes here."""
        super().note(node, value)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            self._set(self._latest.get(node.value), node.attr)

    def _set(self, holder: Value, name: Value) -> None:
        if name == "__class__" or not all(map(_is_known, options(holder))):
            self._has_doubts |= type(name) is not str or name in _DECIDE_A_SHAPE
            if type(name) is str and name not in self._lost:
                self._lost.add(name)
                self.records.memories.clear()

    def read(self, target: Mutable, key: Hashable, default: Value) -> Value:
        value = super().read(target, key, default)
        self._has_doubts |= key in self._lost and not is_float(value)
        return value


def _is_known(holder: Value) -> bool:
    """An instance that stands for any of its class may be one that the run has elsewhere."""
    return isinstance(holder, Class | Scope) or (type(holder) is Instance and holder.is_exact)


def _runs_later(callee: Value) -> bool:
    function = callee.function if type(callee) is Bound else callee
    if type(function) is not Function or function.scope.source.is_library:
        return False
    return isinstance(function.node, ast.AsyncFunctionDef) or is_generator(function.node)
