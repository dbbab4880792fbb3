"""Parameters and buffers, and the in-place updates that optimizers make to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias, cast
from weakref import WeakKeyDictionary

from .. import _native
from .._devices.device import CPU, Array
from .._ops.arithmetic import Reconciled
from .._ops.base import LARGE, Concrete, Value
from .._shapes.dtypes import need_float
from .cell import CONSTANT, HISTORY, Cell, unreadable
from .core import Core, need_tensor, wrap
from .staging.recording import RECORDER, read, write

Formula: TypeAlias = Callable[..., Sequence[Any]]

TAGGED: Final[WeakKeyDictionary[Cell, Any]] = WeakKeyDictionary()
"""Every buffer's cell, with what the training library notes of it."""

_BLOCK: Final = 49152
"""Elements that the host updates at a time, so that operands and temporaries stay in cache."""


def make_parameter(tensor: Core) -> Any:
    """A new trainable tensor that starts with `tensor`'s elements."""
    need_float("a parameter", need_tensor("a parameter", tensor)._spec.dtype)
    return wrap(Cell.leaf(read(tensor._cell), is_parameter=True))


def make_constant(tensor: Core) -> Any:
    """A new constant that starts with `tensor`'s elements: a buffer, or an optimizer's state."""
    cell = Cell(read(need_tensor("a buffer", tensor)._cell), CONSTANT)
    if (recorder := RECORDER.get()) is not None:
        recorder.buffers.add(cell)
    return wrap(cell)


def is_trainable(tensor: Core) -> bool:
    return tensor._cell.role == HISTORY and tensor._cell.is_parameter


def set_trainable(parameter: Core, trainable: bool) -> None:
    assert parameter._cell.is_parameter
    parameter._cell.set_role(HISTORY if trainable else CONSTANT)


def update(
    formula: Formula, targets: Sequence[Core], grad: Value, rounded: Core | None = None
) -> None:
    """Assign `formula(*targets, grad)` to the targets, which share one shape and dtype.

    The formula works element by element with `+ - * /`, `abs` and `** 0.5`. It may use augmented
    assignment on the targets and on its own temporaries, never on `grad`. Eager code hands it
    blocks of the arrays, so that it works in place; a recording hands it values.

    `rounded` is a tensor in half precision, whose f32 master copy is the first target.
    """
    recorder = RECORDER.get()
    if recorder is None and not isinstance(grad, Concrete):
        raise unreadable("an update", grad)
    if recorder is None and _updated_natively(formula, targets, cast(Concrete, grad), rounded):
        return
    master = targets[0]._cell
    if rounded is not None:
        write(master, Reconciled()(read(master), read(rounded._cell)))
        grad = grad.astype("f32")
    if recorder is None:
        arrays = [*(x._cell.writable("an update") for x in targets), cast(Concrete, grad).array]
        grad.device.run(_update_blocks, formula, arrays, grad.device is CPU)
    else:
        results = formula(*(recorder.read(x._cell) for x in targets), grad)
        for target, result in zip(targets, results, strict=True):
            recorder.write(target._cell, result)
    if rounded is not None:
        write(rounded._cell, read(master).astype(rounded._spec.dtype))


def _updated_natively(
    formula: Formula, targets: Sequence[Core], grad: Concrete, rounded: Core | None
) -> bool:
    if grad.device is not CPU or grad.array.size < LARGE:
        return False
    written = targets if rounded is None else [*targets, rounded]
    arrays = [x._cell.writable("an update").reshape(-1) for x in written]
    return bool(_native.kernels().update(formula, arrays, grad.array.reshape(-1), len(targets)))


def _update_blocks(formula: Formula, arrays: list[Array], cut: bool) -> None:
    arrays = [array.reshape(-1) for array in arrays]
    size = arrays[0].size
    step = _BLOCK if cut else max(size, 1)
    for start in range(0, size, step):
        blocks = arrays if size <= step else [array[start : start + step] for array in arrays]
        for block, result in zip(blocks, formula(*blocks), strict=False):
            if result is not block:
                block[...] = result
