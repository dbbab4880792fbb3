"""The guards that make a compiled function record again when a module that it used changes."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

from .._state.tags import is_variable
from .._state.walk import Branch, contents
from .._tensor.staging.recording import RECORDER, Guard, Recorder, recording

_DEFAULTS: Final = {"_mode": "tape", "_frozen": False}
_ABSENT: Final = object()
_WORDS: Final = {
    "_mode": "the train mode of {owner}",
    "_frozen": "the freezing of {owner}",
    **dict.fromkeys(["__dict__", "_members"], "a layer or a variable of {owner}"),
}


class Same:
    """Equal to another that holds the very same object."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.held is self.held


def picture(value: object, above: tuple[int, ...] = ()) -> Any:
    """Something that equals a later picture of `value` only if `value` has not changed."""
    if isinstance(value, int | float | str):
        return type(value), value
    if id(value) not in above:
        if isinstance(value, list | tuple):
            return [picture(item, (*above, id(value))) for item in value]
        if isinstance(value, Mapping):
            return [(key, picture(item, (*above, id(value)))) for key, item in value.items()]
    return Same(value)


def watch(module: Branch, name: str, recorder: Recorder, written: bool = False) -> None:
    """Guard an attribute that a recording has used. Reading `__dict__` is listing the variables.

    One that is read first must stay as it was found. One that is written first must stay as it
    was left, since a plan does not repeat the assignment.
    """
    key = watch, id(module), name
    if key in recorder.notes:
        if written and (guard := recorder.notes[key][1]) is not None:
            guard.holds = _guard(module, name).holds
    elif name == "__dict__" or not name.startswith("__"):
        recorder.guards.append(guard := _guard(module, name))
        recorder.notes[key] = module, guard if written else None


class ReadWatcher:
    """Watches every attribute that is read from a class's instances, while any thread records."""

    def __init__(self, cls: type) -> None:
        self._cls: Any = cls
        self._recordings = 0
        self._lock = threading.Lock()

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._lock:
            self._recordings += 1
            self._cls.__getattribute__ = _watched_read
        try:
            yield
        finally:
            with self._lock:
                self._recordings -= 1
                if not self._recordings:
                    del self._cls.__getattribute__


def _watched_read(module: Branch, name: str) -> Any:
    if (recorder := RECORDER.get()) is not None:
        watch(module, name, recorder)
    return object.__getattribute__(module, name)


def _guard(module: Branch, name: str) -> Guard:
    attributes = object.__getattribute__(module, "__dict__")
    default = _DEFAULTS.get(name, _ABSENT)

    def look() -> Any:
        if name != "__dict__":
            return picture(attributes.get(name, default))
        with recording(None):
            inside = [found[:2] for found in contents(module, deep=False)]
        return [(path, Same(x)) for path, x in inside if isinstance(x, Branch) or is_variable(x)]

    seen, owner = look(), type(module).__name__
    what = _WORDS.get(name, "the attribute `{name}` of {owner}").format(name=name, owner=owner)
    return Guard(f"{what} changed", lambda: look() == seen)
