"""A float whose value is known only when a compiled step runs."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn, cast

from .._devices.device import CPU
from .._errors import GraphError
from .base import LiveNumber, Value
from .functions import Abs


def _arithmetic(function: Callable[[Any, Any], Value], reflected: bool = False) -> Any:
    def method(self: LiveFloat, other: Any) -> Any:
        if not isinstance(other, LiveFloat | numbers.Real):
            return NotImplemented
        ours = self.value
        if isinstance(other, LiveFloat) and ours.device is CPU:  # Never back to the host.
            ours = ours.to(other.value.device)
        theirs = ours.like(cast(float, other))
        return LiveFloat(function(theirs, ours) if reflected else function(ours, theirs))

    return method


class LiveFloat(LiveNumber):
    """Stands in for a Python float while recording: it takes the dtype of the tensor it meets.

    It does not derive from `float`, so that `math.sqrt` and the like refuse it instead of fixing
    the first call's value in the plan.
    """

    __slots__ = ()
    __array_ufunc__ = None

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, True)

    def __neg__(self) -> LiveFloat:
        return LiveFloat(-self.value)

    def __abs__(self) -> LiveFloat:
        return LiveFloat(Abs()(self.value))

    def _read(self, *other: object) -> NoReturn:
        raise GraphError(
            "in and after a recorded loop or branch, a number such as `opt.lr` or `opt.steps` is "
            "known only when the plan runs; read it before that, or outside the function"
        )

    __float__ = __int__ = __bool__ = __round__ = __lt__ = __le__ = __gt__ = __ge__ = _read
    __eq__ = __ne__ = __mod__ = __floordiv__ = _read
    __hash__ = object.__hash__

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return "<a float known when the compiled step runs>"


class LiveInt(LiveNumber):
    """Stands in for a Python integer that may differ at each call. It can be compared."""

    __slots__ = ()

    @property
    def size(self) -> int:
        """The same integer as ops and shapes hold it."""
        raise NotImplementedError


def as_float(value: Value) -> float:
    """A value of rank 0 in a float's role, for code that is written for floats."""
    return cast(float, LiveFloat(value))


def is_live(number: object) -> bool:
    """Whether `number` has no value yet, so that a range check must let it pass."""
    return isinstance(number, LiveFloat)
