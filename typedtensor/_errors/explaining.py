"""Putting advice into Python's own errors for a name or an argument that does not exist.

All of it is attached at run time, so that type checkers still report these as mistakes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from . import brief
from .advice import Advice, for_keyword
from .tracebacks import Brief, shorten

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


class Calls(NamedTuple):
    """Advice for calls that do not fit: by the keyword that is unknown, or else by function."""

    keywords: Advice
    usage: Advice

    def explained(self, function: F) -> F:
        """`function`, with advice in the error for such a call."""

        @wraps(function)
        def explained(*args: Any, **kwargs: Any) -> Any:
            try:
                try:
                    return function(*args, **kwargs)
                except TypeError as error:
                    if not is_unfit_call(error):
                        raise
                    name = function.__name__
                    name = type(args[0]).__name__ if name == "__init__" and args else name
                    raise self.refusal(name, function, error) from None
            except Brief as error:
                shorten(error)
                raise

        return cast(F, explained)

    def refusal(self, name: str, function: Callable[..., Any], error: TypeError) -> TypeError:
        key = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if key and key[1] in self.keywords:
            advice = for_keyword(self.keywords, name, key[1])
            return brief(TypeError, f"{name} has no `{key[1]}=`; {advice}")
        fault = str(error).partition("() ")[2]
        if fault.startswith("missing"):
            fault = f"needs {fault.partition(': ')[2]}".replace("'", "`")
        elif fault.startswith("takes"):  # Python's count includes `self`.
            fault = "gets too many arguments by position"
        usage = self.usage.get(name) or f"its arguments are `{_arguments(function)}`"
        return brief(TypeError, f"{name} {fault}; {usage}")


def is_unfit_call(error: TypeError) -> bool:
    """Whether the call that was just tried failed before the function began."""
    return error.__traceback__ is not None and error.__traceback__.tb_next is None


def _arguments(function: Callable[..., Any]) -> Signature:
    listed = [x for x in signature(function).parameters.values() if x.name != "self"]
    return Signature([x.replace(annotation=Parameter.empty) for x in listed])


class _Missing:
    """An attribute that is not there. A `__getattr__` would slow down all those that are."""

    def __init__(self, home: type[Any], name: str, message: str) -> None:
        self.home, self.name, self.message = home, name, message

    def __get__(self, instance: object, owner: object = None) -> Any:
        try:  # A later base of the user's class may have it.
            return getattr(super(self.home, owner if instance is None else instance), self.name)
        except AttributeError:
            raise AttributeError(self.message) from None


class _Unsettable(_Missing):
    def __set__(self, instance: object, value: object) -> NoReturn:
        raise AttributeError(self.message)


def explains_attributes(subject: str, advice: Advice) -> Callable[[C], C]:
    """Make the error for each of these names say what to write in its place.

    A subclass, or an instance with a `__dict__`, is free to use the name.
    """

    def without_missing(self: object) -> list[str]:
        return [name for name in object.__dir__(self) if name not in advice or hasattr(self, name)]

    def decorate(cls: C) -> C:
        kind = _Missing if cls.__dictoffset__ else _Unsettable
        for name, text in advice.items():
            setattr(cls, name, kind(cls, name, f"{subject} has no `{name}`; {text}"))
        setattr(cls, "__dir__", without_missing)  # noqa: B010
        return cls

    return decorate
