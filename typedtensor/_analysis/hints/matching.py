"""Whether a tensor fits an annotation, and what that makes of the annotation's variables."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..._errors import ShapeError, TapeError
from ..._shapes import annotations as rules
from ..._shapes.dims import (
    UNKNOWN,
    Dim,
    Polynomial,
    Symbol,
    Variable,
    as_symbol,
    differ,
    symbols_in,
)
from ..values.conditions import with_sizes
from ..values.objects import size_of
from ..values.tensors import ANY_AXES, NO_TAPE, OWNS_TAPE, Axes, Marker, Run, Static, parts_of


@dataclass
class Matcher:
    """The variables of one call's annotations. Unless it `binds`, each stands for itself.

    If it `mixes_tapes`, a tape variable that gets two tapes becomes unknown.
    """

    binds: bool = True
    mixes_tapes: bool = False
    bound: dict[Symbol, tuple[Any, str]] = field(default_factory=dict)  # value, and where from
    waiting: list[tuple[Polynomial, Dim, str]] = field(default_factory=list)

    def copy(self) -> Matcher:
        return replace(self, bound=dict(self.bound), waiting=list(self.waiting))

    def is_free(self, name: object) -> bool:
        return self.binds and isinstance(name, Symbol) and isinstance(name.key, Variable)

    def value(self, name: Symbol) -> Any:
        return self.bound[name][0] if name in self.bound else None

    def tensor(self, needed: Static, given: Static, where: str) -> None:
        """Raise the error for a tensor that does not fit. `where` names the place."""
        if (why := self._shape(needed.shape, given.shape, where)) is not None:
            raise rules.wrong_shape(where, needed, given, why)
        if (dtype := self._marker(needed.dtype, given.dtype, where)) is not None:
            raise rules.wrong_dtype(where, dtype, given.dtype)
        if given.tape is None:
            self.forget_tape(needed.tape, where)
        if (tape := self._marker(needed.tape, given.tape, where)) is None:
            return
        is_free = self.is_free(needed.tape)
        if isinstance(needed.tape, Symbol) and is_free and self.mixes_tapes:
            self.bound[needed.tape] = None, where
            return
        if isinstance(needed.tape, Symbol) and not is_free:
            raise TapeError(
                f"{where} needs {tape} but gets {given.tape}; compute it from the input that has "
                "that tape, or call `.tape_like(x)` on it"
            )
        is_missing = given.tape == NO_TAPE or needed.tape == OWNS_TAPE
        raise rules.wrong_tape(where, tape, given.tape, trace=is_missing, variable=is_free)

    def forget_tape(self, needed: Marker, where: str) -> None:
        """An argument whose tape is not known need not have that of the others."""
        if self.mixes_tapes and isinstance(needed, Symbol) and self.is_free(needed):
            self.bound[needed] = None, where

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
        if not isinstance(needed, Symbol) or not self.is_free(needed):
            return None if needed == given else str(needed)
        known, source = self.bound.setdefault(needed, (given, where))
        return None if known in (given, None) else rules.marker_bound_to(needed, known, source)

    def _shape(self, needed: Axes, given: Axes, where: str) -> str | None:
        head, run, tail = parts_of(needed)
        front, given_run, back = parts_of(given)
        count, fixed = len(head) + len(tail), len(front) + len(back)
        middle: Axes = ()
        if given_run is None:
            if fixed < count or (run is None and fixed > count):
                return rules.wrong_rank(fixed, count, takes_more=run is not None)
            middle = front[len(head) : fixed - len(tail)]
            sizes = front[: len(head)] + front[fixed - len(tail) :]
        elif run is None:
            if given_run.symbol is not None:
                return f"{given_run} may be any number of axes"
            if fixed > count:
                return rules.wrong_rank(fixed, count, has_more=True)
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
        if not self.is_free(run.symbol):
            return None if given == (run,) or ANY_AXES in given else f"{Static(given)} is not {run}"
        known, source = self.bound.setdefault(run.symbol, (given, where))
        if known == given or Matcher(binds=False)._shape(known, given, where) is None:
            return None
        return rules.bound_to(run, Static(known), source)

    def _axis(self, needed: Dim, given: Dim, where: str) -> str | None:
        if given is UNKNOWN:
            return None
        names = [name for name in symbols_in(needed) if self.is_free(name)]
        if not names or not isinstance(needed, Polynomial):
            return f"{given} is not {needed}" if differ(needed, given) else None
        if as_symbol(needed) is not None:
            known, source = self.bound.setdefault(names[0], (given, where))
            return rules.bound_to(needed, known, source) if differ(known, given) else None
        if any(name not in self.bound for name in names):
            self.waiting.append((needed, given, where))
        elif differ(value := self.evaluated(needed), given):
            return rules.comes_to(needed, value, self.bound)
        return None

    def _unbound(self, dim: Dim) -> list[Symbol]:
        return [name for name in symbols_in(dim) if self.is_free(name) and name not in self.bound]

    def evaluated(self, dim: Dim) -> Dim:
        """With its variables' sizes put in. Those that have none are unknown."""
        sizes = {name: self.value(name) for name in symbols_in(dim) if self.is_free(name)}
        return with_sizes(dim, {name: size_of(size) for name, size in sizes.items()})

    def applied(self, x: Static) -> Static:
        """The tensor with what is known of its variables put in."""
        shape: list[Dim | Run] = []
        for axis in x.shape:
            if not isinstance(axis, Run):
                shape.append(self.evaluated(axis))
            elif axis.symbol is not None and self.is_free(axis.symbol):
                shape += self.bound.get(axis.symbol, [(ANY_AXES,)])[0]
            else:
                shape.append(axis)
        tape, dtype = (
            self.value(m) if isinstance(m, Symbol) and self.is_free(m) else m
            for m in (x.tape, x.dtype)
        )
        return Static(tuple(shape), tape, dtype)

    def settle(self) -> None:
        """Check the arithmetic that was waiting for its variables, and solve what is linear."""
        for entry in self.waiting:
            if (found := rules.solve(*entry, self.bound, self._unbound(entry[0]))) is not None:
                self.bound.update(found)
                self.waiting.remove(entry)
                return self.settle()
