"""Which of the mistakes in a kernel's next cell must make it fail.

The checker refuses more than the run time does, such as an annotation that nothing checks, or a
branch that may not be taken. Only the rest may stop a cell.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..._analysis import Project, Source, Survey
from ..._analysis.problems import problems_of
from ..._analysis.running.records import Fault, Records
from ..live import Live
from ..records import Problem, Report
from . import hints
from .problems import placed
from .reviving import revive
from .unannotated import Unannotated
from .wary import MAY_CHANGE_ANY_NAME, Wary


def verdict(source: Source, live: Live, find: Callable[[str], Source | None]) -> Report:
    def unannotated(other: Source | None) -> Source | None:
        return other and Unannotated(other.module, other.path, other.text)

    survey = Project(find).survey(source, partial(revive, values=live))
    problems = _problems(survey, lambda fault: not fault.is_caught)
    if survey.records.faults and MAY_CHANGE_ANY_NAME.isdisjoint(live.names_used):
        bare = Unannotated(source.module, source.path, source.text)
        second = Project(lambda name: unannotated(find(name)), Wary)
        failures = _problems(second.survey(bare, partial(revive, values=live)), _must_fail)
        problems |= {line: x._replace(must_fail=True) for line, x in failures.items()}
    return Report(source.text, tuple(sorted(problems.values())), hints.hints(survey))


def _problems(survey: Survey, counts: Callable[[Fault], bool]) -> dict[int, Problem]:
    """By line. A call is blamed for all that fails in it, since its function is not shown."""
    records = replace(survey.records, faults=[*filter(counts, survey.records.faults)])
    found = problems_of(records, lambda source: Records(source))
    return {problem.span.start.line: problem for problem in placed(survey.source, found)}


def _must_fail(fault: Fault) -> bool:
    """Two symbols may stand for one number, and `import *` may rebind any name."""
    if not fault.is_certain or fault.runs or any(type(a - b) is not int for a, b in fault.clashes):
        return False
    first = fault.places[0]
    earlier = [x for x in first.source.tree.body if x.lineno <= first.node.lineno]
    return not any(getattr(x, "name", None) == "*" for each in earlier for x in ast.walk(each))
