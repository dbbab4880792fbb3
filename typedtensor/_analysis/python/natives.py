"""The functions and constants of other modules that the checker knows, by their full names."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Final, TypeAlias

from ..values.objects import Arguments, Native, Value, foreign

if TYPE_CHECKING:
    from ..interpreter import Interpreter

Work: TypeAlias = Callable[["Interpreter", Arguments], Value]

NATIVES: Final[dict[str, Native]] = {}

_CONSTANTS: Final = {
    "typing.TYPE_CHECKING": True,
    "numpy.newaxis": None,
    "builtins.Ellipsis": ...,
    **{f"string.{name}": x for name, x in vars(string).items() if type(x) is str},
    **{
        f"{x}.{name}": getattr(math, name) for x in ("math", "numpy") for name in ("pi", "e", "inf")
    },
}


def native(*names: str, takes_open: bool = False) -> Callable[[Work], Work]:
    """A name without a module is a built-in one."""

    def register(work: Work) -> Work:
        for name in names:
            NATIVES[name if "." in name else f"builtins.{name}"] = Native(work, takes_open)
        return work

    return register


@lru_cache(maxsize=4096)
def foreign_value(name: str) -> Value:
    name = name.replace("typing_extensions", "typing", 1)
    return _CONSTANTS[name] if name in _CONSTANTS else foreign(name)
