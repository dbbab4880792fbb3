"""Attaching `_errors.advice` to tensors, their functions and the package's modules."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from inspect import isfunction
from typing import Any, Final, NoReturn

from .._errors import brief
from .._errors.advice import ATTRIBUTES, KEYWORDS, USAGE
from .._errors.explaining import C, Calls
from .._errors.tracebacks import operator_shortens
from .._errors.training_advice import for_name
from .core import CLASSES

_OPERATOR: Final = re.compile(
    r"__(r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor)|eq|ne|[lg][te]|getitem)__"
)

explains_keywords: Final = Calls(KEYWORDS, USAGE).explained


def methods_explain_keywords(cls: C) -> C:
    """`explains_keywords` on each public method. Errors leave the operators shortened too."""
    for name, method in list(vars(cls).items()):
        if isfunction(method) and not name.startswith("_"):
            setattr(cls, name, explains_keywords(method))
        elif isfunction(method) and _OPERATOR.fullmatch(name):
            setattr(cls, name, operator_shortens(method))
    return cls


def explain_data(method: Callable[..., Any]) -> None:
    """PyTorch's `p.data.zero_()` looks for an attribute of our method `data`."""

    def refuse(name: str, *args: object, **kwargs: object) -> NoReturn:
        advice = ATTRIBUTES.get(name) or f"use `.detach().{name}(...)`"
        raise brief(TypeError, f"leave out `.data`, which is a method here; {advice}")

    reading = ["clone", "cpu", "numpy", "max", "mean", "norm", "size", "view"]
    for name in [*reading, *(name for name in ATTRIBUTES if name.endswith("_"))]:
        setattr(method, name, partial(refuse, name))


def missing_from(module: str, name: str) -> NoReturn:
    """The `__getattr__` of one of the package's modules."""
    advice = for_name(module, name, hasattr(CLASSES[None], name))
    missing = f"module {module!r} has no attribute {name!r}"
    raise AttributeError(f"{missing}; {advice}" if advice else missing)


missing_function: Final = partial(missing_from, "typedtensor")
