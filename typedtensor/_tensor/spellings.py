"""Attaching `_errors.advice` to tensors, their functions and the package's modules."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import isfunction
from typing import Any, Final, NoReturn

from .._errors import brief
from .._errors.advice import ATTRIBUTES, KEYWORDS, USAGE
from .._errors.explaining import C, Calls
from .._errors.training_advice import for_name
from .core import CLASSES

explains_keywords: Final = Calls(KEYWORDS, USAGE).explained


def methods_explain_keywords(cls: C) -> C:
    """`explains_keywords` on each public method that has an optional argument, or a usage."""
    for name, method in list(vars(cls).items()):
        if isfunction(method) and not name.startswith("_"):
            optional = method.__defaults__ or method.__kwdefaults__
            if optional or name in USAGE or name == "unsqueeze":
                setattr(cls, name, explains_keywords(method))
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
