"""Numbers that may differ at each call of a plan, and what Python does with them.

While recording, such a number is replaced by a stand-in that knows its present value. Arithmetic
on stand-ins is noted, and is repeated in Python before each run. A comparison becomes a guard on
its outcome, and any other look at the value a guard on the value. A stand-in that meets a tensor
becomes an input of the plan.
"""

from __future__ import annotations

import math
import operator
import sys
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType
from typing import TYPE_CHECKING, Any, Final, cast

import numpy as np

from ..._devices.device import CPU
from ..._graph.node import Node, Placeholder
from ..._ops.base import Value, scalar
from ..._ops.live import LiveFloat, LiveInt
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.core import Core
from ..._tensor.staging.recording import FLOAT, RECORDER, Recorder
from .authors import Author, author_of

if TYPE_CHECKING:
    from .sizes import SizedNumbers

FLOATS: Final = frozenset([float, np.float16, np.float32, np.float64])
_ONE_TO_ONE: Final = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos)
_ARITHMETIC: Final = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


def same(a: Any, b: Any) -> bool:
    """Whether two immutable values cannot be told apart, as 1 and 1.0, or 0.0 and -0.0, can."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b) if isinstance(a, float | np.floating) else bool(a == b)


class Numbers:
    """The numbers of one recording: those from outside, and the steps that gave the rest."""

    def __init__(self, recorder: Recorder, is_printing: Callable[[FrameType], bool]) -> None:
        self.values: list[Any] = []
        self.labels: dict[int, str] = {}
        """The name of each number from outside, by its place in `values`."""
        self.inputs: dict[int, Node] = {}
        self.rigid: set[str] = set()
        """The names of the integers whose values were needed, so that stand-ins gain nothing."""
        self._roots: list[frozenset[int]] = []
        self._steps: list[tuple[int, Callable[..., Any] | None, list[int]]] = []
        self._pinned: set[int] = set()
        self._coarse: set[int] = set()
        """Those that may stay the same when their roots change, as `step // 100` does."""
        self._recorder: Recorder | None = recorder
        self._is_printing: Callable[[FrameType], bool] | None = is_printing
        self._thread = threading.get_ident()

    @property
    def is_open(self) -> bool:
        is_ours = self._recorder is not None and threading.get_ident() == self._thread
        return is_ours and RECORDER.get() is not None

    def close(self) -> None:
        """A stand-in that is used from now on is its recorded value, and pins the plan to it."""
        self._recorder = self._is_printing = None

    def _add(self, value: Any, roots: frozenset[int] = frozenset()) -> int:
        self.values.append(value)
        self._roots.append(roots)
        return len(self.values) - 1

    def source(self, number: Any, label: str) -> StandIn:
        index = self._add(number, frozenset([len(self.values)]))
        self.labels[index] = label
        self._steps.append((index, None, []))
        return self._stand_in(index)

    def _stand_in(self, index: int) -> StandIn:
        return (IntStandIn if type(self.values[index]) is int else FloatStandIn)(self, index)

    def _step(self, function: Callable[..., Any], operands: Sequence[Any]) -> int:
        indices = [x.index if self.owns(x) else self._add(plain(x)) for x in operands]
        result = function(*[self.values[i] for i in indices])
        index = self._add(result, frozenset().union(*[self._roots[i] for i in indices]))
        self._steps.append((index, function, indices))
        if function not in _ONE_TO_ONE or not self._coarse.isdisjoint(indices):
            self._coarse.add(index)
        return index

    def owns(self, value: object) -> bool:
        return isinstance(value, StandIn) and value.numbers is self

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """A stand-in for the result, or, if that is no number, the result under a guard."""
        if not self.is_open:
            return function(*map(plain, operands))
        index = self._step(function, operands)
        kind = type(self.values[index])
        if kind is not int and kind not in FLOATS:
            return self.pin(index)
        result = self._stand_in(index)
        if function is operator.pow:  # The signs of its operands decide its type.
            self.compute(isinstance, result, int if kind is int else (float, np.floating))
        return result

    def pin(self, index: int) -> Any:
        self._pinned.add(index)
        if type(self.values[index]) is int and index not in self._coarse:
            roots = self._roots[index]
            self.rigid.update(self.labels[i] for i in roots if type(self.values[i]) is int)
        return self.values[index]

    def size(self, index: int) -> int:
        """An integer, as an op takes it."""
        return int(self.pin(index))

    def follows_axis(self, index: int) -> bool:
        """Whether the number was computed from a size that varies."""
        return False

    def step_of(self, index: int) -> tuple[Any, list[int]]:
        """The function and the operands that gave a number. One from outside has neither."""
        at = bisect_left(self._steps, index, key=operator.itemgetter(0))
        is_step = at < len(self._steps) and self._steps[at][0] == index
        return self._steps[at][1:] if is_step else (None, [])

    def shown(self, index: int) -> Any:
        """The value, for its text. What is only printed needs no guard."""
        printed = self._is_printing is not None and self._is_printing(sys._getframe(2))
        return self.values[index] if printed else self.pin(index)

    def node(self, index: int) -> Value:
        if self._recorder is None or not self.is_open:
            return scalar(float(self.pin(index)), "f64", CPU)
        if index not in self.inputs:
            self.inputs[index] = self._recorder.scope.source(Placeholder("a number"), FLOAT, CPU)
        return self.inputs[index]

    def replay(self, *given: Any) -> list[Any]:
        """All the values for these numbers from outside. It raises `Changed` if a guard fails."""
        recorded, values = self.values, self.values.copy()
        for index, number in zip(self.labels, given, strict=True):
            values[index] = number
        for index, function, operands in self._steps:
            try:
                if function is not None:
                    values[index] = function(*[values[i] for i in operands])
            except (ArithmeticError, TypeError, ValueError):
                raise self._changed(index) from None
            if index in self._pinned and not same(values[index], recorded[index]):
                raise self._changed(index)
        return values

    def _changed(self, index: int) -> Changed:
        names = ", ".join(f"`{self.labels[i]}`" for i in sorted(self._roots[index]))
        return Changed(f"{names} changed, and Python had used the value")


class Changed(Exception):
    """A guard failed. The message says why."""


class Feed:
    """A plan's numbers at the present call, and the arrays of those that are its inputs."""

    def __init__(self, numbers: SizedNumbers) -> None:
        self._numbers = numbers
        self.sizes: tuple[int, ...] | None = None
        """The values of the plan's variables, if it has any."""
        self._given: Sequence[Any] | None = None
        self.values = numbers.values
        self.arrays = [np.zeros(()) for _ in numbers.inputs]

    def update(self, given: Sequence[Any]) -> None:
        if self._given is None or not all(map(operator.is_, given, self._given)):
            self._given = None
            self.values = self._numbers.replay(*given)
            if self._numbers.sources:
                self.sizes = self._numbers.admit(self.values)
            for array, index in zip(self.arrays, self._numbers.inputs, strict=True):
                array[()] = self.values[index]
            self._given = given


def plain(value: Any) -> Any:
    """The value itself in place of a stand-in, under a guard."""
    return value.numbers.pin(value.index) if isinstance(value, StandIn) else value


def _is_users(depth: int) -> bool:
    """Whether the caller was called, so many frames up, by code other than ours."""
    return author_of(sys._getframe(depth + 1).f_code.co_filename) in (Author.USER, Author.STANDARD)


def _binary(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, name)

    def method(self: StandIn, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, StandIn) or type(other) in FLOATS or type(other) in (int, bool):
            result = self.numbers.compute(function, *operands)
            # Our own code computes sizes with integers, and keeps them.
            return plain(result) if type(result) is IntStandIn and not _is_users(1) else result
        if isinstance(other, LiveFloat):  # Only the plan will know that one.
            return function(*(LiveFloat(x.value) for x in operands))
        if isinstance(other, Core | Gradients | Value):
            return NotImplemented
        return function(*map(plain, operands))

    return method


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self.numbers.compute(function, self)


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: function(plain(self), *map(plain, rest))


def _showing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *rest: function(self.numbers.shown(self.index), *map(plain, rest))


def _rounding(function: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """Python lets these give a stand-in, so that `math.ceil(size / 2)` serves any size."""

    def method(self: StandIn, *rest: Any) -> Any:
        if self.numbers.follows_axis(self.index) and _is_users(1):
            return self.numbers.compute(function, self, *rest)
        return otherwise(self, *rest)

    return method


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """What a recording finds in place of a function of `math`, so that a schedule has one plan."""

    @wraps(function)
    def deferred(*operands: Any) -> Any:
        return _applied(function, operands)

    return deferred


def _applied(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    first = next((x for x in operands if isinstance(x, StandIn)), None)
    are_numbers = all(isinstance(x, StandIn) or type(x) in (int, *FLOATS) for x in operands)
    if first is not None and are_numbers and _is_users(2):
        return first.numbers.compute(function, *operands)
    return function(*map(plain, operands))


_REAL: Final = "sqrt exp expm1 log log2 log10 log1p pow sin cos tan tanh atan erf fabs"
MATH: Final = {id(x): _of_numbers(x) for x in operator.attrgetter(*_REAL.split())(math)}


class StandIn:
    """It does not derive from `float` or `int`, since C code reads those without asking."""

    def __init__(self, numbers: Numbers, index: int) -> None:
        self.numbers, self.index = numbers, index

    @property
    def value(self) -> Value:
        return self.numbers.node(self.index)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        if self.numbers.is_open and _is_users(1):
            self.numbers.compute(type, self)
        return type(self.numbers.values[self.index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array") or not hasattr(self.numbers.values[self.index], name):
            raise AttributeError(f"a number has no attribute {name!r}")
        if name == "item":  # of a NumPy float
            return lambda: self.numbers.compute(float, self)
        return getattr(plain(self), name)

    def __float__(self) -> float:
        return float(self.numbers.shown(self.index))

    def __int__(self) -> int:
        if self.numbers.follows_axis(self.index) and type(self) is FloatStandIn:
            return int(self.numbers.compute(int, self))  # Other sizes may give the same.
        return int(self.numbers.shown(self.index))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        if self.numbers.follows_axis(self.index) and isinstance(other, int) and _is_users(1):
            compute = self.numbers.compute
            return compute(operator.floordiv, self, other), compute(operator.mod, self, other)
        return cast(tuple[Any, Any], divmod(plain(self), plain(other)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            return _applied(ufunc, inputs)
        return getattr(ufunc, method)(*map(plain, inputs), **options)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(number := plain(self)), (number,)

    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __bool__ = _unary(abs), _unary(bool)
    __complex__, __hash__ = _reading(complex), _reading(hash)
    __round__ = _rounding(round, _showing(round))
    __floor__, __ceil__, __trunc__ = (
        _rounding(function, _reading(function)) for function in (math.floor, math.ceil, math.trunc)
    )
    __repr__, __str__, __format__ = map(_showing, (repr, str, format))
    __rdivmod__ = _reading(lambda a, b: divmod(b, a))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_binary, ("eq", "ne"))


class FloatStandIn(StandIn, LiveFloat):  # type: ignore[misc, override]
    """A float."""


class IntStandIn(StandIn, LiveInt):  # type: ignore[override]
    """An integer, such as a count of steps."""

    __index__, __invert__ = _reading(int), _unary(operator.invert)

    @property
    def size(self) -> int:
        return self.numbers.size(self.index)


for _name in (*_ARITHMETIC, "and_", "or_", "xor", "lshift", "rshift"):
    _owner = StandIn if _name in _ARITHMETIC else IntStandIn
    setattr(_owner, f"__{_name.rstrip('_')}__", _binary(_name))
    setattr(_owner, f"__r{_name.rstrip('_')}__", _binary(_name, reflected=True))
