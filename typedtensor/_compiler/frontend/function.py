"""`compile`: choosing a plan for each call, and recording one when none fits."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Hashable
from functools import partial, reduce, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Final, Generic, Self, TypeVar, cast, overload

from ..._errors import GraphError
from ..._ops.monitoring import MONITORS
from ..._shapes.spec import Spec
from ..._tensor.cell import Cell
from ..._tensor.core import Core
from ..._tensor.staging.recording import RECORDER
from .arguments import fixed_parts, flatten, rebuild
from .guards import Surroundings
from .plan import Plan, Recording, signature

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
G = TypeVar("G", bound=Callable[..., Any])

_WARN_AT: Final = 8
_MOST_PLANS: Final = 32
_is_tensor: Final = partial(type.__instancecheck__, Core)


class Compiled(Generic[F]):
    """What `compile` returns. `__wrapped__` is the plain function or module."""

    __wrapped__: F

    def __init__(self, function: F) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._plans: dict[Hashable, list[Plan]] = {}
        self._pinned: set[Cell] = set()
        self._latest: tuple[Any, Plan] | None = None
        self._recordings = 0
        self._lock = threading.RLock()

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside another compiled function this is part of it, and a monitor must see each op.
        if RECORDER.get() is not None or MONITORS:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        outline: Any
        if kwargs or not all(map(_is_tensor, args)):
            outline = flatten(args, leaves), flatten(kwargs, leaves) if kwargs else None
        else:  # what `flatten` gives for the usual call, sooner
            outline, leaves = ((tuple, None, (None,) * len(args)), None), list(args)
        result = self._reuse(outline, leaves)
        if result is None:
            with self._lock:  # Another thread may have recorded it meanwhile.
                result = self._reuse(outline, leaves) or self._record(outline, leaves).call(leaves)
        if result is None:
            raise GraphError(
                f"{self._name} changes what it was recorded for: it freezes or casts a tensor, or "
                "sets an attribute of a module, after using it; do that outside the function"
            )
        return result[0]

    if TYPE_CHECKING:  # As a property it has the function's whole type, type variables included.

        @property
        def __call__(self) -> F: ...

    else:
        __call__ = _call

    def _reuse(self, outline: Any, leaves: list[Any]) -> list[Any] | None:
        key = outline, signature(leaves, self._pinned)
        try:
            plans = self._plans.get(key, ())
        except TypeError:
            raise _unhashable(self._name, outline) from None
        for plan in plans:
            if (result := plan.call(leaves)) is not None:
                self._latest = key, plan
                return result
        return None

    def _record(self, outline: Any, leaves: list[Any]) -> Plan:
        def call(stand_ins: list[Any]) -> Any:
            parts = iter(stand_ins)
            args = rebuild(outline[0], parts)
            return self._function(*args, **(rebuild(outline[1], parts) if outline[1] else {}))

        surroundings = Surroundings(self._function)
        made = Recording(call, leaves, self._pinned)
        captured = made.recorder.captured.keys() - self._pinned
        self._pinned |= captured
        if any(
            isinstance(x, Core) and x._cell in captured and not x._cell.is_parameter for x in leaves
        ):
            made = Recording(call, leaves, self._pinned)  # An argument had two identities.
        key = outline, signature(leaves, self._pinned)
        self._recordings += 1
        if self._recordings == _WARN_AT and self._latest is not None:
            warnings.warn(
                f"{self._name} has been compiled {_WARN_AT} times, this time because "
                f"{_difference(*self._latest, key)}; pad to a few shapes, and pass what changes "
                "as a tensor or float argument",
                RuntimeWarning,
                stacklevel=3,
            )
        plan = Plan(made, surroundings.guards())
        self._plans[key] = [plan, *self._plans.pop(key, ())]
        self._latest = key, plan
        self._forget_oldest()
        return plan

    def _forget_oldest(self) -> None:
        if sum(map(len, self._plans.values())) > _MOST_PLANS:
            key, plans = next(iter(self._plans.items()))
            self._plans[key] = plans[:-1]
            if len(plans) == 1:
                del self._plans[key]
            self._pinned = {cell for kept in self._plans.values() for p in kept for cell in p.cells}

    def explain(self, *, timed: bool = False) -> str:
        """The plan of the latest call, a kernel to a line.

        With `timed=True` each line has its share of the time, measured by running the plan on
        copies of that call's inputs. No parameter changes, but hooks fire again.
        """
        if self._latest is None:
            return f"{self._name}: no plan yet; one is made at the first call"
        heading, *lines = self._latest[1].explain(timed)
        return "\n".join([f"{self._name}: {heading}", *(f"  {line}" for line in lines)])

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self, instance: object, owner: type | None = None
    ) -> Compiled[Callable[..., Any]]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(cast(Any, self), instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name. Any other copy wraps a copy, and has no plans."""
        home = sys.modules.get(self.__module__)
        if reduce(lambda at, name: getattr(at, name, None), self._name.split("."), home) is self:
            return self._name
        return object.__new__, (Compiled,), (self._function,)

    def __setstate__(self, state: tuple[F]) -> None:
        Compiled.__init__(self, *state)


def compile(function: G) -> Compiled[G]:
    """`function`, recorded at its first call and from then on run as native code.

    Parameters, optimizer state and random streams stay live, so compiled and eager steps can
    alternate. Python code in the function runs only while it is recorded.

    >>> import typedtensor as tt
    >>> @tt.compile
    ... def energy(x, stiffness):
    ...     return (x * x).sum() * stiffness / 2
    >>> energy(tt.tensor([3.0, 4.0]), 2.0).item()
    25.0
    """
    if not callable(function):
        raise GraphError(f"compile needs a function or a module but gets {type(function).__name__}")
    return Compiled(function)


def _unhashable(name: str, outline: Any) -> GraphError:
    values = [fixed.value for part in outline for fixed in fixed_parts(part)]
    kinds = [type(value).__name__ for value in values if not isinstance(value, Hashable)]
    return GraphError(
        f"{name} is compiled, so it takes tensors, gradients, floats, hashable settings, and "
        f"tuples, lists, dicts and dataclasses of those, but it gets {', '.join(kinds) or 'more'}; "
        "convert arrays with `tt.tensor`"
    )


def _difference(old: Any, plan: Plan, new: Any) -> str:
    if old == new:
        return plan.why_unfit() or "its state changed"
    settings = ([fixed for part in key[0] for fixed in fixed_parts(part)] for key in (old, new))
    for before, after in zip(*settings, strict=False):
        if before != after:
            return f"an argument went from {before} to {after}"
    specs = ([x[0] for x in key[1] if x and isinstance(x[0], Spec)] for key in (old, new))
    for before, after in zip(*specs, strict=False):
        if before != after:
            return f"a tensor went from {before.dtype}{before} to {after.dtype}{after}"
    return "the number, tape or identity of its arguments changed"
