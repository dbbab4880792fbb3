"""The guards of a plan, as one flat function that goes to each place that the recording read.

An object counts by its type and by what was read from it, so that another cache or batch of the
same form needs no new plan. What cannot be looked into counts by identity.
"""

from __future__ import annotations

import operator
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from types import FunctionType, MethodType
from typing import Any, Final, NamedTuple

from ..._shapes.spec import Spec
from ..._tensor.autodiff.history import Leaf, Step
from ..._tensor.cell import CONSTANT, HISTORY, Cell
from ..._tensor.variables import TAGGED
from .changes import same_elements
from .numbers import FLOATS, StandIn, same
from .objects import Objects
from .places import (
    CACHED,
    CONTAINERS,
    CONTENTS,
    ENTRY,
    IN_CLASS,
    INDEX,
    MEMBER,
    MISSING,
    OWN_DICT,
    PART,
    Kind,
    Known,
    Place,
    base_of,
    cache_entries,
    contents,
    kind_of,
)
from .reach import is_structure
from .source import Source, listed
from .tensors import Tensors

_BY_FORM: Final = (*CONTAINERS, Kind.ARRAY, Kind.CELL, Kind.OBJECT, Kind.PARTIAL)
_READ_ONLY: Final = ("__closure__", "__self__", "__func__", "func", "args")


class Failure(NamedTuple):
    """What a guard watches, for the message that says why a plan did not fit."""

    what: str
    variable: str = ""
    before: str = ""


class Guards:
    """Writes `match(args, kwargs)`. It returns what `returning` was given, or else a `Miss`."""

    def __init__(
        self, objects: Objects, tensors: Tensors, has_run: Callable[[FunctionType], bool]
    ) -> None:
        self._source = Source("args", "kwargs")
        self._objects, self._tensors, self._has_run = objects, tensors, has_run
        self._failures: dict[int, Failure] = {}
        self._names = dict(zip(objects.arguments, ["args", "kwargs"], strict=True))
        self._steady: set[Known] = set()
        """Those that are the very same object at each call."""
        self._peers: dict[object, list[Known]] = defaultdict(list)
        self.bound = tensors.bound()
        self.cells: dict[Cell, str] = {}
        self.numbers: dict[int, str] = {}
        self.watched: list[object] = []
        """The objects without which the plan can never fit again."""
        for known in objects.arguments:
            self._contents(known)
        for known in objects.all():
            if known.origin is None and known not in objects.arguments:
                self._constant(known)
        for place in objects.reads:
            self._place(place)
        for cell, axes in tensors.numbers.axes.items():
            shape = f"{self.cells[cell]}.value.spec.shape"
            self.numbers.update({index: f"{shape}[{axis}]" for axis, index in axes.items()})
        self._distinct()
        self._shares()

    def name(self, known: Known) -> str:
        if known not in self._names and known.origin is not None:  # attributes that none reads
            return self._expression(known.origin)
        return self._names[known]

    def returning(self, *groups: Sequence[str]) -> Matcher:
        self._source.add("return " + listed([f"({listed(list(group))})" for group in groups]))
        return Matcher(self._source, self._failures)

    def _read(self, expression: str, what: str) -> str:
        name = self._source.variable(expression)
        self._failures[len(self._source.lines)] = Failure(what)
        return name

    def _fail_if(self, condition: str, what: str, variable: str = "", before: str = "") -> None:
        self._source.add(f"if {condition}: raise LookupError")
        self._failures[len(self._source.lines)] = Failure(what, variable, before)

    def _constant(self, known: Known) -> None:
        name = self._names[known] = self._source.constant(known.value)
        self._steady.add(known)
        self._inside(known, name)

    def _place(self, place: Place) -> None:
        source, target, what = self._source, place.target, f"`{place.label}`"
        if place.access is OWN_DICT and target is not None and not _is_read(target):
            return
        is_read_only = place.holder.kind is Kind.TUPLE or (
            place.access is PART and place.key in _READ_ONLY
        )
        if is_read_only and place.holder in self._steady and not isinstance(place.given, StandIn):
            if target is None:
                return
            if target not in self._names and target.kind not in (Kind.TENSOR, Kind.GRADIENTS):
                return self._constant(target)
        found = self._expression(place)
        if place.before is MISSING:
            self._fail_if(found, what)
        elif isinstance(place.given, StandIn):
            name = self.numbers[place.given.index] = self._read(found, what)
            kinds = source.constant(FLOATS if type(place.before) in FLOATS else (int,))
            self._fail_if(f"type({name}) not in {kinds}", what, name, describe(place.before))
        elif target is None:
            name, before = self._read(found, what), source.constant(place.before)
            differs = f"{name} is not {before} and not {source.call(same, name, before)}"
            self._fail_if(differs, what, name, describe(place.before))
        elif target.origin is not place or target in self._names:
            self._fail_if(f"{found} is not {self.name(target)}", what)
        else:
            name = self._names[target] = self._read(found, what)
            if place.access is not OWN_DICT:
                self._object(target, name)
            self._inside(target, name)

    def _expression(self, place: Place) -> str:
        """What the place holds, or, if it held nothing, whether it holds something."""
        source, access, holder = self._source, place.access, place.holder.value
        name, key = self._names[place.holder], source.constant(place.key)
        if access is IN_CLASS or (access is ENTRY and type(holder) is dict):
            name = source.constant(vars(holder)) if access is IN_CLASS else name
            return f"{key} in {name}" if place.before is MISSING else f"{name}[{key}]"
        general = source.call(access.get, name, key)
        if place.before is MISSING:
            return f"{general} is not {source.constant(MISSING)}"
        if access is INDEX and type(holder) in (list, tuple):
            return f"{name}[{key}]"
        if access is MEMBER and place.key is CONTENTS:
            return f"{name}.cell_contents"
        if access is OWN_DICT and type(type(holder).__getattribute__) is not FunctionType:
            return f"{name}.__dict__"
        return general

    def _object(self, known: Known, name: str) -> None:
        """That the object is the same one, or of the same type."""
        source, value, what = self._source, known.value, f"`{known.label}`"
        if known.kind is Kind.TENSOR and self._tensors.tensors[known][0] not in self.bound:
            return
        by_form = known.kind in (*_BY_FORM, Kind.TENSOR, Kind.GRADIENTS) or (
            self._has_run(value) if known.kind is Kind.FUNCTION else type(value) is MethodType
        )
        other_type = f"type({name}) is not {source.constant(type(value))}"
        if by_form and not known.fixed and (known.escaped or known.kind is not Kind.METHOD):
            self._fail_if(other_type, what, name, describe(value))
        elif known.kind is Kind.METHOD:  # Each look at a method makes a new object.
            self._fail_if(f"{other_type} or {name} != {source.constant(value)}", what)
        elif _may_hold_a_model(known):
            self.watched.append(value)
            self._fail_if(f"{name} is not {source.constant(weakref.ref(value))}()", what)
        else:
            self._fail_if(f"{name} is not {source.constant(value)}", what)

    def _inside(self, known: Known, name: str) -> None:
        source, value, what = self._source, known.value, f"`{known.label}`"
        if known.kind is Kind.TENSOR:
            self._tensor(known, name)
        elif known.kind is Kind.GRADIENTS:
            self._gradients(known, name)
        elif known.kind is Kind.FUNCTION and self._has_run(value):
            self._fail_if(f"{name}.__code__ is not {source.constant(value.__code__)}", what)
            self._peers[value.__code__].append(known)
        elif known.kind is Kind.ARRAY and known.before is not None:
            equal = source.call(same_elements, name, source.constant(known.before))
            self._fail_if(f"not {equal}", f"the contents of {what}")
        elif type(value) is CACHED and known.before is not None:
            entries = source.constant({id(entry): entry for entry in known.before})
            self._fail_if(source.call(_has_lost, name, entries), f"the cache of {what}")
        elif known.kind in CONTAINERS:
            self._contents(known)
        if (
            known.kind in _BY_FORM
            and known.kind is not Kind.TUPLE
            and known.owner is None
            and known.label
        ):
            self._peers[type(value)].append(known)

    def _contents(self, known: Known) -> None:
        source, value, name = self._source, known.value, self._names[known]
        what = f"the contents of `{known.label}`" if known.label else "the global variables"
        if known in self._objects.arguments:
            what = "the number or the names of its arguments"
        if isinstance(value, deque):
            self._fail_if(f"{name}.maxlen != {source.constant(value.maxlen)}", what)
        if known.kind is Kind.TUPLE and known in self._steady:
            return
        if known.listed and not known.sized:
            self._listing(known)
        if not known.sized:
            return
        before = source.constant(known.before)
        if known.kind in (Kind.DICT, Kind.SET) and known.before:
            is_plain = type(value) is dict and all(type(key) is str for key in known.before)
            check = _same_set if known.kind is Kind.SET else _same_keys
            differs = (
                f"[*{name}] != {before}" if is_plain else f"not {source.call(check, name, before)}"
            )
            self._fail_if(differs, what)
        else:
            is_plain = type(value) is base_of(value)
            size = f"len({name})" if is_plain else source.call(base_of(value).__len__, name)
            self._fail_if(f"{size} != {len(known.before)}", what)
        if known.bulk is not None:
            values = source.constant([*known.bulk.values()])
            self._fail_if(f"not {source.call(_same_values, name, values)}", what)

    def _listing(self, table: Known) -> None:
        """That a module which was searched for layers and variables has gained none."""
        source, name, what = self._source, self._names[table], f"the attributes of `{table.label}`"
        entries = [(key, table.places.get((ENTRY, key))) for key in table.before]
        rest = [key for key, place in entries if not (place and place.read)]
        self._fail_if(f"len({name}) != {len(table.before)}", what)
        for key in rest:
            found, before = f"{name}[{source.constant(key)}]", table.value.get(key)
            other = (
                f"{found} is not {source.constant(before)} and " if _is_immutable(before) else ""
            )
            self._fail_if(other + source.call(is_structure, found), what)

    def _tensor(self, known: Known, name: str) -> None:
        cell, owns_tape = self._tensors.tensors[known]
        what, before = f"`{known.label}`", describe(known.value)
        other_tape = f"{name}._owns_tape is not {owns_tape}"
        if cell in self.bound and cell not in self.cells:
            self.cells[cell] = self._read(f"{name}._cell", what)
            self._fail_if(f"{other_tape} or {self._unlike(cell)}", what, name, before)
            return
        if cell not in self.cells:
            self.cells[cell] = self._source.constant(cell)
            if cell not in self._tensors.recorder.captured:  # The plan's state checks the others.
                self._fail_if(self._unlike(cell), what, name, before)
        self._fail_if(f"{name}._cell is not {self.cells[cell]} or {other_tape}", what)
        if cell.is_parameter and not owns_tape:
            self.watched.append(known.value)

    def _unlike(self, cell: Cell) -> str:
        """The expression for whether the cell is not in the condition that was recorded."""
        constant, name = self._source.constant, self.cells[cell]
        spec, device, role, origin = self._tensors.conditions[cell]
        tests = [
            self._other_spec(cell, spec),
            f"{name}.value.device is not {constant(device)}",
            f"{name}.role != {role}",
        ]
        if cell in self.bound and role == CONSTANT:  # or it is a frozen parameter
            tests.append(f"{name}.origin is not None")
            tests.append(f"{constant(TAGGED)}.get({name}) != {constant(TAGGED.get(cell))}")
        elif cell in self.bound and role == HISTORY:
            is_leaf = isinstance(origin, Leaf)
            tests.append(f"type({name}.origin) is not {constant(Leaf if is_leaf else Step)}")
            tests += [f"{name}.origin.is_parameter"] * is_leaf
        return " or ".join(tests)

    def _other_spec(self, cell: Cell, spec: Spec) -> str:
        constant, found = self._source.constant, f"{self.cells[cell]}.value.spec"
        if (varying := self._tensors.numbers.axes.get(cell)) is None:
            return f"{found} != {constant(spec)}"
        fixed = [(axis, size) for axis, size in enumerate(spec.shape) if axis not in varying]
        tests = [f"len({found}[0]) != {len(spec.shape)}", f"{found}[1] != {constant(spec.dtype)}"]
        return " or ".join([*tests, *(f"{found}[0][{axis}] != {size}" for axis, size in fixed)])

    def _gradients(self, known: Known, name: str) -> None:
        source, what, held = self._source, f"`{known.label}`", known.value._parameters
        self._fail_if(f"[*{name}._parameters] != {source.constant([*held])}", what)
        for leaf, cell in held.items():
            found = f"{name}._parameters[{source.constant(leaf)}]"
            if cell in self.cells:
                self._fail_if(f"{found} is not {self.cells[cell]}", what)
            else:
                self.cells[cell] = self._read(found, what)
                self._fail_if(self._unlike(cell), what)

    def _shares(self) -> None:
        """That each `Gradients` has those of the same traced tensors."""
        had = {(share.gradients, share.leaf) for share in self._tensors.shares}
        for known, (cell, _) in self._tensors.tensors.items():
            for gradients in self._tensors.gradients if cell.own_leaf else ():
                if not cell.is_parameter:
                    has = self._source.call(_has_share, self.name(gradients), self.cells[cell])
                    expected = (gradients, cell.own_leaf) in had
                    self._fail_if(f"{has} is not {expected}", f"the gradient of `{known.label}`")

    def _distinct(self) -> None:
        """That what were different objects still are."""
        what = "the aliasing of what it uses"
        for peers in self._peers.values():
            if len(peers) > 1 and not self._steady.issuperset(peers):
                names = [self._names[known] for known in peers]
                many = f"len({{{listed([f'id({name})' for name in names])}}}) != {len(names)}"
                self._fail_if(" is ".join(names) if len(names) == 2 else many, what)
        if self.bound:
            others = {*self._tensors.conditions, *self._tensors.recorder.captured} - {*self.bound}
            cells = f"{{{listed([self.cells[cell] for cell in self.bound])}}}"
            self._fail_if(
                f"len({cells} - {self._source.constant(others)}) != {len(self.bound)}", what
            )


class Matcher:
    """`match` raises an exception, of any kind, if a guard fails."""

    def __init__(self, source: Source, failures: dict[int, Failure]) -> None:
        self.match = source.function()
        self._failures = failures

    def why_not(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        try:
            self.match(args, kwargs)
        except Exception as error:
            assert error.__traceback__ is not None
            inside = error.__traceback__.tb_next
            assert inside is not None
            what, variable, before = self._failures[inside.tb_lineno]
            now = describe(inside.tb_frame.f_locals.get(variable, MISSING))
            return (
                f"{what} went from {before} to {now}"
                if now and now != before
                else f"{what} changed"
            )
        return None


def _is_read(table: Known) -> bool:
    is_entry_read = any(place.read for place in table.places.values())
    return is_entry_read or table.sized or table.listed


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return kind_of(value) is Kind.ATOM


def describe(value: Any) -> str:
    if value is MISSING:
        return ""
    if kind_of(value) is Kind.TENSOR:
        return f"{value._spec.dtype}{value._spec}{' with a tape' * value._owns_tape}"
    is_short = type(value) in (int, float, bool, str, type(None)) and len(repr(value)) < 40
    return repr(value) if is_short else f"a {type(value).__name__}"


def _may_hold_a_model(known: Known) -> bool:
    if known.kind is Kind.FUNCTION:
        return bool(known.value.__closure__)
    return known.kind in (Kind.OBJECT, Kind.LIBRARY) and bool(type(known.value).__weakrefoffset__)


def _same_items(now: Collection[Any], before: Collection[Any]) -> bool:
    if len(now) != len(before):
        return False
    return all(map(operator.is_, now, before)) or all(
        a is b or (_is_immutable(b) and same(a, b)) for a, b in zip(now, before, strict=True)
    )


def _same_keys(table: Any, before: list[Any]) -> bool:
    return _same_items(contents(table), before)


def _same_set(items: Any, before: list[Any]) -> bool:
    return bool(set.__eq__(items, set(before)))


def _same_values(container: Any, before: list[Any]) -> bool:
    is_dict = isinstance(container, dict)
    values = base_of(container).values(container) if is_dict else contents(container)
    return _same_items(values, before)


def _has_lost(function: Any, entries: dict[int, Any]) -> bool:
    return not entries.keys() <= {*map(id, cache_entries(function))}


def _has_share(gradients: Any, cell: Cell) -> bool:
    return any(cell.own_leaf in later.leaves for _, later in gradients._deferred)
