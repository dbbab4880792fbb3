"""What an object or a function leads to, found without running any of the user's code."""

from __future__ import annotations

import dis
import gc
import os
import sys
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property, lru_cache, partial
from inspect import unwrap
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Final, NamedTuple

import numpy as np

PACKAGE: Final = __name__.partition(".")[0]

_ORDERED: Final[tuple[Any, ...]] = (deque, *map(type, ({}.values(), {}.items(), {}.keys())))
_ABSENT: Final = object()
_LOADS: Final = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")
_PACKAGE_FOLDERS: Final = frozenset(["site-packages", "dist-packages"])
_LIBRARY_FOLDERS: Final = (
    sysconfig.get_path("stdlib") + os.sep,
    str(Path(__file__).parents[1]) + os.sep,
    "<frozen",
)


class Part(NamedTuple):
    """Something that another thing leads to. It is `shared` if a global names it."""

    name: str
    value: object
    shared: bool = False


def is_ours(defined: object) -> bool:
    """Whether a class or a function is this library's."""
    return str(getattr(defined, "__module__", "")).startswith(f"{PACKAGE}.")


def parts(node: object) -> Iterator[Part]:
    """What `node` holds or, if it is a function, uses. A wrapper adds nothing to a name."""
    if isinstance(node, FunctionType):
        yield from used_by(node)
    elif isinstance(node, MethodType):
        yield from used_by(node.__func__, node.__self__)
    elif isinstance(node, partial):
        yield Part("", node.func)
        yield from (Part(str(index), item) for index, item in enumerate(node.args))
        yield from (Part(*pair) for pair in node.keywords.items())
    elif isinstance(node, _ORDERED) or (isinstance(node, np.ndarray) and node.dtype == object):
        items = node.flat if isinstance(node, np.ndarray) else node
        yield from (Part(str(index), item) for index, item in enumerate(items))
    elif is_record(node):
        yield from (Part(*pair) for pair in {**class_fields(node), **fields(node)}.items())
    elif (wrapped := _own(node).get("__wrapped__")) is not None:
        yield Part("", wrapped)


def unnamed(node: object) -> list[object]:
    """What has no lasting place in `node`: a dict's keys, or a set's or an iterator's items."""
    if isinstance(node, set | frozenset | dict):
        return list(node)
    is_builtin = type(node).__module__ in ("builtins", "itertools")
    if is_builtin and isinstance(node, Iterator) and not isinstance(node, GeneratorType):
        return [x for held in gc.get_referents(node) for x in _items(held)]
    return []


def _items(held: object) -> list[object]:
    if isinstance(held, list | tuple):
        return [x for item in held for x in _items(item)]
    return unnamed(held) or [held]


def arrays_read_by(node: object, method: str) -> dict[str, np.ndarray[Any, Any]]:
    """The attributes that are NumPy arrays, of those that a method or its own callees name."""
    held = {name: x for name, x in _own(node).items() if type(x) is np.ndarray}
    read, seen = set(), set()
    waiting = list(methods(node, method)) if held else []
    while waiting:
        if (function := waiting.pop().__func__) not in seen:
            seen.add(function)
            values = [part.value for part in used_by(function, node)]
            read |= set(map(id, values))
            waiting += [x for x in values if isinstance(x, MethodType) and x.__self__ is node]
    return {name: x for name, x in held.items() if id(x) in read}


def mentions(cls: type, name: str) -> bool:
    """Whether the user's own class has that attribute, or code that names it."""

    def in_code(code: CodeType) -> bool:
        inner = (x for x in code.co_consts if isinstance(x, CodeType))
        return name in code.co_names or name in code.co_consts or any(map(in_code, inner))

    for base in cls.__mro__:
        for key, member in vars(base).items() if not is_ours(base) else ():
            code = getattr(unwrap(member), "__code__", None)
            if key == name or (code is not None and in_code(code)):
                return True
    return False


def methods(node: object, *names: str) -> Iterator[MethodType]:
    """The methods of these names in each of `node`'s classes that is not this library's."""
    for cls in type(node).__mro__:
        for name in names if not is_ours(cls) else ():
            if callable(member := vars(cls).get(name)):
                yield MethodType(member, node)


def is_record(node: object) -> bool:
    """Whether `node` is an object whose fields a user chose, unlike a logger or an optimizer."""
    if isinstance(node, SimpleNamespace | Namespace):
        return True
    package = str(type(node).__module__).partition(".")[0]
    if is_dataclass(type(node)) and package != PACKAGE:  # `make_dataclass` names no module.
        return True
    foreign = package in sys.stdlib_module_names or package in (PACKAGE, "numpy")
    return not foreign and not isinstance(node, type | ModuleType)


def fields(node: object) -> dict[str, Any]:
    return {**_own(node), **slots(node)}


def slots(node: object) -> dict[str, Any]:
    found = {}
    for name, member in _class_body(type(node)):
        if isinstance(member, MemberDescriptorType):
            with suppress(AttributeError):
                found[name] = member.__get__(node)
    return found


def class_fields(node: object) -> dict[str, Any]:
    """The data in the bodies of `node`'s classes that no attribute of its own hides."""
    own = _own(node)
    return {
        name: value
        for name, value in dict(_class_body(type(node))).items()
        if name not in own and not isinstance(value, FunctionType | MemberDescriptorType)
    }


def _class_body(cls: type) -> Iterator[tuple[str, object]]:
    for base in reversed(cls.__mro__[:-1]):
        if not is_ours(base):
            yield from (pair for pair in vars(base).items() if not pair[0].startswith("__"))


def _own(node: object) -> dict[str, Any]:
    try:
        own: dict[str, Any] = object.__getattribute__(node, "__dict__")
    except AttributeError:
        return {}
    return own


def used_by(function: object, instance: object = _ABSENT) -> Iterator[Part]:
    """What a function's code names. For `self.config.head` that is the head, and not `self`.

    An installed library keeps no model in its globals, so those are passed over.
    """
    wrapped = _own(function).get("__wrapped__")
    if wrapped is not None:
        yield Part("", wrapped if instance is _ABSENT else MethodType(wrapped, instance))
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    installed = _is_installed(code.co_filename)
    if installed and wrapped is not None:
        return
    held = held_by(function)
    own = code.co_varnames[0] if instance is not _ABSENT and code.co_argcount else None
    for root, *attributes in _chains(code):
        if root == own:
            yield from _follow(Part("", instance), attributes)
        elif root in held:
            yield from _follow(Part(root, held[root]), attributes)
        elif root.startswith(".") and not installed and root[1:] in function.__globals__:
            yield from _follow(Part(root[1:], function.__globals__[root[1:]], True), attributes)


@lru_cache(maxsize=1024)
def _is_installed(filename: str) -> bool:
    folders = Path(filename).parts
    return filename.startswith(_LIBRARY_FOLDERS) or bool(_PACKAGE_FOLDERS.intersection(folders))


def held_by(function: FunctionType) -> dict[str, object]:
    """The values of a function's closure and defaults, by name."""
    code = function.__code__
    arguments = reversed(code.co_varnames[: code.co_argcount])
    held = dict(zip(arguments, reversed(function.__defaults__ or ()), strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            held[name] = cell.cell_contents
    return held | (function.__kwdefaults__ or {})


def _follow(start: Part, attributes: list[str]) -> Iterator[Part]:
    name, value, shared = start
    for attribute in attributes:
        if (inner := _attribute(value, attribute)) is _ABSENT:
            break  # A library's method, such as a dict's `values`, may use any of it.
        shared |= isinstance(value, type | ModuleType)
        if not isinstance(inner, MethodType):
            name = f"{name}.{attribute}" if name else attribute
        value = inner
    yield Part(name, value, shared)


def _attribute(owner: object, name: str) -> object:
    if not isinstance(owner, type) and name in (own := _own(owner)):
        return own[name]
    for base in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if name in vars(base):
            return _ABSENT if is_ours(base) else _bound(vars(base)[name], owner)
    return _ABSENT


def _bound(member: Any, owner: object) -> object:
    """A member of a class as `owner` would use it. A property stands for the code of its getter."""
    if isinstance(member, property | cached_property):
        getter: Any = member.fget if isinstance(member, property) else member.func
        return _bound(getter, owner)
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, MemberDescriptorType):
        return slots(owner).get(member.__name__)
    if not hasattr(type(member), "__get__"):
        return member
    is_method = isinstance(member, FunctionType) or "__wrapped__" in _own(member)
    return MethodType(member, owner) if is_method else _ABSENT


@lru_cache(maxsize=1024)
def _chains(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Each variable that the code loads, with the attributes that it then takes from it.

    A global's name starts with a dot.
    """
    chains: list[list[str]] = []
    is_open = False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and is_open:
            chains[-1].append(step.argval)
        elif step.opname == "STORE_ATTR" and is_open:  # To store in an object is not to use it.
            chains.pop()
            is_open = False
        elif step.opname != "EXTENDED_ARG" and (is_open := step.opname.startswith(_LOADS)):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            chains += [["." * (step.opname == "LOAD_GLOBAL") + name] for name in names]
    inner = [_chains(x) for x in code.co_consts if isinstance(x, CodeType)]
    return tuple(dict.fromkeys([*map(tuple, chains), *(x for found in inner for x in found)]))
