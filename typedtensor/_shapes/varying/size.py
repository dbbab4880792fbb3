"""An integer that is a polynomial in a recording's variables."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from numbers import Integral, Number
from typing import Any, Final, TypeAlias, cast

from . import terms as algebra
from .terms import Terms, as_constant, constant, plus
from .variables import LIMIT, Facts, Stage

Integer: TypeAlias = int
"""An `int` or a `Size`, which is made to pass for one."""

_LARGEST_COEFFICIENT: Final = 2**48


class Variables(Facts):
    """The integers that vary between the calls that one plan serves."""

    def axis(self, size: int) -> Integer:
        """A variable for an axis. Sizes 0 and 1 are special to too many ops, and stay fixed."""
        return cast(int, Size(self, self.input(size, 2))) if self.suits_axis(size) else size

    def integer(self, number: int) -> Integer:
        return cast(int, Size(self, self.input(number, None))) if abs(number) < LIMIT else number

    def numbered(self, number: int) -> Integer:
        """The variable that is written `n0`, `n1` and so on."""
        return cast(int, Size(self, algebra.variable(number)))

    @staticmethod
    def suits_axis(size: int) -> bool:
        return 2 <= size < LIMIT

    def unpinned(self, number: int) -> Integer:
        """The size that gave this plain number, such as that of `len(x)`, or else the number."""
        terms = self.normal(self.pinned.get(number, ())) if number > 1 else ()
        return number if as_constant(terms) is not None else cast(int, Size(self, terms))


def _arithmetic(name: str, combine: Callable[[Facts, Terms, Terms], Terms]) -> tuple[Any, Any]:
    plain = getattr(operator, name)

    def apply(self: Size, other: Any, reflected: bool) -> Any:
        theirs = self._terms_of(other)
        if theirs is None:
            return self._with_other(plain, other, reflected)
        pair = (theirs, self.terms) if reflected else (self.terms, theirs)
        if self.variables.stage is Stage.RUNNING:
            return plain(*map(self.variables.value, pair))
        shown = other if type(self) is Size and isinstance(other, Size) else self
        return shown._of(combine(self.variables, *pair))

    return lambda self, other: apply(self, other, False), lambda self, other: apply(
        self, other, True
    )


def _remainder(facts: Facts, a: Terms, b: Terms) -> Terms:
    return plus(a, algebra.times(facts.floor(a, b), b), -1)


def _order(name: str, sign: int, strict: bool) -> Any:
    def compare(self: Size, other: Any) -> Any:
        if type(other) is float:  # The integer on its proper side decides as well.
            if not math.isfinite(other):
                return getattr(operator, name)(0, other)
            other = math.floor(other) if strict == (sign > 0) else math.ceil(other)
        theirs = self._terms_of(other)
        if theirs is None:
            return self._with_other(getattr(operator, name), other, False)
        gap = plus(constant(-strict), plus(self.terms, theirs, -1), sign)
        return self.variables.is_natural(gap)

    return compare


def _on_value(function: Callable[..., Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: self._with_other(function, other, False),
        lambda self, other: self._with_other(function, other, True),
    )


class Size:
    """It passes for an `int`, with `isinstance` too, but is none: so C code cannot read its value
    without `__index__`, which pins it with a guard. `+ - * // %` give sizes again.

    Its hash is that of its terms, so a cache neither pins it nor confuses it with a number.
    """

    __slots__ = ("_hash", "_terms", "variables")

    def __init__(self, variables: Variables, terms: Terms) -> None:
        self.variables, self._terms = variables, terms
        self._hash = hash((id(variables), terms))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    @property
    def terms(self) -> Terms:
        return self.variables.normal(self._terms)

    def _of(self, terms: Terms) -> Any:
        if (number := as_constant(terms)) is not None:
            return number
        if any(abs(count) > _LARGEST_COEFFICIENT for _, count in terms):  # as in a hash
            return self.variables.pin(terms)
        return type(self)(self.variables, terms)

    def _terms_of(self, other: object) -> Terms | None:
        if type(other) is int:
            return constant(other)
        if isinstance(other, Size) and other.variables is self.variables:
            return other.terms
        return constant(int(other)) if isinstance(other, Integral) else None

    def _with_other(self, function: Callable[..., Any], other: Any, reflected: bool) -> Any:
        """An operation that leaves the integers."""
        if not isinstance(other, Number):
            return NotImplemented
        other = int(other) if isinstance(other, Size) else other
        return function(other, int(self)) if reflected else function(int(self), other)

    __add__, __radd__ = _arithmetic("add", lambda _, a, b: plus(a, b))
    __sub__, __rsub__ = _arithmetic("sub", lambda _, a, b: plus(a, b, -1))
    __mul__, __rmul__ = _arithmetic("mul", lambda _, a, b: algebra.times(a, b))
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", Facts.floor)
    __mod__, __rmod__ = _arithmetic("mod", _remainder)
    __ge__, __gt__ = _order("ge", 1, False), _order("gt", 1, True)
    __le__, __lt__ = _order("le", -1, False), _order("lt", -1, True)
    __truediv__, __rtruediv__ = _on_value(operator.truediv)
    __and__, __rand__ = _on_value(operator.and_)
    __or__, __ror__ = _on_value(operator.or_)
    __xor__, __rxor__ = _on_value(operator.xor)
    __lshift__, __rlshift__ = _on_value(operator.lshift)
    __rshift__, __rrshift__ = _on_value(operator.rshift)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(int(self), int(exponent), int(modulus))
        if type(exponent) is int and exponent == 2:
            return self * self
        return self._with_other(operator.pow, exponent, False)

    def __rpow__(self, base: Any) -> Any:
        return self._with_other(operator.pow, base, True)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self + 0

    __trunc__ = __floor__ = __ceil__ = __pos__

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def clamped(self) -> Integer:
        return cast(int, +self if self >= 0 else 0)

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __eq__(self, other: object) -> Any:
        theirs = self._terms_of(other)
        if theirs is None:
            return self._with_other(operator.eq, other, False)
        gap = plus(self.terms, theirs, -1)
        if self.variables.stage is Stage.LOWERING:
            return not gap
        return self.variables.is_zero(gap)

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        return not self.variables.is_zero(self.terms)

    def __index__(self) -> int:
        return self.variables.pin(self.terms)

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Or NumPy would make an array of objects."""
        data = bytearray(int(self).to_bytes(8, sys.byteorder, signed=True))
        return {"version": 3, "shape": (), "typestr": "=i8", "data": data}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(int(self), name)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return int, (int(self),)

    def __copy__(self) -> Size:
        return self

    def __deepcopy__(self, memo: object) -> Size:
        return self

    def __repr__(self) -> str:
        """As C and Python write it. It pins nothing: some messages are built before any error."""
        return algebra.source(self.terms)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else str(self)
