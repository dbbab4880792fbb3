"""The checker's problems, at the places where an editor shows them."""

from __future__ import annotations

import ast
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from typing import Final

from ... import _analysis as analysis
from ..records import Link, Problem
from ..text import Text, code_on

_CODES: Final = ("shape", "dtype", "tape", "unknown-size")
_IGNORE: Final = re.compile(r"#\s*type:\s*ignore\b\s*(?:\[([^]]*)\])?")


def placed(source: analysis.Source, found: Iterable[analysis.Problem]) -> tuple[Problem, ...]:
    """Without those that a comment hides, as it does from mypy."""
    text, kept = Text(source.text), [problem for problem in found if problem.code in _CODES]
    ignored = dict(_ignored(source)) if kept and _IGNORE.search(source.text) else {}
    problems = []
    for problem in kept:
        node = problem.node
        is_block = isinstance(node, ast.stmt) and hasattr(node, "body")
        span = code_on(text.lines, node.lineno - 1) if is_block else text.span(node)
        lines = [-1, *range(span.start.line, span.end.line + 1)]
        if not any(not ignored[x] or problem.code in ignored[x] for x in lines if x in ignored):
            problems.append(Problem(span, problem.code, problem.message, tuple(_links(problem))))
    return tuple(problems)


def _ignored(source: analysis.Source) -> Iterator[tuple[int, list[str]]]:
    """The codes by line. Those of line -1 are for the whole file, and none means all."""
    first = source.tree.body[0].lineno
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(StringIO(source.text).readline):
            if token.type == tokenize.COMMENT and (found := _IGNORE.match(token.string)):
                line = token.start[0] - 1 if token.start[0] >= first else -1
                yield line, re.findall(r"[\w-]+", found[1] or "")


def _links(problem: analysis.Problem) -> Iterator[Link]:
    for source, node, text in problem.notes:
        yield Link(source.path, node.lineno - 1, text)
    if (made := problem.made) is not None and getattr(made.node, "lineno", None):
        yield Link(made.source.path, made.node.lineno - 1, "the layer is made here", is_note=False)
