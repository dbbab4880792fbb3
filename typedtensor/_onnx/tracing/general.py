"""Finding the graph that holds for all sizes.

A recording answers each question about a size as the example would, and notes that assumption.
Then the function is recorded again at sizes that break each one. If it raises there, it does not
take those sizes, as when two shapes must agree. If it gives the same graph, the assumption did not
matter. Otherwise the first graph is not general, and the export is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Final

from ..._compiler.frontend.places import Site
from ..._errors import GraphError
from ..._shapes.varying import varies
from ..._shapes.varying.terms import Terms
from ..._shapes.varying.variables import Relation
from .arguments import Arguments
from .hints import Mark
from .matching import Match
from .points import around, breaking
from .sizes import Assumption, Axes, Lessons, Point, Undecided
from .trace import Trace

_TRIES: Final = 3
"""The recordings for each assumption. Few fail for another reason than the assumption's."""

_MOST_WAYS: Final = 64


class _Differs(Exception):
    def __init__(self, assumption: Assumption, axes: Axes, other: Trace, point: Point) -> None:
        self.assumption, self.axes, self.other, self.point = assumption, axes, other, point


class General:
    """`trace` is the recording. From then on, its sizes answer only what holds for all sizes."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: Arguments) -> None:
        self._name, self._function, self._arguments = name, function, arguments
        self._ways: list[Trace] = []
        """The recordings. Each stands for all the sizes that it admits."""
        self._taken: set[Point] = set()
        """Sizes that break an assumption, and that the function takes all the same."""
        self._answers: dict[tuple[Terms, Relation], bool] = {}
        first = self._first(arguments.sizes, Lessons())
        if tied := self._tied(first):
            arguments.mark({name: name for name in tied})
            arguments.anonymous |= tied
            first = self._first(arguments.sizes, Lessons())
        if known := _known_sizes(first.axes, arguments.anonymous):
            arguments.mark(known)
            first = self._first(arguments.sizes, Lessons())
        self.trace = self._general(first)
        self._need_batch()
        self.trace.axes.judge = self._judge

    def _record(self, sizes: Mapping[str, int], lessons: Lessons) -> Trace:
        return Trace(self._name, self._function, self._arguments, sizes, lessons)

    def _first(self, sizes: Mapping[str, int], lessons: Lessons) -> Trace:
        """A recording of the example. If it fails, the function may need a size to be 1."""
        while (trace := self._record(sizes, lessons)).failure is not None:
            if not trace.axes.denied or isinstance(trace.failure, GraphError):
                raise trace.failure
            lessons = lessons._replace(small=lessons.small | {trace.axes.denied[-1]})
        return trace

    def _tied(self, trace: Trace) -> set[str]:
        """The axes without annotation that must equal dynamic ones, and so would freeze them."""
        loose = self._arguments.unmarked()
        if not loose or not any(x.relation == "==" for x in trace.axes.assumptions):
            return set()
        axes = self._first(self._arguments.sizes | loose, trace.axes.lessons).axes
        groups = [axes.axes_in(x.terms) for x in axes.assumptions if x.relation == "=="]
        tied = set(range(len(self._arguments.sizes)))
        while more := set().union(*(group for group in groups if group & tied)) - tied:
            tied |= more
        return {axes.names[at] for at in tied} & loose.keys()

    def _general(self, first: Trace) -> Trace:
        """If the example's sizes agree by chance, another recording may hold for it too."""
        trace, self._ways, refusal = first, [first], None
        for _ in range(_TRIES):
            try:
                self._explore(trace)
            except _Differs as found:
                if (formula := found.assumption.clamps) is not None:
                    sizes = dict(zip(first.axes.names, first.axes.point, strict=True))
                    lessons = first.axes.lessons
                    lessons = lessons._replace(clamped=lessons.clamped | {formula})
                    return self._general(self._first(sizes, lessons))
                refusal, trace = refusal or self._refusal(found), found.other
                if trace.failure is not None or found.assumption.pins:
                    break
            else:
                point = first.axes.point
                if trace is first or 0 in point or Match(trace, first).holds_at(point):
                    return trace
                break
        assert refusal is not None
        raise refusal

    def _explore(self, main: Trace) -> None:
        matches, pending = {main: Match(main, main)}, [main]
        while pending:
            axes = pending.pop().axes
            for at, assumption in enumerate(axes.assumptions):
                limit = len(self._ways) + _TRIES
                for point in breaking(axes, at):
                    way = self._way(point, may_record=len(self._ways) < limit)
                    if way is None or not isinstance(way.failure, GraphError | None):
                        continue
                    if way.failure is None and way not in matches:
                        matches[way] = Match(main, way)
                        pending.append(way)
                    if way.failure or assumption.pins or not matches[way].holds_at(point):
                        raise _Differs(assumption, axes, way, point)
                    self._taken.add(point)
                if len(matches) > _MOST_WAYS:
                    raise GraphError(
                        f"{self._name} branches on its sizes in more than {_MOST_WAYS} ways "
                        f"({assumption.site}); annotate some of them as a `Literal`"
                    )

    def _way(self, point: Point, may_record: bool) -> Trace | None:
        found = next((way for way in self._ways if way.axes.admits(point)), None)
        if found is None and may_record:
            axes = self._ways[0].axes
            found = self._record(dict(zip(axes.names, point, strict=True)), axes.lessons)
            self._ways.append(found)
        return found

    def requirements(self) -> Iterator[Assumption]:
        """What the function needs of its sizes, beyond what the inputs' fixed sizes say."""
        axes = self.trace.axes
        taken, sizes = list(map(axes.at, self._taken)), list(axes.sizes.values())
        for at, assumption in enumerate(axes.assumptions):
            is_open = any(varies(sizes[axis]) for axis in axes.axes_in(assumption.terms))
            may_break = is_open and (assumption.relation == "==" or breaking(axes, at))
            if may_break and all(map(assumption.holds, taken)):
                yield assumption

    def _refusal(self, found: _Differs) -> GraphError:
        assumption, axes = found.assumption, found.axes
        numbers = sorted(axes.axes_in(assumption.terms))
        names = " and ".join(axes.names[at] for at in numbers)
        ours, theirs = (
            ", ".join(f"{axes.names[at]} = {point[at]}" for at in numbers)
            for point in (axes.point, found.point)
        )
        fix = f"or annotate {names} as a `Literal`"
        if assumption.pins:
            return GraphError(
                f"{self._name} makes a plain number of the dynamic size {names} "
                f"({assumption.site}), so the graph would hold only for {ours}; write "
                f"`n` for `int(n)`, `n ** 0.5` for `math.sqrt(n)` and `tt.scan` for a "
                f"loop, {fix}"
            )
        return GraphError(
            f"{self._name} depends on the dynamic size {names} ({assumption.site}), so the graph "
            f"for {ours} would be wrong for {theirs}; do the same for all sizes, `assert` which "
            f"sizes it takes, {fix}"
        )

    def _need_batch(self) -> None:
        """Weights may fix an axis, such as the channels. What fixes the batch is a mistake."""
        axes, inputs = self.trace.axes, self._arguments.inputs.values()
        marks = next((x.marks for x in inputs if x.example is not None), [])
        if len(marks) > 1 and isinstance(name := marks[0], str) and not varies(axes.sizes[name]):
            at = axes.names.index(name)
            equations = [x for x in axes.assumptions if x.relation == "=="]
            site = [x.site for x in equations if at in axes.axes_in(x.terms)][-1]
            raise GraphError(
                f"{self._name} takes only {name} = {axes.point[at]} ({site}), so that axis cannot "
                f"be dynamic; read its size from `x.shape`, or annotate it as a `Literal`"
            )

    def _judge(self, terms: Terms, relation: Relation) -> bool:
        """Two sizes are equal only if they always are. An order must be the same for all sizes."""
        if (terms, relation) not in self._answers:
            axes, question = self.trace.axes, Assumption(terms, relation, Site("", 0))
            working = [way.axes for way in self._ways if way.failure is None]
            answers: set[bool] = set()
            for point in around(axes, terms, axes.assumptions):
                if relation == "==" and False in answers:
                    break
                answer = question.holds(axes.at(point))
                is_new = answer not in answers and 0 not in point
                if is_new and any(way.admits(point) for way in working):
                    answers.add(answer)
            if len(answers) > 1 and relation == ">=":
                raise Undecided(" and ".join(axes.names[at] for at in sorted(axes.axes_in(terms))))
            answers = answers or {question.holds(axes.values)}
            self._answers[terms, relation] = all(answers)
        return self._answers[terms, relation]


def _known_sizes(axes: Axes, anonymous: Collection[str]) -> dict[str, Mark]:
    """For the axes without a name of their own, the number or the axis that an op needs there.

    A cache has hundreds of such, and each would cost a recording.
    """
    asked = {
        at for x in axes.assumptions if x.by_user and not x.pins for at in axes.axes_in(x.terms)
    }
    names: dict[Terms, str] = {}
    for name in sorted(axes.names, key=lambda name: name in anonymous):
        names.setdefault(axes.sizes[name].terms, name)
    return {
        name: names[size.terms] if varies(size) else int(size)
        for at, (name, size) in enumerate(axes.sizes.items())
        if name in anonymous and at not in asked and (not varies(size) or names[size.terms] != name)
    }
