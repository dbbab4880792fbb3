"""What the user's code has in place of some built-in functions while it is recorded.

`len` gives only a plain `int`, which would tie the plan to one size. And a profile hook is not told
the arguments of a built-in `getattr`, so any attribute would have to be guarded.
"""

from __future__ import annotations

import builtins
import operator
from typing import Any, Final, cast

from ..._shapes.varying import Size
from ..._tensor.core import Core
from .authors import is_users
from .numbers import IntStandIn

_VARYING: Final = (IntStandIn, Size)


def length(item: Any, /) -> int:
    """`len`, but an axis that varies gives its stand-in, also through a `__len__` of the user's."""
    method = next((vars(x)["__len__"] for x in type(item).__mro__ if "__len__" in vars(x)), None)
    if method is not None and is_users(method):
        count: Any = method(item)
        count = count if issubclass(type(count), _VARYING) else operator.index(count)
        if count < 0:
            raise ValueError("__len__() should return >= 0")
        return count  # type: ignore[no-any-return]
    if issubclass(type(item), Core) and item.ndim and issubclass(type(item.shape[0]), _VARYING):
        return cast(int, item.shape[0])
    return len(item)


def _getattr(instance: object, name: str, /, *default: Any) -> Any:
    return getattr(instance, name, *default)


def _hasattr(instance: object, name: str, /) -> bool:
    return hasattr(instance, name)


def _setattr(instance: object, name: str, value: Any, /) -> None:
    setattr(instance, name, value)


def _delattr(instance: object, name: str, /) -> None:
    delattr(instance, name)


BY_NAME: Final = {x.__name__[1:]: x for x in (_getattr, _hasattr, _setattr, _delattr)}
ORIGINALS: Final = {id(length): len} | {id(x): vars(builtins)[name] for name, x in BY_NAME.items()}
