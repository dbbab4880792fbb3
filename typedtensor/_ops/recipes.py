"""An expansion or a derivative, written down once as a list of array functions.

For small arrays, applying an op costs several times its arithmetic. A recipe calls the same
functions on the same arrays in the same order, so its results are the same to the last bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, Final

import numpy as np

from .._devices.device import CPU, Array, Backend, quiet
from .._shapes.spec import Spec
from .._shapes.varying import sizes_in
from .base import Concrete, Op, Value
from .monitoring import MONITORS
from .tuples import TUPLE, Cotangents, Pack, Result, part_specs

_LARGEST: Final = 1 << 15  # elements
_LARGEST_CONSTANT: Final = 1 << 12
_USES_BEFORE: Final = 2  # Sizes that change at every call would not repay the writing.
_MOST_KEPT: Final = 2048

_Function = Callable[[list[Value]], Sequence[Value | None]]


class _Unsuitable(Exception):
    """Some op would not be computed by its `forward`."""


def _count(spec: Spec) -> int:
    return max((math.prod(Value(x, CPU).shape) for x in part_specs(spec)), default=0)


class _Slot(Value):
    """A place in a recipe that is being written. Ops on it add steps."""

    __slots__ = ("parts", "place", "recipe")

    level = 1

    def __init__(self, spec: Spec, recipe: Recipe, array: Array = None) -> None:
        super().__init__(spec, CPU)
        self.recipe, self.place = recipe, len(recipe.places)
        self.parts: Sequence[Value] = ()
        recipe.places.append(array)

    def interpret(self, op: Op, spec: Spec, inputs: Sequence[Value]) -> Value:
        limit = min(op.native_from or _LARGEST, _LARGEST)
        if not (op.replays and op.pure) or any(_count(x.spec) >= limit for x in inputs):
            raise _Unsuitable
        if op.expands:
            return op.expand(*inputs)  # type: ignore[attr-defined, no-any-return]
        if type(op) is Result and self.parts:
            return self.parts[op.position]
        sources, result = list(map(self.recipe.place_of, inputs)), _Slot(spec, self.recipe)
        result.parts = inputs if type(op) is Pack else ()
        self.recipe.calls.append((result.place, _giving_arrays(op, spec), sources))
        return result


def _giving_arrays(op: Op, spec: Spec) -> Callable[..., Any]:
    """NumPy gives scalars at rank 0, and a value always holds an array."""
    if spec.dtype == TUPLE and type(op) is not Pack:
        return lambda *given: tuple(map(np.asarray, op.forward(*given)))
    return op.forward if spec.shape else lambda *given: np.asarray(op.forward(*given))


class Recipe:
    """What `function` does to host values of these specs. Its places hold the backend, the inputs,
    and then constants and results."""

    def __init__(self, function: _Function, specs: Sequence[Spec]) -> None:
        self.places: list[Any] = [np]
        self.calls: list[tuple[int, Callable[..., Any], list[int]]] = []
        results = function([_Slot(spec, self) for spec in specs])
        self.results = [None if x is None else (x.spec, self.place_of(x)) for x in results]
        self._rest = self.places[1 + len(specs) :]
        last_reader = {source: place for place, _, sources in self.calls for source in sources}
        last_reader |= {result[1]: 0 for result in self.results if result}
        self._steps = [
            (place, call, itemgetter(0, *sources), [x for x in sources if last_reader[x] == place])
            for place, call, sources in self.calls
        ]

    def place_of(self, value: Value) -> int:
        if isinstance(value, _Slot):
            return value.place
        if type(value) is not Concrete or _count(value.spec) > _LARGEST_CONSTANT:
            raise _Unsuitable
        return _Slot(value.spec, self, value.array).place

    def run(self, xp: Backend, *inputs: Array) -> list[Any]:
        """The places, of which those of the results are filled."""
        places = [xp, *inputs, *self._rest]
        for target, call, sources, spent in self._steps:
            places[target] = call(*sources(places))
            for source in spent:
                places[source] = None
        return places


_recipes: Final[dict[Hashable, Recipe | None]] = {}
_uses: Final[dict[int, int]] = {}


def _written(key: Hashable, op: Op, function: _Function, specs: list[Spec]) -> Recipe | None:
    """The recipe for a key that has none yet, if it has come often enough."""
    if len(_uses) > _MOST_KEPT:
        _uses.clear()
    _uses[hash(key)] = uses = _uses.get(hash(key), 0) + 1
    if uses <= _USES_BEFORE or sizes_in([op, specs]):
        return None
    if len(_recipes) > _MOST_KEPT:
        _recipes.clear()
    try:
        recipe = Recipe(function, specs)
    except _Unsuitable:
        recipe = None
    _recipes[key] = recipe
    return recipe


def result(op: Op, specs: list[Spec], inputs: Sequence[Any]) -> Value | None:
    """`op(*inputs)` for host values, or `None` to decline."""
    if MONITORS or not (op.replays and op.pure):
        return None
    key: Any = type(op), *vars(op).values(), *specs
    recipe: Any = _recipes.get(key, key)
    if recipe is key:
        recipe = _written(key, op, lambda values: [op(*values)], specs)
    if recipe is None:
        return None
    (spec, place), arrays = recipe.results[0], [x.array for x in inputs]
    return Concrete(spec, quiet().run(recipe.run, np, *arrays)[place], CPU)


def gradients(
    op: Op, wanted: Sequence[int], grad: Value, out: Value, inputs: Sequence[Value]
) -> list[Value | None] | None:
    """`op.input_gradients(wanted, grad, out, inputs)`, or `None` to decline."""
    if grad.device is not CPU or MONITORS or not (op.replays and op.pure):
        return None
    parts = grad.by_position if type(grad) is Cotangents else {-1: grad}
    given = [*inputs, out, *parts.values()]
    arrays, forms = [], []
    for x in given:
        if type(x) is Concrete:
            arrays.append(x.array)
            forms.append(x.spec)
        elif type(x) is Value:
            forms.append((x.spec,))  # type: ignore[arg-type]
        else:
            return None
    key: Any = type(op), *vars(op).values(), *forms, *wanted, None, *parts
    recipe: Any = _recipes.get(key, key)
    if recipe is key:

        def function(slots: list[Value]) -> Sequence[Value | None]:
            values = [slots.pop(0) if type(x) is Concrete else x for x in given]
            out, *grads = values[len(inputs) :]
            several = Cotangents(grad.spec, CPU, dict(zip(parts, grads, strict=True)))
            slope = grads[0] if -1 in parts else several
            return op.input_gradients(wanted, slope, out, values[: len(inputs)])

        recipe = _written(key, op, function, [x.spec for x in given if type(x) is Concrete])
    if recipe is None:
        return None
    places = quiet().run(recipe.run, np, *arrays)
    return [x and Concrete(x[0], places[x[1]], CPU) for x in recipe.results]
