"""Where the chains of a frame start: in its globals, its closure and its arguments."""

from __future__ import annotations

import builtins
import gc
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any, cast

from ..authors import Author, author_of_code, author_of_module, is_layer, is_users
from ..numbers import Numbers
from ..objects import Habits, Objects
from ..places import (
    CACHED,
    CONTENTS,
    MEMBER,
    MISSING,
    PART,
    Kind,
    Known,
    Site,
    cache_entries,
    kind_of,
    member,
)
from ..refusals import Refusals
from .bytecode import Chain, End, Step, Uses, names_in, uses_of
from .walk import Walk


class Reach:
    """It is told of each frame before the frame's code runs, and enters all that it could use."""

    def __init__(
        self, numbers: Numbers, habits: Habits, refusals: Refusals, on_new: Callable[[Known], None]
    ) -> None:
        self._on_new = on_new
        self.objects = Objects(numbers, habits, self._found)
        self.walk = Walk(self.objects, refusals)
        self.cached: set[CodeType] = set()
        """The code of the functions under `functools.cache`."""
        self._functions: dict[CodeType, list[Known]] = defaultdict(list)
        self._entered: set[CodeType] = set()
        self._nested: set[CodeType] = set()
        self._imports: set[str] = set()
        self._closures: list[Known] = []
        """Functions that were found after their code had run, and are not yet followed."""
        self._callees: set[Any] = set()
        """The names on the way to the functions that have been passed a container."""
        self._holders: set[Known] = set()
        """And the objects on that way."""
        self._passed: list[Callable[[], None]] = []

    def enter_users(self, code: CodeType, names: dict[str, Any], given: Mapping[str, Any]) -> None:
        """A frame of the user's starts, with these globals and these arguments."""
        uses, walk, known = uses_of(code), self.walk, self.objects.known
        if code not in self._entered:
            self._enter_code(code, names)
        for chain in uses.chains:
            if chain.scope != "global" or (chain.callee and chain.callee.scope != "global"):
                self._in_frame(code, chain, names, given)
        for value in given.values() if uses.sees_variables else ():
            walk.escape(known.get(id(value)))
        if uses.parameters and (first := known.get(id(given.get(uses.parameters[0])))):
            if code.co_name.startswith("__"):  # No chain names it, but it can be replaced.
                walk.attribute(first, code.co_name, (), End.LOOK)
            if "super" in code.co_names:
                walk.escape(first)
        self.settle()

    def unpack(self, given: Mapping[str, Any]) -> None:
        """No chain starts from what has been packed into `*args` or the like on its way here."""
        known = self.objects.known
        for value in given.values():
            if type(value) in (tuple, dict) and id(value) not in known:
                for item in value.values() if type(value) is dict else value:
                    self.walk.escape(known.get(id(item)))
        self.settle()

    def enter_layers(self, code: CodeType, given: Mapping[str, Any]) -> None:
        """A frame of `nn` starts. Only what it does with modules matters."""
        uses, walk = uses_of(code), self.walk
        lists = "vars" in code.co_names or "__dict__" in (*code.co_names, *code.co_consts)
        found = {name: self.objects.known.get(id(given.get(name))) for name in uses.parameters}
        found = {name: x for name, x in found.items() if x and x.kind is Kind.OBJECT}
        for chain in uses.chains if found else ():
            known = found.get(chain.root) if chain.scope == "local" else None
            if known is None and chain.scope != "global" and chain.root not in uses.parameters:
                walk.loosen(names_in(chain.steps))
            elif known is None:
                continue
            elif _opens(chain):
                if lists or is_layer(known.value):
                    (walk.search if lists else walk.open)(known)
            elif chain.steps and is_layer(known.value) and _is_setting(known.value, chain, uses):
                walk.store(uses.stored)
                walk.follow(known, chain.steps, chain.end)
        if found:
            walk.loosen(uses.loose)
        self.settle()

    def inspected(self, values: Iterable[object]) -> None:
        """Python is about to tell a function's signature, or whether an object fits a protocol."""
        for known in filter(None, map(self.objects.known.get, map(id, values))):
            if known.kind is Kind.FUNCTION:
                self._defaults(known)
            elif known.kind is Kind.OBJECT and (table := self.objects.own_dict(known)):
                table.sized = True

    def has_run(self, function: FunctionType) -> bool:
        """Whether the function's code ran, so that all that it holds was followed."""
        return function.__code__ in self._entered

    def names_used(self) -> set[Any]:
        """The globals, attributes and keys that the code which has run may have read."""
        used = [uses_of(code) for code in self._entered]
        chains = [chain for uses in used for chain in uses.chains if chain.end is not End.STORE]
        roots = {chain.root for chain in chains if chain.scope == "global"}
        return roots | {step.key for chain in chains for step in chain.steps}

    def has_found(self, code: CodeType) -> bool:
        """Whether some chain led to a function with this code, or a frame could have made one."""
        return code in self._nested or bool(self._functions.get(code))

    def note_caches(self) -> None:
        """The recording has used what they hold now."""
        for known in self.objects.all():
            if type(known.value) is CACHED and known.escaped:
                known.before = cache_entries(known.value)

    def by_name(self, verb: str, instance: object = None, name: object = None) -> None:
        """`getattr`, `hasattr`, `setattr` or `delattr` starts."""
        if not isinstance(name, str):
            return
        if verb in ("setattr", "delattr"):
            self.walk.store([name])
        if known := self.objects.known.get(id(instance)):
            ends = {"setattr": End.STORE, "hasattr": End.LOOK, "delattr": End.LOOK}
            self.walk.attribute(known, name, (), ends.get(verb, End.USE))
        elif kind_of(instance) is not Kind.TENSOR:  # It may pass the name on, as `super()` does.
            self.walk.loosen([name])
        self.settle()

    def imported(self) -> None:
        """Let the modules escape that a function imports in its body."""
        for wanted in self._imports:
            top = wanted.partition(".")[0]
            for name, module in list(sys.modules.items()):
                is_relative = name.endswith(f".{wanted}") and wanted not in sys.modules
                if name in (wanted, top) or is_relative:
                    self.walk.escape(self.objects.enter(module, name))

    def settle(self) -> None:
        """Follow all that has been found or has escaped."""
        while True:
            if self._closures:
                self._enter_function(self._closures.pop())
            elif not self.walk.advance():
                if not (self._passed and self._may_replace_a_callee()):
                    return
                self._passed.pop()()

    def _may_replace_a_callee(self) -> bool:
        is_open = any(holder.opened or holder.whole for holder in self._holders)
        return is_open or not self._callees.isdisjoint(self.walk.stored)

    def _found(self, known: Known) -> None:
        value = known.value
        self._on_new(known)
        if known.kind is Kind.FUNCTION:
            self._functions[value.__code__].append(known)
            if value.__code__ in self._entered:
                self._closures.append(known)
        elif type(value) is CACHED and type(value.__wrapped__) is FunctionType:
            self.cached.add(value.__wrapped__.__code__)

    def _enter_code(self, code: CodeType, names: dict[str, Any]) -> None:
        uses, objects, walk = uses_of(code), self.objects, self.walk
        is_closure = bool(set(code.co_freevars) - {"__class__"})
        if is_closure and not self.has_found(code) and author_of_code(code, names) is Author.USER:
            for holder in gc.get_referrers(code):  # It came by a way that was not followed.
                if type(holder) is FunctionType and holder.__code__ is code:
                    objects.enter(holder, holder.__name__)
        self._entered.add(code)
        self._nested.update(x for x in code.co_consts if isinstance(x, CodeType))
        walk.probed |= uses.probed
        walk.catches |= "AttributeError" in code.co_names
        walk.store(uses.stored)
        for chain in uses.chains:
            if chain.scope == "global" and not (chain.callee and chain.callee.scope != "global"):
                self._in_frame(code, chain, names, {})
        for function in self._functions[code]:
            self._enter_function(function)
        for name, line in uses.loose.items():
            objects.site = Site(code.co_filename, line)
            walk.loosen([name])
        self._imports.update(name or str(names.get("__package__")) for name in uses.imports)
        self.imported()
        if uses.reflects:
            walk.reflect()

    def _defaults(self, known: Known) -> None:
        function, objects = known.value, self.objects
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                defaults = objects.read(objects.place(known, PART, name, f"{known.label}.{name}"))
                assert defaults is not None
                for place in objects.items(defaults):
                    objects.read(place)

    def _enter_function(self, known: Known) -> None:
        """Follow a function's defaults, and its cells, which the functions inside it share."""
        function, objects = known.value, self.objects
        self._defaults(known)
        if not function.__closure__:
            return
        closure = objects.read(objects.place(known, PART, "__closure__", known.label))
        assert closure is not None
        cells = dict(zip(function.__code__.co_freevars, objects.items(closure), strict=False))
        codes = [function.__code__]
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, CodeType)]
            self.walk.store(uses_of(code).stored & cells.keys())
            for chain in uses_of(code).chains:
                if chain.scope == "free" and chain.root in cells:
                    objects.site = Site(code.co_filename, chain.line)
                    cell = objects.read(cells[chain.root])
                    assert cell is not None
                    self.walk.note(chain.root, chain.steps)
                    place = objects.place(cell, MEMBER, CONTENTS, chain.root)
                    # Whom it is passed to is settled when the frame starts.
                    end = End.PASSED if chain.callee else chain.end
                    self.walk.through(place, chain.steps, end, chain.argument)

    def _in_frame(
        self, code: CodeType, chain: Chain, names: dict[str, Any], given: Mapping[str, Any]
    ) -> None:
        self.objects.site = Site(code.co_filename, chain.line)
        if chain.callee and follows_arguments(self._callee(code, chain.callee, names, given)):
            plain, chain = chain._replace(callee=None), chain._replace(end=End.PASSED)
            self._passed.append(lambda: self._in_frame(code, plain, names, given))
        if chain.scope == "global":
            self._from_global(chain, names)
        else:
            self._from_value(code, chain, given.get(chain.root, MISSING))

    def _callee(
        self, code: CodeType, chain: Chain, names: dict[str, Any], given: Mapping[str, Any]
    ) -> object:
        """What the chain leads to, if no code has to run to tell and none has assigned a part."""
        keys = [chain.root, *(step.key for step in chain.steps)]
        if len(names_in(chain.steps)) < len(chain.steps) or not self.walk.stored.isdisjoint(keys):
            return None
        found = (names if chain.scope == "global" else given).get(chain.root)
        is_known = id(found) in self.objects.known and chain.root not in uses_of(code).rebound
        if chain.scope != "global" and not is_known:
            return None
        holders: list[object] = [names]
        for name in keys[1:]:
            holders.append(found)
            holder, found = found, inspect.getattr_static(found, name, None)
            if type(type(holder).__getattribute__) is FunctionType:
                return None
            if inspect.ismemberdescriptor(found):
                found = None if isinstance(holder, type) else member(holder, found)
        if follows_arguments(found):
            self._callees.update(keys)
            self._holders.update(filter(None, map(self.objects.known.get, map(id, holders))))
        return found

    def _from_global(self, chain: Chain, names: dict[str, Any]) -> None:
        objects, walk, steps = self.objects, self.walk, chain.steps
        table = objects.enter(names, "")
        assert table is not None
        walk.note(chain.root, steps)
        place = objects.entry(table, chain.root)
        walk.through(place, steps, chain.end, chain.argument)
        if place.before is MISSING and chain.root in ("globals", "eval", "exec"):
            walk.escape(table)
        elif place.before is MISSING and _is_added_builtin(chain.root):
            self._from_global(chain, vars(builtins))
        elif place.before is sys and len(steps) > 1 and steps[0].key == "modules":
            self._from_modules(chain, str(names.get("__name__")))

    def _from_modules(self, chain: Chain, home: str) -> None:
        """For `sys.modules["name"]`, and for `sys.modules[__name__]`."""
        _, (kind, key), *rest = chain.steps
        if kind != "attribute" and author_of_module(home) is Author.USER:
            name = str(key) if kind == "item" else home
            if module := self.objects.enter(sys.modules.get(name), name):
                self.walk.follow(module, rest, chain.end, chain.argument)

    def _from_value(self, code: CodeType, chain: Chain, value: object) -> None:
        walk, known = self.walk, self.objects.known.get(id(value))
        if known is None or chain.root in uses_of(code).rebound or chain.root in code.co_cellvars:
            is_own = value is not MISSING and chain.root not in uses_of(code).rebound
            is_new = is_own and known is None and chain.root not in code.co_cellvars
            is_new = is_new and kind_of(value) is Kind.OBJECT and chain.scope == "local"
            walk.loosen(names_in(chain.steps[is_new:]))
            if _opens(chain) and not (is_own and len(chain.steps) <= (chain.end is not End.OPEN)):
                walk.reflect()
        walk.note(chain.root if chain.scope == "free" else None, chain.steps)
        if known is not None:
            walk.follow(known, chain.steps, chain.end, chain.argument)


def follows_arguments(callee: object) -> bool:
    """Whether a call hands its arguments straight to a frame of the user's, which is followed."""
    if is_layer(callee) and not is_users(type(callee).__call__):
        callee = inspect.getattr_static(callee, "forward", None)
    if type(callee) in (MethodType, staticmethod, classmethod):
        callee = cast(MethodType, callee).__func__
    return is_users(callee)


def _opens(chain: Chain) -> bool:
    return chain.end is End.OPEN or Step("attribute", "__dict__") in chain.steps


def _is_added_builtin(name: str) -> bool:
    """Whether a program has put it among the built-in names."""
    if name not in vars(builtins) or name.startswith("__"):
        return False
    value = vars(builtins)[name]
    return not callable(value) or is_users(value)


def _is_setting(layer: object, chain: Chain, uses: Uses) -> bool:
    """Our own code names attributes for objects of several types, and asks for the type first."""
    name = chain.steps[0].key
    if chain.steps[0].kind != "attribute" or name in uses.stored or name in uses.probed:
        return True
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)
