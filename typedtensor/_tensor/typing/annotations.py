"""Annotations as objects, however late they were written to be evaluated."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

from typing_extensions import Format, get_annotations

from ..._errors import ConfigError
from .patterns import aliased


def local_names(target: Any) -> dict[str, Any]:
    """What the annotations of a function or class that is being decorated take from the functions
    and classes around it. Those scopes may be gone by the time of the first call."""
    members = [target, *vars(target).values()] if isinstance(target, type) else [target]
    texts = (text for member in members for text in _written(member, Format.STRING).values())
    wanted = {name for text in texts for name in re.findall(r"\w+", text)}
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        encloses = getattr(target, "__qualname__", "").startswith(f"{code.co_qualname}.")
        if frame.f_globals.get("__name__") == target.__module__ and (
            encloses or code.co_name.startswith("<generic parameters")
        ):
            found = {name: frame.f_locals[name] for name in wanted & set(frame.f_locals)} | found
        frame = frame.f_back
    return found


def is_annotated(member: Any) -> bool:
    return bool(_written(member, Format.STRING))


def _written(member: Any, form: Format) -> Mapping[str, Any]:
    """From Python 3.14 on, reading annotations evaluates them, unless `form` asks for text. A
    wrapper such as `functools.cache` has none of its own there."""
    for attribute in ("__func__", "fget", "func"):
        member = getattr(member, attribute, member)
    if isinstance(member, type):
        return get_annotations(member, format=form)
    member = inspect.unwrap(member) if callable(member) else member
    return get_annotations(member, format=form) if inspect.isfunction(member) else {}


def resolve(
    target: Any, names: Mapping[str, Any], owner: type | None = None, only: str | None = None
) -> dict[str, Any]:
    """The annotations of a function, or of a class's own body. `owner` is a method's class."""
    if isinstance(target, type):
        owner, module = target, getattr(sys.modules.get(target.__module__), "__dict__", {})
    else:
        target = inspect.unwrap(target)
        module = getattr(target, "__globals__", {})
    scope = dict(names)
    if owner is not None:
        nested = {name: x for name, x in vars(owner).items() if isinstance(x, type)}
        scope = {owner.__name__: owner} | nested | scope
    for generic in (owner, target):
        scope |= {p.__name__: p for p in getattr(generic, "__type_params__", ())}
    hints: dict[str, Any] = {}
    for name, written in _written(target, Format.FORWARDREF).items():
        if only not in (None, name):
            continue
        # `get_type_hints` allows `ClassVar` and `Final` only where it is given a class.
        holder = {"__annotations__": {name: written}}
        carrier = type("", (), holder) if target is owner else SimpleNamespace(**holder)
        try:
            hints |= get_type_hints(carrier, module, scope, include_extras=True)
        except NameError as error:
            raise ConfigError(
                f"cannot read the annotation of `{name}` in {target.__qualname__}: {error} at run "
                "time; define or import it outside `if TYPE_CHECKING`, before the first call"
            ) from None
    return hints


def parts(hint: Any, aliases: tuple[Any, ...] = ()) -> Iterator[Any]:
    """`hint` and every type inside it."""
    yield hint
    if (meant := aliased(hint)) is hint:
        for argument in hint if isinstance(hint, list) else get_args(hint):
            yield from parts(argument, aliases)
    elif hint not in aliases:  # An alias may mention itself.
        yield from parts(meant, (*aliases, hint))
