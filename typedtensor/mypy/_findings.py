"""What `_analysis` has found in a module, by the positions that mypy gives its nodes."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

from mypy.nodes import Context
from mypy.types import TupleType, Type

from .._analysis import Survey
from .._analysis.showing import revealed
from .._analysis.values.joining import any_one, is_fixed
from .._analysis.values.objects import (
    ITEMS,
    DictValue,
    Instance,
    ListValue,
    Value,
    inside,
    is_dim,
    is_float,
    options,
)
from .._analysis.values.tensors import Static
from ._compat import ErrorInfo
from ._types import Types, unknown

Span: TypeAlias = tuple[int, int, int | None, int | None]


def _span(node: ast.AST) -> Span:
    assert isinstance(node, ast.expr | ast.stmt | ast.arg)
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


class Findings:
    def __init__(self, survey: Survey) -> None:
        self.survey, records = survey, survey.records
        self.wrong_lines = {problem.node.lineno for problem in survey.problems}
        self.wrong_kinds = {x.places[0].node.lineno for x in records.faults if x.is_of_kind}
        self.wrong_kinds &= self.wrong_lines
        lines = survey.source.lines
        # mypy's two parsers count the columns of these differently.
        self._vague_lines = {at for at, line in enumerate(lines, 1) if not line.isascii()}
        self.vouched, self.found = self._spans(records.vouched), self._spans(records.found)
        self.maybe_found = self._spans(records.maybe_found)
        self.layer_calls = self._spans(records.layer_calls)
        self.asserted = self._spans(records.asserted)

    def _spans(self, nodes: Iterable[ast.AST]) -> set[Span]:
        return {self._rough(_span(node)) for node in nodes}

    def _rough(self, span: Span) -> Span:
        line, column, end_line, end = span
        vague = self._vague_lines
        return line, 0 if line in vague else column, end_line, 0 if end_line in vague else end

    def span_of(self, at: Context | ErrorInfo) -> Span:
        return self._rough((at.line, at.column, at.end_line, at.end_column))

    @cached_property
    def _results(self) -> dict[Span, list[Value]]:
        seen = self.survey.records.seen.items()
        return {_span(x): values for x, values in seen if isinstance(x, ast.Call | ast.Subscript)}

    def type_at(self, at: Context, types: Types) -> Type | None:
        """That of a call or a subscript."""
        values = self._results.get((at.line, at.column, at.end_line, at.end_column))
        return _type_of(any_one(values), types) if values else None

    def has_only_integers(self, at: Context) -> bool:
        """Whether it is one on every path, or a list, a tuple or a dict of them."""
        values = self._values.get(self.span_of(at))
        return values is not None and all(map(_has_only_integers, values))

    @cached_property
    def _values(self) -> dict[Span, list[Value]]:
        seen = self.survey.records.seen.items()
        return {self._rough(_span(x)): values for x, values in seen if isinstance(x, ast.expr)}

    def revealed_at(self, info: ErrorInfo) -> str | None:
        """The argument of the `reveal_type` that the note is about."""
        for node in self._revealed.get(info.line, ()):
            if node.col_offset == info.column or len(self._revealed[info.line]) == 1:
                return revealed(node, self.survey.values(node))
        return None

    @cached_property
    def _revealed(self) -> dict[int, list[ast.expr]]:
        found: dict[int, list[ast.expr]] = {}
        for call in ast.walk(self.survey.source.tree):
            if isinstance(call, ast.Call) and call.args:
                name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
                found.setdefault(call.args[0].lineno, []).extend(call.args[: name == "reveal_type"])
        return found


def _has_only_integers(value: Value) -> bool:
    if isinstance(value, ListValue | DictValue):
        return _has_only_integers(value.cells[ITEMS])
    if (parts := inside(value)) is not None:
        is_pair = len(parts) == 2 and type(parts[0]) is str
        return all(map(_has_only_integers, parts[is_pair:]))
    return is_dim(value)


def _type_of(value: Value, types: Types, depth: int = 0) -> Type:
    if len(options(value)) > 1 or depth > 6:
        return unknown()
    if type(value) is Static:
        return types.tensor
    if is_dim(value) or is_float(value):
        return types.instance("builtins.int" if is_dim(value) else "builtins.float")
    if is_fixed(value) and len(value) <= 8:
        fallback = types.instance("builtins.tuple", unknown())
        return TupleType([_type_of(x, types, depth + 1) for x in value], fallback)  # type: ignore[arg-type]
    items = value if type(value) is tuple else getattr(value, "cells", {}).get(ITEMS)
    item = _type_of(any_one(items), types, depth + 1) if type(items) is tuple else unknown()
    if isinstance(value, tuple | ListValue):
        return types.instance("builtins.tuple" if type(value) is tuple else "builtins.list", item)
    if not isinstance(value, Instance) or value.cls.is_named_tuple:
        return unknown()
    name = f"{value.cls.scope.source.module}.{value.cls.name}"
    return types.instance(name, item) if value.cls.name == "Batches" else types.instance(name)
