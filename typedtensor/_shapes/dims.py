"""The dimension algebra: integers, symbols and unknown, under `+ - * //`.

A symbolic size is held as a polynomial in one normal form, so `==` decides whether two sizes are
the same for every value of their symbols, and a rule is written as ordinary arithmetic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import gcd, lcm
from operator import and_
from typing import Final, TypeAlias, final

from .._errors import ShapeError
from .interning import Interned

_remembered: Final = lru_cache(maxsize=4096)
"""A type checker meets the same few sizes again and again."""


@final
class Unknown:
    """A size that fits anything. Arithmetic on it is unknown too."""

    def _absorb(self, other: Dim) -> Unknown:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = _absorb
    __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _absorb

    def __neg__(self) -> Unknown:
        return self

    def __repr__(self) -> str:
        return "?"


UNKNOWN: Final = Unknown()


@dataclass(frozen=True, eq=False)
class Symbol(Interned):
    """A variable or a named axis. `key` tells apart symbols that share a name."""

    name: str
    key: Hashable = None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Variable:
    """The key of a size variable, such as `B`. It may equal arithmetic on others, as `H * W`."""

    module: str


@dataclass(frozen=True)
class Integer:
    """The key of an `int` whose value is not known, such as `cfg.dim`. It may equal any size.

    If there are `options` it is one of them. It is never taken for the size `unlike`.
    """

    identity: Hashable
    options: tuple[int | Polynomial, ...] = ()
    unlike: Dim | None = None


@dataclass(frozen=True)
class Exact:
    """The key of a symbol about which nothing is assumed, to find out what a rule would assume."""

    key: Hashable


@dataclass(frozen=True, eq=False)
class Floor(Interned):
    """A division that could not be carried out."""

    numerator: int | Polynomial
    divisor: int | Polynomial

    def __str__(self) -> str:
        return f"{_bracketed(self.numerator)} // {_bracketed(self.divisor)}"


Atom: TypeAlias = Symbol | Floor
Monomial: TypeAlias = tuple[Atom, ...]


@final
@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Interned):
    """A sum of integer multiples of products of atoms. It is never a plain integer."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return other if isinstance(other, Unknown) else _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return other if isinstance(other, Unknown) else _times(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return other if isinstance(other, Unknown) else _floor(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return other if isinstance(other, Unknown) else _floor(other, self)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        text = ""
        for atoms, count in sorted(self.terms, key=lambda term: term[1] < 0):
            alone = len(atoms) == 1 and abs(count) == 1 and (count > 0 or bool(text))
            factors = [f"({a})" if isinstance(a, Floor) and not alone else str(a) for a in atoms]
            if abs(count) != 1 or not atoms:
                factors.insert(0, str(abs(count)))
            sign = (" - " if count < 0 else " + ") if text else ("-" if count < 0 else "")
            text += sign + " * ".join(factors)
        return text


Dim: TypeAlias = int | Polynomial | Unknown
Shape: TypeAlias = tuple[Dim, ...]

CLASHES: Final[ContextVar[list[tuple[Dim, Dim]] | None]] = ContextVar("clashes", default=None)
"""The checker sets it to a list, to learn which sizes a rule has found to differ. So it also tells
a rule that the checker is asking, and not a run."""


@_remembered
def symbol(name: str, key: Hashable = None) -> Polynomial:
    """The size that is just this symbol."""
    return _from_atom(Symbol(name, key))


def product(dims: Iterable[Dim]) -> Dim:
    """How many elements these axes hold."""
    total: Dim = 1
    for dim in dims:
        if dim == 0:
            return 0
        total = total * dim
    return total


def substitute(dim: Dim, lookup: Callable[[Symbol], Dim]) -> Dim:
    """`dim` with each symbol replaced by what `lookup` gives for it."""
    if not isinstance(dim, Polynomial):
        return dim

    def value(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return lookup(atom)
        return substitute(atom.numerator, lookup) // substitute(atom.divisor, lookup)

    if len(dim.terms) == 1 and dim.terms[0][1] == 1 == len(dim.terms[0][0]):
        return value(dim.terms[0][0][0])
    total: Dim = 0
    for atoms, count in dim.terms:
        total = total + count * product(map(value, atoms))
    return total


def assume_exact(dim: Dim) -> Dim:
    """`dim` with `h * (d // h)` taken to be `d`, as whoever splits an axis means it.

    `2 * ((d + 1) // 2)` stays as it is: `d + 1` may have been split, or `d` rounded up.
    So does a sum, such as the `t + 2 * (k // 2) - k + 1` of a padded window.
    """
    is_product = isinstance(dim, Polynomial) and all(count > 0 for _, count in dim.terms)
    return _undivided(dim, False) if is_product else dim


def differ(a: Dim, b: Dim) -> bool:
    """Whether the two cannot be the same size. If only their numbers can tell, they do not."""
    if a == b or isinstance(a, Unknown) or isinstance(b, Unknown) or _may_be_equal(a, b):
        return False
    if (clashes := CLASHES.get()) is not None:
        clashes.append((a, b))
    return True


@_remembered
def symbols_in(dim: Dim) -> tuple[Symbol, ...]:
    """The symbols that it is made from, by name."""
    found: dict[Symbol, Dim] = {}
    substitute(dim, lambda name: found.setdefault(name, UNKNOWN))
    return tuple(sorted(found, key=str))


def as_symbol(dim: object) -> Symbol | None:
    """The symbol, if the size is nothing more."""
    if type(dim) is not Polynomial or len(dim.terms) > 1:
        return None
    atoms, count = dim.terms[0]
    return atoms[0] if count == 1 == len(atoms) and type(atoms[0]) is Symbol else None


def replaced(dim: Dim, sizes: Mapping[Symbol, Dim]) -> Dim:
    """`dim` with these symbols replaced. The others stand for themselves."""
    if not isinstance(dim, Polynomial) or sizes.keys().isdisjoint(symbols_in(dim)):
        return dim
    return substitute(dim, lambda name: sizes.get(name, _from_atom(name)))


def better_known(a: Dim, b: Dim) -> Dim:
    """Of two sizes that do not differ, the one that says more."""
    return a if a == b else min(a, b, key=_vagueness)


def _vagueness(dim: Dim) -> tuple[bool, bool, int]:
    if not isinstance(dim, Polynomial):
        return dim is UNKNOWN, False, 0
    keys = [name.key for name in symbols_in(dim)]
    has_options = any(isinstance(key, Integer) and key.options for key in keys)
    return False, has_options, sum(len(atoms) for atoms, _ in dim.terms)


def exact_quotient(numerator: int | Polynomial, divisor: int | Polynomial) -> Dim | None:
    """The quotient when the division leaves nothing over for any value of the symbols."""
    if divisor == 0:
        return None
    lead_atoms, lead_count = _terms(divisor)[0]
    quotient: Dim = 0
    while numerator != 0:
        atoms, count = _terms(numerator)[0]
        if count % lead_count or Counter(lead_atoms) - Counter(atoms):
            return None
        rest = tuple((Counter(atoms) - Counter(lead_atoms)).elements())
        step = _collect([(rest, count // lead_count)])
        quotient = quotient + step
        numerator = _as_known(numerator - step * divisor)
    return quotient


def cancelled(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """The two without the symbols that are factors of both."""
    if isinstance(numerator, Polynomial) and isinstance(divisor, Polynomial):
        shared = reduce(and_, (Counter(atoms) for atoms, _ in numerator.terms + divisor.terms))
        factor = _collect([(tuple(shared.elements()), 1)])
        return numerator // factor, divisor // factor
    return numerator, divisor


def show(shape: Iterable[Dim]) -> str:
    """A shape as messages write it: `[B, 128]`."""
    return f"[{', '.join(map(str, shape))}]"


@_remembered
def _may_be_equal(a: int | Polynomial, b: int | Polynomial) -> bool:
    gap = a - b
    if not isinstance(gap, Polynomial):
        return gap == 0
    names = symbols_in(gap)
    if any(isinstance(name.key, Exact) for name in names):
        return False
    for name in names:
        if isinstance(name.key, Integer) and name.key.unlike in (a, b):
            return name not in (as_symbol(a), as_symbol(b))
        if isinstance(name.key, Integer) and name.key.options:
            pairs = ((replaced(a, {name: n}), replaced(b, {name: n})) for n in name.key.options)
            return any(_may_be_equal(*pair) for pair in pairs)
    if _may_vanish(gap):
        return True
    has_arithmetic = any(isinstance(x, Polynomial) and as_symbol(x) is None for x in (a, b))
    kinds = (Integer, Variable) if has_arithmetic else (Integer,)
    return any(isinstance(name.key, kinds) for name in names) and _has_a_solution(a, b, gap)


def _has_a_solution(a: int | Polynomial, b: int | Polynomial, gap: Polynomial) -> bool:
    """`T + 1 = 0`, `2 * N = 7`, `D + H = D` and `D = 4 * D` have none that is of any use."""
    counts = [count for atoms, count in gap.terms if atoms]
    constant = sum(count for atoms, count in gap.terms if not atoms)
    if constant % gcd(*counts) or all(count * constant > 0 for count in counts):
        return False
    is_plain = all(type(x) is Symbol and type(x.key) is Variable for xs, _ in gap.terms for x in xs)
    if is_plain and 0 not in (a, b) and len({count > 0 for _, count in gap.terms}) == 1:
        return False
    return 0 in (a, b) or a * _terms(b)[0][1] != b * _terms(a)[0][1]


@_remembered
def _may_vanish(gap: Polynomial) -> bool:
    """Whether it is zero if either the dividends or the symbols are multiples of the divisors."""
    if _undivided(gap, True) == 0:
        return True
    unit = _divisors(gap)
    multiple = substitute(gap, lambda name: unit * _from_atom(name))
    return _undivided(multiple, True) == 0


def _divisors(dim: int | Polynomial) -> int:
    """A multiple of every number that a part of it is divided by."""
    floors = (atom for atoms, _ in _terms(dim) for atom in atoms if isinstance(atom, Floor))
    return lcm(*(_divisors(x.numerator) * _terms(x.divisor)[0][1] for x in floors))


@_remembered
def _undivided(dim: int | Polynomial, with_offsets: bool) -> int | Polynomial:
    """With each product of a quotient and its divisor replaced by the dividend."""
    total: Dim = 0
    for atoms, count in _terms(dim):
        term = _collect([(atoms, count)])
        for index, atom in enumerate(atoms):
            if isinstance(atom, Floor) and (with_offsets or not _has_offset(atom)):
                others = _collect([(atoms[:index] + atoms[index + 1 :], count)])
                if (rest := exact_quotient(others, atom.divisor)) is not None:
                    term = _undivided(_as_known(rest * atom.numerator), with_offsets)
                    break
        total = total + term
    return _as_known(total)


def _has_offset(division: Floor) -> bool:
    return isinstance(division.divisor, int) and not _terms(division.numerator)[-1][0]


@_remembered
def _sum(a: Polynomial, b: int | Polynomial) -> Dim:
    return _collect([*a.terms, *_terms(b)])


@_remembered
def _times(a: Polynomial, b: int | Polynomial) -> Dim:
    return _collect((x + y, i * j) for x, i in a.terms for y, j in _terms(b))


@_remembered
def _floor(numerator: int | Polynomial, divisor: int | Polynomial) -> Dim:
    if divisor == 0:
        raise ShapeError(f"cannot divide the size {numerator} by zero")
    if (quotient := exact_quotient(numerator, divisor)) is not None:
        return quotient
    if isinstance(divisor, Polynomial):
        return _from_atom(Floor(numerator, divisor))
    if divisor < 0:
        return -numerator // -divisor
    whole = _collect((atoms, count // divisor) for atoms, count in _terms(numerator))
    left: Mapping[Monomial, int] = {a: n % divisor for a, n in _terms(numerator) if n % divisor}
    if not any(left):
        return whole
    # (2H + 1) // 4 is H // 2: a constant smaller than the common factor never carries.
    common = gcd(divisor, *(count for atoms, count in left.items() if atoms))
    rest = _collect((atoms, count // common) for atoms, count in left.items())
    divisor //= common
    for atoms, count in _terms(rest):
        match atoms, count:
            case (Floor(inner, int(by)),), 1:  # (a // b + c) // d is (a + b c) // (b d)
                others = rest - _collect([(atoms, 1)])
                return whole + (inner + others * by) // (by * divisor)
    return whole + _from_atom(Floor(rest, divisor))


def _from_atom(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def _terms(dim: int | Polynomial) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Polynomial) else (((), dim),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> int | Polynomial:
    """The normal form: like terms added, highest degree first, then by name."""
    counts: Counter[Monomial] = Counter()
    for atoms, count in terms:
        counts[tuple(sorted(atoms, key=_atom_order))] += count
    kept = [term for term in counts.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return counts[()]
    kept.sort(key=lambda term: (-len(term[0]), [_atom_order(atom) for atom in term[0]]))
    return Polynomial(tuple(kept))


@_remembered
def _atom_order(atom: Atom) -> tuple[bool, str, str]:
    if isinstance(atom, Symbol):
        return False, atom.name, repr(atom.key)
    parts = (*_terms(atom.numerator), *_terms(atom.divisor))
    return True, str(atom), repr([_atom_order(inner) for atoms, _ in parts for inner in atoms])


def _as_known(dim: Dim) -> int | Polynomial:
    assert not isinstance(dim, Unknown)
    return dim


def _bracketed(dim: int | Polynomial) -> str:
    text = str(dim)
    return f"({text})" if " " in text else text
