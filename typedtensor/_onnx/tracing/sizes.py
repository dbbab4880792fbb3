"""The sizes of dynamic axes, and what a recording assumes about them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, Final, NamedTuple, TypeAlias, cast

from ..._compiler.frontend.authors import Author, author_of_code
from ..._compiler.frontend.places import Site, users_site
from ..._devices.device import CPU
from ..._ops.base import Value
from ..._ops.live import LiveFloat
from ..._shapes.spec import Spec
from ..._shapes.varying import Size, Variables, varies
from ..._shapes.varying import terms as algebra
from ..._shapes.varying.terms import Terms
from ..._shapes.varying.variables import Relation

Point: TypeAlias = tuple[int, ...]
"""A size for each dynamic axis."""

_HOLDS: Final = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
_OPS: Final = ("typedtensor._ops.", "typedtensor._graph.")
_ON_FLOATS: Final = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)


class Assumption(NamedTuple):
    """A guard, and where it was made."""

    terms: Terms
    relation: Relation
    site: Site
    by_user: bool = False
    pins: bool = False
    """Whether Python took the plain number, so that nobody knows what became of it."""
    clamps: str | None = None
    """The formula of which a slice or the like took `max(formula, 0)`, if that is what asked."""

    def holds(self, values: Sequence[int]) -> bool:
        return bool(_HOLDS[self.relation](algebra.value(self.terms, values), 0))


class Lessons(NamedTuple):
    """What earlier recordings have shown. Sizes are given by their formulas."""

    small: frozenset[str] = frozenset()
    """The function needs these to be 0 or 1."""
    clamped: frozenset[str] = frozenset()
    """It works whether these are negative or not, so the graph must clamp them."""


class Undecided(Exception):
    """An op's expansion needs to know more of a size than its formula."""


def _is_users(frame: FrameType) -> bool:
    return author_of_code(frame.f_code, frame.f_globals) in (Author.USER, Author.STANDARD)


class Axes(Variables):
    """Named variables. The first are the dynamic axes, and the rest are quotients or clamps.

    The library has shortcuts for sizes 0 and 1, and its general way is right for those too. So it
    is told that no size is 0 or 1, except for those in `lessons.small`.
    """

    def __init__(self, sizes: Mapping[str, int], lessons: Lessons) -> None:
        super().__init__()
        self.names, self.point, self.lessons = list(sizes), tuple(sizes.values()), lessons
        self.clamps: dict[int, Terms] = {}
        """The variables that are `max(terms, 0)`."""
        self.sizes = {name: Dynamic(self, self.input(size, 0)) for name, size in sizes.items()}
        self.variables: Variables = self
        self.assumptions: list[Assumption] = []
        self.denied: list[str] = []
        """The formulas that were said not to be 0 or 1 although they are in this call."""
        self.judge: Callable[[Terms, Relation], bool] | None = None
        """Once the recording is over, this says whether a guard holds for all sizes."""

    def unpinned(self, number: int) -> int:
        return number

    def is_natural(self, terms: Terms) -> bool:
        if self.judge is not None and algebra.as_constant(terms) is None:
            return self.judge(terms, ">=")
        return self._noting(super().is_natural, terms)

    def is_zero(self, terms: Terms) -> bool:
        if self.judge is not None and algebra.as_constant(terms) is None:
            return self.judge(terms, "==")
        return self._noting(super().is_zero, terms)

    def pin(self, terms: Terms) -> int:
        value = self.value(terms)
        if algebra.as_constant(terms) is None:
            gap = algebra.plus(terms, algebra.constant(-value))
            if self.judge is None:
                self._assume(Assumption(gap, "==", users_site(_caller()), True, True))
            else:  # Each of these must have one answer.
                self.judge(gap, ">=")
                self.judge(algebra.plus((), gap, -1), ">=")
        return value

    def clamped(self, terms: Terms) -> Terms:
        if self.lowest(terms) >= 0:
            return terms
        if terms not in self.clamps.values() and self.formula(terms) not in self.lessons.clamped:
            if self.judge is None:
                return terms if self._noting(super().is_natural, terms, self.formula(terms)) else ()
            # The graph is then right for an empty axis too, unless its shapes rule that out.
            if any(x.clamps == self.formula(terms) for x in self.assumptions):
                return terms if self.judge(terms, ">=") else ()
        if terms not in self.clamps.values():
            self.clamps[self._variable(max(self.value(terms), 0), 0, self.typical(terms))] = terms
        number = next(number for number, known in self.clamps.items() if known == terms)
        return self.normal(algebra.variable(number))

    def _noting(
        self, ask: Callable[[Terms], bool], terms: Terms, clamps: str | None = None
    ) -> bool:
        """The answer. Each guard is noted anew, since the user's code may repeat one of ours."""
        self.guards.clear()
        answer = ask(terms)
        if self.guards:
            frame = _caller()
            for guard in self.guards:
                made = Assumption(*guard, users_site(frame), _is_users(frame), False, clamps)
                self._assume(made)
        return answer

    def _assume(self, made: Assumption) -> None:
        if all(made._replace(site=x.site) != x for x in self.assumptions):
            self.assumptions.append(made)

    def _raise_least(self, terms: Terms) -> None:
        """A guard may be found not to matter, so no later answer may rest on it."""

    def _solve(self, zero: Terms) -> None:
        """As for a compiled function, but an equation such as `H * W == 784` fixes no axis."""
        for number in algebra.variables_in(zero):
            if (parts := algebra.linear_in(zero, number)) is not None and abs(parts[0]) == 1:
                self._replace(number, algebra.plus((), parts[1], -parts[0]))
                return

    def at(self, point: Point) -> list[int]:
        """Every variable's value for these sizes of the axes."""
        values = list(point)
        for number in range(len(point), len(self.values)):
            if number in self.clamps:
                values.append(max(algebra.value(self.clamps[number], values), 0))
            else:
                numerator, divisor = (algebra.value(x, values) for x in self.quotients[number])
                values.append(numerator // (divisor or 1))
        return values

    def admits(self, point: Point) -> bool:
        """Whether a call with these sizes would take the way that the recorded one took."""
        values = self.at(point)
        return all(assumption.holds(values) for assumption in self.assumptions)

    def axes_in(self, terms: Terms) -> set[int]:
        found: set[int] = set()
        for number in algebra.variables_in(terms):
            parts = (self.clamps[number],) if number in self.clamps else self.quotients.get(number)
            found |= {number} if parts is None else set().union(*map(self.axes_in, parts))
        return found

    def formula(self, terms: Terms) -> str:
        text = ""
        for monomial, count in sorted(terms, key=lambda term: (not term[0], term[0])):
            alone = len(monomial) == 1 and count == 1
            factors = [self._name(number, alone) for number in reversed(monomial)]
            if abs(count) != 1 or not factors:
                factors.insert(0, str(abs(count)))
            text += (" - " if count < 0 else " + ") if text else "-" * (count < 0)
            text += "*".join(factors)
        return text or "0"

    def _name(self, number: int, alone: bool) -> str:
        if number in self.clamps:
            return f"max({self.formula(self.clamps[number])}, 0)"
        if number not in self.quotients:
            return self.names[number]
        parts = map(self.formula, self.quotients[number])
        text = "//".join(x if x.isalnum() else f"({x})" for x in parts)
        return text if alone else f"({text})"

    def shown_sizes(self, sizes: tuple[Any, ...], caller: FrameType) -> tuple[Any, ...]:
        return tuple(+size for size in sizes)


def _caller() -> FrameType:
    """The frame that has asked something of a size."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals is globals() or frame.f_globals.get("__package__") == _VARYING
    ):
        frame = frame.f_back
    return frame


_VARYING: Final = Size.__module__.rpartition(".")[0]


class Dynamic(Size):
    """The size of a dynamic axis, or a formula of such."""

    __slots__ = ()

    variables: Axes

    def _is_taken_for_large(self, bound: object, askers: tuple[str, ...] = ()) -> bool:
        """Whether it is the library that asks, or these parts of it, to take a shortcut."""
        axes, terms = self.variables, self.terms
        if type(bound) is not int or bound not in (0, 1) or not varies(self):
            return False
        frame = sys._getframe(2)
        if any(monomial and count < 0 for monomial, count in terms) or _is_users(frame):
            return False
        if askers and not frame.f_globals["__name__"].startswith(askers):
            return False
        if axes.lessons.small and axes.formula(terms) in axes.lessons.small:
            return False
        if axes.value(terms) <= bound:
            axes.denied.append(axes.formula(terms))
        return True

    def __eq__(self, other: object) -> Any:
        return not self._is_taken_for_large(other) and super().__eq__(other)

    def __hash__(self) -> int:
        """A lookup in the user's set or dict may find anything, without a comparison."""
        return hash(int(self)) if _is_users(sys._getframe(1)) else self._hash

    def __bool__(self) -> bool:
        return self._is_taken_for_large(0) or super().__bool__()

    def __gt__(self, other: Any) -> Any:
        return (_is_one(other) and self._is_taken_for_large(1, _OPS)) or Size.__gt__(self, other)

    def __le__(self, other: Any) -> Any:
        return not (_is_one(other) and self._is_taken_for_large(1, _OPS)) and Size.__le__(
            self, other
        )

    def clamped(self) -> int:
        return cast(
            int, self._of(self.variables.clamped(self.terms)) if varies(self) else max(+self, 0)
        )

    def _with_other(self, function: Callable[..., Any], other: Any, reflected: bool) -> Any:
        if function is operator.pow and not reflected and type(other) is int and other >= 0:
            return math.prod([self] * other)
        is_float = isinstance(other, float) or function is operator.truediv
        if function in _ON_FLOATS and isinstance(other, int | float) and is_float and varies(self):
            return Real(function, *((other, self) if reflected else (self, other)))
        return super()._with_other(function, other, reflected)

    def __repr__(self) -> str:
        return self.variables.formula(self.terms)


def _is_one(number: object) -> bool:
    return type(number) is int and number == 1


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Real, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return Real(function, *((other, self) if reflected else (self, other)))

    return method


def _reading(function: Any) -> Callable[..., Any]:
    return lambda self, *rest: function(float(self), *rest)


class Real(LiveFloat):
    """A float that is worked out from sizes, such as `T ** -0.5`. The graph works it out too."""

    __slots__ = ("_function", "_operands")

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self._function, self._operands = function, operands

    @property
    def value(self) -> Value:  # type: ignore[override]
        wide = Value(Spec((), "f64"), CPU)
        return cast(Value, self._function(*map(wide.like, self._operands)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:  # type: ignore[override]
        return float(self._function(*map(float, self._operands)))

    def __neg__(self) -> Real:
        return Real(operator.neg, self)

    __add__, __sub__, __mul__, __truediv__, __pow__ = map(_arithmetic, _ON_FLOATS)
    __radd__, __rsub__, __rmul__, __rtruediv__, __rpow__ = (
        _arithmetic(function, reflected=True) for function in _ON_FLOATS
    )
    __int__, __bool__, __round__, __abs__ = map(_reading, (int, bool, round, abs))
    __floor__, __ceil__, __trunc__ = map(_reading, (math.floor, math.ceil, math.trunc))
    __floordiv__, __mod__ = map(_reading, (operator.floordiv, operator.mod))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _reading(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
    __hash__ = object.__hash__
