"""One parameter as an optimizer sees it: its settings, its step count and its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeAlias

from .._devices.device import CPU
from .._devices.dtypes import TO_NUMPY
from .._ops.base import Concrete, Value
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._state.loading import Staged
from .._state.variables import Variable
from .._tensor.cell import CONSTANT, Cell
from .._tensor.core import Core, wrap
from .._tensor.staging.recording import FLOAT, Register
from .._tensor.variables import Formula, update

Settings: TypeAlias = dict[str, Any]
Method: TypeAlias = Callable[[Settings, str | None, float, float], Formula]

SCALAR: Final = Value(FLOAT, CPU)
MASTER: Final = "master"
"""The f32 copy of half-precision weights, which keeps updates too small for the weights to show."""


class Slot:
    name: str
    settings: Settings
    state_names: tuple[str, ...]

    def __init__(self, parameter: Variable) -> None:
        self.parameter = parameter
        self.count = Register(0)
        self.state: dict[str, Core] = {}

    def step(self, method: Method, grad: Value, lr: float) -> None:
        spec, targets = self._layout()[0], self.tensors()
        count = self.count.get() + 1
        formula = method(self.settings, spec.dtype, lr * self.settings["lr_scale"], count)
        if self.parameter._spec.dtype in HALVES:
            update(formula, [self._tensor(MASTER, spec), *targets], grad, rounded=self.parameter)
        else:
            update(formula, [self.parameter, *targets], grad)
        self.count.set(count)

    def tensors(self) -> list[Core]:
        """The state that the formula takes."""
        return [self._tensor(name, self._layout()[0]) for name in self.state_names]

    def _tensor(self, name: str, spec: Spec) -> Core:
        """A part of the state. It starts as zeros, and is real even when made in a recording."""
        if name not in self.state:
            self.state[name] = wrap(Cell(self._zeros(spec), CONSTANT))
        tensor = self.state[name]
        cell, device = tensor._cell, self.parameter._cell.value.device
        if cell.value.spec != spec or cell.value.device is not device:  # It follows the parameter.
            cell.write(cell.read().astype(spec.dtype).to(device))
        return tensor

    def _zeros(self, spec: Spec) -> Concrete:
        held = self.parameter._cell.value
        zeros = held.device.full(held.shape, 0, TO_NUMPY[spec.dtype])
        return Concrete(Spec(held.shape, spec.dtype), zeros, held.device)

    def _layout(self) -> tuple[Spec, tuple[str, ...]]:
        spec = self.parameter._spec
        if spec.dtype in HALVES:
            return Spec(spec.shape, "f32"), (*self.state_names, MASTER)
        return spec, self.state_names

    def cells(self) -> dict[str, Cell]:
        """What is saved. Before the parameter's first step that is only the count."""
        spec, names = self._layout()
        cells = {f"{self.name}.step": self.count._cell}
        if self.count.peek():
            cells |= {f"{self.name}.{name}": self._tensor(name, spec)._cell for name in names}
        return cells

    def stage(self, staged: Staged, left: dict[str, Any], names: tuple[str, ...]) -> None:
        """Move what is this parameter's from `left` to `staged`. It is to have these `names`."""
        count = stage_count(staged, left, f"{self.name}.step", self.count)
        spec, own = self._layout()
        names += (MASTER,) * (MASTER in own)
        like = Value(spec, self.parameter._cell.value.device)
        for name in names:
            key = f"{self.name}.{name}"
            if key in left:
                value = staged.convert(key, left.pop(key), like)
                staged.changes.append(partial(self._load, name, value))
            elif count == 0 or (count and name == MASTER):
                staged.changes.append(partial(self._load, name, None))
            elif count:
                staged.missing.append(key)
        left.pop(f"{self.name}.{MASTER}", None)  # Weights that are wider now need no copy.

    def _load(self, name: str, value: Concrete | None) -> None:
        """Write to the cell that is there, which a compiled step may hold. `None` is zeros."""
        if name in self.state:
            cell = self.state[name]._cell
            cell.write(value or self._zeros(cell.value.spec))
        elif value is not None:
            self.state[name] = wrap(Cell(value, CONSTANT))


def stage_count(staged: Staged, left: dict[str, Any], key: str, register: Register) -> float | None:
    if key not in left:
        staged.missing.append(key)
    elif (value := staged.convert(key, left.pop(key), SCALAR)) is not None:
        if (count := float(value.array)) >= 0 and count.is_integer():
            staged.changes.append(partial(register.set, count))
            return count
        staged.problems.append(f"`{key}`: needs a count of steps but gets {count}")
    return None
