"""What a call does once its program has run: it makes the recorded changes, and its result."""

from __future__ import annotations

import copy
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from types import MemberDescriptorType, MethodType
from typing import Any, Final

import numpy as np

from ..._errors import GraphError
from ..._graph.node import Node
from ..._ops.live import LiveFloat
from ..._shapes.varying import Size
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.autodiff.history import Leaf
from ..._tensor.cell import Cell
from ..._tensor.core import Core, wrap
from ..._tensor.staging.recording import Guard
from ..._tensor.variables import TAGGED
from .authors import is_layer
from .changes import Assigned, Change, Extended, Refilled, overwrite
from .numbers import Numbers, StandIn, plain
from .objects import Objects, is_parameter
from .places import Kind, Known, Site, attributes, base_of, contents, kind_of, member, refill
from .refusals import KEPT, Refusals
from .retained import retained
from .source import Source, listed
from .substitutes import ORIGINALS
from .tensors import Tensors, after_the_call, cut_off, gradients_of

_CONTAINERS: Final = (Kind.LIST, Kind.DICT, Kind.SET)


class Effects:
    """Writes `finish(kept, numbers, outputs)`.

    `kept` has what this call's guards found in the places of the objects and cells in `needed`.
    """

    def __init__(
        self, objects: Objects, tensors: Tensors, numbers: Numbers, refusals: Refusals, site: Site
    ) -> None:
        self._source = Source("kept", "numbers", "outputs")
        self._objects, self._tensors, self._numbers = objects, tensors, numbers
        self._refusals, self._site, self._where = refusals, site, "as its result"
        self._made: dict[int, tuple[str, object]] = {}
        self._is_result = False
        self.needed: dict[Known | Cell, str] = {}

    def function(self, changes: list[Change], result: object) -> Callable[..., Any]:
        site = self._site
        for change in changes:
            self._change(change)
        for cell, lost in self._tensors.cut.items():
            self._source.add(
                self._source.call(cut_off, self._cell(cell), self._source.constant(lost))
            )
        self._is_result, self._site, self._where = True, site, "as its result"
        self._source.add(f"return {self._value(result)}")
        return self._source.function()

    def _kept(self, found: Known | Cell) -> str:
        return self.needed.setdefault(found, f"kept[{len(self.needed)}]")

    def _change(self, change: Change) -> None:
        source, where = self._source, change[0]
        self._site, self._where = where.site, f"in `{where.label}`"
        if isinstance(change, Assigned):
            place, value = change.place, self._value(change.value)
            holder, key = self._kept(place.holder), source.constant(place.key)
            source.add(source.call(place.access.put, holder, key, value))
            if any(is_layer(x) or is_parameter(x) for x in (place.before, change.value)):
                source.add(source.call(Guard.disturb))
        elif isinstance(change, Extended):
            extend, items = base_of(change.container.value).extend, self._list(change.items)
            source.add(source.call(extend, self._kept(change.container), items))
        elif isinstance(change, Refilled):
            source.add(source.call(refill, self._kept(change.container), self._list(change.items)))
        else:
            elements = source.constant(change.elements)
            source.add(source.call(overwrite, self._kept(change.array), elements))

    def _list(self, items: list[Any]) -> str:
        return f"[{listed([self._value(item) for item in items])}]"

    def _value(self, value: Any) -> str:
        """The expression for what each call has where the recorded one had `value`."""
        source, kind = self._source, kind_of(value)
        if self._numbers.owns(value):
            return f"numbers[{value.index}]"
        if isinstance(value, StandIn):
            return source.constant(plain(value))
        if isinstance(value, Size):
            return source.constant(int(value))
        if isinstance(value, LiveFloat):
            return f"float({self._output(value.value)}.array)"
        if isinstance(value, slice):
            return f"slice(*{self._list([value.start, value.stop, value.step])})"
        if kind is Kind.ATOM or id(value) in ORIGINALS:
            return source.constant(ORIGINALS.get(id(value), value))
        if kind is Kind.TENSOR and self._is_result and not isinstance(value._cell.value, Node):
            return self._snapshot(value)
        if (known := self._objects.known.get(id(value))) is not None:
            return self._kept(known)
        if kind is Kind.TENSOR and self._is_result and value._owns_tape:
            raise _tape_returned()
        if id(value) not in self._made:
            self._make(value, kind)
        return self._made[id(value)][0]

    def _name(self, value: object, expression: str) -> str:
        self._made[id(value)] = self._source.variable(expression), value
        return self._made[id(value)][0]

    def _make(self, value: Any, kind: Kind) -> None:
        """A mutable object gets its name before it is filled, since it may hold itself."""
        source, cls = self._source, self._source.constant(type(value))
        if kind is Kind.TENSOR:
            self._name(value, self._tensor(value))
        elif kind is Kind.GRADIENTS:
            self._name(value, self._gradients(value))
        elif kind is Kind.TUPLE:
            made = source.call(_new_tuple, cls, self._list(contents(value)))
            self._fields(value, self._name(value, made))
        elif kind in _CONTAINERS:
            self._container(value, cls)
        elif kind is Kind.OBJECT:
            self._fields(value, self._name(value, source.call(_builtin_base(value).__new__, cls)))
        elif kind is Kind.ARRAY and not self._is_view(value):
            self._name(value, source.call(copy.copy, source.constant(copy.copy(value))))
        elif type(value) is MethodType:
            self._name(value, f"{cls}(*{self._list([value.__func__, value.__self__])})")
        elif type(value) is partial:
            given = self._list([value.func, *value.args])
            self._name(value, f"{cls}(*{given}, **{self._value(value.keywords)})")
        elif kind in (Kind.ARRAY, Kind.ITERATOR, Kind.GENERATOR) or self._holds_state(value):
            self._refuse(
                "a view of an array" if kind is Kind.ARRAY else f"a {type(value).__name__}"
            )
        else:
            self._name(value, source.constant(value))

    def _container(self, value: Any, cls: str) -> None:
        source, base = self._source, base_of(value)
        name = self._name(value, source.call(_builtin_base(value).__new__, cls))
        if base is deque:
            source.add(source.call(deque.__init__, name, "()", source.constant(value.maxlen)))
        if isinstance(value, defaultdict):
            source.add(f"{name}.default_factory = {self._value(value.default_factory)}")
        if issubclass(base, dict):
            for key, item in base.items(value):
                source.add(source.call(base.__setitem__, name, self._value(key), self._value(item)))
        else:
            fill = base.update if base is set else base.extend
            source.add(source.call(fill, name, self._list(contents(value))))
        self._fields(value, name)

    def _fields(self, value: Any, name: str) -> None:
        source = self._source
        if type(value).__dictoffset__:
            table = source.variable(source.call(attributes, name))
            for key, item in list(attributes(value).items()):
                source.add(f"{table}[{source.constant(key)}] = {self._value(item)}")
        for base in type(value).__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if type(slot) is MemberDescriptorType and hasattr(value, slot.__name__):
                    source.add(source.call(slot.__set__, name, self._value(member(value, slot))))

    def _is_view(self, array: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is None:
            return False
        arrays = (x.value for x in self._objects.all() if isinstance(x.value, np.ndarray))
        return any(np.may_share_memory(array, other) for other in arrays)

    def _holds_state(self, value: object) -> bool:
        """Whether something that cannot be made again would differ from one call to the next."""
        for held in retained([value], self._objects.known):
            if (known := self._objects.known.get(id(held))) is not None:
                known.fixed = True
            elif isinstance(held, StandIn):
                plain(held)
            elif kind_of(held) in (Kind.TENSOR, Kind.GRADIENTS, *_CONTAINERS, Kind.CELL):
                return True
        return False

    def _output(self, value: Any) -> str:
        return self._source.call(self._tensors.output(value).of, "outputs")

    def _cell(self, cell: Cell) -> str:
        """For a cell that was there before the call."""
        return self._kept(cell) if cell in self._tensors.conditions else self._source.constant(cell)

    def _tensor(self, tensor: Core) -> str:
        source, cell, recorder = self._source, tensor._cell, self._tensors.recorder
        if not isinstance(cell.value, Node):
            if tensor._owns_tape:
                return source.call(wrap, self._cell(cell), "True")
            is_known = cell in self._tensors.conditions
            return source.call(wrap, self._cell(cell)) if is_known else source.constant(tensor)
        if cell.is_parameter or (cell in recorder.buffers and cell not in TAGGED):
            self._refuse("a parameter" if cell.is_parameter else "an optimizer's state")
        if id(cell) not in self._made:
            self._name(cell, self._new_cell(tensor, self._output(recorder.read(cell))))
            if cell in TAGGED:
                name, tag = self._made[id(cell)][0], source.constant(TAGGED[cell])
                source.add(f"{source.constant(TAGGED)}[{name}] = {tag}")
        return source.call(wrap, self._made[id(cell)][0])

    def _new_cell(self, tensor: Core, value: str) -> str:
        return self._source.call(Cell, value, *map(self._source.constant, after_the_call(tensor)))

    def _snapshot(self, tensor: Core) -> str:
        """A tensor that was there before is returned as a copy, which no later call overwrites."""
        if tensor._owns_tape:
            raise _tape_returned()
        cell, recorder = tensor._cell, self._tensors.recorder
        node = recorder.read(cell)
        value = self._output(node) if cell in recorder.written else f"{self._cell(cell)}.read()"
        return self._source.call(wrap, self._new_cell(tensor, value))

    def _gradients(self, gradients: Gradients) -> str:
        """Of traced tensors, it has the gradients of those that the function found."""
        constant, found = self._source.constant, self._tensors.conditions
        parameters = [f"{constant(x)}: {self._output(v)}" for x, v in gradients._values().items()]
        traced = [
            f"{self._cell(cell)}.own_leaf: {self._output(value)}"
            for leaf, value in gradients._traced().items()
            if isinstance(leaf, Leaf) and (cell := leaf.cell()) is not None and cell in found
        ]
        return self._source.call(gradients_of, f"{{{listed(parameters)}}}", f"{{{listed(traced)}}}")

    def _refuse(self, what: str) -> None:
        self._refusals.refuse(KEPT, f"{what} and keeps it {self._where}", self._site)


def _builtin_base(value: object) -> Any:
    """The class that makes an empty instance without running any of the user's code."""
    return next(filter(_is_c, type(value).__mro__))


def _is_c(cls: type) -> bool:
    return type(vars(cls).get("__new__")) is type(print)


def _new_tuple(cls: Any, items: list[Any]) -> Any:
    return cls(items) if _is_c(cls) else tuple.__new__(cls, items)


def _tape_returned() -> GraphError:
    return GraphError(
        "a compiled function cannot return a tensor that owns a tape; call `backward` "
        "inside it and return the gradients, or return the tensor's `.detach()`"
    )
