"""The answer to each kind of question.

A file gets the result that `typedtensor check` would have. That result is kept for as long as each
import gives the text that it gave then, so it can never be out of date.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final

from ..._analysis import Project, Source, Survey
from ..._analysis.finding import resolve
from ..live import Live
from ..mending import mended
from ..records import LARGEST_FILE, Fix, Hover, Place, Problem, Question, Report, Span
from ..text import Text
from . import fixes, hints, imports, verdicts
from .definitions import Checks
from .files import Files
from .interrupting import Interruptible
from .parsing import Parser
from .problems import placed
from .replaying import Replaying, Traces

_TOO_LARGE: Final = f"not checked, since it has more than {LARGEST_FILE:,} characters"


@dataclass
class Result:
    """`source`, `folders` and what each import has `found` are all that the rest depends on."""

    source: Source | None
    folders: list[str]
    found: dict[str, Source | None] = field(default_factory=dict)
    report: Report = field(default_factory=Report)
    survey: Survey | None = None  # It is large, so only an open file keeps it.
    fixes: dict[Span, list[Fix]] = field(default_factory=dict)
    is_mended: bool = False


@dataclass
class _Earlier:
    """What the checks of an open file leave for the next. A half-typed text has its own nodes."""

    traces: Traces = field(default_factory=Traces)
    checks: Checks = field(default_factory=Checks)
    mended_checks: Checks = field(default_factory=Checks)
    mended_parser: Parser = field(default_factory=Parser)


class Answers:
    def __init__(self, collect: Callable[[bool], object] = lambda _: None) -> None:
        """`collect` is called before each check, with whether the latest have become garbage."""
        self._collect = collect
        self._files = Files()
        self._results: dict[str, Result] = {}
        self._earlier: dict[str, _Earlier] = {}

    def report(self, question: Question) -> Report:
        return self._result(question).report

    def losses(self, question: Question) -> tuple[Problem, ...]:
        survey = self._result(question).survey
        return () if survey is None else placed(survey.source, survey.losses())

    def hover(self, question: Question, place: Place) -> Hover | None:
        survey = self._result(question).survey
        return None if survey is None else hints.hover(survey, place)

    def fixes(self, question: Question, span: Span) -> list[Fix]:
        """Only those after which a second check finds the problem gone."""
        result, found = self._result(question), []
        for problem in result.report.problems:
            if (survey := result.survey) is not None and problem.span.touches(span):
                if problem.span not in result.fixes:  # An editor asks at each move of the cursor.
                    cures = partial(self._cures, survey.source, result)
                    result.fixes[problem.span] = [*filter(cures, fixes.proposals(survey, problem))]
                found += result.fixes[problem.span]
        return found

    def verdict(self, question: Question, live: Live) -> Report:
        """On a kernel's next cell."""
        self._files.show(question.buffers)
        if self._files.is_too_large(question.path):
            return Report(notice=_TOO_LARGE)
        source = Source(live.notebook.module, question.path, question.buffers[question.path])
        self._collect(True)
        try:
            return verdicts.verdict(source, live, partial(self._find, folders=[*question.folders]))
        except Exception as error:
            return Report(notice=_failure(error))

    def _cures(self, source: Source, before: Result, fix: Fix) -> bool:
        edited = replace(source, text=Text(source.text).edited(fix.edits))
        if not edited.is_readable:
            return False
        self._collect(False)
        after = self._check(edited, before.folders).report
        added = sum(edit.text.count("\n") for edit in fix.edits)  # An import, above the problem.
        line = fix.problem.span.start.line + added
        return after.notice is None and all(x.span.start.line != line for x in after.problems)

    def _result(self, question: Question) -> Result:
        files, path = self._files, question.path
        files.show(question.buffers)
        self._keep_to(question.buffers)
        text = files.text(path)
        name, folders = imports.locate(path, text or "", question.folders)
        if (source := files.source(name, path)) is None or source.text != text:
            if files.is_too_large(path):
                return Result(None, folders, report=Report(text or "", notice=_TOO_LARGE))
            return self._half_typed(name, question, folders)
        for other in self._results.keys() - question.buffers.keys():
            self._results[other].survey = None
        earlier = self._earlier.get(path)
        return self._current(source, folders, earlier.checks if earlier else None)

    def _keep_to(self, opened: Collection[str]) -> None:
        """Once a file is closed, only the open ones and their imports are kept."""
        has_closed = any(path not in opened for path in self._earlier)
        self._earlier = {path: self._earlier.get(path) or _Earlier() for path in opened}
        if has_closed:
            found = (self._results[path].found for path in opened if path in self._results)
            paths = {*opened, *(x.path for each in found for x in each.values() if x)}
            self._results = {path: x for path, x in self._results.items() if path in paths}
            self._files.keep_to(paths)

    def _current(self, source: Source, folders: list[str], checks: Checks | None) -> Result:
        """Only an open file has `checks`."""
        path, results, is_open = source.path, self._results, checks is not None
        if path not in results or not self._holds(results[path], source, folders, is_open):
            if checks is not None:
                checks.turn_to(source)
            self._collect(self._forget(path))
            results[path] = self._check(source, folders, checks)
        return results[path]

    def _forget(self, path: str) -> bool:
        """Drop this file's result, if it has one, and those that rest on an older text of it."""
        if self._results.pop(path, None) is None:
            return False
        for other, result in list(self._results.items()):
            used = {module: x for module, x in result.found.items() if x and x.path == path}
            if any(self._files.source(module, path) is not x for module, x in used.items()):
                del self._results[other]
        return True

    def _half_typed(self, name: str, question: Question, folders: list[str]) -> Result:
        """Hints, but no problems: the missing line might have been their cure."""
        path, text = question.path, self._files.text(question.path) or ""
        if path not in question.buffers or (code := mended(text)) is None:
            return Result(None, folders, report=Report(text))
        checks = self._earlier[path].mended_checks
        result = self._current(self._mended(name, path, code), folders, checks)
        result.is_mended, result.report = True, result.report._replace(text=text, problems=())
        return result

    def _mended(self, name: str, path: str, code: str) -> Source:
        """The same object for as long as what is typed is mended to the same code."""
        result = self._results.get(path)
        old = result.source if result and result.is_mended else None
        if old and (old.module, old.text) == (name, code):
            return old
        new = Source(name, path, code)
        new.tree = self._earlier[path].mended_parser.tree(code)
        return new

    def _holds(self, result: Result, source: Source, folders: list[str], is_open: bool) -> bool:
        if is_open and result.survey is None and result.report.notice is None:
            return False
        if result.source is not source or result.folders != folders:
            return False
        return all(self._find(module, folders) is old for module, old in result.found.items())

    def _find(self, module: str, folders: list[str]) -> Source | None:
        path = resolve(module, folders, self._files.exists)
        return None if path is None else self._files.source(module, path)

    def _check(self, source: Source, folders: list[str], checks: Checks | None = None) -> Result:
        """If the checker fails on an imported file, only that file goes unchecked."""
        result = self._try(source, folders, checks=checks)
        if result.survey is None:
            faulty = [
                module
                for module, other in result.found.items()
                if other and self._try(other, folders, [source.module]).survey is None
            ]
            if faulty:
                found, result = result.found, self._try(source, folders, faulty)
                result.found |= found
        return result

    def _try(
        self,
        source: Source,
        folders: list[str],
        skip: Collection[str] = (),
        checks: Checks | None = None,
    ) -> Result:
        result = Result(source, folders)
        found = result.found  # With the result itself, `find` would close a cycle.

        def find(module: str) -> Source | None:
            if module == source.module or module in skip:
                return source if module == source.module else None
            found[module] = self._find(module, folders)
            return found[module]

        try:
            machine: Callable[..., Interruptible] = Interruptible
            if (earlier := self._earlier.get(source.path)) is not None:
                earlier.traces.count_a_check()
                machine = partial(Replaying, earlier.traces, checks or Checks())
            survey = Project(find, machine).survey(source)
            problems = placed(source, survey.problems)
            others = {x.path: x.text for x in found.values() if x and x.text}
            result.report = Report(source.text, problems, hints.hints(survey), others)
            result.survey = survey
        except Exception as error:
            result.report = Report(source.text, notice=_failure(error))
        return result


def _failure(error: Exception) -> str:
    traceback.print_exception(error)
    return f"not checked, since the checker failed on it ({type(error).__name__})"
