"""Parsing a file anew, but for the definitions that an edit has left as they were.

Their nodes are kept, with all that the checker has worked out from their syntax.
"""

from __future__ import annotations

import ast
import re
from functools import cached_property
from typing import Any, Final

from ..._analysis.syntax import nodes_under
from ..text import parse

_AROUND_A_DEFINITION: Final = re.compile(r"(?<=\n\n)(?=class |def |@)|(?<=\n\n\n)(?=\w)")


class _Part:
    def __init__(self, code: str, line: int) -> None:
        self.body, self._line = parse("\n" * line + code).body, line

    @cached_property
    def _located(self) -> list[Any]:
        return [node for node in nodes_under(*self.body) if hasattr(node, "lineno")]

    def move_to(self, line: int) -> None:
        distance, self._line = line - self._line, line
        for node in self._located if distance else ():
            node.lineno += distance
            node.end_lineno += distance


class Parser:
    """For the versions of one file. Once it gives a tree, the one before must not be used."""

    def __init__(self) -> None:
        self._parts: dict[str, _Part] = {}

    def tree(self, text: str) -> ast.Module:
        """Raises `SyntaxError`, and then leaves the last tree as it is."""
        parts: dict[str, _Part] = {}
        placed, line = [], 0
        for code in _AROUND_A_DEFINITION.split(text):
            try:
                part = (code not in parts and self._parts.get(code)) or _Part(code, line)
            except SyntaxError:  # Or the text was cut inside a string.
                return parse(text)
            parts.setdefault(code, part)
            placed.append((part, line))
            line += code.count("\n")
        self._parts = parts
        for part, line in placed:
            part.move_to(line)
        return ast.Module([statement for part, _ in placed for statement in part.body], [])
