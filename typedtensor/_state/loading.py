"""Loading values into variables: everything is checked first, and then all or nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._devices.dtypes import FROM_NUMPY
from .._errors import CheckpointError, GraphError, TypedTensorError, printable
from .._ops.base import Concrete, Value, from_host
from .._shapes.dims import show
from .._shapes.dtypes import FLOATS
from .._tensor.cell import Cell
from .._tensor.conversion import HostArray, to_array
from .._tensor.core import Core
from .._tensor.interrupts import Uninterrupted
from .._tensor.staging.recording import RECORDER
from .._tensor.tensor import Tensor


@dataclass(frozen=True)
class LoadReport:
    """The names that a load found no value for, those it had no use for, and the file's extra."""

    missing: list[str]
    unexpected: list[str]
    extra: Any = None


@dataclass
class Staged:
    """A load that has been checked and has not happened yet."""

    problems: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    changes: list[Callable[[], None]] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """For a name in `missing` that is there but cannot be used, why not."""
    excused: set[str] = field(default_factory=set)
    """The missing names that the file's format could not hold."""

    def convert(self, name: str, given: object, like: Value) -> Concrete | None:
        """`given` with the shape, dtype and device of `like`, or `None` and a noted problem."""
        try:
            return _converted(given, like)
        except (TypedTensorError, TypeError, RuntimeError) as error:
            self.problems.append(f"`{name}`: {error}")
            return None

    def needed(self) -> list[str]:
        """The missing names that a strict load is refused for."""
        return [name for name in self.missing if name not in self.excused]

    def need_all(self) -> None:
        self.problems += [f"`{x}` {self.reasons.get(x, 'is missing')}" for x in self.needed()]
        self.problems += [f"`{name}` is unexpected" for name in self.unexpected]

    def include(self, part: Staged, prefix: str, label: str) -> None:
        """Make another load a part of this one."""
        self.problems += [f"{label}: {problem}" for problem in part.problems]
        self.missing += [prefix + name for name in part.missing]
        self.unexpected += [prefix + name for name in part.unexpected]
        self.changes += part.changes

    def commit(self) -> None:
        with Uninterrupted():
            for change in self.changes:
                change()

    def finish(self, what: str, strict: bool = False) -> LoadReport:
        if strict:
            self.need_all()
        refuse(what, self.problems)
        self.commit()
        return LoadReport(self.missing, self.unexpected)


class Resumable:
    """An optimizer, as a checkpoint sees it."""

    def state_dict(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """Its settings and groups, in JSON's types."""
        raise NotImplementedError

    def _stage(
        self, state: Mapping[str, Any], description: Any, fresh: Collection[Cell] = ()
    ) -> Staged:
        """Check a state. The parameters in `fresh` start anew if it lacks them."""
        raise NotImplementedError


def overflows(source: HostArray, converted: HostArray) -> bool:
    """Whether a conversion between floats made a finite number infinite."""
    infinite = np.isinf(converted)
    return bool(infinite.any() and (infinite & ~np.isinf(source)).any())


def refuse(what: str, problems: Sequence[str]) -> None:
    """Raise the error that lists `problems`, if there are any."""
    if problems:
        lines = "".join(f"\n  {printable(problem)}" for problem in problems)
        if any(x.endswith((" is missing", " is unexpected", " in the state")) for x in problems):
            lines += "\n`strict=False` reports missing and unexpected names and loads the rest"
        raise CheckpointError(f"cannot load {what}, so nothing was changed:{lines}")


def need_state(state: object) -> None:
    if RECORDER.get() is not None:
        raise GraphError("a compiled function cannot load a state; load it before the call")
    if not isinstance(state, Mapping):
        raise CheckpointError(
            f"a state maps names to tensors, and this is a {type(state).__name__}; "
            "`state_dict()` gives one, and `tt.load` reads a file"
        )


def stage(variables: Mapping[str, Core], state: Mapping[str, Any]) -> Staged:
    """Check `state` against `variables`. One of its names is enough for a tied variable."""
    staged = Staged(unexpected=[name for name in state if name not in variables])
    given = {variable._cell for name, variable in variables.items() if name in state}
    staged.missing = [name for name, variable in variables.items() if variable._cell not in given]
    taken: dict[Cell, tuple[str, Concrete]] = {}
    for name, variable in variables.items():
        cell = variable._cell
        if name not in state or (value := staged.convert(name, state[name], cell.value)) is None:
            continue
        first, earlier = taken.setdefault(cell, (name, value))
        if first == name:
            staged.changes.append(partial(cell.write, value))
        elif earlier.array.tobytes() != value.array.tobytes():
            staged.problems.append(f"`{first}` and `{name}` are tied, but their values differ")
    return staged


def _converted(given: object, like: Value) -> Concrete:
    if isinstance(given, Concrete):  # A file's reader made it, so it need not be copied.
        if given.spec == like.spec:
            return from_host(given.array, like.device)
        given = given.array
    array: HostArray = given._host("loading") if isinstance(given, Tensor) else np.asarray(given)
    if array.shape != like.shape:
        cure = "; its transpose would fit" if array.shape[::-1] == like.shape else ""
        raise CheckpointError(f"needs shape {like.spec} but gets {show(array.shape)}{cure}")
    found = FROM_NUMPY.get(array.dtype, array.dtype.name)
    if (found in FLOATS or array.dtype.kind == "f") != (like.dtype in FLOATS):
        raise CheckpointError(f"needs {like.dtype} but gets {found}")
    result = to_array(array, like.dtype)
    if found != like.dtype and found in FLOATS and overflows(array, result):
        raise CheckpointError(f"has {found} values beyond the range of {like.dtype}")
    return from_host(result, like.device)
