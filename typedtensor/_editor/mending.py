"""A text without its half-typed lines, so that the others keep their hints while the user types."""

from __future__ import annotations

import re
from typing import Final

from .text import parse

_MOST_LINES: Final = 3
_UNKNOWN: Final = "half_typed()"
_ASSIGNMENT: Final = re.compile(r"([\w.]+(?:\s*,\s*[\w.]+)*)\s*(?::[^=]*|[-+*/@]*)=(?!=)")
_LOOP: Final = re.compile(r"for\s+([\w\s,()]+?)\s+in\b")
_OPENS_A_SCOPE: Final = re.compile(r"(async\s+)?def\b|class\b")


def mended(text: str) -> str | None:
    """All else keeps its place, and what those lines assign is unknown. `None` if that fails."""
    lines = text.split("\n")
    for _ in range(_MOST_LINES + 1):
        try:
            parse(code := "\n".join(lines))
            return code
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if header := re.search(r"indented block after .* on line (\d+)", error.msg):
                index = int(header[1]) - 1
            line = _stand_in(lines[index], lines[index + 1 :])
            if line is None or line == lines[index]:
                return None
            lines[index] = line
    return None


def _stand_in(line: str, later: list[str]) -> str | None:
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    following = next((x for x in later if x.lstrip()[:1] not in "#"), "")
    if len(following) - len(following.lstrip()) <= len(indent):
        if code.startswith("return"):
            return f"{indent}return {_UNKNOWN}"
        assigned = _ASSIGNMENT.match(code)
        return f"{indent}{assigned[1]} = {_UNKNOWN}" if assigned else f"{indent}pass"
    if _OPENS_A_SCOPE.match(code):
        return None
    loop = _LOOP.match(code)
    return f"{indent}for {loop[1]} in {_UNKNOWN}:" if loop else f"{indent}if {_UNKNOWN}:"
