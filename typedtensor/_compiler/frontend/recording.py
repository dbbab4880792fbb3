"""Calling a function once, to learn what it reads, computes and changes."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from traceback import walk_tb
from types import MethodType
from typing import Any

import numpy as np

from ..._errors import GraphError, TypedTensorError
from ..._graph.node import Node, ancestors
from ..._tensor.interrupts import Uninterrupted
from ..._tensor.staging.recording import RECORDER, Recorder
from .authors import Author, author_of, is_users
from .changes import Assigned, Change, Changes
from .effects import Effects
from .guards import Guards
from .numbers import StandIn, plain
from .objects import Habits
from .observer import Observer
from .places import ENTRY, INDEX, MEMBER, MISSING, Kind, Known, Site, kind_of, users_site
from .reach import Reach, follows_arguments
from .refusals import HIDDEN, HISTORY, MIXED_DRAWS, RANDOM, Refusals
from .retained import retained
from .sizes import SizedNumbers
from .staged import need_apart, unchanged
from .tensors import Tensors, array_of


class Abandoned(Exception):
    """The user's code raised an exception after it had changed something, which was taken back."""


class Recording:
    """Nothing that the function changes stays changed: the plan's first run changes it again."""

    def __init__(self, name: str, function: Callable[..., Any], habits: Habits) -> None:
        self.name, self._function = name, function
        self.recorder = Recorder()
        self.numbers = SizedNumbers(
            self.recorder, lambda frame: self.observer.is_printing(frame), habits.varying
        )
        shapes = habits.shapes if habits.takes_stand_ins else None
        self.tensors = Tensors(self.recorder, self.numbers, shapes)
        self._refusals = Refusals(name)
        self._reach = Reach(self.numbers, habits, self._refusals, self.tensors.found)
        self._objects = self._reach.objects
        self.observer: Observer = Observer(self._reach, self._refusals)
        self._changes: Changes | None = None
        self._site = _site_of(function)
        self.recorder.watcher = self

    def number(self, label: str, produce: Callable[[], Any]) -> Any:
        return self._objects.number(label, produce)

    def unchanged(self, op: str, *functions: object) -> AbstractContextManager[None]:
        site = users_site(sys._getframe())
        return unchanged(op, functions, self._objects, self._refusals, site)

    def shows_substitute(self) -> bool:
        return self._objects.shows_substitute()

    def is_abandoned(self, error: Exception) -> bool:
        """Whether the plain call would have raised the error too, and left changes behind."""
        *_, (frame, _) = walk_tb(error.__traceback__)
        is_users = author_of(frame.f_code.co_filename) in (Author.USER, Author.STANDARD)
        is_refusal = self._refusals.first or self.observer.swallowed()
        made = self._changes is not None and self._changes.made
        has_changed = bool(made or self.recorder.written or self.recorder.live)
        return is_users and has_changed and not (is_refusal or isinstance(error, TypedTensorError))

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            try:
                RECORDER.set(self.recorder)
                given, named = self._enter(args, kwargs)
                result = self.observer.run(lambda: self._function(*given, **named))
            finally:
                self._undo()
        except BaseException as error:
            self._undo()  # Ctrl-C may have come just before the first try.
            self._close()
            self._refusals.locate(error)
            raise
        try:
            RECORDER.set(self.recorder)
            self._conclude(result)
        finally:
            self._close()

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
        objects, function = self._objects, self._function
        objects.site = self._site
        given, named = list(args), dict(kwargs)
        positional, keywords = objects.enter(given, "args"), objects.enter(named, "kwargs")
        assert positional is not None and keywords is not None
        objects.arguments += [positional, keywords]
        positional.sized = keywords.sized = True
        parameters = _parameters(function)
        labels = [*parameters, *(f"args[{at}]" for at in range(len(parameters), len(args)))]
        places = [objects.place(positional, INDEX, at, labels[at]) for at in range(len(args))]
        places += [objects.place(keywords, ENTRY, key, key) for key in kwargs]
        self._reach.walk.escape(objects.enter(function, self.name))
        is_followed = follows_arguments(function)
        for place in places:
            known = objects.read(place)
            self._need_real(place.before)
            if not is_followed:
                self._reach.walk.escape(known)
        self._reach.settle()
        return given, named

    def _need_real(self, argument: object) -> None:
        if isinstance(argument, np.ndarray):
            raise GraphError(
                f"{self.name} is compiled, and would be compiled again for each new array, but it "
                "gets ndarray; convert arrays with `tt.tensor`"
            )
        if kind_of(argument) is Kind.TENSOR and isinstance(argument._cell.value, Node):  # type: ignore[attr-defined]
            array_of(None)

    def _undo(self) -> None:
        with Uninterrupted():
            self.observer.stop()
            RECORDER.set(None)
            if self._changes is None:
                self._rewritten = self.tensors.restore()
                self._changes = Changes(self._objects)

    def _close(self) -> None:
        RECORDER.set(None)
        self.numbers.close()
        self.recorder.watcher = None
        self.recorder.scope.refusal = (
            "this tensor was made while a compiled function was recorded, and has no value; "
            "return it from the function, or `assign` it to a tensor made outside"
        )

    def _checked_changes(self) -> list[Change]:
        """What the function has changed, unless it has done something that must be refused."""
        assert self._changes is not None
        changes, refusals = self._changes, self._refusals
        if error := refusals.first or self.observer.swallowed():
            refusals.locate(error)
            raise error
        for known in changes.drawn:
            refusals.refuse(RANDOM, known.label, known.site)
        for stream, (state, site) in self.observer.streams.items():
            if stream.bit_generator.state != state:
                refusals.refuse(MIXED_DRAWS, "rng=", site)
        for known in changes.unseen:
            refusals.refuse(HIDDEN, known.label, known.site)
        for known in self._rewritten:
            refusals.refuse(HISTORY, known.label, known.site)
        return changes.made

    def _conclude(self, result: object) -> None:
        changes, objects, refusals = self._checked_changes(), self._objects, self._refusals
        self._guard_unchanged_stores()
        self._reach.note_caches()
        effects = Effects(objects, self.tensors, self.numbers, refusals, self._site)
        self.finish = effects.function(changes, result)
        self.has_effects = bool(changes or self.tensors.cut)
        self._fix_retained()
        self.guards = Guards(objects, self.tensors, self._reach.has_run)
        self.kept = [
            self.guards.name(x) if isinstance(x, Known) else self.guards.cells[x]
            for x in effects.needed
        ]
        replaced = [x.place if isinstance(x, Assigned) else x[0] for x in changes]
        self.moving = {*objects.arguments, *replaced}
        """The holders and places whose tensors are others at each call."""

    def _guard_unchanged_stores(self) -> None:
        """A store of what a place already held does not show, so it must go on holding that."""
        assert self._changes is not None
        objects = self._objects
        assigned = {x.place for x in self._changes.made if isinstance(x, Assigned)}
        for place in [place for known in objects.all() for place in known.places.values()]:
            if place.given is not place.before:
                objects.read(place)
            elif place in assigned or place.access.put is None or place.access is INDEX:
                continue
            elif place.before is MISSING:
                if place.key in self._reach.walk.probed or place.access is MEMBER:
                    objects.read(place)
            elif kind_of(place.before) is Kind.ATOM or id(place.before) in objects.known:
                objects.read(place)
            elif kind_of(place.before) is Kind.TUPLE and (constant := objects.read(place)):
                constant.fixed = True

    def _fix_retained(self) -> None:
        """What the plan's ops and hooks hold must be what a later call would give them."""
        recorder, known = self.recorder, self._objects.known
        results = [*self.tensors.outputs, *recorder.written.values(), *recorder.results]
        ops = [node.op for node in ancestors([*results, *recorder.live])]
        assert self._changes is not None
        kept = list(retained(ops, known))
        need_apart(kept, self._changes.made, self._reach, self._refusals)
        for held in kept:
            if isinstance(held, StandIn):
                plain(held)
            elif id(held) in known:
                known[id(held)].fixed = True
        if self.observer.asks_identity:
            for found in self._objects.all():
                found.fixed |= found.escaped and found.kind is not Kind.TUPLE


def record(
    name: str,
    function: Callable[..., Any],
    habits: Habits,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Recording:
    """A stand-in is not a number in every way. Where that shows, the numbers themselves serve."""
    while True:
        made = Recording(name, function, habits)
        try:
            made.run(args, kwargs)
        except Exception as error:
            if made.shows_substitute():
                habits.only_calls_math = False
                continue
            if not made.numbers.labels or (
                isinstance(error, GraphError) and not made.numbers.sources
            ):
                if made.is_abandoned(error):
                    raise Abandoned(repr(error)) from None
                raise
        else:
            if made.shows_substitute():
                habits.only_calls_math = False
                continue
            if not (made.numbers.labels and made.observer.asks_type):
                if made.numbers.rigid <= habits.rigid:
                    return made
                habits.rigid |= made.numbers.rigid
                continue
        habits = replace(habits, takes_stand_ins=False)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """The names of the positional parameters of a function or a method."""
    code = getattr(function, "__code__", None) if inspect.isroutine(function) else None
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    return names[1:] if isinstance(function, MethodType) else names


def _site_of(function: Callable[..., Any]) -> Site:
    """Where the function is written, or else where it is called."""
    if is_users(plain_function := getattr(function, "__func__", function)):
        return Site(plain_function.__code__.co_filename, plain_function.__code__.co_firstlineno)
    return users_site(sys._getframe())
