"""Following the chains and names of the code that runs, to all that it can read or change."""

from __future__ import annotations

import gc
import inspect
import io
import operator
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from itertools import islice
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Final

from .authors import Author, author_of_code, author_of_module, is_layer, is_users
from .bytecode import Chain, End, Step, Uses
from .numbers import Numbers
from .objects import Habits, Objects, is_parameter
from .places import (
    BEHIND_PROXY,
    CONTENTS,
    CURRENT,
    IN_CLASS,
    MEMBER,
    MISSING,
    PART,
    TARGET,
    Kind,
    Known,
    Place,
    Site,
    is_changeable,
    kind_of,
)
from .refusals import HIDDEN, ITERATOR, Refusals, hides_state, name_of, reason_against

CACHED: Final = type(cache(print))
_CONTAINERS: Final = (Kind.TUPLE, Kind.LIST, Kind.DICT, Kind.SET)
_WITHOUT_ATTRIBUTES: Final = (Kind.TENSOR, Kind.GRADIENTS, Kind.QUIET, Kind.CELL, Kind.GENERATOR)
_PARTS: Final = {
    Kind.FUNCTION: ("__defaults__", "__kwdefaults__", "__closure__", "__globals__"),
    Kind.OBJECT: ("__class__",),
}
_uses: Final[weakref.WeakKeyDictionary[CodeType, Uses]] = weakref.WeakKeyDictionary()


def uses_of(code: CodeType) -> Uses:
    if code not in _uses:
        _uses[code] = Uses(code)
    return _uses[code]


class Reach:
    """An object *escapes* when code uses it other than by a step of a chain. From then on any
    loose name may be an attribute of it, and any of its items may be used."""

    def __init__(
        self, numbers: Numbers, habits: Habits, refusals: Refusals, on_new: Callable[[Known], None]
    ) -> None:
        self._on_new = on_new
        self.stored: set[Any] = set()
        self.objects = Objects(numbers, habits, self.stored, self._found)
        self.cached: set[CodeType] = set()
        """The code of the functions under `functools.cache`."""
        self._refusals = refusals
        self._loose: dict[str, Site] = {}
        self.probed: set[Any] = set()
        self._beyond: dict[Any, set[str]] = defaultdict(set)
        """The names that come after each name in some chain. They are loose if it is assigned."""
        self._escaped: list[Known] = []
        self._pending: list[Known] = []
        self._reflects = self._catches = False
        self._functions: dict[CodeType, list[Known]] = defaultdict(list)
        self._entered: set[CodeType] = set()
        self._nested: set[CodeType] = set()
        self._imports: set[str] = set()
        self.closures: list[Known] = []
        """Functions that were found after their code had run, and are not yet followed."""

    def enter_users(self, code: CodeType, names: dict[str, Any], given: Mapping[str, Any]) -> None:
        """A frame of the user's starts, with these globals and these arguments."""
        uses = uses_of(code)
        if code not in self._entered:
            self._enter_code(code, names)
        for chain in uses.chains:
            if chain.scope != "global":
                self._from_value(code, chain, given.get(chain.root, MISSING))
        for value in given.values() if uses.sees_variables else ():
            self.escape(self.objects.known.get(id(value)))
        if uses.parameters and (first := self.objects.known.get(id(given.get(uses.parameters[0])))):
            if code.co_name.startswith("__"):  # No chain names it, but it can be replaced.
                self._attribute(first, code.co_name, (), End.LOOK)
            if "super" in code.co_names:
                self.escape(first)
        self.settle()

    def enter_layers(self, code: CodeType, given: Mapping[str, Any]) -> None:
        """A frame of `nn` starts. Only what it does with modules matters."""
        uses = uses_of(code)
        lists = "vars" in code.co_names or "__dict__" in code.co_names
        found = {name: self.objects.known.get(id(given.get(name))) for name in uses.parameters}
        found = {name: x for name, x in found.items() if x and x.kind is Kind.OBJECT}
        for chain in uses.chains if found else ():
            known = found.get(chain.root) if chain.scope == "local" else None
            if known is None and chain.scope != "global" and chain.root not in uses.parameters:
                self._loosen(_names(chain.steps))
            elif known is None:
                continue
            elif chain.end is End.OPEN or Step("attribute", "__dict__") in chain.steps:
                (self._list if lists else self._open_layer)(known)
            elif chain.steps and is_layer(known.value) and _is_setting(known.value, chain, uses):
                self._store(uses.stored)
                self._follow(known, chain.steps, chain.end)
        if found:
            self._loosen(uses.loose)
        self.settle()

    def has_run(self, function: FunctionType) -> bool:
        """Whether the function's code ran, so that all that it holds was followed."""
        return function.__code__ in self._entered

    def note_caches(self) -> None:
        """The recording has used what they hold now."""
        for known in self.objects.all():
            if type(known.value) is CACHED and known.escaped:
                known.before = known.value.cache_info()

    def assigning(self, instance: object, name: object) -> None:
        """`__setattr__` or `__delattr__` starts."""
        if (known := self.objects.known.get(id(instance))) and isinstance(name, str):
            self._store([name])
            self._attribute(known, name, (), End.STORE)
            self.settle()

    def _enter_code(self, code: CodeType, names: dict[str, Any]) -> None:
        uses, objects = uses_of(code), self.objects
        is_closure = bool(set(code.co_freevars) - {"__class__"})
        is_lost = is_closure and code not in self._nested and not self._functions[code]
        if is_lost and author_of_code(code, names) is Author.USER:
            for holder in gc.get_referrers(code):  # It came by a way that was not followed.
                if type(holder) is FunctionType and holder.__code__ is code:
                    objects.enter(holder, holder.__name__)
        self._entered.add(code)
        self._nested.update(x for x in code.co_consts if isinstance(x, CodeType))
        self.probed |= uses.probed
        self._catches |= "AttributeError" in code.co_names
        self._store(uses.stored)
        table = objects.enter(names, "")
        assert table is not None
        for chain in uses.chains:
            objects.site = Site(code.co_filename, chain.line)
            if chain.scope == "global":
                self._note(chain.root, chain.steps)
                place = objects.entry(table, chain.root)
                if place.before is MISSING and chain.root in ("globals", "eval", "exec"):
                    self.escape(table)
                self._through(place, chain.steps, chain.end, chain.argument)
        for function in self._functions[code]:
            self._enter_function(function)
        for name, line in uses.loose.items():
            objects.site = Site(code.co_filename, line)
            self._loosen([name])
        self._imports.update(name or str(names.get("__package__")) for name in uses.imports)
        self.imported()
        if uses.reflects:
            self.reflect()

    def _enter_function(self, known: Known) -> None:
        """Follow a function's defaults, and its cells, which the functions inside it share."""
        function, objects = known.value, self.objects
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                defaults = objects.read(objects.place(known, PART, name, f"{known.label}.{name}"))
                assert defaults is not None
                for place in objects.items(defaults):
                    objects.read(place)
        if not function.__closure__:
            return
        closure = objects.read(objects.place(known, PART, "__closure__", known.label))
        assert closure is not None
        cells = dict(zip(function.__code__.co_freevars, objects.items(closure), strict=False))
        codes = [function.__code__]
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, CodeType)]
            self._store(uses_of(code).stored & cells.keys())
            for chain in uses_of(code).chains:
                if chain.scope == "free" and chain.root in cells:
                    objects.site = Site(code.co_filename, chain.line)
                    cell = objects.read(cells[chain.root])
                    assert cell is not None
                    self._note(chain.root, chain.steps)
                    place = objects.place(cell, MEMBER, CONTENTS, chain.root)
                    self._through(place, chain.steps, chain.end, chain.argument)

    def imported(self) -> None:
        """Let the modules escape that a function imports in its body."""
        for wanted in self._imports:
            top = wanted.partition(".")[0]
            for name, module in list(sys.modules.items()):
                is_relative = name.endswith(f".{wanted}") and wanted not in sys.modules
                if name in (wanted, top) or is_relative:
                    self.escape(self.objects.enter(module, name))

    def _found(self, known: Known) -> None:
        value = known.value
        self._on_new(known)
        if known.kind is Kind.FUNCTION:
            self._functions[value.__code__].append(known)
            if value.__code__ in self._entered:
                self.closures.append(known)
        elif type(value) is CACHED and type(value.__wrapped__) is FunctionType:
            self.cached.add(value.__wrapped__.__code__)

    def _from_value(self, code: CodeType, chain: Chain, value: object) -> None:
        self.objects.site = Site(code.co_filename, chain.line)
        known = self.objects.known.get(id(value))
        if known is None or chain.root in uses_of(code).rebound or chain.root in code.co_cellvars:
            is_own = value is not MISSING and chain.root not in uses_of(code).rebound
            is_new = is_own and known is None and chain.root not in code.co_cellvars
            is_new = is_new and kind_of(value) is Kind.OBJECT and chain.scope == "local"
            self._loosen(_names(chain.steps[is_new:]))
            opens = chain.end is End.OPEN or Step("attribute", "__dict__") in chain.steps
            if opens and not (is_own and len(chain.steps) <= (chain.end is not End.OPEN)):
                self.reflect()
        self._note(chain.root if chain.scope == "free" else None, chain.steps)
        if known is not None:
            self._follow(known, chain.steps, chain.end, chain.argument)

    def _note(self, root: str | None, steps: Sequence[Step]) -> None:
        """A chain is followed as things were. Past what is assigned, it may lead elsewhere."""
        for at, key in enumerate([root, *(step.key for step in steps[:-1])]):
            if key in self.stored or (at and steps[at - 1].kind != "attribute"):
                self._loosen(_names(steps[at:]))
            elif key is not None:
                self._beyond[key].update(_names(steps[at:]))

    def _store(self, keys: Iterable[Any]) -> None:
        for key in set(keys) - self.stored:
            self.stored.add(key)
            self._loosen([*self._beyond.pop(key, ()), *[key] * (key in self._loose)], again=True)

    def _loosen(self, names: Iterable[str], again: bool = False) -> None:
        for name in names:
            if name not in self._loose or again:
                self._loose[name] = self.objects.site
                for known in list(self._escaped):
                    self._attribute(known, name, (), End.USE, loose=True)

    def reflect(self) -> None:
        if not self._reflects:
            self._reflects = True
            for known in list(self._escaped):
                if known.kind is not Kind.MODULE:
                    self.open(known)

    def _through(self, place: Place, steps: Sequence[Step], end: End, argument: Any = None) -> None:
        if not steps and end is End.STORE:
            return
        if (known := self.objects.read(place)) is not None:
            self._follow(known, steps, end, argument)
        else:
            self._loosen(_names(steps))

    def _follow(self, known: Known, steps: Sequence[Step], end: End, argument: Any = None) -> None:
        builtin = known.kind in _CONTAINERS and not is_changeable(type(known.value))
        if not steps:
            if end is End.SIZE and builtin:
                known.sized = True
            elif end is End.OPEN or (end is End.VALUE and isinstance(known.value, SimpleNamespace)):
                self.open(known)
            elif end is not End.LOOK:
                self.escape(known)
            return
        (kind, key), rest = steps[0], steps[1:]
        is_dict = builtin and known.kind is Kind.DICT
        if is_dict and (kind == "item" or (key == "get" and not rest and argument is not None)):
            self._through(self.objects.entry(known, key if kind == "item" else argument), rest, end)
            self._factory(known)
        elif builtin and kind != "attribute" and (rest or end is not End.STORE):
            for place in self.objects.items(known):
                self._through(place, rest, end, argument)
            self._keys(known)
        elif builtin and known.kind is Kind.LIST and key == "append":
            pass  # It relies on nothing, and what is added shows at the end.
        elif builtin or kind != "attribute":
            self.escape(known)
        else:
            self._attribute(known, key, rest, end, argument)

    def _attribute(
        self,
        known: Known,
        name: str,
        rest: Sequence[Step],
        end: End,
        argument: Any = None,
        loose: bool = False,
    ) -> None:
        """Go on from each place where Python would look for the attribute."""
        value, objects = known.value, self.objects
        if known.kind in _WITHOUT_ATTRIBUTES or (loose and name.startswith("__")):
            return
        if name == "__dict__":
            self.open(known)
        elif name in _PARTS.get(known.kind, ()) and not loose:
            self._through(objects.place(known, PART, name, f"{known.label}.{name}"), rest, end)
        cls = value if known.kind is Kind.CLASS else type(value)
        table = None if known.kind is Kind.CLASS else objects.own_dict(known)
        if known.kind is Kind.MODULE and not loose:
            with suppress(Exception):  # A package may import its parts when they are first used.
                getattr(value, name)
        holders = [base for base in cls.__mro__ if name in vars(base)]
        is_own = table is not None and name in table.value
        found = vars(holders[0])[name] if holders else None
        asked = self._catches or name in self.probed or is_users(getattr(cls, "__getattr__", 0))
        if loose and not (holders or is_own or asked):
            if name in self.stored:  # It is not read, but may be about to be assigned.
                self._expect(known, table, name)
            return
        is_ours = type(found) is FunctionType and not is_users(found)
        if is_ours and not is_own and name[0] == "_" and name[1:2] != "_":
            return self.escape(known)
        if table is not None and not (name == "__call__" and end is End.LOOK):
            self._through(objects.entry(table, name), rest, end, argument)
        if is_own and not holders:
            return
        self._loosen(_names(rest))
        for at, base in enumerate(cls.__mro__):
            shadows = not holders or at < cls.__mro__.index(holders[0])
            if is_changeable(base) and (base in holders or (shadows and _may_change(base, cls))):
                self._in_class(known, base, name, rest, end)
                if is_ours and base in holders:  # No `super()` of the user's leads further.
                    break
        is_method = type(found) is FunctionType and found.__code__.co_argcount > 0
        is_field = is_own or type(found) is MemberDescriptorType or end is End.STORE
        if known.kind not in (Kind.OBJECT, Kind.MODULE) or not (is_method or is_field):
            self.escape(known)

    def _expect(self, known: Known, table: Known | None, name: str) -> None:
        if table is not None:
            self.objects.entry(table, name)
        elif known.kind is Kind.CLASS and is_changeable(known.value):
            self.objects.place(known, IN_CLASS, name, f"{known.value.__name__}.{name}")

    def _in_class(self, known: Known, cls: type, name: str, rest: Sequence[Step], end: End) -> None:
        objects = self.objects
        holder = objects.enter(cls, cls.__name__)
        assert holder is not None
        place = objects.place(holder, IN_CLASS, name, f"{cls.__name__}.{name}")
        found = place.before
        if type(found) is MemberDescriptorType and known.kind is not Kind.CLASS:
            place = objects.place(known, MEMBER, found, f"{known.label}.{name}")
        elif isinstance(found, staticmethod | classmethod):
            objects.enter(found.__func__, place.label)
            self.escape(objects.enter(known.value if known.kind is Kind.CLASS else cls, ""))
        self._through(place, rest, end)

    def escape(self, known: Known | None) -> None:
        if known is not None and not known.escaped:
            known.escaped = True
            known.site = self.objects.site
            self._pending.append(known)

    def settle(self) -> None:
        """Follow all that has escaped. It is a loop, since a linked list can be long."""
        while self._pending or self.closures:
            if self.closures:
                self._enter_function(self.closures.pop())
                continue
            known = self._pending.pop()
            self.objects.site = known.site
            self._look_inside(known)
            has_own = known.kind in (Kind.OBJECT, Kind.MODULE, Kind.CLASS) or is_users(known.value)
            if has_own or is_changeable(type(known.value)):
                self._escaped.append(known)
                for name, site in list(self._loose.items()):
                    self.objects.site = site
                    self._attribute(known, name, (), End.USE, loose=True)
                if self._reflects and known.kind is not Kind.MODULE:
                    self.open(known)

    def _look_inside(self, known: Known) -> None:
        value, objects = known.value, self.objects
        match known.kind:
            case Kind.TUPLE | Kind.LIST | Kind.DICT | Kind.SET:
                known.whole = True
                for place in objects.items(known):
                    self.escape(objects.read(place))
                self._keys(known)
            case Kind.OBJECT if callable(value):
                self._attribute(known, "__call__", (), End.LOOK)
            case Kind.ARRAY:
                objects.keep_array(known)
            case Kind.ITERATOR:
                self._refusals.refuse(ITERATOR, known.label, known.site)
            case Kind.METHOD if type(value.__self__) is list and value.__name__ == "append":
                objects.read(objects.place(known, PART, "__self__", known.label))
            case Kind.METHOD if not isinstance(value.__self__, ModuleType | None):
                self._parts(known, "__self__", *["__func__"] * (type(value) is MethodType))
            case Kind.PARTIAL:
                self._parts(known, "func", "args", "keywords")
                # No hook is told when one built-in function calls another.
                if type(value.func) is type(print) and (reason := reason_against(value.func)):
                    self._refusals.refuse(reason, name_of(value.func), known.site)
            case Kind.FUNCTION if not is_users(value):
                self._adopt(known, gc.get_referents(*value.__closure__ or ()), _is_users_callable)
            case Kind.LIBRARY:
                self._adopt(known, getattr(value, "__dict__", {}).values(), _is_handed_on)
            case Kind.OPAQUE if type(value) in weakref.ProxyTypes:
                self._through(objects.place(known, BEHIND_PROXY, None, known.label), (), End.OPEN)
            case Kind.OPAQUE if isinstance(value, weakref.ref):
                self.escape(objects.read(objects.place(known, TARGET, None, f"{known.label}()")))
            case Kind.OPAQUE if isinstance(value, memoryview):
                self._parts(known, "obj")
            case Kind.OPAQUE if isinstance(value, ContextVar):
                self.escape(objects.read(objects.place(known, CURRENT, None, known.label)))
            case Kind.OPAQUE if isinstance(value, operator.attrgetter | operator.methodcaller):
                self.reflect()
            case Kind.OPAQUE if isinstance(value, io.IOBase):
                if not value.closed and value.readable() and not value.writable():
                    self._refusals.refuse(ITERATOR, known.label, known.site)
            case Kind.OPAQUE if hides_state(value):
                self._refusals.refuse(HIDDEN, known.label, known.site)
            case Kind.OPAQUE if type(value) is CACHED:
                held = [x for x in gc.get_referents(value) if x is not vars(value)]
                results = [y for x in held for y in (x.values() if type(x) is dict else [x])]
                self._adopt(known, results, lambda x: kind_of(x) is not Kind.OPAQUE)
            case Kind.OPAQUE:  # such as a view of a dict
                self._adopt(known, gc.get_referents(value), _is_storage)

    def _parts(self, known: Known, *names: str) -> None:
        for name in names:
            label = known.label.rpartition(".")[0] if name == "__self__" else ""
            place = self.objects.place(known, PART, name, label or f"{known.label}.{name}")
            self.escape(self.objects.read(place))

    def _adopt(self, holder: Known, values: Iterable[Any], wanted: Callable[[Any], bool]) -> None:
        """Take what a holder keeps out of sight to be the same at each call."""
        for value in list(filter(wanted, values)):
            if (known := self.objects.enter(value, holder.label)) is not None:
                known.fixed = True
                self.escape(known)

    def _keys(self, known: Known) -> None:
        if known.kind in (Kind.DICT, Kind.SET):
            self._adopt(known, known.before, lambda key: kind_of(key) is not Kind.ATOM)
            self._factory(known)

    def _factory(self, known: Known) -> None:
        if isinstance(known.value, defaultdict):
            self._parts(known, "default_factory")

    def open(self, known: Known) -> None:
        """Follow every attribute."""
        self.escape(known)
        if known.opened or known.kind in (*_WITHOUT_ATTRIBUTES, Kind.LIBRARY, Kind.OPAQUE):
            return
        known.opened = True
        value = known.value
        if known.kind is Kind.MODULE and author_of_module(value.__name__) is not Author.USER:
            return
        if known.kind is not Kind.CLASS and (table := self.objects.own_dict(known)) is not None:
            table.whole = True
            for place in self.objects.items(table):
                if not str(place.key).startswith("__"):
                    self.escape(self.objects.read(place))
        for base in (value if known.kind is Kind.CLASS else type(value)).__mro__:
            if author_of_module(base.__module__) is Author.USER:
                for name in list(vars(base)):
                    if not name.startswith(("__", "_abc_")):
                        self._attribute(known, name, (), End.USE)

    def _open_layer(self, known: Known) -> None:
        if is_layer(known.value):
            self.open(known)

    def _list(self, known: Known) -> None:
        """Follow the attributes that hold layers or tensors, and no others."""
        if (table := self.objects.own_dict(known)) is not None and not table.listed:
            table.listed = True
            for name in table.before:
                if is_structure(table.value.get(name)):
                    self.escape(self.objects.read(self.objects.entry(table, name)))


def is_structure(value: Any) -> bool:
    """Whether a search for layers and variables depends on an attribute with this value."""
    return kind_of(value) is Kind.TENSOR or _holds_variables(value) or _is_users_callable(value)


def _holds_variables(value: Any, depth: int = 4) -> bool:
    kind = kind_of(value)
    if kind is Kind.TENSOR:
        return is_parameter(value)
    if kind is Kind.ATOM or not depth:
        return False
    if is_layer(value):
        return True
    if kind not in _CONTAINERS:
        value = getattr(value, "__dict__", {}) if kind in (Kind.OBJECT, Kind.LIBRARY) else {}
    inside = value.values() if isinstance(value, dict) else value
    return any(_holds_variables(item, depth - 1) for item in islice(inside, 16))


def _is_setting(layer: object, chain: Chain, uses: Uses) -> bool:
    """Our own code names attributes for objects of several types, and asks for the type first."""
    name = chain.steps[0].key
    if chain.steps[0].kind != "attribute" or name in uses.stored or name in uses.probed:
        return True
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)


def _names(steps: Sequence[Step]) -> list[str]:
    return [step.key for step in steps if step.kind == "attribute"]


def _may_change(base: type, cls: type) -> bool:
    """Whether a class that lacks an attribute is worth a guard that it still does."""
    return base is cls or author_of_module(base.__module__) is Author.USER


def _is_users_callable(value: Any) -> bool:
    inner = inspect.unwrap(value) if type(value) is FunctionType else value
    wraps = kind_of(value) in (Kind.PARTIAL, Kind.OBJECT) or type(value) is MethodType
    return is_users(inner) or (callable(value) and (wraps or hasattr(value, "__wrapped__")))


def _is_storage(value: Any) -> bool:
    return kind_of(value) in (Kind.DICT, Kind.LIST, Kind.ARRAY)


def _is_handed_on(value: Any) -> bool:
    """Whether one of our objects may give this attribute to the recording, or call it."""
    return kind_of(value) in (Kind.TENSOR, Kind.GENERATOR) or _is_users_callable(value)
