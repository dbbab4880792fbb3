"""Making a symbol for each integer that a run cannot know."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from ..._shapes.dims import Integer, Polynomial, Symbol, symbol


@lru_cache(maxsize=2048)
def _numbered(name: str, *place: int) -> tuple[Symbol, Polynomial]:
    return Symbol(name, Integer(place)), symbol(name, Integer(place))


class Integers:
    """Symbols are numbered by name, within a part of the run. So an edit leaves most of them as
    they were, and the rules' remembered answers about them stay of use."""

    def __init__(self) -> None:
        self._part, self._counts = 0, Counter[str]()
        self._order: dict[Symbol, int] = {}

    def __len__(self) -> int:
        return len(self._order)

    def begin_a_part(self) -> None:
        self._part, self._counts = self._part + 1, Counter()

    def repeat_the_part(self, count: int) -> None:
        """It began after so many symbols. Its own are made anew, so none may still be in use."""
        self._counts = Counter()
        while len(self._order) > count:
            self._order.popitem()

    def new(self, name: str) -> Polynomial:
        self._counts[name] += 1
        found, size = _numbered(name, self._part, self._counts[name])
        self._order[found] = len(self._order)
        return size

    def since(self, count: int) -> frozenset[Symbol]:
        """Those that were made after the first so many."""
        return frozenset(list(self._order)[count:])

    def is_since(self, count: int, name: Symbol) -> bool:
        return self._order.get(name, -1) >= count
