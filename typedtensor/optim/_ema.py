"""An exponential moving average of a model's variables."""

from __future__ import annotations

from typing import Any, Final
from weakref import WeakKeyDictionary

from .._errors import DTypeError, ShapeError, VarStoreError
from .._ops.base import Value, mixed_devices
from .._ops.live import is_live
from .._shapes.dtypes import FLOATS, HALVES
from .._tensor.cell import CONSTANT, Cell
from .._tensor.staging.recording import read, write
from .._tensor.tensor import Tensor
from ..nn._arguments import need_range
from ..nn._holder import Holder
from ..nn._variables import by_name, saved_variables, walk
from ._optimizer import Model, need_model
from ._slot import reconciled

_MASTERS: Final[WeakKeyDictionary[Cell, Cell]] = WeakKeyDictionary()
"""The f32 averages behind half-precision targets, which would round small steps away."""


def ema_update(target: Model, source: Model, decay: float = 0.999) -> None:
    """`target = decay * target + (1 - decay) * source`, for each variable by name.

    Float buffers are averaged too, and the others are copied.

    >>> import typedtensor as tt
    >>> average = {"w": tt.zeros(1)}
    >>> ema_update(average, {"w": tt.ones(1)}, decay=0.75)
    >>> average["w"].tolist()
    [0.25]
    """
    weight = 1 - need_range("ema_update", "decay", decay, 0, 1)
    for cell, value in _pair(_tensors(target), _tensors(source)).items():
        dtype = cell.value.dtype
        if dtype not in FLOATS or (not is_live(weight) and weight == 1):
            write(cell, value.astype(dtype))
        elif dtype in HALVES:
            if cell not in _MASTERS:
                _MASTERS[cell] = Cell(cell.read().astype("f32"), CONSTANT)
            master = _MASTERS[cell]
            if master.value.device is not cell.value.device:
                master.write(master.read().to(cell.value.device))
            write(master, _blend(reconciled(read(master), read(cell)), value, weight))
            write(cell, read(master).astype(dtype))
        else:
            write(cell, _blend(read(cell), value, weight))


def _blend(average: Value, value: Value, weight: float) -> Value:
    """What is equal in both stays exactly so: a frozen table, or the -inf of a mask."""
    value = value.astype(average.dtype)
    return average + ((value - average) * weight).where(average.differs(value))


def _tensors(model: Model) -> dict[str, Any]:
    need_model("ema_update", model)
    if isinstance(model, Holder):
        return saved_variables(model)
    found = []
    for name, item in walk(model, deep=False):
        if isinstance(item, Holder):
            found += [(f"{name}.{inner}", tensor) for inner, tensor in _tensors(item).items()]
        elif isinstance(item, Tensor):
            found.append((name, item))
    return by_name(found)


def _pair(targets: dict[str, Any], sources: dict[str, Any]) -> dict[Cell, Value]:
    if odd := sorted(targets.keys() ^ sources.keys()):
        raise VarStoreError(
            f"ema_update needs the same names in both but only one has {', '.join(odd)}; "
            "make the target with `copy.deepcopy(model)`"
        )
    for name, target in targets.items():
        ours, theirs = target._spec, sources[name]._spec
        if ours.shape != theirs.shape:
            raise ShapeError(
                f"ema_update: `{name}` is {ours} in the target but {theirs} in the source"
            )
        if ours.dtype != theirs.dtype and not FLOATS.issuperset([ours.dtype, theirs.dtype]):
            raise DTypeError(f"ema_update: `{name}` cannot mix {ours.dtype} with {theirs.dtype}")
        if target.device != sources[name].device:
            places = (x._cell.value.device for x in (target, sources[name]))
            raise mixed_devices(f"ema_update: `{name}`", *places)
    return {target._cell: read(sources[name]._cell) for name, target in targets.items()}
