"""Parameters and buffers, and the in-place updates that optimizers make to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias
from weakref import WeakKeyDictionary

from .. import _native
from .._devices.device import CPU, Array
from .._ops.base import LARGE, Concrete, Value
from .._shapes.dtypes import need_float
from .cell import CONSTANT, HISTORY, Cell, unreadable
from .core import Core, need_tensor, wrap
from .staging.recording import RECORDER, read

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


def update(formula: Formula, targets: Sequence[Core], sources: Sequence[Value]) -> None:
    """Assign `formula(*targets, *sources)` to the targets; all share one shape and dtype.

    The formula works element by element with `+ - * /` and `** 0.5`. It may use augmented
    assignment on the targets and on its own temporaries, never on the sources. Eager code hands
    it blocks of the arrays, so that it works in place; a recording hands it values.
    """
    recorder = RECORDER.get()
    if recorder is not None:
        results = formula(*(recorder.read(x._cell) for x in targets), *sources)
        for target, result in zip(targets, results, strict=True):
            recorder.write(target._cell, result)
        return
    arrays = [target._cell.writable("an update") for target in targets]
    for source in sources:
        if not isinstance(source, Concrete):
            raise unreadable("an update", source)
        arrays.append(source.array)
    device = targets[0]._cell.value.device
    if device is CPU and arrays[0].size >= LARGE:
        flat = [array.reshape(-1) for array in arrays]
        if _native.kernels().update(formula, flat, len(targets)):
            return
    device.run(_update_blocks, formula, arrays, device is CPU)


def _update_blocks(formula: Formula, arrays: list[Array], cut: bool) -> None:
    arrays = [array.reshape(-1) for array in arrays]
    size = arrays[0].size
    step = _BLOCK if cut else max(size, 1)
    for start in range(0, size, step):
        blocks = arrays if size <= step else [array[start : start + step] for array in arrays]
        for block, result in zip(blocks, formula(*blocks), strict=False):
            if result is not block:
                block[...] = result
