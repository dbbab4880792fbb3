"""The learning rate: a number, or a schedule times a factor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, cast

from .._errors import ConfigError, GraphError
from .._ops.live import is_live
from .._tensor.staging.recording import RECORDER, Guard, Register, live_float
from ..nn._arguments import need_range
from ._settings import non_negative

Rate: TypeAlias = float | Callable[[int], float]


class Scheduled(float):
    """A rate that was read from a schedule.

    It remembers what is done to it, so that `opt.lr *= 0.5` halves the schedule and does not
    replace it by one number. `factor` is `None` after a sum.
    """

    __slots__ = ("factor", "origin")

    __array_priority__ = 1  # So that a NumPy number on the left leaves the product to this class.

    factor: float | None
    origin: object

    @classmethod
    def of(cls, rate: float, origin: object, factor: float | None) -> Scheduled:
        made = cls(rate)
        made.origin, made.factor = origin, factor
        return made

    def _after(self, rate: Any, factor: float | None) -> Any:
        if rate is NotImplemented:
            return rate
        both = None if self.factor is None or factor is None else self.factor * factor
        return self.of(rate, self.origin, both)

    def __mul__(self, other: Any) -> Any:
        rate = super().__mul__(other)
        return rate if rate is NotImplemented else self._after(rate, float(other))

    def __truediv__(self, other: Any) -> Any:
        rate = super().__truediv__(other)
        return rate if rate is NotImplemented else self._after(rate, 1 / float(other))

    def __add__(self, other: Any) -> Any:
        return self._after(super().__add__(other), None)

    def __sub__(self, other: Any) -> Any:
        return self._after(super().__sub__(other), None)

    __rmul__, __radd__ = __mul__, __add__

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)


class LearningRate:
    def __init__(self, owner: str, steps: Register) -> None:
        self.owner, self.steps = owner, steps
        self.number, self.factor = Register(0), 1.0
        self.schedule: Callable[[int], float] | None = None
        self.awaits_schedule = False
        """A run that had a schedule was loaded, and no file can hold one."""
        self.ended_schedule = False
        """A number has replaced a schedule, which the run's script would give again."""

    def get(self, ahead: int = 0) -> float:
        """The rate `ahead` steps from now, as a recording of several steps needs it."""
        if self.awaits_schedule:
            raise ConfigError(
                f"the run that {self.owner} loaded had a schedule, which a file cannot hold; give "
                "it again as `lr=` or with `opt.lr = schedule`, or assign a number to `opt.lr`"
            )
        if self.schedule is None:
            return self.number.get()
        return live_float(partial(self._scheduled, ahead))

    def _scheduled(self, ahead: int) -> float:
        assert self.schedule is not None
        step = int(self.steps.peek()) + ahead
        return non_negative(f"{self.owner} at step {step}", "lr", self.schedule(step)) * self.factor

    def shown(self, ahead: int) -> float:
        """`get` for the user, who may compute with it and assign the result."""
        recorder = RECORDER.get()
        if self.schedule is None and not self.awaits_schedule:
            return cast(float, self.number.shown("opt.lr"))
        if recorder is None:
            return Scheduled.of(self.get(ahead), self._moment(), 1.0)
        if recorder.watcher is None or self.schedule is None:
            return self.get(ahead)
        return cast(float, recorder.watcher.number("opt.lr", partial(self._scheduled, ahead)))

    def _moment(self) -> object:
        return id(self), self.schedule, self.factor, self.steps.peek()

    def set(self, rate: Rate) -> None:
        if not callable(rate) and self.schedule is not None and RECORDER.get() is not None:
            raise GraphError(
                "a compiled function cannot replace or scale a schedule; do that before the call"
            )
        if not is_live(rate) and isinstance(rate, Scheduled) and rate.origin == self._moment():
            if rate.factor is None:
                raise ConfigError(
                    f"{self.owner} follows a schedule, which can be multiplied but not added to; "
                    "assign `float(rate)` to end the schedule with that number"
                )
            self.factor *= non_negative(self.owner, "lr", rate.factor)
            return
        if not callable(rate):
            self.number.set(need_range(self.owner, "lr", rate))
        schedule = rate if callable(rate) else None
        if self.schedule is not schedule or self.awaits_schedule:
            if schedule is None or not self.awaits_schedule:
                self.factor = 1.0
            self.ended_schedule = schedule is None
            self.schedule, self.awaits_schedule = schedule, False
            Guard.disturb()

    def resume(self, number: float | None, factor: float, ended_schedule: bool = False) -> None:
        """Take a saved rate. Without a `number`, the run had a schedule."""
        if number is not None:
            self.number.set(number)
        self.schedule, self.ended_schedule = (
            None if ended_schedule else self.schedule,
            ended_schedule,
        )
        self.factor, self.awaits_schedule = factor, number is None and self.schedule is None
        Guard.disturb()
