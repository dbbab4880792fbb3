"""A notebook's cells as one Python script, in which all code keeps its line and its layout."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Final

from .mending import mended
from .text import normalised, parse

MAGIC: Final = "get_ipython()"
"""Stands for what IPython does in the place of a magic, of which nothing is known."""

UNCHECKED: Final = "%%unchecked"

_CELL_MAGIC: Final = re.compile(r"\A\s*(%%\w+).*")
_RUN_THEIR_BODY: Final = ("%%time", "%%capture", "%%prun", UNCHECKED)
_LINE_MAGIC: Final = re.compile(
    r"(?P<indent>\s*)(?P<target>[\w\s,.\[\]'\"]+=\s*)?(?P<magic>[%!?].*)"
)
_HELP: Final = re.compile(r"(\s*)[\w.*\[\]]+\?+\s*")
_WITHOUT_ITS_SIGN: Final = re.compile(
    r"\s*(pip|conda|uv|cd|ls|pwd|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib|timeit)"
    r" +[^\s=(].*\s*"
)
"""IPython takes a cell of one such line for a magic."""
_PROMPT: Final = ">>> "
_LEAVES_NAMES_ALONE: Final = re.compile(
    r"[!?]|%(matplotlib|(re)?load_ext|autoreload|pip|conda|env|config|timeit|whos?|pwd|ls)\b"
)
_BOUND: Final = re.compile(r"^\s*(?:(?:def|class)\s+(\w+)|([\w\s,]+?)\s*=)", re.MULTILINE)


def magic_of(cell: str) -> str | None:
    """The `%%name` that the cell starts with."""
    found = _CELL_MAGIC.match(cell)
    return found and found[1]


def without_magic(cell: str) -> str:
    """With an empty line in the place of its `%%name`."""
    return _CELL_MAGIC.sub(lambda found: "\n" * found[0].count("\n"), cell)


def margin_of(cell: str) -> int:
    """The width of the indentation or the prompt of a pasted cell, which IPython takes off."""
    lines = [x for x in without_magic(normalised(cell)).split("\n") if x.lstrip()[:1] not in "#"]
    indent = min((len(x) - len(x.lstrip(" \t")) for x in lines), default=0)
    return indent + len(_PROMPT) * any(x.startswith(_PROMPT, indent) for x in lines[:1])


def python_of(cell: str) -> str | None:
    """The cell without IPython's syntax. `None` if it is in another language, or does not parse."""
    if magic_of(cell) not in (None, *_RUN_THEIR_BODY):
        return None
    text, margin = without_magic(normalised(cell)), margin_of(cell)
    lines = [x[margin:] if not x[:margin].strip(" \t>.") else x for x in text.split("\n")]
    while True:  # Only the parser can tell a magic from a `%` inside brackets or a string.
        try:
            parse(code := "\n".join(lines))
            return code
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if (line := _python_line(lines[index])) is None:
                return "\n" * text.count("\n") if _WITHOUT_ITS_SIGN.fullmatch(text) else None
            goes_on, lines[index] = lines[index].endswith("\\"), line
            while goes_on and (index := index + 1) < len(lines):
                goes_on, lines[index] = lines[index].endswith("\\"), ""


def _python_line(line: str) -> str | None:
    if (asked := _HELP.fullmatch(line)) is not None:
        return f"{asked[1]}pass"
    if (found := _LINE_MAGIC.fullmatch(line)) is None:
        return None
    start, magic = found["indent"] + (found["target"] or ""), found["magic"]
    if magic.startswith("%time ") and not re.match(r"%time\s+(for|while|with|if)\b", magic):
        return start + magic.replace("%time", "     " if found["target"] else "pass;", 1)
    is_harmless = _LEAVES_NAMES_ALONE.match(magic) and not found["target"]
    return start + ("pass" if is_harmless else MAGIC)


def _left_out(cell: str) -> str:
    """What a broken cell seems to assign becomes unknown, lest later cells meet older values."""
    if magic_of(cell) is None and not margin_of(cell) and (code := mended(normalised(cell))):
        return code
    groups = [] if magic_of(cell) else _BOUND.findall(cell)
    names = {name.strip() for group in groups for name in ",".join(group).split(",")}
    assignments = [f"{name} = {MAGIC}" for name in sorted(names) if name.isidentifier()]
    return "; ".join(filter(python_of, assignments)) + "\n" * normalised(cell).count("\n")


class Script:
    """The cells in their order, as if each ran once."""

    def __init__(self, cells: Sequence[str]) -> None:
        codes = [python_of(cell) for cell in cells]
        parts = [
            _left_out(x) if code is None else code for x, code in zip(cells, codes, strict=True)
        ]
        self.text = "\n".join(parts)
        self.starts = [0, *accumulate(part.count("\n") + 1 for part in parts)]
        self.margins = [margin_of(cell) for cell in cells]
        self.broken = [
            index
            for index, cell in enumerate(cells)
            if codes[index] is None and magic_of(cell) in (None, *_RUN_THEIR_BODY)
        ]
        self.unchecked = {index for index, x in enumerate(cells) if magic_of(x) == UNCHECKED}
        self.unchecked.update(self.broken)

    def cell_at(self, line: int) -> int:
        return bisect_right(self.starts, line) - 1
