"""An exponential moving average of a model's variables."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._errors import DTypeError, ShapeError, VarStoreError
from .._ops.base import Value, mixed_devices
from .._ops.live import is_live
from .._shapes.dtypes import FLOATS
from .._state.masters import accumulate
from .._state.saved import Saved
from .._state.variables import Model, need_model, unwrapped
from .._tensor.cell import Cell, Snapshot
from .._tensor.interrupts import Uninterrupted
from .._tensor.staging.recording import read, write
from ..nn._arguments import need_range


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
    pairs = _pair(_tensors(target), _tensors(source))
    with Uninterrupted():
        for cell, value in pairs.items():
            dtype = cell.value.dtype
            if dtype not in FLOATS or (not is_live(weight) and weight == 1):
                write(cell, value.astype(dtype))
            else:
                accumulate(cell, partial(_blend, value=value, weight=weight))


def _blend(average: Value, value: Value, weight: float) -> Value:
    """What is equal in both stays exactly so: a frozen table, or the -inf of a mask."""
    value = value.astype(average.dtype)
    return average + ((value - average) * weight).where(average.differs(value))


def _tensors(model: Model) -> dict[str, Any]:
    need_model("ema_update", model)
    return Saved(unwrapped(model)).variables


def _pair(targets: dict[str, Any], sources: dict[str, Any]) -> dict[Cell, Value]:
    if odd := sorted(targets.keys() ^ sources.keys()):
        raise VarStoreError(
            f"ema_update needs the same names in both but only one has {', '.join(odd)}; "
            "make the target with `copy.deepcopy(model)`"
        )
    if targets and all(x._cell is sources[name]._cell for name, x in targets.items()):
        raise VarStoreError(
            "ema_update gets the same variables as target and source, so nothing would change; "
            "make the target with `copy.deepcopy(model)`"
        )
    for name, target in targets.items():
        if isinstance(target._cell, Snapshot):
            raise VarStoreError(
                "ema_update gets a `state_dict()` as its target, which is a snapshot, so its model "
                "would not change; pass the model itself, such as a `copy.deepcopy(model)`"
            )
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
