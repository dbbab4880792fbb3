"""A tensor is a cell and a tape marker. `apply` decides what an op does to both."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias, cast

import numpy as np

from .. import _native
from .._devices.device import CPU, quiet
from .._errors import DTypeError, ShapeError
from .._graph.node import Node
from .._ops.base import Concrete, LiveNumber, Op, Value, from_host
from .._ops.live import LiveFloat, LiveInt
from .._ops.monitoring import MONITORS
from .._ops.tuples import DIFFERENTIABLE, MultiOp, Result
from .._shapes.dtypes import HALVES, INTEGER_RANGES, need_scalar_fit
from .._shapes.spec import Spec
from .._shapes.tape import cut_error
from .._shapes.varying import Size
from .autodiff.history import History, Leaf, Record, Step, hollowed, run_recorded
from .cell import CONSTANT, CUT, DATA, HISTORY, Cell
from .conversion import to_array
from .staging.recording import RECORDER, fresh


class Tape:
    """The base of the two tape markers, and the bound of a type variable that stands for one."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class NoTape(Tape):
    """Ops on this tensor are not recorded on its account."""


class OwnsTape(Tape):
    """Ops on this tensor are recorded, and their results own a tape too."""


class Core:
    """The state of a tensor. The families of methods derive from it, and `Tensor` from them."""

    __slots__ = ("__weakref__", "_cell", "_owns_tape")

    _cell: Cell
    _owns_tape: bool

    @property
    def _spec(self) -> Spec:
        return self._cell.value.spec


CLASSES: Final[dict[int | None, type[Core]]] = {}
"""The class for each rank, and under `None` for any other. `ranks` fills it."""


Observer: TypeAlias = Callable[[Cell, Op, Sequence[Cell | Value], Sequence[Value]], None]
"""Is told of an op's result, the op, its operands, and the values that it got for those."""

OBSERVERS: Final[list[Observer]] = []
"""Those who follow what `apply` does: an open graph, or a call of `recompute`."""


def wrap(cell: Cell, owns_tape: bool = False) -> Any:
    """A tensor over `cell`, of its rank's class."""
    tensor = object.__new__(CLASSES.get(len(cell.value.spec.shape)) or CLASSES[None])
    tensor._cell = cell
    tensor._owns_tape = owns_tape
    return tensor


def new(value: Value, role: int) -> Any:
    """A new tensor without history: `DATA` or a `CONSTANT`."""
    return wrap(Cell(fresh(value), role))


def apply(op: Op, *operands: Core | Value) -> Any:
    """The tensor that `op` gives. An operand that is a bare value counts as a constant."""
    recorder = RECORDER.get()
    taped = op.shortcut and recorder is None and operands[0]._owns_tape  # type: ignore[union-attr]
    if taped and (result := _by_shortcut(op, operands)) is not None:
        if OBSERVERS:
            tell_observers(result._cell, op, operands, [x._cell.value for x in operands])  # type: ignore[union-attr]
        return result
    owns_tape, roles, lazy = False, CONSTANT, None
    values: list[Value] = []
    parents: list[History | None] = []
    for operand in operands:
        if isinstance(operand, Value):
            values.append(operand)
            parents.append(None)
            continue
        cell = operand._cell
        owns_tape |= operand._owns_tape
        roles |= cell.role
        value = cell.value
        if recorder is not None:
            value = recorder.read(cell)
        elif value.level:
            value = cell.read()
            lazy = value.scope if isinstance(value, Node) else lazy
        values.append(value)
        parents.append(cell.origin if cell.role == HISTORY else None)
    if lazy is not None:
        values = [x if isinstance(x, Value) else lazy.capture(x._cell) for x in operands]

    recorded = owns_tape or roles == HISTORY
    value, history = run_recorded(op, values, parents) if recorded else (op(*values), None)
    if recorder is not None:
        recorder.results.append(recorder.scope.lift(value))
    if value.spec.dtype not in DIFFERENTIABLE or not (recorded or roles > DATA):
        cell = Cell(value, DATA if roles else CONSTANT)
    elif not recorded:
        lost = _lost_leaf(operands, CUT, HISTORY)
        cell = Cell(value, CUT if lost else DATA, lost)
    elif roles & CUT == CUT:
        raise cut_error(_lost_leaf(operands, CUT))
    else:
        cell = Cell(value, HISTORY, history)
    if OBSERVERS:
        tell_observers(cell, op, operands, values)
    return wrap(cell, owns_tape)


def apply_all(op: MultiOp, *operands: Core | Value) -> list[Any]:
    """The tensors that an op with several results gives."""
    results = apply(op, *operands)
    return [apply(Result(at), results) for at in range(len(results._spec.shape))]


def tell_observers(
    result: Cell, op: Op, operands: Sequence[Core | Value], values: Sequence[Value]
) -> None:
    cells = [x if isinstance(x, Value) else x._cell for x in operands]
    for observer in tuple(OBSERVERS):
        observer(result, op, cells, values)


def _by_shortcut(op: Op, operands: tuple[Any, ...]) -> Any:
    """`apply` for a tape on plain host arrays, or `None` where anything else has to be weighed."""
    source, largest = None, 0
    inputs, specs, arrays, parents = [], [], [], []
    for operand in operands:
        cell = operand._cell
        value, parent = cell.value, cell.origin
        if type(value) is not Concrete or value.device is not CPU:
            return None
        if cell.role != HISTORY:
            if cell.role == CUT:
                return None
            parent = None
        elif (source is None or not source.trains) and parent is not None:
            source = parent if type(parent) is Leaf else parent.source
        inputs.append(value)
        specs.append(value.spec)
        arrays.append(array := value.array)
        parents.append(parent)
        if array.size > largest:
            largest = array.size
    if source is None or specs[0].dtype in HALVES or MONITORS:
        return None
    spec = op.infer(*specs)
    if largest >= op.native_from > 0 and op.is_large(inputs) and _native.kernels().has_compiler():
        return None
    if (found := quiet().run(op.shortcut, np, *arrays)) is None:
        return None
    out = Concrete(spec, found[0], CPU)
    kept = inputs if op.reads_inputs else [*map(hollowed, inputs, parents)]
    fields = op, kept, out if op.reads_output else Value(spec, CPU), parents, found[1], None
    return wrap(Cell(out, HISTORY, Step(tuple.__new__(Record, fields), source)), True)


def _lost_leaf(operands: tuple[Core | Value, ...], *roles: int) -> Leaf | None:
    cells = [x._cell for x in operands if isinstance(x, Core)]
    leaves = [cell.origin.source for cell in cells if cell.role in roles and cell.origin]
    return next((leaf for leaf in leaves if leaf.is_parameter), leaves[0] if leaves else None)


def operand(op: str, other: object, beside: Core) -> Core | Value | None:
    """`other` as an operand: a scalar takes the dtype of `beside`. `None` if it cannot be one."""
    if isinstance(other, Core):
        return other
    held = beside._cell.value
    if isinstance(other, np.generic):
        other = other.item()
    if isinstance(other, LiveNumber) and _stays_live(other, held.spec.dtype):
        need_scalar_fit(op, held.spec.dtype, 0.0 if isinstance(other, LiveFloat) else 0)
        return other.value.astype(held.spec.dtype).to(held.device)
    if isinstance(other, int | float):
        number = int(other) if isinstance(other, LiveNumber) else other
        need_scalar_fit(op, held.spec.dtype, number)
        return held.like(number)
    if isinstance(other, np.ndarray):
        tensor: Core = new(from_host(to_array(other, None), held.device), DATA)
        return tensor
    return None


def _stays_live(number: Any, dtype: str | None) -> bool:
    """A live integer reaches a plan as an f64, which must hold it as exactly as `dtype` does."""
    if isinstance(number, LiveFloat) or dtype not in INTEGER_RANGES:
        return True
    fitting = INTEGER_RANGES[dtype]
    return bool(max(fitting.start, -(2**53)) <= number < min(fitting.stop, 2**53))


def need_operand(op: str, other: object, beside: Core) -> Core | Value:
    found = operand(op, other, beside)
    if found is None:
        raise DTypeError(f"{op} needs a tensor or a number but gets {type(other).__name__}")
    return found


def need_tensor(op: str, given: object) -> Core:
    if not isinstance(given, Core):
        kind = type(given)
        found = f"{kind.__module__}.Tensor" if kind.__name__ == "Tensor" else kind.__name__
        cure = "convert it with `tt.tensor`"
        if isinstance(given, tuple | list) and any(isinstance(item, Core) for item in given):
            cure = "it holds tensors, so pick one, unpack it, or join it with `tt.stack`"
        raise DTypeError(f"{op} needs a tensor but gets {found}; {cure}")
    return given


def integers(op: str, given: tuple[Any, ...], what: str = "sizes") -> tuple[int, ...]:
    """Sizes or axes as integers. While a function is recorded, all but axes may vary."""
    for item in given:
        if type(item) is not int:
            break
    else:
        if what == "axes" or RECORDER.get() is None:
            return given
    if all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in given):
        return tuple(
            map(int if what == "axes" else as_size if what in _SIZES else as_integer, given)
        )
    cure = "; unpack it with `*`" if isinstance(given[0], tuple | list) else ""
    if any(isinstance(item, float) for item in given):
        cure = "; `//` keeps integers"
    elif any(isinstance(item, Core) for item in given):
        pairwise = op in ("max", "min")
        cure = f"; `tt.{op}imum(a, b)` compares two" if pairwise else "; `.item()` gives its number"
    shown = ", ".join("a tensor" if isinstance(item, Core) else repr(item) for item in given)
    raise ShapeError(f"{op} needs integer {what}, each an argument, but gets {shown}{cure}")


_SIZES: Final = ("sizes", "counts", "bounds")


def as_integer(number: Any) -> int:
    """An integer of any kind as ops hold it: a plain one, or a size that varies."""
    if isinstance(number, LiveInt):
        return number.size
    return cast(int, +number) if isinstance(number, Size) else operator.index(number)


def as_size(number: Any) -> int:
    """A number that was read from an axis, as by `int`, stands for it again as a size or bound."""
    size, recorder = as_integer(number), RECORDER.get()
    if type(size) is int and recorder is not None and recorder.sizes is not None:
        return recorder.sizes.variables.unpinned(size)
    return size


def axes_of(op: str, axis: Any) -> Any:
    """An `axis=` argument as `None`, an integer or a tuple of them."""
    if axis is None or type(axis) is int:
        return axis
    if isinstance(axis, tuple | list):
        return integers(op, tuple(axis), "axes")
    return integers(op, (axis,), "axes")[0]
