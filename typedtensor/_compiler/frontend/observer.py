"""A profile hook that tells which code runs while a function is recorded."""

from __future__ import annotations

import gc
import inspect
import io
import sys
from collections import deque
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any, Final

import numpy as np

from ..._errors import GraphError
from ..._tensor.staging.recording import RECORDER
from .authors import GENERATED, Author, author_of, author_of_code, author_of_module
from .numbers import StandIn, plain
from .places import CACHED, Kind, Site, kind_of, users_site
from .reach import Chain, Reach, uses_of
from .refusals import (
    CACHED_DRAW,
    CLEARED,
    CLOCK,
    HIDDEN,
    OUTSIDE,
    SEED,
    THREAD,
    Reason,
    Refusals,
    hides_state,
    name_of,
    reason_against,
)
from .substitutes import BY_NAME

_CONCURRENT: Final = ("queue", "subprocess", "multiprocessing", "concurrent", "asyncio")
_APPENDING: Final = frozenset(["a", "ab", "at"])
_ONCE: Final = ("__del__", "_find_and_load")
_SHOWING: Final = ("__repr__", "__str__", "__format__", "write", "flush", "emit", "filter")
_INSTANTIATING: Final = "_BaseGenericAlias.__call__"
_NEW_ERROR: Final = GraphError.__init__.__code__


class Observer:
    """Debuggers and coverage use the trace hook or `sys.monitoring`, and go on working."""

    def __init__(self, reach: Reach, refusals: Refusals) -> None:
        self.catches: Site | None = None
        """Where the user's code could catch an error that is raised only when a plan runs."""
        self.streams: dict[Any, tuple[Any, Site]] = {}
        """The generators that the function made and gave to our draws, and their first states."""
        self._raised: GraphError | None = None
        self._displaced: tuple[Any, Any, bool] | None = None
        self.asks_type = False
        self.asks_if_int: Site | None = None
        """A function of the user's that may compare `type(...)` with `int`."""
        self.asks_identity = False
        self.fault: BaseException | None = None
        """What stopped the hook. Python removes one that raises, so the rest was not seen."""
        self._reach, self._refusals = reach, refusals
        self._watched: set[FrameType] = set()
        self._seen: dict[tuple[Any, ...], CodeType] = {}
        self._muted: FrameType | None = None
        """The frame that is printing, or doing something else that happens only once."""
        self._resume: Any = None
        self._within: dict[FrameType, FrameType] = {}
        """The frames of the user's that a muted one has called, each with that one."""
        self._own_generators: dict[int, object] = {}
        self._alive = False

    def run(self, call: Callable[[], Any]) -> Any:
        watched, library, enter, event_in = self._watched, set(), self._enter, self._event

        def hook(frame: FrameType, event: str, argument: Any) -> None:
            try:
                if event != "call":
                    if frame in watched:
                        event_in(frame, event, argument)
                elif (filename := frame.f_code.co_filename) not in library:
                    self._alive = True
                    author = author_of_code(frame.f_code, frame.f_globals)
                    if filename == _NEW_ERROR.co_filename:
                        self._enter_error(frame)
                    elif author is not Author.LIBRARY:
                        if self._muted is None:
                            enter(frame, author)
                        else:
                            self._enter_muted(frame, author)
                    elif filename != GENERATED:
                        library.add(filename)
            except BaseException as error:
                self.fault = error
                raise

        tracer = sys.gettrace()
        self._displaced = sys.getprofile(), hook, gc.isenabled()
        gc.disable()  # The callbacks that a collection runs would pass for the function's doing.
        sys.setprofile(hook)
        if self._is_alive():
            return call()
        sys.settrace(None)  # At a debugger's prompt, hooks are off until they are asked for.
        try:
            return sys.call_tracing(call, ())
        finally:
            sys.settrace(tracer)

    def stop(self) -> None:
        if self._displaced is not None:
            (profiler, hook, collects), self._displaced = self._displaced, None
            if collects:
                gc.enable()
            if sys.getprofile() is not hook and self.fault is None:
                self.fault = GraphError("a compiled function cannot start a profiler")
            sys.setprofile(profiler if callable(profiler) else None)
            if hasattr(profiler, "enable") and not callable(profiler):  # cProfile before 3.12
                profiler.enable()
            self._watched.clear()

    def swallowed(self) -> BaseException | None:
        """An error that only a recording raises, and that the function caught and went on from."""
        return self.fault or (self._raised if self.catches else None)

    def _is_alive(self) -> bool:
        return self._alive

    def is_printing(self, frame: FrameType) -> bool:
        """Whether what the frame computes now is only going to be printed or logged."""
        if self._muted is not None:
            return self._resume is None
        calls = uses_of(frame.f_code).printing
        return any(frame.f_lasti in span and _prints(frame, chain) for span, chain in calls)

    def _enter_error(self, frame: FrameType) -> None:
        if frame.f_code is _NEW_ERROR and self._muted is None and self._raised is None:
            error = frame.f_locals["self"]
            self._raised = error if isinstance(error, GraphError) else None

    def _enter_muted(self, frame: FrameType, author: Author) -> None:
        muted, code = self._muted, frame.f_code
        assert muted is not None
        if self._resume is not None:
            if author is Author.STREAMS and self._resume.live and "rng" in code.co_varnames:
                self._refuse(CACHED_DRAW, muted.f_code.co_name, muted.f_back or muted)
        elif author is Author.USER and muted.f_code.co_name not in _ONCE:
            prints = author_of(muted.f_code.co_filename) is Author.USER
            is_shown = prints or code.co_name in _SHOWING
            if not is_shown and self._reach.has_found(code):  # such as what `re.sub` is given
                self._within[frame], self._muted = muted, None
                self._enter(frame, author)

    def _enter(self, frame: FrameType, author: Author) -> None:
        code, for_user = frame.f_code, frame.f_back in self._watched
        if author is Author.QUIET or code.co_name == "__del__":
            # A progress bar's loop and a generic class's alias only lead to more of the user's.
            passes_on = code.co_flags & inspect.CO_GENERATOR or code.co_qualname == _INSTANTIATING
            if for_user and frame.f_globals.get("__name__") in ("inspect", "typing"):
                self._reach.inspected(frame.f_locals.values())
            if (for_user and not passes_on) or code.co_name in _ONCE:
                self._mute(frame)
        elif author is Author.CARD:
            self._mute(frame)
        elif author is Author.STREAMS:
            self._enter_streams(frame)
        elif author in (Author.ARRAYS, Author.BUILTIN):
            if for_user:
                self._watched.add(frame)
            if author is Author.BUILTIN and (verb := code.co_name[1:]) in BY_NAME:
                self._reach.by_name(verb, frame.f_locals["instance"], frame.f_locals["name"])
        elif author is Author.LAYERS:
            self._enter_layers(frame)
        elif code in self._reach.cached:  # It runs once, so what it makes must be real.
            self._mute(frame)
            for name, value in list((given := frame.f_locals).items()):
                if isinstance(value, StandIn) and name not in code.co_freevars:
                    given[name] = plain(value)
            self._resume = RECORDER.get()
            RECORDER.set(None)
        elif author is Author.USER or for_user:
            self._watched.add(frame)
            if author is Author.STANDARD:
                self._enter_standard(frame)
            if author is Author.USER or self._is_followed(frame):
                self._enter_named(frame, author)
        elif code.co_name == "is_dataclass":
            self._enter_fields(frame)

    def _mute(self, frame: FrameType) -> None:
        self._muted = frame
        self._watched.add(frame)

    def _is_followed(self, frame: FrameType) -> bool:
        """Whether a frame of Python's library works for the user's code, and not for NumPy's."""
        caller: FrameType | None = frame
        while caller and author_of(caller.f_code.co_filename) in (Author.STANDARD, Author.BUILTIN):
            caller = caller.f_back
        return caller is not None and author_of(caller.f_code.co_filename) is Author.USER

    def _is_new(self, code: CodeType, given: Mapping[str, Any]) -> bool:
        """Whether the code has not yet run with these objects."""
        if code.co_name in ("__setattr__", "__delattr__") and code.co_argcount >= 2:
            self._reach.by_name(code.co_name.strip("_"), *map(given.get, code.co_varnames[:2]))
        objects = map(self._reach.objects.known.get, map(id, given.values()))
        key = id(code), *[x if x and x.kind is not Kind.TENSOR else None for x in objects]
        return key not in self._seen and self._seen.setdefault(key, code) is code

    def _enter_layers(self, frame: FrameType) -> None:
        if self._is_new(frame.f_code, given := frame.f_locals):
            self._reach.enter_layers(frame.f_code, given)

    def _enter_named(self, frame: FrameType, author: Author) -> None:
        code, given = frame.f_code, dict(frame.f_locals)
        uses = uses_of(code)
        self.asks_type |= any(isinstance(given.get(name), StandIn) for name in uses.typed)
        self._reach.unpack(given)
        if self._is_new(code, given):
            self._reach.enter_users(code, frame.f_globals, given)
            self.asks_identity |= uses.asks_identity and author is Author.USER
            self.asks_type |= uses.asks_type
            if (uses.asks_type or uses.typed) and "int" in code.co_names and author is Author.USER:
                self.asks_if_int = Site(code.co_filename, code.co_firstlineno)
            if uses.catches and author is Author.USER:
                self.catches = Site(code.co_filename, uses.catches)
        # Before 3.13 Python now copies `f_locals` back, so it must have the cells' stand-ins.
        frame.f_locals  # noqa: B018

    def _enter_standard(self, frame: FrameType) -> None:
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
        if module.startswith(_CONCURRENT) or (module, name) == ("threading", "Thread.start"):
            self._refuse(THREAD, f"{module}.{name}", frame)
        if (module, name) == ("random", "Random.__init__") and frame.f_locals["x"] is not None:
            self._own_generators[id(frame.f_locals["self"])] = frame.f_locals["self"]

    def _enter_streams(self, frame: FrameType) -> None:
        if RECORDER.get() is None:
            return
        if frame.f_code.co_name == "seed":
            self._refuse(SEED, "tt.seed", frame)
        given = frame.f_locals.get("rng")
        is_own = any(given is value for value in frame.f_globals.values())
        is_new = not is_own and id(given) not in self._reach.objects.known
        if is_new and isinstance(given, np.random.Generator):
            self.streams.setdefault(given, (given.bit_generator.state, users_site(frame)))

    def _enter_fields(self, frame: FrameType) -> None:
        """Our own code is about to take a dataclass apart."""
        known = self._reach.objects.known.get(id(frame.f_locals["obj"]))
        caller = frame.f_back and author_of(frame.f_back.f_code.co_filename)
        if known and caller is Author.LIBRARY and hasattr(known.value, "__dataclass_fields__"):
            self._reach.walk.open(known)
            self._reach.settle()

    def _event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "return":
            self._watched.discard(frame)
            if frame is self._muted:
                self._unmute(frame, argument)
            if frame in self._within:
                self._muted = self._within.pop(frame)
        elif event != "c_call":
            if frame is self._muted and argument is print:
                self._muted = None
        elif self._muted is None:
            self._calling(frame, argument)

    def _unmute(self, frame: FrameType, result: object) -> None:
        self._muted = None
        if self._resume is not None:
            RECORDER.set(self._resume)
            self._resume = None
            if known := self._reach.objects.enter(result, f"{frame.f_code.co_name}()"):
                known.fixed = True
                self._reach.walk.escape(known)
        elif frame.f_code.co_name == "_find_and_load":
            self._reach.imported()
        elif inspect.ismodule(result):  # from `importlib.import_module`
            self._reach.walk.escape(self._reach.objects.enter(result, result.__name__))
        self._reach.settle()

    def _calling(self, frame: FrameType, function: Any) -> None:
        owner = getattr(function, "__self__", None)
        if function is print:
            self._muted = frame if author_of(frame.f_code.co_filename) is Author.USER else None
        elif function is id:
            if author_of(frame.f_code.co_filename) is Author.USER:
                self._fix_identified(frame)
        elif type(owner) is CACHED and function.__name__ == "cache_clear":
            self._refuse(CLEARED, owner.__name__, frame)
        elif function is open:
            if _APPENDING.isdisjoint(x for x in frame.f_code.co_consts if isinstance(x, str)):
                self._refuse(OUTSIDE, "open", frame)
        elif type(owner) is deque:
            if function.__name__ == "append" and (
                known := self._reach.objects.known.get(id(owner))
            ):
                known.appended += 1
        elif id(owner) in self._reach.objects.known and hides_state(owner, function.__name__):
            self._refuse(HIDDEN, self._reach.objects.known[id(owner)].label, frame)
        elif id(owner) in self._own_generators:
            return
        elif hasattr(function, "__self__") and (reason := reason_against(function)):
            is_shown = reason is CLOCK and self.is_printing(frame)
            if not is_shown:
                self._refuse(reason, name_of(function), frame)
        elif _is_foreign_object(owner):  # It may look at any attribute of what it is given.
            self._reach.walk.reflect()
            self._reach.settle()

    def _fix_identified(self, frame: FrameType) -> None:
        uses, variables = uses_of(frame.f_code), frame.f_locals
        self.asks_identity |= not uses.identified  # `id` goes by another name.
        for name in uses.identified:
            if known := self._reach.objects.known.get(id(variables.get(name))):
                known.fixed = True

    def _refuse(self, reason: Reason, name: str, frame: FrameType) -> None:
        self._refusals.refuse(reason, name, users_site(frame))


def _is_foreign_object(owner: object) -> bool:
    cls = type(owner)
    return kind_of(owner) is Kind.OPAQUE and author_of_module(cls.__module__) is Author.USER


def _prints(frame: FrameType, chain: Chain) -> bool:
    """Whether the chain leads to `print`, or to a method of a logger, a progress bar or a file."""
    names = frame.f_globals if chain.scope == "global" else frame.f_locals
    found = names.get(chain.root, frame.f_builtins.get(chain.root))
    if not chain.steps:
        return found is print
    for step in chain.steps[:-1]:
        found = inspect.getattr_static(found, str(step.key), None)
    module = found.__name__ if inspect.ismodule(found) else getattr(found, "__module__", None)
    is_quiet = kind_of(found) is Kind.QUIET or author_of_module(module) is Author.QUIET
    return is_quiet or isinstance(found, io.IOBase)
