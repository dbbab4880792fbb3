"""A module's source with its shapes beside it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Final

from .project import Survey
from .syntax import statements_under, written

_WIDEST_COLUMN: Final = 88


def annotated(survey: Survey) -> list[str]:
    """The lines, with a comment beside each that gives a tensor or a layer."""
    notes: dict[int, list[str]] = {}
    for statement in statements_under(survey.source.tree):
        notes.setdefault(statement.lineno, []).extend(_notes(survey, statement))
    lines = survey.source.text.removesuffix("\n").split("\n")
    widths = [len(line) for number, line in enumerate(lines, 1) if notes.get(number)]
    column = max((width for width in widths if width <= _WIDEST_COLUMN), default=0)
    return [
        f"{line:{column}}  # {'; '.join(notes[number])}" if notes.get(number) else line
        for number, line in enumerate(lines, 1)
    ]


def _notes(survey: Survey, statement: ast.stmt) -> list[str]:
    parts: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        parts = list(_unpacked(statement.targets[0]))
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For):
        parts = list(_unpacked(statement.target))
    elif isinstance(statement, ast.Return | ast.Expr) and statement.value:
        parts = [statement.value]
    shown = [(written(part), survey.shown(part)) for part in parts]
    return [f"{name}: {text}" if len(parts) > 1 else text for name, text in shown if text]


def _unpacked(target: ast.expr) -> Iterator[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        for item in target.elts:
            yield from _unpacked(item)
    else:
        yield target.value if isinstance(target, ast.Starred) else target
