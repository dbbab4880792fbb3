"""What modules and stores share: listing, saving, freezing and casting their variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from .._devices.device import Device, get_device
from .._devices.dtypes import DType, bf16, f16, f32, f64, name_of
from .._errors import DTypeError, GraphError
from .._shapes.dtypes import FLOATS
from .._tensor.staging.recording import RECORDER, Guard
from .._tensor.variables import set_trainable
from ._spellings import ARGUMENTS
from ._state import LoadReport, Staged, stage
from ._variables import Branch, Variable, all_variables, distinct, saved_variables, walk


def need_eager(action: str) -> None:
    if RECORDER.get() is not None:
        raise GraphError(f"a compiled function cannot {action}; do that before the call")


def convert(variables: list[Variable], dtype: str) -> None:
    need_eager("convert variables")
    for variable in variables:
        if variable._spec.dtype != dtype:
            variable._cell.write(variable._cell.read().astype(dtype))
    Guard.disturb()


def move(variables: list[Variable], device: Device) -> None:
    """All of them, or none if the device runs out of memory."""
    cells = {x._cell: None for x in variables if x._cell.value.device is not device}
    if cells:
        need_eager("move variables")
        for cell, value in [(cell, cell.read().to(device)) for cell in cells]:
            cell.write(value)
        Guard.disturb()


class Castable:
    """The casts. They work in place, so that whoever holds a variable sees them."""

    def _tree(self) -> list[Variable]:
        return [variable for _, variable in all_variables(self)]

    @ARGUMENTS.explained
    def to(self, target: str | type[DType], /) -> Self:
        """Move the variables to a device, or convert those that are floats to a float dtype."""
        if isinstance(target, str):
            move(self._tree(), get_device(target))
            return self
        dtype = name_of(target)
        if dtype not in FLOATS:
            raise DTypeError(f"variables convert to f16, bf16, f32 or f64, not to {dtype}")
        convert([x for x in self._tree() if x._spec.dtype in FLOATS], dtype)
        return self

    def half(self) -> Self:
        """`to(f16)`."""
        return self.to(f16)

    def bfloat16(self) -> Self:
        """`to(bf16)`."""
        return self.to(bf16)

    def float(self) -> Self:
        """`to(f32)`."""
        return self.to(f32)

    def double(self) -> Self:
        """`to(f64)`."""
        return self.to(f64)


class Holder(Branch, Castable):
    _frozen = False

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """The parameters, frozen ones too, by dotted name. A tied one is listed once."""
        return distinct(pair for pair in all_variables(self) if pair[1]._cell.is_parameter)

    def parameters(self) -> list[Variable]:
        """The parameters, frozen ones too. A tied one is listed once."""
        return [variable for _, variable in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Variable]]:
        """The variables that are not parameters, by dotted name."""
        return distinct(pair for pair in all_variables(self) if not pair[1]._cell.is_parameter)

    def state_dict(self) -> dict[str, Variable]:
        """The present values of the parameters and buffers. Later training leaves them alone."""
        variables = saved_variables(self)
        values = {variable._cell: variable.detach() for variable in variables.values()}
        return {name: values[variable._cell] for name, variable in variables.items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Overwrite the variables with tensors or arrays: all of them, or on any problem none.

        Floats take the variable's dtype. Without `strict`, missing and unexpected names are only
        reported.
        """
        return self._stage(state, strict).finish(f"this state into {type(self).__name__}")

    def _stage(self, state: Mapping[str, Any], strict: bool) -> Staged:
        return stage(saved_variables(self), state, strict)

    def freeze(self) -> Self:
        """Make the parameters constants: they get no gradient, and optimizers pass them over."""
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Make the parameters trainable again."""
        return self._set_frozen(False)

    def _set_frozen(self, frozen: bool) -> Self:
        need_eager("freeze or unfreeze parameters")
        for _, found in list(walk(self)):
            if isinstance(found, Holder):
                found._frozen = frozen
            elif not isinstance(found, Branch) and found._cell.is_parameter:
                set_trainable(found, not frozen)
        Guard.disturb()
        return self
