"""Shapes and problems as plain text, where no editor draws them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import Final

from .records import Hint, Problem
from .text import normalised

THIS_CELL: Final = "this cell"
"""The name of the file that stands for a kernel's next cell."""

_WIDEST_COLUMN: Final = 88
_LINE: Final = re.compile(r"(?<= at )line (\d+)")


def annotated(cell: str, hints: Iterable[Hint], first: int) -> list[str]:
    """The cell's lines with their shapes as comments. It is checked from line `first` on."""
    lines = normalised(cell).rstrip("\n").split("\n")
    notes: dict[int, list[str]] = {}
    for hint in hints:
        if hint.kind == "shape" and 0 <= hint.place.line - first < len(lines):
            notes.setdefault(hint.place.line - first, []).append(hint.label)
    column = max((len(lines[at]) for at in notes if len(lines[at]) <= _WIDEST_COLUMN), default=0)
    return [
        f"{line:{column}}  # {'; '.join(notes[at])}" if at in notes else line
        for at, line in enumerate(lines)
    ]


def renumbered(message: str, name: Callable[[int], str]) -> str:
    """With each line that it mentions under another name. `name` counts lines from 0."""
    return _LINE.sub(lambda found: name(int(found[1]) - 1), message)


def described(problem: Problem, cell: str) -> str:
    line = problem.span.start.line
    code = normalised(cell).split("\n")[line].strip()
    notes = [
        f"{os.path.basename(link.path)}:{link.line + 1}: {link.message}".replace(
            f"{THIS_CELL}:", "line "
        )
        for link in problem.links
        if link.is_note
    ]
    return "\n  ".join([f"line {line + 1}: {code}", problem.message, *notes])
