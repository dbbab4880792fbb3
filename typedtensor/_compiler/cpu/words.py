"""The integers that native code reads: its programs, and the sizes that its kernels take."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np

from ..._shapes.varying import Integer, Table, varies


class Words:
    """Runs of i64 in one array, in which those that vary are rewritten when the sizes change."""

    def __init__(self) -> None:
        self._words: list[Integer] = []
        self._starts: dict[Hashable, int] = {}

    def add(self, words: Iterable[Integer]) -> int:
        """The byte offset of a run with these words."""
        run = [+word for word in words]
        key = tuple([word if type(word) is int else str(word) for word in run])
        if key not in self._starts:
            self._starts[key] = 8 * len(self._words)
            self._words += run
        return self._starts[key]

    def finish(self) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        """The array, which `refresh` keeps up to date."""
        places = [at for at, word in enumerate(self._words) if varies(word)]
        self._table = Table(self._words[at] for at in places)
        self._places, self._choices = (
            np.array(places, np.intp),
            np.array(self._table.choices, np.intp),
        )
        self._array = np.array([0 if varies(word) else int(word) for word in self._words], np.int64)
        self.address: int = self._array.ctypes.data
        self.refresh()
        return self._array

    def refresh(self) -> None:
        self._array[self._places] = np.array(self._table.distinct(), np.int64)[self._choices]
