"""Conditions that cannot be decided, and what is known on a path that has assumed some."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, TypeAlias

from ..._errors import ShapeError
from ..._shapes.dims import (
    UNKNOWN,
    Dim,
    Floor,
    Integer,
    Polynomial,
    Symbol,
    as_symbol,
    replaced,
    symbol,
    symbols_in,
)
from ..._shapes.interning import Interned

_MOST_TESTS: Final = 64
"""In one condition. Made of earlier ones, as in a loop, it could double on each trip."""


@dataclass(frozen=True, eq=False)
class Test(Interned):
    """`subject` is "zero" or "positive", or stands in a relation such as "is" to `other`.

    A test outlives its run, so `other` refers only weakly to a class or an object.
    """

    relation: str
    subject: Polynomial
    other: Hashable = None


@dataclass(frozen=True, eq=False)
class Not(Interned):
    inner: Test | All


@dataclass(frozen=True, eq=False)
class All(Interned):
    parts: tuple[Condition, ...]

    @cached_property
    def tests(self) -> int:
        """How many it has at any depth, each as often as it occurs."""
        inner = (x.inner if isinstance(x, Not) else x for x in self.parts)
        return sum(x.tests if isinstance(x, All) else 1 for x in inner)


Condition: TypeAlias = Test | Not | All
Truth: TypeAlias = Condition | bool | None
"""`None` where it is not known, and has no identity by which to know it again."""


def negated(truth: Truth) -> Truth:
    if truth is None or isinstance(truth, bool):
        return None if truth is None else not truth
    return truth.inner if isinstance(truth, Not) else Not(truth)


def all_of(truths: Iterable[Truth]) -> Truth:
    parts: dict[Any, None] = dict.fromkeys(truths)
    parts.pop(True, None)
    if False in parts or None in parts:
        return False if False in parts else None
    if len(parts) < 2:
        return next(iter(parts), True)
    return whole if (whole := All(tuple(parts))).tests <= _MOST_TESTS else None


def any_of(truths: Iterable[Truth]) -> Truth:
    return negated(all_of(map(negated, truths)))


def is_zero(dim: Dim) -> Truth:
    if not isinstance(dim, Polynomial):
        return None if dim is UNKNOWN else dim == 0
    return Test("zero", dim) if dim.terms[0][1] > 0 else is_zero(-dim)


def is_positive(dim: Dim) -> Truth:
    if not isinstance(dim, Polynomial):
        return dim > 0 if isinstance(dim, int) else None
    return Test("positive", dim) if dim.terms[0][1] > 0 else negated(is_positive(1 - dim))


@dataclass(frozen=True)
class Facts:
    """`sizes` follow from the program's own tests, and `needed` from the layers that it used."""

    tests: Mapping[Condition, bool] = field(default_factory=dict)
    sizes: Mapping[Symbol, Dim] = field(default_factory=dict)
    needed: Mapping[Symbol, Dim] = field(default_factory=dict)

    def size(self, dim: Dim) -> Dim:
        return with_sizes(dim, self.sizes)

    def show_equal(self, a: Dim, b: Dim) -> bool:
        """Whether the program's own tests settle it, as `assert d % 2 == 0` may."""
        gap = self.size(a - b)
        for test in (x for x, holds in self.tests.items() if holds and isinstance(x, Test)):
            rest = self.size(test.subject) if test.relation == "zero" else 0
            for part in (x for atoms, _ in getattr(rest, "terms", ()) for x in atoms):
                if isinstance(part, Floor) and (name := as_symbol(part.numerator)):
                    multiple = {name: part.divisor * symbol("a quotient", part)}
                    gap = with_sizes(gap, multiple) if with_sizes(rest, multiple) == 0 else gap
        return gap == 0 or self.has_tested_equal(a, b)

    def decide(self, truth: Truth) -> Truth:
        """A `bool` if these facts settle it. Otherwise it stays as it is."""
        if truth is None or isinstance(truth, bool):
            return truth
        if isinstance(truth, Not):
            inner = self.decide(truth.inner)
            return truth if inner is truth.inner else negated(inner)
        if truth in self.tests:
            return self.tests[truth]
        if isinstance(truth, All):
            parts = tuple(map(self.decide, truth.parts))
            return truth if parts == truth.parts else all_of(parts)
        if truth.relation == "is":
            return False if truth.subject in self._identified else truth
        size = self.size(truth.subject) if self.sizes else None
        if isinstance(size, int) and truth.relation in ("zero", "positive"):
            return size == 0 if truth.relation == "zero" else size > 0
        return truth

    @cached_property
    def _identified(self) -> set[Polynomial]:
        """The values that a test has shown to be one certain constant."""
        passed = [x for x, holds in self.tests.items() if holds and type(x) is Test]
        return {test.subject for test in passed if test.relation == "is"}

    def assuming(self, truth: Truth) -> Facts:
        truth = self.decide(truth)
        if truth is None or isinstance(truth, bool):
            return self
        if isinstance(truth, Not):
            return Facts({**self.tests, truth.inner: False}, self.sizes, self.needed)
        facts = self
        for part in truth.parts if isinstance(truth, All) else ():
            facts = facts.assuming(part)
        if isinstance(truth, Test) and truth.relation == "zero":
            facts = replace(self, sizes=_solved(self.sizes, self.size(truth.subject)))
        return Facts({**facts.tests, truth: True}, facts.sizes, facts.needed)

    def has_tested_equal(self, a: Dim, b: Dim) -> bool:
        """`sizes` do not show that where the test cannot be solved for a symbol."""
        tests = (x for x, holds in self.tests.items() if holds and isinstance(x, Test))
        gaps = [a - b, b - a, *(x.subject for x in tests if x.relation == "zero")]
        gap, opposite, *zeros = (with_sizes(self.size(x), self.needed) for x in gaps)
        return isinstance(gap, Polynomial) and (gap in zeros or opposite in zeros)

    def needing(self, name: Symbol, size: Dim) -> Facts:
        gap = with_sizes(symbol(name.name, name.key) - size, self.needed)
        return replace(self, needed=_solved(self.needed, gap, (Integer,)))


def with_sizes(dim: Dim, sizes: Mapping[Symbol, Dim]) -> Dim:
    try:
        return replaced(dim, sizes) if sizes else dim
    except (ShapeError, ZeroDivisionError):  # A divisor is zero on this path.
        return UNKNOWN


def _solved(
    sizes: Mapping[Symbol, Dim], zero: Dim, kinds: tuple[type, ...] = (object,)
) -> Mapping[Symbol, Dim]:
    """With one more symbol, if `zero` can be solved for one. An `int`'s is the last to go."""
    names = [name for name in symbols_in(zero) if isinstance(name.key, kinds)]
    for name in sorted(names, key=lambda name: isinstance(name.key, Integer)):
        alone = symbol(name.name, name.key)
        for value in (alone - zero, alone + zero):
            if name not in symbols_in(value):
                found = {name: value}
                return {key: with_sizes(old, found) for key, old in sizes.items()} | found
    return sizes
