"""What a recording has learnt about the integers that vary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import product
from typing import Final, Literal, TypeAlias

from . import terms as algebra
from .terms import Terms, as_constant, constant, plus, source, variable

Relation: TypeAlias = Literal["==", "!=", ">="]
"""How a guard's polynomial compares with zero."""

Values: TypeAlias = tuple[int, ...]

LIMIT: Final = 2**31
"""An input is smaller than this in magnitude, which leaves room for products in 64 bits."""

_TYPICAL: Final = 128


class Stage(Enum):
    RECORDING = auto()
    """Every question is answered for the recorded call, with a guard."""
    LOWERING = auto()
    """The same, except that two sizes are equal only if they always are."""
    RUNNING = auto()
    """A size is the number that it has in the current call."""


class Facts:
    """Variables are inputs, such as an axis of an argument, or quotients of earlier ones."""

    def __init__(self) -> None:
        self.stage = Stage.RECORDING
        self.values: Sequence[int] = []
        """Of each variable, in the recorded call and later in the current one."""
        self.guards: dict[tuple[Terms, Relation], None] = {}
        self.pinned: dict[int, Terms] = {}
        """The sizes that were read as plain numbers, by those numbers."""
        self.replaced: dict[int, Terms] = {}
        self.inputs: list[int] = []
        self.quotients: dict[int, tuple[Terms, Terms]] = {}
        self._numbers: dict[tuple[Terms, Terms], int] = {}
        self._even: set[int] = set()
        self._least: list[float] = []
        self._typical: list[int] = []

    def _variable(self, value: int, least: float, typical: int) -> int:
        self.values = [*self.values, value]
        self._least.append(least)
        self._typical.append(typical)
        return len(self.values) - 1

    def input(self, value: int, least: int | None) -> Terms:
        number = self._variable(value, -math.inf if least is None else least, _TYPICAL)
        self.inputs.append(number)
        if least is not None:
            self.guards[plus(variable(number), constant(-least)), ">="] = None
        return variable(number)

    def normal(self, terms: Terms) -> Terms:
        """With what has been learnt since they were made."""
        return algebra.substitute(terms, self.replaced) if self.replaced else terms

    def value(self, terms: Terms) -> int:
        return algebra.value(terms, self.values)

    def typical(self, terms: Terms) -> int:
        """A value to choose layouts by. It is the same whichever call was recorded."""
        return abs(algebra.value(terms, self._typical)) or _TYPICAL

    def floor(self, numerator: Terms, divisor: Terms) -> Terms:
        """The quotient, rounded down."""
        if self.is_zero(divisor):
            raise ZeroDivisionError("integer division or modulo by zero")
        if (exact := algebra.exact_quotient(numerator, divisor)) is not None:
            return exact
        if self.stage is Stage.RECORDING and self._cancels(numerator, divisor):
            return self.floor(self.normal(numerator), self.normal(divisor))
        whole: Terms = ()
        if (by := as_constant(divisor)) is not None:
            if by < 0:
                return self.floor(plus((), numerator, -1), constant(-by))
            whole = algebra.collect((x, count // by) for x, count in numerator)
            numerator = plus(numerator, whole, -by)
            if as_constant(numerator) is not None:
                return whole
        if (numerator, divisor) not in self._numbers:
            lowest = self._lowest(numerator)
            least = lowest // by if by and lowest > -math.inf else -math.inf
            value = self.value(numerator) // self.value(divisor)
            typical = max(self.typical(numerator) // self.typical(divisor), 2)
            self._numbers[numerator, divisor] = number = self._variable(value, least, typical)
            self.quotients[number] = numerator, divisor
        return plus(whole, self.normal(variable(self._numbers[numerator, divisor])))

    def _cancels(self, numerator: Terms, divisor: Terms) -> bool:
        """Whether two inputs that are equal here make the division exact, and now always are.

        `keys.reshape(batch, -1, size)` takes its batch from the queries, which are another input.
        """
        above, below = ({*algebra.variables_in(x)} & {*self.inputs} for x in (numerator, divisor))
        for one, other in product(sorted(below - above), sorted(above - below)):
            same = algebra.substitute(divisor, {one: variable(other)})
            is_equal = self.values[one] == self.values[other]
            if is_equal and algebra.exact_quotient(numerator, same) is not None:
                return self.is_zero(plus(variable(one), variable(other), -1))
        return False

    def lowest(self, terms: Terms) -> float:
        """A number that it is never below."""
        best, scale = self._lowest(terms), 1
        for number in sorted(self.quotients, reverse=True):
            if (parts := algebra.linear_in(terms, number)) is not None:
                (count, rest), (numerator, divisor) = parts, self.quotients[number]
                if (by := as_constant(divisor)) is not None:
                    # `by` times the quotient is the numerator, less at most `by - 1`.
                    near = plus(self.normal(numerator), constant((1 - by) * (count > 0)))
                    terms, scale = plus(plus((), rest, by), near, count), scale * by
                    if (bound := self._lowest(terms)) > -math.inf:
                        best = max(best, -(-bound // scale))
        return best

    def _lowest(self, terms: Terms) -> float:
        total: float = 0
        for monomial, count in terms:
            leasts = [self._least[number] for number in monomial]
            if leasts and (count < 0 or min(leasts) < 0):
                return -math.inf
            total += count * math.prod(leasts)
        return total

    def is_natural(self, terms: Terms) -> bool:
        """Whether it is zero or more."""
        holds = self.value(terms) >= 0
        if self.stage is not Stage.RUNNING:
            terms = terms if holds else plus(constant(-1), terms, -1)
            if (terms, ">=") not in self.guards and self.lowest(terms) < 0:
                self.guards[terms, ">="] = None
                self._raise_least(terms)
        return holds

    def _raise_least(self, terms: Terms) -> None:
        (monomial, count), rest = terms[0], as_constant(terms[1:])
        if len(monomial) == 1 and count > 0 and rest is not None:
            self._least[monomial[0]] = max(self._least[monomial[0]], -(rest // count))

    def is_zero(self, terms: Terms) -> bool:
        holds = self.value(terms) == 0
        if self.stage is Stage.RUNNING or as_constant(terms) is not None:
            return holds
        unit = algebra.content(terms) * (1 if terms[0][1] > 0 else -1)
        terms = tuple((monomial, count // unit) for monomial, count in terms)
        if holds:
            self.guards[terms, "=="] = None
            if self.stage is Stage.RECORDING:
                self._solve(terms)
        elif (terms, "!=") not in self.guards and not self._avoids_zero(terms):
            self.guards[terms, "!="] = None
        return holds

    def _avoids_zero(self, terms: Terms) -> bool:
        if algebra.content(tuple(term for term in terms if term[0])) > 1:
            return True  # The constant is no multiple of what the rest is.
        return self.lowest(terms) > 0 or self.lowest(plus((), terms, -1)) > 0

    def _solve(self, zero: Terms) -> None:
        """Do without a variable, so that sizes which were found equal have the same terms."""
        for number in algebra.variables_in(zero):
            rest = algebra.exact_quotient(zero, variable(number))
            if rest is not None and self.value(rest) == 0:
                self.is_zero(rest)
                return
        for number in algebra.variables_in(zero):
            if (parts := algebra.linear_in(zero, number)) is not None and abs(parts[0]) == 1:
                self._replace(number, plus((), parts[1], -parts[0]))
                return
        # Products agree when the divisions in them come out even, as in a split into windows.
        for number in algebra.variables_in(zero):
            if number in self.quotients and self._comes_out_even(number):
                self.is_zero(self.normal(zero))
                return
        for number in algebra.variables_in(zero):
            self.is_zero(plus(self.normal(variable(number)), constant(-self.values[number])))

    def _comes_out_even(self, quotient: int) -> bool:
        """Whether a division that was not known to be even is so here, and now always."""
        numerator, divisor = self.quotients[quotient]
        rest = self.normal(plus(numerator, algebra.times(variable(quotient), divisor), -1))
        if not rest or quotient in self._even or as_constant(divisor) is None or self.value(rest):
            return False
        self._even.add(quotient)
        return self.is_zero(rest)

    def _replace(self, number: int, terms: Terms) -> None:
        new = {number: terms}
        self.replaced = new | {n: algebra.substitute(t, new) for n, t in self.replaced.items()}
        for quotient, parts in self.quotients.items():
            if quotient not in self.replaced and all(
                as_constant(self.normal(part)) is not None for part in parts
            ):
                self._replace(quotient, constant(self.values[quotient]))

    def pin(self, terms: Terms) -> int:
        """Its value, which every call must now have. Kernels still take it as an argument."""
        value = self.value(terms)
        if self.stage is not Stage.RUNNING and as_constant(terms) is None:
            self.guards[plus(terms, constant(-value)), "=="] = None
            self.pinned.setdefault(value, terms)
        return value

    def conditions(self) -> list[str]:
        return [f"{source(terms)} {relation} 0" for terms, relation in self.guards]

    def finish(self) -> None:
        """End the recording."""
        self.stage, self.values = Stage.RUNNING, tuple(self.values)
        small = [f"-{LIMIT} < n{number} < {LIMIT}" for number in self.inputs]
        lines = []
        for number, (numerator, divisor) in self.quotients.items():
            if as_constant(divisor) is None:
                lines.append(f"if not {source(divisor)}: return None")
            lines.append(f"n{number} = {source(numerator)} // {source(divisor)}")
        lines += [f"if not {test}: return None" for test in [*small, *self.conditions()]]
        every = map(variable, range(len(self.values)))
        self._evaluate = _function(self.inputs, lines, every)

    def admit(self, inputs: Sequence[int]) -> Values | None:
        """All the variables' values in a call with these inputs, or `None` if a guard fails."""
        return self._evaluate(*inputs)

    def table(self, wanted: Iterable[Terms]) -> Callable[[], Values]:
        """What gives these polynomials' values in the current call."""
        function = _function(range(len(self.values)), [], wanted)
        count = len(self.values)
        return lambda: function(*self.values[:count])


def _function(
    parameters: Iterable[int], lines: Sequence[str], results: Iterable[Terms]
) -> Callable[..., Values]:
    """Straight-line Python, which is many times as fast as a walk over the terms."""
    head = f"def evaluate({', '.join(f'n{number}' for number in parameters)}):"
    last = f"return ({''.join(f'{source(terms)}, ' for terms in results)})"
    names: dict[str, Callable[..., Values]] = {}
    exec("\n    ".join([head, *lines, last]), names)
    return names["evaluate"]
