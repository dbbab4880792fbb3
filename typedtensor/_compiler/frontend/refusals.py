"""What a plan cannot repeat, and how the user is told."""

from __future__ import annotations

import datetime
import io
import random
import sys
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import Any, Final, NamedTuple, NoReturn

from ..._errors import GraphError
from .authors import Author, author_of, author_of_code, author_of_module
from .places import Kind, Site, is_native, kind_of, users_site


class Reason(NamedTuple):
    does: str
    cure: str


_PASS: Final = "do that outside the function, and pass the result as an argument"
RANDOM: Final = Reason(
    "draws from or seeds `{}`", f"draw with `tt.rand` or `tt.randint`, or {_PASS}"
)
SEED: Final = Reason("calls `{}`", "seed before the call")
MIXED_DRAWS: Final = Reason("draws with NumPy from a generator that it gives as `{}`", "use two")
CLOCK: Final = Reason("reads the clock with `{}`", _PASS)
OUTSIDE: Final = Reason("calls `{}`, which deals with the world outside Python", _PASS)
ITERATOR: Final = Reason(
    "uses the iterator `{}`", "take its next item outside the function, and pass that"
)
THREAD: Final = Reason("hands work to another thread or process with `{}`", "do that outside it")
HIDDEN: Final = Reason("uses `{}`, whose state cannot be seen", _PASS)
KEPT: Final = Reason("makes {}", "make that outside the function")
RECAST: Final = Reason("changes the class of `{}`", "do that before the call")
NATIVE: Final = Reason("calls `{}`, which is native code whose effects cannot be seen", _PASS)
CLEARED: Final = Reason("clears the cache of `{}`", "do that before the call")
CACHED_DRAW: Final = Reason(
    "draws for the cache of `{}` after other draws", "call that once before the function"
)
EARLY: Final = Reason(
    "shares the changing {}, a hook, schedule or op that runs at another point",
    "let only one of them use that, or change it between calls",
)
STAGED: Final = Reason("changes {}", "keep that in a tensor, which the function returns")
HISTORY: Final = Reason("gives `{}` a history in place", "write to a `.clone()`, or `.detach()`")

_CLOCKS: Final = {"now", "today", "utcnow"}
_HARMLESS: Final = {"fspath", "getpid", "getcwd", "cpu_count", "sleep", "_path_normpath"}
_SYSTEM: Final = {"posix", "nt", "_socket", "select", "_posixsubprocess", "_uuid", "fcntl"}
_PURE: Final = {"scipy", "pydantic_core"}
_MEMORY: Final = {"mmap", "_ctypes"}
_READERS: Final = ("__getitem__", "__iter__", "__float__", "__array__")
_STATEFUL: Final = {"_socket", "_queue", "sqlite3", "mmap", "_hashlib", "_csv"}


def reason_against(function: Any) -> Reason | None:
    """Why a call of this built-in function cannot be repeated, if that is so."""
    name, owner = function.__name__, function.__self__
    if _is_foreign(function.__module__):
        return NATIVE
    if isinstance(owner, ModuleType):
        module = owner.__name__
        if name in _HARMLESS or name.startswith("_path"):
            return None
        if module == "time":
            return CLOCK
        if module == "_thread" and name.startswith("start"):
            return THREAD
        if name == "urandom":
            return RANDOM
        reads = name in ("input", "fromfile")
        return OUTSIDE if module in _SYSTEM or reads else None
    if isinstance(owner, random.Random):
        return RANDOM
    if isinstance(owner, type):
        return CLOCK if issubclass(owner, datetime.date) and name in _CLOCKS else None
    if isinstance(owner, io.IOBase):
        reads = name.startswith("read") and name != "readable"
        return OUTSIDE if reads and not isinstance(owner, io.StringIO | io.BytesIO) else None
    if type(owner).__module__ in _STATEFUL:
        return HIDDEN
    return None


def _is_foreign(module: str | None) -> bool:
    """Whether it is part of an installed package whose native code may draw, or keep state."""
    is_loaded = module in sys.modules and str(module).partition(".")[0] not in _PURE
    return is_loaded and author_of_module(module) is Author.USER


def name_of(function: Any) -> str:
    owner = function.__self__
    if isinstance(owner, random.Random):
        return "random"
    if _is_foreign(function.__module__):
        return f"{function.__module__}.{function.__name__}"
    prefix = f"{owner.__name__}." if isinstance(owner, ModuleType) else ""
    return f"{prefix}{function.__qualname__}".removeprefix("builtins.").replace("posix.", "os.")


def hides_state(owner: object, method: str | None = None) -> bool:
    """Whether this method of an object, or else an operator, can read what no guard sees."""
    if kind_of(owner) is not Kind.OPAQUE:
        return False
    if isinstance(owner, io.IOBase):
        is_log = isinstance(owner, io.TextIOWrapper) or owner in (sys.stdout, sys.stderr)
        if method in ("write", "writelines", "truncate"):
            return not is_log
        return method in ("getvalue", "getbuffer", "read", "readline", "readlines", "tell", "seek")
    native = next(base for base in type(owner).__mro__ if is_native(base))
    if native.__module__ in _MEMORY:
        return True
    is_pure = native.__module__.partition(".")[0] in _PURE
    if is_pure or author_of_module(native.__module__) is not Author.USER:
        return False
    return method is not None or any(hasattr(type(owner), name) for name in _READERS)


class Refusals:
    """The first refusal of a recording is kept, since the function may catch what is raised."""

    def __init__(self, function: str) -> None:
        self._function = function
        self.first: GraphError | None = None

    def refuse(self, reason: Reason, name: str, site: Site) -> NoReturn:
        if author_of(site.file) is not Author.USER:
            site = users_site(sys._getframe())
        self.first = self.first or GraphError(
            f"{self._function} {reason.does.format(name)} ({site}), which a compiled function "
            f"cannot repeat at each call; {reason.cure}"
        )
        raise self.first

    def locate(self, error: BaseException) -> None:
        """Add the user's line to a refusal that came from the rest of the library."""
        if type(error) is GraphError and error is not self.first:
            frames = [x for x in walk_tb(error.__traceback__) if _is_users(x[0])]
            if frames:
                error.args = (f"{error} ({Site(frames[-1][0].f_code.co_filename, frames[-1][1])})",)


def _is_users(frame: FrameType) -> bool:
    return author_of_code(frame.f_code, frame.f_globals) is Author.USER
