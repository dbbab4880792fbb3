"""Whether a tensor fits an annotation, and what that makes of the annotation's variables.

The words are those of `@checked`, which asks the same at run time.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from .._shapes.dims import (
    UNKNOWN,
    Dim,
    Polynomial,
    Symbol,
    Unknown,
    differ,
    substitute,
    symbol,
    symbols_in,
)
from .._shapes.errors import DTypeError, ShapeError, TapeError
from ._static import ANY_AXES, NO_TAPE, OWNS_TAPE, Axes, Marker, Run, Static, parts_of


def _axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


@dataclass
class Matcher:
    """`free` are the variables that matching may bind. Any other stands for itself."""

    free: Collection[Symbol] = ()
    bound: dict[Symbol, tuple[Any, str]] = field(default_factory=dict)  # value, and where from
    waiting: list[tuple[Polynomial, Dim, str]] = field(default_factory=list)

    def copy(self) -> Matcher:
        return replace(self, bound=dict(self.bound), waiting=list(self.waiting))

    def tensor(self, needed: Static, given: Static, where: str) -> None:
        """Raise the error for a tensor that does not fit. `where` names the place."""
        if (why := self._shape(needed.shape, given.shape, where)) is not None:
            raise ShapeError(f"{where} needs shape {needed} but gets {given}: {why}")
        if (dtype := self._marker(needed.dtype, given.dtype, where)) is not None:
            raise DTypeError(
                f"{where} needs {dtype} but gets {given.dtype}; convert it with `.astype`, "
                "or change the dtype in the type, which is f32 unless it is given"
            )
        if (tape := self._marker(needed.tape, given.tape, where)) is not None:
            cure = _tape_cure(needed.tape, given.tape, needed.tape in self.free)
            raise TapeError(f"{where} needs {tape} but gets {given.tape}; {cure}")

    def size(self, needed: Dim, given: Dim, where: str) -> None:
        """The same for an argument that is a size."""
        if (why := self._axis(needed, given, where)) is not None:
            reason = "" if why == f"{given} is not {needed}" else f": {why}"
            raise ShapeError(f"{where} needs size {needed} but gets {given}{reason}")

    def sizes(self, name: str, needed: Axes, given: Axes, where: str) -> None:
        """The same for the sizes among the type arguments of the class `name`."""
        if (why := self._shape(needed, given, where)) is not None:
            raise ShapeError(
                f"{where} needs {name}{Static(needed)} but gets {name}{Static(given)}: {why}"
            )

    def _marker(self, needed: Marker, given: Marker, where: str) -> str | None:
        if needed is None or given is None:
            return None
        if not isinstance(needed, Symbol) or needed not in self.free:
            return None if needed == given else str(needed)
        known, source = self.bound.setdefault(needed, (given, where))
        return None if known == given else f"{needed}, which is {known} in {source},"

    def _shape(self, needed: Axes, given: Axes, where: str) -> str | None:
        head, run, tail = parts_of(needed)
        front, given_run, back = parts_of(given)
        count, fixed = len(head) + len(tail), len(front) + len(back)
        middle: Axes = ()
        if given_run is None:
            if fixed < count or (run is None and fixed > count):
                return f"it has {_axes(fixed)}, not {count}{' or more' if run else ''}"
            middle = front[len(head) : fixed - len(tail)]
            sizes = front[: len(head)] + front[fixed - len(tail) :]
        elif run is None:
            if given_run.symbol is not None:
                return f"{given_run} may be any number of axes"
            if fixed > count:
                return f"it has {_axes(fixed)} or more, not {count}"
            sizes = (*front, *[UNKNOWN] * (count - fixed), *back)
        else:
            missing_front, missing_back = len(head) - len(front), len(tail) - len(back)
            middle = (*front[len(head) :], given_run, *back[: max(-missing_back, 0)])
            if missing_front > 0 or missing_back > 0:
                middle = (ANY_AXES,)
            sizes = (*front[: len(head)], *[UNKNOWN] * missing_front, *[UNKNOWN] * missing_back)
            sizes += back[max(-missing_back, 0) :]
        if run is not None and (why := self._run(run, middle, where)) is not None:
            return why
        for axis, size in zip(head + tail, sizes, strict=True):
            if (why := self._axis(axis, size, where)) is not None:
                return why
        return None

    def _run(self, run: Run, given: Axes, where: str) -> str | None:
        if run.symbol is None or given == (ANY_AXES,):
            return None
        if run.symbol not in self.free:
            return None if given == (run,) or ANY_AXES in given else f"{Static(given)} is not {run}"
        known, source = self.bound.setdefault(run.symbol, (given, where))
        if known == given or Matcher()._shape(known, given, where) is None:
            return None
        return f"{run} is {Static(known)} in {source}"

    def _axis(self, needed: Dim, given: Dim, where: str) -> str | None:
        if given is UNKNOWN:
            return None
        names = [name for name in symbols_in(needed) if name in self.free]
        if not names or not isinstance(needed, Polynomial):
            return f"{given} is not {needed}" if differ(needed, given) else None
        if needed == symbol(names[0].name, names[0].key):
            known, source = self.bound.setdefault(names[0], (given, where))
            return f"{needed} is {known} in {source}" if differ(known, given) else None
        if any(name not in self.bound for name in names):
            self.waiting.append((needed, given, where))
        elif differ(value := self.evaluated(needed), given):
            return f"{needed} is {value}, since {self._reasons(needed)}"
        return None

    def evaluated(self, dim: Dim, others: Dim = UNKNOWN) -> Dim:
        """With its variables' sizes put in, and `others` for those that have none."""

        def size(name: Symbol) -> Dim:
            if name not in self.free:
                return symbol(name.name, name.key)
            found: Dim = self.bound[name][0] if name in self.bound else others
            return found

        return substitute(dim, size)

    def applied(self, x: Static) -> Static:
        """The tensor with what is known of its variables put in."""
        shape: list[Dim | Run] = []
        for axis in x.shape:
            if not isinstance(axis, Run):
                shape.append(self.evaluated(axis))
            elif axis.symbol in self.free and axis.symbol is not None:
                shape += self.bound.get(axis.symbol, [(ANY_AXES,)])[0]
            else:
                shape.append(axis)
        tape, dtype = (
            self.bound.get(m, [None])[0] if isinstance(m, Symbol) and m in self.free else m
            for m in (x.tape, x.dtype)
        )
        return Static(tuple(shape), tape, dtype)

    def _reasons(self, dim: Dim) -> str:
        known = [(name, *self.bound[name]) for name in symbols_in(dim) if name in self.bound]
        return " and ".join(f"{name} is {size} in {source}" for name, size, source in known)

    def settle(self) -> None:
        """Check the arithmetic that was waiting for its variables, and solve what is linear."""
        for entry in self.waiting:
            dim, size, where = entry
            names = [name for name in symbols_in(dim) if name in self.free]
            unbound = [name for name in names if name not in self.bound]
            problem = f"{where} has size {size} for {dim}"
            if not unbound:
                if differ(value := self.evaluated(dim), size):
                    raise ShapeError(f"{problem}, which is {value}, since {self._reasons(dim)}")
            elif len(unbound) > 1 or (solution := self._solved(dim, size)) is None:
                continue
            elif differ(self.evaluated(dim, solution), size) or _is_negative(solution):
                known = self._reasons(dim)
                because = known and f", since {known}"
                raise ShapeError(f"{problem}, which no size {unbound[0]} gives{because}")
            else:
                self.bound[unbound[0]] = solution, where
            self.waiting.remove(entry)
            return self.settle()

    def _solved(self, dim: Polynomial, size: Dim) -> Dim | None:
        variable = symbol("", "the variable that is solved for")
        try:
            offset = self.evaluated(dim, 0)
            slope = self.evaluated(dim, 1) - offset
            linear = self.evaluated(dim, variable) == slope * variable + offset
        except ShapeError:  # It is a divisor.
            return None
        if not linear or slope == 0 or isinstance(slope, Unknown):
            return None
        return (size - offset) // slope


def _is_negative(dim: Dim) -> bool:
    return isinstance(dim, int) and dim < 0


def _tape_cure(needed: Marker, given: Marker, is_variable: bool) -> str:
    if isinstance(needed, Symbol) and not is_variable:
        return "compute it from the input that has that tape, or call `.tape_like(x)` on it"
    cure = "`.trace()` the input" if given == NO_TAPE or needed == OWNS_TAPE else "`.detach()` it"
    return cure if is_variable else f"{cure}, or write a tape variable in the type to take both"
