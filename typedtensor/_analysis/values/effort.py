"""A limit to the work that a program can cause, counted in statements run and values joined."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple, TypeVar

T = TypeVar("T")

MOST_WORK: Final = 300_000
"""From one starting point."""
MOST_IDLE_WORK: Final = 20_000
"""Without a call of the library's, as in a tokenizer or a search tree."""


class Exhausted(Exception):
    pass


class Work(NamedTuple):
    spent: int
    renewed: int  # how much was spent at the last call of the library's, or -1 if there was none


class _Effort(threading.local):
    spent = renewed = 0
    idle = soon = end = math.inf

    def spend(self, work: int) -> None:
        self.spent = spent = self.spent + work
        if spent > self.soon:
            self.soon = min(self.renewed + self.idle, self.end)
            if spent > self.soon:
                raise Exhausted

    def renew(self) -> None:
        self.renewed = self.spent

    def is_to_blame(self, start: int) -> bool:
        """Whether what began at that count has done most of the idle work, and more may be done."""
        return self.spent < self.end and self.spent - start > self.idle // 2

    def measure(self, task: Callable[[], T]) -> tuple[T, Work]:
        """What it spends does not count."""
        with self.afresh():
            self.renewed = -1
            return task(), Work(self.spent, self.renewed)

    def allows(self, work: Work) -> bool:
        return self.spent + work.spent <= self.soon

    def repeat(self, work: Work, start: int) -> None:
        """Count it, in the place of what was spent from `start` on."""
        self.spent = start + work.spent
        if work.renewed >= 0:
            self.renewed = start + work.renewed

    @contextmanager
    def afresh(self, failures: int = 0) -> Iterator[None]:
        """A program that has been past the limit gets less, down to an eighth."""
        outer = self.spent, self.renewed, self.idle, self.soon, self.end
        self.spent, self.renewed, self.end = 0, 0, MOST_WORK
        self.idle = self.soon = MOST_IDLE_WORK >> min(failures // 2, 3)
        try:
            yield
        finally:
            self.spent, self.renewed, self.idle, self.soon, self.end = outer


EFFORT: Final = _Effort()
