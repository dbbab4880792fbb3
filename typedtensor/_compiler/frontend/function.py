"""`compile`: choosing a plan for each call, and recording one when none fits."""

from __future__ import annotations

import inspect
import sys
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import reduce, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, Final, Generic, NamedTuple, Self, TypeVar, cast, overload

from ..._errors import GraphError
from ..._ops.monitoring import MONITORS
from ..._tensor.staging.recording import RECORDER
from ..workspace import Workspace
from .locks import RECORDING, new_lock
from .objects import Habits
from .plan import UNFIT, Plan
from .recording import Abandoned, record

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
G = TypeVar("G", bound=Callable[..., Any])

_WARN_AT: Final = 8
_MOST_PLANS: Final = 128


class Compiled(Generic[F]):
    """What `compile` returns. `__wrapped__` is the plain function or module."""

    __wrapped__: F

    def __init__(self, function: F) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._plans: dict[Plan, list[weakref.ref[Any]]] = {}
        """From the least recently used, each with references to the objects that it is for."""
        self._latest: Plan | None = None
        self._habits, self._workspace = Habits(), Workspace()
        self._recordings = 0
        self._lock = new_lock()

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside another compiled function this is part of it, and a monitor must see each op.
        if RECORDER.get() is not None or MONITORS:
            return self._function(*args, **kwargs)
        with self._lock:
            plan = self._latest
            if plan is None or plan.variables or (result := plan.call(args, kwargs)) is UNFIT:
                return self._choose(args, kwargs)
            return result

    if TYPE_CHECKING:  # As a property it has the function's whole type, type variables included.

        @property
        def __call__(self) -> F: ...

    else:
        __call__ = _call

        def __getattr__(self, name: str) -> Any:
            if self._forwards(name):
                return getattr(self._function, name)
            return object.__getattribute__(self, name)

        def __setattr__(self, name: str, value: object) -> None:
            if self._forwards(name):
                setattr(self._function, name, value)
            else:
                object.__setattr__(self, name, value)

    def _forwards(self, name: str) -> bool:
        """A compiled module has the module's attributes, so that setting one has its effect."""
        return not name.startswith("_") and not inspect.isroutine(self._function)

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A plan for these very sizes is faster than one for any, and goes on giving the same bits.
        plans = sorted(self._plans, key=lambda plan: plan.variables is None)
        for plan in reversed(plans):
            is_tried = plan is self._latest and plan.variables is None
            if not is_tried and (result := plan.call(args, kwargs)) is not UNFIT:
                self._plans[plan], self._latest = self._plans.pop(plan, []), plan
                return result
        try:
            plan = self._record(args, kwargs)
        except Abandoned as abandoned:
            why = str(abandoned)
        else:
            return self._first_call(plan, args, kwargs)
        result = self._function(*args, **kwargs)  # It raises that again, and its changes stay.
        message = f"{self._name} ran uncompiled, since it raises {why} only while it is recorded"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return result

    def _first_call(self, plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (result := plan.call(args, kwargs)) is UNFIT:
            raise GraphError(
                f"{self._name} changes what it was recorded for, in a way that a plan cannot "
                f"repeat: {plan.why_unfit(args, kwargs)}; do that outside the function"
            )
        return result

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        with RECORDING:
            made = record(self._name, self._function, self._habits, args, kwargs)
        self._recordings += 1
        if self._recordings == _WARN_AT and self._latest is not None:
            warnings.warn(
                f"{self._name} has been compiled {_WARN_AT} times, this time because "
                f"{self._latest.why_unfit(args, kwargs) or 'its state changed'}; use a size as "
                "`x.shape` gives it, and pass what else changes as a tensor or float argument",
                RuntimeWarning,
                stacklevel=4,
            )
        try:
            plan = Plan(made, self._workspace)
        except Exception:
            if not made.numbers.sources:
                raise
            with RECORDING:  # An op may need plain sizes, and an error must name them.
                habits = replace(self._habits, takes_stand_ins=False)
                made = record(self._name, self._function, habits, args, kwargs)
            plan = Plan(made, self._workspace)
        owners = made.guards.watched
        owners += self._instance(args) if made.recorder.guards else ()
        forget = _Forgetting(weakref.ref(self), weakref.ref(plan))
        self._plans[plan], self._latest = [weakref.ref(x, forget.drop) for x in owners], plan
        for oldest in list(self._plans)[:-_MOST_PLANS]:
            self._plans.pop(oldest, None)
        return plan

    def _instance(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The `self` of a method. A plan that holds its optimizer keeps all else alive."""
        cls = type(args[0]) if args else object
        is_method = any(x is self for base in cls.__mro__ for x in vars(base).values())
        return args[:1] if is_method and cls.__weakrefoffset__ else ()

    def explain(self, *, timed: bool = False) -> str:
        """The plan of the latest call, a kernel to a line.

        With `timed=True` each line has its share of the time, measured by running the plan on
        copies of that call's inputs. No parameter changes, but hooks fire again.
        """
        with self._lock:
            if self._latest is None:
                return f"{self._name}: no plan yet; one is made at the first call"
            heading, *lines = self._latest.explain(timed)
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
        home: object = sys.modules.get(self.__module__)
        if reduce(lambda at, name: getattr(at, name, None), self._name.split("."), home) is self:
            return self._name
        return object.__new__, (Compiled,), (self._function,)

    def __setstate__(self, state: tuple[F]) -> None:
        Compiled.__init__(self, *state)


class _Forgetting(NamedTuple):
    """Drops a plan when an object that it was for is gone, so that it holds no dead model."""

    compiled: weakref.ref[Compiled[Any]]
    plan: weakref.ref[Plan]

    def drop(self, gone: object) -> None:
        compiled, plan = self.compiled(), self.plan()
        if compiled is not None and plan is not None:
            compiled._plans.pop(plan, None)
            if compiled._latest is plan:
                compiled._latest = None


def compile(function: G) -> Compiled[G]:
    """`function`, recorded at its first call and from then on run as native code.

    Parameters, optimizer state and random streams stay live, so compiled and eager steps can
    alternate. A call does what the plain call would do, or raises `GraphError`; but it prints
    and logs only while it is recorded.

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
