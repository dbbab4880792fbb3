"""Attaching `_errors.advice` to tensors, their functions and the package's modules."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial, update_wrapper
from inspect import isfunction
from typing import Any, Final, NoReturn, cast

from .._errors import brief
from .._errors.advice import ATTRIBUTES, KEYWORDS, USAGE
from .._errors.explaining import C, Calls
from .._errors.tracebacks import operator_shortens
from .._errors.training_advice import for_name
from .core import CLASSES

_OPERATOR: Final = re.compile(
    r"__(r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor)|eq|ne|[lg][te]|getitem)__"
)

_NO_DATA: Final = "leave out `.data`, which is a method here"

explains_keywords: Final = Calls(KEYWORDS, USAGE).explained


def methods_explain_keywords(cls: C) -> C:
    """`explains_keywords` on each public method. Errors leave the operators shortened too."""
    for name, method in list(vars(cls).items()):
        if isfunction(method) and not name.startswith("_"):
            setattr(cls, name, explains_keywords(method))
        elif isfunction(method) and _OPERATOR.fullmatch(name):
            setattr(cls, name, operator_shortens(method))
    return cls


def explain_data(cls: Any) -> None:
    """Let the method `data` answer PyTorch's `p.data = x`, `p.data -= x` and `p.data.zero_()`."""
    cls.data = update_wrapper(cast(Any, _DataMethod(cls.data)), cls.data)


class _DataMethod:
    def __init__(self, method: Callable[[Any], Any]) -> None:
        self._method = method

    def __get__(self, tensor: object, owner: type | None = None) -> Callable[..., Any]:
        return self._method if tensor is None else _BoundData(self._method, tensor)

    def __set__(self, tensor: object, value: object) -> NoReturn:
        raise brief(AttributeError, f"{_NO_DATA}; `x.assign(value)` overwrites a tensor")


class _BoundData(partial[Any]):
    def __getattr__(self, name: str) -> NoReturn:
        advice = ATTRIBUTES.get(name) or f"use `.detach().{name}`, or `.data().{name}` for NumPy's"
        raise brief(AttributeError, f"{_NO_DATA}; {advice}")

    def _refuse(self, *operands: object) -> NoReturn:
        raise brief(
            TypeError,
            f"{_NO_DATA}; `x.detach()` has no history, and `x.assign(value)` and `x[i] = value` "
            "change a tensor",
        )

    __getitem__ = __setitem__ = __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = _refuse


def missing_from(module: str, name: str) -> NoReturn:
    """The `__getattr__` of one of the package's modules."""
    advice = for_name(module, name, hasattr(CLASSES[None], name))
    missing = f"module {module!r} has no attribute {name!r}"
    raise AttributeError(f"{missing}; {advice}" if advice else missing)


missing_function: Final = partial(missing_from, "typedtensor")
