"""What a live function does: its source, and the names that it uses."""

from __future__ import annotations

import ast
import linecache
import re
import tokenize
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from ..._checking import decorator
from ..._compiler.frontend.function import Compiled
from ...nn import _module
from ..cells import python_of
from ..live import Origin
from ..records import LARGEST_FILE
from ..text import parse


def unwrapped(value: Any) -> tuple[Any, bool]:
    """Without those of the library's wrappers that change no shape; and whether it is checked."""
    is_checked = False
    while (checks := decorator.is_wrapper(value)) or _is_transparent(value):
        value, is_checked = value.__wrapped__, is_checked or checks
    return value, is_checked and decorator.checks_are_on()


def _is_transparent(value: object) -> bool:
    """A compiled function, or what a `Module` puts around its subclass's constructor."""
    if type(value) is FunctionType:
        return value.__globals__ is vars(_module) and "__wrapped__" in vars(value)
    return type(value) is Compiled


def origin_of(code: CodeType, cell: str | None) -> Origin | None:
    """`cell` is the name of the cell that it is from. A file may have changed since its import."""
    if cell is not None:
        return Origin(cell, "".join(linecache.getlines(code.co_filename)))
    return _file_of(code, code.co_filename)


@lru_cache(maxsize=4096)
def _file_of(code: CodeType, path: str) -> Origin | None:
    try:
        with tokenize.open(path) as file:
            origin = Origin(path, file.read(LARGEST_FILE))
        return origin if code in _compiled(origin) else None
    except (OSError, SyntaxError, ValueError):
        return None


@lru_cache(maxsize=64)
def _compiled(origin: Origin) -> set[CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return set(codes_within(compile(origin.text, origin.path, "exec", dont_inherit=True)))


def codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)


def names_used(code: CodeType) -> set[str]:
    """Those of globals and of attributes."""
    return {name for inner in codes_within(code) for name in inner.co_names}


def names_in(tree: ast.AST) -> set[str]:
    """Those of variables, attributes and imports."""
    parts = ("id", "attr", "name", "module")
    found = (getattr(node, part, None) for node in ast.walk(tree) for part in parts)
    return {name for name in found if isinstance(name, str)}


@lru_cache(maxsize=64)
def names_in_annotations(origin: Origin) -> set[str]:
    nodes = ast.walk(parse(python_of(origin.text) or ""))
    found = (getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes)
    return {name for x in found if x is not None for name in re.findall(r"\w+", ast.unparse(x))}


def defaults_of(function: FunctionType) -> dict[str, object]:
    code = function.__code__
    last = reversed(code.co_varnames[: code.co_argcount])
    positional = zip(last, reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def closure_of(function: FunctionType) -> dict[str, CellType]:
    """The cells that hold something."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if cell != CellType()}
