"""Choosing among the members of unions, when several fit a value in different ways.

A `[2, 3]` table fits `Tensor2D[N, M] | Tensor2D[M, N]` both ways, and only a later argument or the
result tells which is meant. The checks first take the first member that fits. If they then fail,
`other_way` runs them again with each other combination.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Final, TypeVar

from .._errors import TypedTensorError

T = TypeVar("T")

_MOST_TRIES: Final = 1024


class Picks:
    """Which option each choice takes in one run of the checks, and how many it had."""

    def __init__(self, planned: list[int]) -> None:
        self._planned = iter(planned)
        self._made: list[tuple[int, int]] = []

    def pick(self, options: list[T]) -> T:
        position = next(self._planned, 0)
        self._made.append((position, len(options)))
        return options[position]

    def following(self) -> list[int] | None:
        """The next combination: the last choice that has options left takes its next one."""
        for at, (position, count) in reversed(list(enumerate(self._made))):
            if position + 1 < count:
                return [earlier for earlier, _ in self._made[:at]] + [position + 1]
        return None


PICKS: Final[ContextVar[Picks | None]] = ContextVar("picks", default=None)


def other_way(run_checks: Callable[[], T], failure: TypedTensorError) -> T:
    """What `run_checks` gives with other members of its unions. Or it raises `failure`."""
    planned: list[int] | None = []
    for _ in range(_MOST_TRIES):
        if planned is None:
            break
        picks = Picks(planned)
        token = PICKS.set(picks)
        try:
            found = run_checks()
            if planned:  # The first run only finds the choices: it is the one that has failed.
                return found
        except TypedTensorError:
            pass
        finally:
            PICKS.reset(token)
        planned = picks.following()
    raise failure
