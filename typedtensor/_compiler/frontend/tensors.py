"""The tensors and gradients that a recorded call finds, and those that it leaves behind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple
from weakref import ref

from ..._devices.device import Array, Device
from ..._errors import GraphError
from ..._graph.node import Node, Placeholder
from ..._ops.base import Concrete, Value
from ..._shapes.spec import Spec
from ..._shapes.varying import sizes_in
from ..._tensor.autodiff.backward import Deferred
from ..._tensor.autodiff.gradients import Gradients
from ..._tensor.autodiff.history import History, Leaf
from ..._tensor.cell import CONSTANT, CUT, DATA, HISTORY, Cell
from ..._tensor.core import Core
from ..._tensor.staging.recording import Recorder
from ..._tensor.variables import TAGGED
from .places import Kind, Known
from .sizes import Shapes, SizedNumbers


class Condition(NamedTuple):
    """All that a recording depends on in a cell, apart from which cell it is."""

    spec: Spec
    device: Device
    role: int
    origin: History | None


class Output(NamedTuple):
    """One of a program's results."""

    at: int
    spec: Spec
    device: Device
    varies: bool

    def of(self, arrays: list[Array]) -> Concrete:
        array = arrays[self.at]
        spec = Spec(array.shape, self.spec.dtype) if self.varies else self.spec
        return Concrete(spec, array, self.device)


class Share(NamedTuple):
    """The gradient of a traced tensor, in `Gradients` that were made before the call."""

    gradients: Known
    leaf: Leaf
    cell: Cell
    node: Node


class Tensors:
    """The function gets the tensors themselves, and the recorder captures their cells. A cell is
    *bound* if each call looks for it where it was found, and so may find another."""

    def __init__(self, recorder: Recorder, numbers: SizedNumbers, shapes: Shapes | None) -> None:
        self.recorder, self.numbers, self._shapes = recorder, numbers, shapes
        self._namesakes: dict[str, Iterator[int]] = defaultdict(count)
        self.conditions: dict[Cell, Condition] = {}
        """Each cell that was found, as it was then."""
        self.tensors: dict[Known, tuple[Cell, bool]] = {}
        """Each tensor's cell, and whether it owned a tape."""
        self.gradients: dict[Known, list[tuple[float, Deferred]]] = {}
        self.shares: list[Share] = []
        self._shared: set[Cell] = set()
        """The traced cells whose shapes the shares have taken."""
        self.cut: dict[Cell, History | None] = {}
        """The cells that `x[i] = v` has made depend on a parameter, and that parameter."""
        self.outputs: list[Node] = []

    def found(self, known: Known) -> None:
        """Called before any code can use the object."""
        if known.kind is Kind.TENSOR:
            self.tensors[known] = known.value._cell, known.value._owns_tape
            cell = known.value._cell
            is_new = cell not in self.conditions and cell not in self.recorder.captured
            self._note(cell)
            if is_new and self._shapes is not None and not cell.is_parameter:
                namesakes = next(self._namesakes[known.label])
                axes = self._shapes.varying(known.label, namesakes, cell.value.shape)
                self.numbers.vary(cell, known.label, axes if cell not in self._shared else [])
        elif known.kind is Kind.GRADIENTS:
            for cell in known.value._parameters.values():
                self._note(cell)
            self._stand_in_for_shares(known)

    def _note(self, cell: Cell) -> None:
        value = cell.value
        self.conditions.setdefault(
            cell, Condition(value.spec, value.device, cell.role, cell.origin)
        )

    def _stand_in_for_shares(self, known: Known) -> None:
        gradients = known.value
        self.gradients[known] = gradients._deferred
        totals: dict[Leaf, Node] = {}
        for leaf in dict.fromkeys(x for _, later in gradients._deferred for x in later.leaves):
            if (cell := leaf.cell()) is not None:
                self._shared.add(cell)
                spec, device = cell.value.spec, cell.value.device
                node = self.recorder.scope.source(Placeholder("a gradient"), spec, device)
                self.shares.append(Share(known, leaf, cell, totals.setdefault(leaf, node)))
        gradients._deferred = gradients_of({}, totals)._deferred

    def restore(self) -> list[Known]:
        """Put back what was found. The result lists the tensors that were given a history."""
        self.numbers.restore()
        for known, deferred in self.gradients.items():
            known.value._deferred = deferred
        changed = []
        for known, (cell, owns_tape) in self.tensors.items():
            tensor, (_, _, role, origin) = known.value, self.conditions[cell]
            if (tensor._cell, tensor._owns_tape, cell.role, cell.origin) != (
                (cell, owns_tape, role, origin)
            ):
                # `x[i] = v` may also turn a constant into data, which no gradient depends on.
                if HISTORY in (role, cell.role) or tensor._owns_tape != owns_tape:
                    changed.append(known)
                elif cell.role == CUT != role:
                    self.cut[cell] = cell.origin
                tensor._cell, tensor._owns_tape = cell, owns_tape
                cell.role, cell.origin = role, origin
                if role == HISTORY and isinstance(origin, Leaf):
                    origin.cell = ref(cell)
        return changed

    def bound(self) -> dict[Cell, Known]:
        """Each bound cell, and the first tensor or `Gradients` that has it."""
        holders: dict[Cell, Known] = {}
        fixed = set(self.recorder.notes)
        for known in [*self.tensors, *self.gradients]:
            is_tensor = known.kind is Kind.TENSOR
            for cell in [known.value._cell] if is_tensor else known.value._parameters.values():
                holders.setdefault(cell, known)
                if known.fixed or known.origin is None or cell.is_parameter:
                    fixed.add(cell)
        return {cell: known for cell, known in holders.items() if cell not in fixed}

    def output(self, value: Value) -> Output:
        self.outputs.append(self.recorder.scope.lift(value))
        return Output(len(self.outputs) - 1, value.spec, value.device, bool(sizes_in(value.spec)))


def after_the_call(tensor: Core) -> tuple[int, Leaf | None]:
    """The role and origin of a tensor that outlives a call, since its history does not."""
    cell = tensor._cell
    lost = cell.origin.source if cell.origin and cell.role in (HISTORY, CUT) else None
    return CUT if lost else CONSTANT if cell.role == CONSTANT else DATA, lost


def cut_off(cell: Cell, lost: History | None) -> None:
    if cell not in TAGGED:  # A buffer stays what it is.
        cell.set_role(CUT)
        cell.origin = lost


def gradients_of(parameters: Mapping[Leaf, Value], traced: Mapping[Any, Value]) -> Gradients:
    done = Deferred(list(traced))
    done.totals = dict(traced)
    return Gradients._of(parameters, [(1, done)])


def array_of(value: Value | None) -> Array:
    """The elements, in the order that a program reads them in."""
    if not isinstance(value, Concrete):
        raise GraphError("a compiled function takes real tensors, not lazy ones; `eval` them first")
    array = value.array
    return array if array.flags.c_contiguous else value.device.run(array.copy)


def elements(cell: Cell) -> Array:
    value = cell.value
    if type(value) is Concrete and value.array.flags.c_contiguous:
        return value.array
    return array_of(cell.read())
