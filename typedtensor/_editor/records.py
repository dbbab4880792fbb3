"""What the engine is asked, and what it answers. Lines and columns count characters from 0."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

LARGEST_FILE: Final = 500_000
"""In characters. A file of this size keeps the engine from the others for several seconds."""

INTERRUPT: Final = "interrupt"
"""Sent to the engine when its answer is no longer wanted."""


class Place(NamedTuple):
    line: int
    column: int


class Span(NamedTuple):
    start: Place
    end: Place

    def touches(self, other: Span) -> bool:
        return self.start <= other.end and other.start <= self.end


class Link(NamedTuple):
    """Another line that has a part in a problem, such as the one that made the layer."""

    path: str
    line: int
    message: str
    is_note: bool = True  # Otherwise it only leads to a line that the text has named already.


class Problem(NamedTuple):
    span: Span
    code: str
    message: str
    links: tuple[Link, ...] = ()
    must_fail: bool = False  # Only a notebook's cell is asked that.


class Hint(NamedTuple):
    place: Place
    label: str
    kind: Literal["shape", "axis"]


class Hover(NamedTuple):
    span: Span
    text: str


class Edit(NamedTuple):
    span: Span
    text: str


class Fix(NamedTuple):
    title: str
    problem: Problem
    edits: tuple[Edit, ...]


class Report(NamedTuple):
    """What was found in one file.

    `imports` has the path and the text of each of the user's files that it needed. `notice` says
    why it was not checked, if the user should know.
    """

    text: str = ""
    problems: tuple[Problem, ...] = ()
    hints: tuple[Hint, ...] = ()
    imports: Mapping[str, str] = {}
    notice: str | None = None


class Question(NamedTuple):
    """It holds all that the answer depends on, so a new engine can take over at any time.

    `buffers` has the texts that stand in for files on disk, and `folders` is where imports are
    looked for, after the file's own folder.
    """

    path: str
    buffers: Mapping[str, str]
    folders: tuple[str, ...] = ()
