"""`typedtensor check` on notebooks, whose cells are checked in their order, as one script."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from .._editor.cells import Script
from .._editor.engine.answers import Answers
from .._editor.listing import annotated, renumbered
from .._editor.records import Problem, Question
from .terminal import printable

_IS_CODE: Final = {"code": True, "markdown": False, "raw": False}


class _Unreadable(Exception):
    """A notebook cannot be checked."""


def check_notebooks(paths: Sequence[str], *, strict: bool, show: bool) -> int:
    """Print the report, and give an exit status like mypy's."""
    answers, counts, status = Answers(), [], 0
    for path in paths:
        try:
            counts.append(_check(path, answers, strict, show))
        except _Unreadable as error:
            print(printable(f"{path}: error: {error}"), file=sys.stderr)
            status = 2
    checked = _counted(len(counts), "notebook")
    if any(counts):
        failed = _counted(sum(map(bool, counts)), "notebook")
        print(f"Found {_counted(sum(counts), 'error')} in {failed} (checked {checked})")
    elif not status:
        print(f"Success: no issues found in {checked}")
    return status or int(any(counts))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _check(path: str, answers: Answers, strict: bool, show: bool) -> int:
    cells = _cells(path)
    script, absolute = Script(cells), os.path.abspath(path)
    question = Question(absolute, {absolute: script.text}, (os.getcwd(),))
    report = answers.report(question)
    if report.notice:
        raise _Unreadable(f"it is {report.notice}")
    problems = sorted([*report.problems, *(answers.losses(question) if strict else ())])
    problems = [x for x in problems if script.cell_at(x.span.start.line) not in script.unchecked]
    lines = []
    for index, cell in enumerate(cells):
        if show and cell.strip():
            listing = annotated(cell, report.hints, script.starts[index])
            lines += [f"==> {path}:cell {index + 1} <==", *listing, ""]
    lines += [
        f"{path}:cell {index + 1}: error: invalid syntax  [syntax]" for index in script.broken
    ]
    lines += [line for problem in problems for line in _described(problem, path, script)]
    for line in lines:
        print(printable(line))
    return len(script.broken) + len(problems)


def _described(problem: Problem, path: str, script: Script) -> Iterator[str]:
    def place(line: int) -> str:
        cell = script.cell_at(line)
        return f"cell {cell + 1}:{line - script.starts[cell] + 1}"

    message = renumbered(problem.message, place)
    yield f"{path}:{place(problem.span.start.line)}: error: {message}  [{problem.code}]"
    for link in filter(lambda link: link.is_note, problem.links):
        if link.path == os.path.abspath(path):
            yield f"{path}:{place(link.line)}: note: {renumbered(link.message, place)}"
        else:
            yield f"{link.path}:{link.line + 1}: note: {link.message}"


def _is_meant_to_run(cell: dict[str, Any]) -> bool:
    """Jupyter has a tag for a cell that fails on purpose."""
    tags = (cell.get("metadata") or {}).get("tags") or ()
    return bool(_IS_CODE[cell["cell_type"]]) and "raises-exception" not in tags


def _cells(path: str) -> list[str]:
    """Each cell's code. A cell of text counts too, so that a number is a place in the file."""
    try:
        notebook = json.loads(Path(path).read_bytes())
        said = notebook.get("metadata") or {}
        kernel, info = said.get("kernelspec") or {}, said.get("language_info") or {}
        language = kernel.get("language") or info.get("name") or "python"
        cells = ["".join(x["source"]) * _is_meant_to_run(x) for x in notebook["cells"]]
    except OSError as error:
        raise _Unreadable(f"cannot read it: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise _Unreadable(f"it is not a notebook, since it is not JSON: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise _Unreadable("it is not a notebook in format 4, with a list of `cells`") from None
    if "python" not in str(language).lower():
        raise _Unreadable(f"its language is {language}, not Python")
    return cells
