"""Describes the live values that a cell can reach. None of the user's code is run to do that."""

from __future__ import annotations

import abc
import argparse
import dataclasses
import enum
import os
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Final

import numpy as np

from ... import nn
from ..._devices.dtypes import FROM_NUMPY
from ..._state.tags import is_variable
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.tensor import Tensor
from ...data._batches import Batches
from ...distributions import Distribution
from ...nn._combinators import Numbered
from .. import live
from ..live import Named, Thing, Unread
from . import functions, hidden, layers
from .folders import own_folders

_MOST_VALUES: Final = 20_000
_MOST_ITEMS: Final = 256
_MOST_TENSORS: Final = 5_000
_DEEPEST: Final = 40
_CONSTANTS: Final = (type(None), type(...), bool, int, float)
_ROLES: Final[Mapping[type, Any]] = {
    property: "property",
    staticmethod: "static",
    classmethod: "class",
}
_HAVE_NAMES: Final = (type, FunctionType, BuiltinFunctionType, typing.TypeVar, typing.TypeVarTuple)
_PLAIN_BASES: Final = (object, typing.Generic, abc.ABC)
_ENUM_BASES: Final = ((enum.Enum,), (enum.IntEnum,), (enum.StrEnum,), (str, enum.Enum))
_NAMED_TUPLE: Final = Named("typing", "NamedTuple")


def snapshot(
    names: set[str], notebook: dict[str, Any], cell_of: Callable[[str], str | None]
) -> live.Live:
    """`names` are those in the cell. `cell_of` names the cell that a file name stands for."""
    reader = _Reader(names, notebook, cell_of, hidden.Exposed())
    found = reader.read()
    if (exposed := reader.exposed()) is not None:
        found = _Reader(names, notebook, cell_of, exposed).read()
    return found


class _Reader:
    def __init__(
        self,
        names: set[str],
        notebook: dict[str, Any],
        cell_of: Callable[[str], str | None],
        unsure: hidden.Exposed,
    ) -> None:
        self._wanted, self._cell_of, self._unsure = set(names), cell_of, unsure
        self._cells: set[int] = set()  # of closures
        self._spaces: dict[int, tuple[dict[str, Any], live.Namespace]] = {}
        self._read: dict[int, tuple[object, Thing]] = {}  # The object keeps its id from reuse.
        self._depth = 0
        self._used: set[str] = set()  # by the functions that have been read
        self._notebook = self._namespace(notebook)

    def read(self) -> live.Live:
        """The wanted names, and those that their functions want in turn."""
        imported = [sys.modules[name] for name in self._wanted if name in sys.modules]
        self._each(filter(_is_users_module, imported))
        while pending := [
            (space, name, values)
            for values, space in self._spaces.values()
            for name in sorted(self._wanted & values.keys() - space.names.keys())
        ]:
            for space, name, values in pending:
                is_unsure = (id(values), name) in self._unsure.names
                space.names[name] = Unread() if is_unsure else self.thing(values[name])
        notebook, *modules = (space for _, space in self._spaces.values())
        return live.Live(notebook, modules, frozenset(self._used))

    def exposed(self) -> hidden.Exposed | None:
        """What may change through the objects that were not read, if any of it has been read."""
        unread, told, shared = [], set(self._cells), set()
        for value, thing in self._read.values():
            if type(thing) is Unread or (type(thing) is live.Container and thing.items is None):
                unread.append(value)
            elif type(thing) in (live.Container, live.Instance, live.Call, live.Loader):
                told.add(id(value))
            elif type(thing) is live.Function:
                shared |= hidden.shared_cells(functions.unwrapped(value)[0])
        objects, names = hidden.exposed_by(unread, self._is_users)
        objects = (objects | shared) & told
        return hidden.Exposed(objects, names) if objects or names else None

    def _namespace(self, values: dict[str, Any]) -> live.Namespace:
        new = live.Namespace(str(values.get("__name__")))
        return self._spaces.setdefault(id(values), (values, new))[1]

    def thing(self, value: Any) -> Thing:
        """An object that is reached twice is one thing."""
        if type(value) in _CONSTANTS or (type(value) is str and len(value) <= _MOST_ITEMS):
            return value
        if id(value) not in self._read:
            self._keep(value, Unread())
            is_near = len(self._read) <= _MOST_VALUES and self._depth <= _DEEPEST
            if is_near and id(value) not in self._unsure.objects:
                self._depth += 1
                self._keep(value, self._object(value))
                self._depth -= 1
        return self._read[id(value)][1]

    def _keep(self, value: object, thing: Thing) -> Thing:
        self._read[id(value)] = value, thing
        return thing

    def _each(self, values: Iterable[object]) -> tuple[Thing, ...]:
        return tuple(map(self.thing, values))

    def _by_name(self, values: Mapping[str, object]) -> dict[str, Thing]:
        return {name: self.thing(x) for name, x in list(values.items()) if type(name) is str}

    def _object(self, value: Any) -> Thing:
        kind = type(value)
        if issubclass(kind, Tensor):
            return _tensor(value)
        if kind is np.ndarray:
            dtype = FROM_NUMPY.get(value.dtype)
            return live.Array(value.shape, None, dtype and str(dtype))
        if kind is tuple:
            return self._each(value) if len(value) <= _MOST_ITEMS else Unread()
        if id(value) in self._spaces:
            self._used.add("globals")
            return Unread()
        if kind in (list, dict):
            return self._container(value)
        if kind is range:
            return live.Call(Named("builtins", "range"), (value.start, value.stop, value.step))
        if kind is ModuleType:
            is_users = _is_users_module(value)
            return self._namespace(vars(value)) if is_users else Named(value.__name__)
        if kind is MethodType:
            return live.Bound(self.thing(value.__func__), self.thing(value.__self__))
        if kind is partial:
            given = self._each((value.func, *value.args)), self._by_name(value.keywords)
            return live.Call(Named("functools", "partial"), *given)
        if kind in (SimpleNamespace, argparse.Namespace):
            return live.Call(Named("types", "SimpleNamespace"), (), self._by_name(vars(value)))
        if kind is typing.TypeVar and self._is_users(value.__module__):
            bound = {"bound": self.thing(value.__bound__)}
            return live.Call(Named("typing", "TypeVar"), (value.__name__,), bound)
        if kind is Batches:
            return self._batches(value)
        if kind is Gradients:
            return live.Call(Named("typedtensor", "Gradients"))
        if issubclass(kind, Distribution) and kind.__module__.startswith("typedtensor."):
            return live.Call(self.thing(kind), (), self._by_name(layers.parameters(value)))
        inner, is_checked = functions.unwrapped(value)
        if type(inner) is FunctionType and self._is_users(inner.__globals__.get("__name__")):
            return self._function(value, inner, is_checked)
        if inner is not value:
            return self.thing(inner)
        if issubclass(kind, type) and self._is_users(value.__module__):
            return self._enum(value) if _is_a_simple_enum(value) else self._class(value)
        if _is_a_simple_enum(kind) and self._is_users(kind.__module__):
            return self._enum_member(value)
        if issubclass(kind, _HAVE_NAMES) or value is typing.Literal:
            return _by_its_name(value)
        return self._instance(value)

    def _is_users(self, module: Any) -> bool:
        return module == self._notebook.module or _is_users_module(sys.modules.get(module))

    def _container(self, value: list[Any] | dict[Any, Any]) -> Thing:
        made = live.Container("dict" if isinstance(value, dict) else "list", len(value))
        self._keep(value, made)
        if len(value) <= _MOST_ITEMS:
            made.items = self._each(list(value.items() if isinstance(value, dict) else value))
        elif type(value) is list and len(value) <= _MOST_TENSORS:
            kinds = {_tensor(x) if issubclass(type(x), Tensor) else Unread() for x in value}
            made.each = kinds.pop() if len(kinds) == 1 else Unread()
        return made

    def _batches(self, value: Any) -> Thing:
        if value._ranks > 1:
            return Unread()
        given = {"size": value._size, "drop_last": value._drop_last, "collate": value._collate}
        maker = Named("typedtensor.data", "batches")
        call = live.Call(maker, self._each(value._sources), self._by_name(given))
        return live.Loader(call) if value._by_sample else call

    def _function(self, value: object, function: FunctionType, is_checked: bool) -> Thing:
        code = function.__code__
        if (origin := functions.origin_of(code, self._cell_of(code.co_filename))) is None:
            return Unread()
        namespace = self._namespace(function.__globals__)
        made = live.Function(origin, code.co_firstlineno, code.co_name, namespace, is_checked)
        self._keep(value, made)
        self._used |= functions.names_used(code)
        self._wanted |= self._used
        if is_checked:  # Its annotations count too.
            self._wanted |= functions.names_in_annotations(origin)
        for name, cell in functions.closure_of(function).items():
            self._cells.add(id(cell))
            is_unsure = id(cell) in self._unsure.objects
            made.closure[name] = Unread() if is_unsure else self.thing(cell.cell_contents)
        made.defaults = self._by_name(functions.defaults_of(function))
        return made

    def _class(self, cls: type) -> Thing:
        if not self._is_plain(cls):
            return Unread()
        made: live.Class = self._keep(cls, live.Class(cls.__name__))
        bases = [base for base in cls.__bases__ if base not in _PLAIN_BASES]
        made.bases = tuple(_NAMED_TUPLE if base is tuple else self.thing(base) for base in bases)
        made.fields, defaults = _fields(cls)
        for name, member in list(vars(cls).items()):
            thing = self._member(member)
            is_special = name.startswith("__") and (made.fields is not None or not callable(member))
            if name not in (made.fields or ()) and not (is_special and thing == Unread()):
                made.members[name] = thing
        made.members |= self._by_name(defaults)
        return made

    def _enum(self, cls: type) -> Thing:
        bases = tuple(Named(base.__module__, base.__name__) for base in cls.__bases__)
        made: live.Class = self._keep(cls, live.Class(cls.__name__, bases))
        made.members = self._by_name(vars(cls)["_member_map_"])
        made.is_an_enum = True
        return made

    def _enum_member(self, member: enum.Enum) -> Thing:
        """One that is also a number or a text is just its value."""
        if isinstance(member, int | str):
            return self.thing(member._value_)
        made: live.Instance = self._keep(member, live.Instance())
        made.attributes = self._by_name({"name": member._name_, "value": member._value_})
        made.cls = self.thing(type(member))
        return made

    def _member(self, member: Any) -> Thing:
        if (role := _ROLES.get(type(member))) is None:
            return self.thing(member)
        function = self.thing(member.fget if role == "property" else member.__func__)
        return live.Method(role, function) if type(function) is live.Function else Unread()

    def _is_plain(self, cls: type) -> bool:
        """Whether its instances keep all that they are in attributes, which act as usual."""
        if cls.__bases__[:1] == (tuple,) and "_fields" in vars(cls):
            return True
        return type(cls) in (type, abc.ABCMeta) and all(
            base in _PLAIN_BASES
            or base.__module__.startswith("typedtensor.")
            or (self._is_users(base.__module__) and not _is_special(base))
            for base in cls.__mro__
        )

    def _instance(self, value: Any) -> Thing:
        """With its attributes as they are now, whatever its `__init__` gave them."""
        cls: Any = type(value)
        is_layer = issubclass(cls, nn.Module)
        if not (is_layer or self._is_users(cls.__module__)) or not self._is_plain(cls):
            return Unread()
        is_tuple = issubclass(cls, tuple)
        attributes = dict(zip(cls._fields, value, strict=True)) if is_tuple else vars(value)
        if is_layer and attributes.get("_hooks"):  # A hook may give the layer another result.
            return Unread()
        made: live.Instance = self._keep(value, live.Instance())
        made.cls = self.thing(cls)
        is_ours = cls.__module__.startswith("typedtensor.")
        made.attributes = self._by_name(
            {name: x for name, x in attributes.items() if not (is_ours and name.startswith("_"))}
        )
        if issubclass(cls, Numbered):
            made.layers = self._each(Numbered.__iter__(value))
        maker = layers.constructor(cls)
        if maker is not None and (settings := layers.settings(value, *maker)) is not None:
            made.settings = live.Call(self.thing(maker[0]), (), self._by_name(settings))
        return made


def _is_a_simple_enum(cls: type) -> bool:
    """Whether it has members and no method of its own."""
    if type(cls) is not enum.EnumType or cls.__bases__ not in _ENUM_BASES:
        return False
    held: Iterable[Any] = (x.fget if type(x) is property else x for x in vars(cls).values())
    held = (x.__func__ if type(x) in _ROLES else x for x in held)
    return not any(type(x) is FunctionType and x.__module__ == cls.__module__ for x in held)


def _is_special(cls: type) -> bool:
    """A frozen dataclass has a `__setattr__` that only refuses."""
    names = {"__slots__", "__getattribute__"} & vars(cls).keys()
    is_frozen = getattr(vars(cls).get("__dataclass_params__"), "frozen", False)
    return bool(names) or ("__setattr__" in vars(cls) and not is_frozen)


def _fields(cls: Any) -> tuple[tuple[str, ...] | None, dict[str, object]]:
    """Those of a dataclass or a named tuple, as its constructor takes them, and their defaults."""
    if issubclass(cls, tuple):
        return vars(cls)["_fields"], vars(cls)["_field_defaults"]
    maker = functions.unwrapped(vars(cls).get("__init__"))[0]
    if "__dataclass_fields__" not in vars(cls) or type(maker) is not FunctionType:
        return None, {}
    code = maker.__code__
    taken = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    is_usual = set(taken) == {field.name for field in dataclasses.fields(cls)}
    return (taken, functions.defaults_of(maker)) if is_usual else (None, {})


def _tensor(x: Any) -> live.Array:
    """The cell may change a variable's dtype in place, by casting the model that has it."""
    shape = tuple(size if type(size) is int else None for size in x.shape)
    dtype = None if is_variable(x) else x._spec.dtype
    return live.Array(shape, "OwnsTape" if x._owns_tape else "NoTape", dtype)


def _by_its_name(value: Any) -> Thing:
    module, name = str(value.__module__), value.__name__
    is_there = getattr(sys.modules.get(module), "__dict__", {}).get(name) is value
    return Named(module, name) if is_there else Unread()


def _is_users_module(module: object) -> bool:
    if type(module) is not ModuleType or module.__name__.partition(".")[0] == "typedtensor":
        return False
    path = vars(module).get("__file__")
    return isinstance(path, str) and bool(own_folders([os.path.dirname(path)]))
