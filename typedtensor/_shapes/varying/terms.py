"""Polynomials in numbered variables, in one normal form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the variables that are multiplied, highest first."""

Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Monomials and their coefficients, in falling order. Zero has none."""


def collect(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    totals: dict[Monomial, int] = {}
    for monomial, count in terms:
        totals[monomial] = totals.get(monomial, 0) + count
    return tuple(sorted((term for term in totals.items() if term[1]), reverse=True))


def constant(number: int) -> Terms:
    return (((), number),) if number else ()


def variable(number: int) -> Terms:
    return (((number,), 1),)


def as_constant(terms: Terms) -> int | None:
    if not terms:
        return 0
    return None if terms[0][0] else terms[0][1]


def plus(a: Terms, b: Terms, scale: int = 1) -> Terms:
    """`a + b * scale`."""
    return collect([*a, *((monomial, count * scale) for monomial, count in b)])


def times(a: Terms, b: Terms) -> Terms:
    return collect((tuple(sorted(x + y, reverse=True)), i * j) for x, i in a for y, j in b)


def exact_quotient(numerator: Terms, divisor: Terms) -> Terms | None:
    """The quotient, if long division leaves nothing over."""
    lead, lead_count = divisor[0]
    quotient: Terms = ()
    while numerator:
        monomial, count = numerator[0]
        rest = list(monomial)
        for number in lead:
            if number not in rest:
                return None
            rest.remove(number)
        if count % lead_count:
            return None
        step = ((tuple(rest), count // lead_count),)
        quotient, numerator = plus(quotient, step), plus(numerator, times(step, divisor), -1)
    return quotient


def content(terms: Terms) -> int:
    """The largest number that divides every coefficient."""
    return math.gcd(*(count for _, count in terms))


def variables_in(terms: Terms) -> list[int]:
    """Highest first."""
    return sorted({number for monomial, _ in terms for number in monomial}, reverse=True)


def linear_in(terms: Terms, number: int) -> tuple[int, Terms] | None:
    """A variable's coefficient and the other terms, if it occurs only once and alone."""
    having = [term for term in terms if number in term[0]]
    if len(having) != 1 or len(having[0][0]) != 1:
        return None
    return having[0][1], tuple(term for term in terms if term != having[0])


def substitute(terms: Terms, replacements: Mapping[int, Terms]) -> Terms:
    if not any(number in replacements for monomial, _ in terms for number in monomial):
        return terms
    total: Terms = ()
    for monomial, count in terms:
        term = constant(count)
        for number in monomial:
            term = times(term, replacements.get(number, variable(number)))
        total = plus(total, term)
    return total


def value(terms: Terms, values: Sequence[int]) -> int:
    total = 0
    for monomial, count in terms:
        for number in monomial:
            count *= values[number]
        total += count
    return total


def source(terms: Terms) -> str:
    """An operand in C and in Python, in which variable 0 is `n0`."""
    text = ""
    for monomial, count in terms:
        factors = [f"n{number}" for number in reversed(monomial)]
        if abs(count) != 1 or not factors:
            factors.insert(0, str(abs(count)))
        text += (" - " if count < 0 else " + ") if text else "-" * (count < 0)
        text += " * ".join(factors)
    return f"({text})" if " " in text or "-" in text else text or "0"
