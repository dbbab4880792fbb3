"""The JSON that a checkpoint has beside its tensors: extras, and where the random streams stand."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._state.streams import Stream, move_to
from .archive import Archive, refusal


@dataclass
class State:
    optimizers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By name, each one's `class` and `description`. An only one has the empty name."""
    random: dict[str, Any] = field(default_factory=dict)
    extra: Any = None

    @classmethod
    def of(cls, archive: Archive) -> State:
        try:
            found = json.loads(archive.state or "{}")
            optimizers = found.get("optimizers", {})
            if found.get("optimizer") is not None:  # format version 1
                optimizers = {"": {"class": found["optimizer"]}}
            state = cls(optimizers, found.get("random", {}), found.get("extra"))
            has_classes = all(isinstance(x.get("class"), str) for x in optimizers.values())
            if has_classes and isinstance(state.random, dict):
                return state
        except (ValueError, AttributeError, RecursionError):
            pass
        raise refusal(archive.path, ["the JSON state beside its tensors is corrupt"])

    def text(self, path: Path) -> str | None:
        """The state as it is saved, or `None` if it says nothing."""
        problems: list[str] = []
        try:
            extra = _plain(self.extra, "extra", problems)
        except RecursionError:
            problems = ["extra contains itself"]
        if problems:
            raise refusal(path, problems, "save")
        fields = {} if extra is None else {"extra": extra}
        if self.optimizers:
            fields |= {"optimizers": self.optimizers, "random": self.random}
        return json.dumps(fields, separators=(",", ":")) if fields else None

    def stage_streams(
        self, streams: Mapping[str, Stream], problems: list[str]
    ) -> list[Callable[[], None]]:
        """The changes that put `streams` where they stood. Each is tried on a copy first."""
        changes: list[Callable[[], None]] = []
        for name, stream in streams.items():
            if name not in self.random:
                continue
            try:
                move_to(copy.deepcopy(stream), self.random[name])
            except (TypeError, ValueError, LookupError, OverflowError) as error:
                problems.append(f"random stream `{name}` does not fit ({error})")
            changes.append(partial(move_to, stream, self.random[name]))
        return changes


def _plain(value: object, where: str, problems: list[str]) -> object:
    """`value` in JSON's types. What would not come back as it went in is a problem."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        problems += [
            f"{where} has the key {key!r}, and JSON's keys are strings"
            for key in value
            if not isinstance(key, str)
        ]
        return {key: _plain(item, f"{where}[{key!r}]", problems) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, f"{where}[{index}]", problems) for index, item in enumerate(value)]
    if not isinstance(value, str | int | float | None):
        cure = "`.item()` or `.tolist()`" if hasattr(value, "tolist") else "`str()` or `vars()`"
        problems.append(f"{where} is a {type(value).__name__}, which is not JSON; use {cure}")
    return value
