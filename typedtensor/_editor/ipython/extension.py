"""Checks each cell between IPython's parsing and its running, and refuses one that must fail."""

from __future__ import annotations

import ast
import os
import sys
from contextlib import suppress
from typing import Any, Final

from IPython.core.error import InputRejected

from ..cells import UNCHECKED, magic_of, python_of, without_magic
from ..listing import THIS_CELL, annotated, described
from ..process import Engine
from ..records import Question, Report
from ..text import parse
from .folders import own_folders
from .functions import names_in
from .snapshot import snapshot

_PATIENCE: Final = 10.0
_loaded: Final[dict[Any, Extension]] = {}


class CellRefused(InputRejected):
    """The cell was not run, since it would have failed."""

    def _render_traceback_(self) -> list[str]:
        return str(self).split("\n")


def load(shell: Any) -> None:
    unload(shell)
    _loaded[shell] = Extension(shell)


def unload(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()


class Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._engine = Engine(_PATIENCE, is_quiet=True)
        self._cell: str | None = None
        self._is_failing = False
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        shell.ast_transformers.append(self)
        shell.input_transformers_cleanup.append(_without_unchecked)
        shell.register_magic_function(self.shapes, "cell", "shapes")
        with suppress(OSError):  # The first cell will say so.
            self._engine.start()

    def close(self) -> None:
        shell = self._shell
        shell.events.unregister("pre_run_cell", self._before)
        shell.events.unregister("post_run_cell", self._after)
        shell.ast_transformers.remove(self)
        shell.input_transformers_cleanup.remove(_without_unchecked)
        del shell.magics_manager.magics["cell"]["shapes"]
        self._engine.stop()

    def _before(self, info: Any) -> None:
        self._cell = info.raw_cell

    def _after(self, _: Any) -> None:
        self._cell = None

    def visit(self, tree: ast.AST) -> ast.AST:
        """IPython's hook for a transformer, which alone may stop a cell. Magics call it too."""
        cell, self._cell = self._cell, None
        # `%%capture` runs its body as a cell of its own.
        if cell is None or magic_of(cell) in (UNCHECKED, "%%capture"):
            return tree
        problems = (self._check(cell) or Report()).problems
        if failures := [described(problem, cell) for problem in problems if problem.must_fail]:
            advice = f"To run it anyway, make {UNCHECKED} its first line."
            raise CellRefused(
                "\n".join(["This cell must fail, so it was not run.", *failures, advice])
            )
        if warnings := [described(problem, cell) for problem in problems]:
            _warn("\n".join(["this cell is run, but it may have a mistake.", *warnings]))
        return tree

    def shapes(self, line: str, cell: str) -> None:
        """Print the cell with the shape beside each line. It is not run."""
        whole = f"\n{cell}"
        if (report := self._check(whole)) is None:
            _warn("this cell cannot be checked")
            return
        print("\n".join(annotated(cell, report.hints, 1)), flush=True)
        for problem in report.problems:
            _warn(described(problem, whole))

    def _check(self, cell: str) -> Report | None:
        if (code := python_of(cell)) is None:
            return None
        try:
            live = snapshot(names_in(parse(code)), self._shell.user_ns, self._cell_of)
            path = os.path.abspath(THIS_CELL)
            question = Question(path, {path: code}, tuple(own_folders(sys.path)))
            report = self._engine.verdict(question, live)
        except Exception as error:  # Whatever goes wrong here, the cell must still run.
            report = Report(notice=f"not checked: {error}")
        if report.notice and not self._is_failing:
            _warn(f"this cell is {report.notice}")
        self._is_failing = report.notice is not None
        return None if report.notice else report

    def _cell_of(self, file: str) -> str | None:
        """Such as `In[3]`."""
        found = self._shell.compile.format_code_name(file)
        return str(found[1]) if found else None


def _warn(text: str) -> None:
    print(f"typedtensor: {text}", file=sys.stderr, flush=True)


def _without_unchecked(lines: list[str]) -> list[str]:
    cell = "".join(lines)
    return without_magic(cell).splitlines(keepends=True) if magic_of(cell) == UNCHECKED else lines
