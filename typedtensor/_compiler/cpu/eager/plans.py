"""Running a function of a few arrays as a plan, which also serves other sizes.

A plan reads its inputs where they lie, and leaves each result in the layout that costs least. So
an image stays channels-last from one convolution to the next.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from ...._devices.device import CPU, Array, Device
from ...._graph.derivatives import SizedScope
from ...._graph.node import Node, Placeholder, Scope
from ...._ops.base import Concrete, Op, Value
from ...._shapes.spec import Spec
from ...._shapes.varying import Variables
from ...ir.kernels import Definition
from ...ir.views import Buffer
from ...passes.lowering import Lowering
from ...passes.whole import kept_whole
from ...program import Program
from ...workspace import Workspace
from .. import toolchain
from ..host import Native
from .layouts import Layout, inverse, layout_of, row_major

Function: TypeAlias = Callable[[list[Value]], Sequence[Value | None]]
Fixed: TypeAlias = Callable[[], Collection[int]]

_MOST_CALLS: Final = 4096
_MOST_PLANS: Final = 512
_KEPT_BYTES: Final = 32 << 20

_failed: Final[set[str | None]] = set()
"""The values of `CC` with which C could not be built."""


def has_compiler() -> bool:
    return not _failed or os.environ.get("CC") not in _failed


class _Modest(Workspace):
    """Eager code holds no large block between ops."""

    def give_back(self, block: Array, device: Device) -> None:
        if block.size <= _KEPT_BYTES:
            super().give_back(block, device)


_WORKSPACE: Final = _Modest()


class _Input(NamedTuple):
    dtype: str | None
    shape: tuple[int, ...]
    layout: Layout | None
    """A hollow value has none."""

    def resized(self, change: Callable[[int], int]) -> _Input:
        layout = self.layout and self.layout.resized(change)
        return _Input(self.dtype, tuple(map(change, self.shape)), layout)


class _Scope(SizedScope):
    """Its graph can be differentiated, up to the ops that have kernels of their own."""

    def add(self, op: Op, spec: Spec, inputs: tuple[Node, ...]) -> Node:
        return (Scope if kept_whole(op, inputs) else SizedScope).add(self, op, spec, inputs)


class _Trial(Lowering):
    """Finds the order of axes in which each result is computed."""

    def __init__(self, program: Program) -> None:
        self.orders: dict[Node, tuple[int, ...]] = {}
        super().__init__(program.inputs, program.outputs, program.others)

    def _result(self, node: Node) -> Buffer:
        self.orders.setdefault(node, tuple(self.term(node).order))
        return super()._result(node)


class _Plan:
    def __init__(
        self, function: Function, inputs: Sequence[_Input], updates: int, sizes: list[int]
    ) -> None:
        """The `sizes` become variables. The first results overwrite as many inputs as `updates`."""
        self.variables = Variables()
        symbols = {size: self.variables.axis(size) for size in sizes}
        scope, sources, values = _Scope(), [], []
        for dtype, shape, layout in (x.resized(lambda n: symbols.get(n, n)) for x in inputs):
            if layout is None:
                values.append(Value(Spec(shape, dtype), CPU))
            else:
                sources.append(
                    scope.source(Placeholder("an input"), Spec(layout.block, dtype), CPU)
                )
                values.append(layout.seen(sources[-1], shape))
        results = function(values)
        self.present = [result is not None for result in results[updates:]]
        nodes = [scope.lift(result) for result in results if result is not None]
        changes = dict(zip(sources, nodes[:updates], strict=False))
        program = Program(sources, nodes[updates:], changes, [], self.variables).simplified()
        program.settle_sizes()
        trial = _Trial(program)
        orders = [trial.orders[node] for node in program.outputs]
        self.axes = [None if list(x) == sorted(x) else inverse(x) for x in orders]
        outputs: Any = [
            node.permute(*order) if axes else node
            for node, order, axes in zip(program.outputs, orders, self.axes, strict=True)
        ]
        self.native = None
        if not any(isinstance(kernel, Definition) for kernel in trial.kernels):
            self.native = Native(program._replace(outputs=outputs), _WORKSPACE, general=True)
        self.variables.finish()


class _Call(NamedTuple):
    plan: _Plan
    sizes: tuple[int, ...]
    """The values of the plan's variables."""
    copied: list[int]
    """The arrays that the plan cannot read in place."""


class _Known:
    """A plan serves one call at a time, so calls that overlap take different sets of plans."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, _Call] = {}
        self.plans: dict[Hashable, list[_Plan]] = {}


_idle: Final[list[_Known]] = []


def call(
    key: Hashable, function: Function, values: Sequence[Value], fixed: Fixed, updates: int = 0
) -> list[Array | None] | None:
    """The arrays that `function` gives, which `key` tells from others; or `None` to decline.

    Other `fixed` sizes need another plan, but seldom new C.
    """
    try:
        known = _idle.pop()
    except IndexError:
        known = _Known()
    try:
        return _call(known, key, function, values, fixed, updates)
    finally:
        _idle.append(known)


def _call(
    known: _Known,
    key: Hashable,
    function: Function,
    values: Sequence[Value],
    fixed: Fixed,
    updates: int,
) -> list[Array | None] | None:
    arrays = [x.array for x in values if type(x) is Concrete]
    exact = key, *[(x.spec, x.array.strides) if type(x) is Concrete else x.spec for x in values]
    if (found := known.calls.get(exact)) is None:
        if not has_compiler():
            return None
        try:
            found = _prepared(known, key, function, values, fixed, updates)
        except toolchain.NoToolchain:
            _failed.add(os.environ.get("CC"))
            return None
        _remember(known.calls, exact, found, _MOST_CALLS)
    plan, sizes, copied = found
    if (native := plan.native) is None:
        return None
    if plan.variables.values is not sizes:
        plan.variables.values = list(sizes)  # After an interrupt here, it is done again.
        native.resized()
        plan.variables.values = sizes
    for index in copied:
        arrays[index] = np.ascontiguousarray(arrays[index])
    for index, array in enumerate(arrays):
        native.moved(index, array)
    pairs = zip(native.run(arrays), plan.axes, strict=True)
    results = iter([array.transpose(axes) if axes else array for array, axes in pairs])
    return [next(results) if present else None for present in plan.present]


def _prepared(
    known: _Known,
    key: Hashable,
    function: Function,
    values: Sequence[Value],
    fixed: Fixed,
    updates: int,
) -> _Call:
    layouts = [layout_of(x.array) for x in values if type(x) is Concrete]
    copied = [index for index, layout in enumerate(layouts) if layout is None]
    given = iter(layouts)
    inputs = [
        _Input(
            x.dtype, x.shape, (next(given) or row_major(x.shape)) if type(x) is Concrete else None
        )
        for x in values
    ]
    # Sizes that are equal are one variable, so a plan relies on no equality that it does not check.
    numbers: dict[int, int] = {}
    kept = fixed()

    def numbered(size: int) -> int:
        suits = size not in kept and Variables.suits_axis(size)
        return numbers.setdefault(size, ~len(numbers)) if suits else size

    form = key, *(x.resized(numbered) for x in inputs)
    sizes, plans = list(numbers), known.plans.get(form, [])
    for plan in plans:
        if (admitted := plan.variables.admit(sizes)) is not None:
            return _Call(plan, admitted, copied)
    plan = _Plan(function, inputs, updates, sizes)
    _remember(known.plans, form, [plan, *plans[:63]], _MOST_PLANS)
    return _Call(plan, tuple(plan.variables.values), copied)


def _remember(known: dict[Hashable, Any], key: Hashable, item: object, most: int) -> None:
    known[key] = item
    if len(known) > most:
        del known[next(iter(known))]
