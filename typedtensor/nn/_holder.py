"""What modules and stores share: listing, saving, freezing and casting their variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from .._devices.device import Device
from .._devices.dtypes import DType, bf16, f16, f32, f64, name_of
from .._devices.naming import get_device
from .._errors import DTypeError
from .._shapes.dtypes import FLOATS, HALVES
from .._state.loading import LoadReport, need_state, overflows
from .._state.saved import Saved
from .._state.tags import tag_of
from .._state.variables import Variable, all_variables, distinct, need_eager, variables_in
from .._state.walk import Branch, contents
from .._tensor.interrupts import Uninterrupted
from .._tensor.staging.recording import Guard
from .._tensor.tensor import AnyTensor
from .._tensor.variables import set_trainable
from ._spellings import ARGUMENTS


def convert(targets: list[tuple[str, Variable, str]]) -> None:
    """Give each named variable its dtype: all of them, or none if a number would overflow."""
    need_eager("convert variables")
    values = {}
    for name, variable, dtype in targets:
        cell = variable._cell
        if cell.value.dtype == dtype or cell in values:
            continue
        old = cell.concrete("a cast")
        new = values[cell] = old.astype(dtype)
        if dtype in FLOATS and overflows(*(x.device.to_host(x.array) for x in (old, new))):
            raise DTypeError(
                f"`{name}` has values beyond the range of {dtype}, so nothing was converted; "
                "use a wider dtype such as bf16, or `nn.buffer(tensor, keep_dtype=True)`"
            )
    with Uninterrupted():
        for cell, value in values.items():
            cell.write(value)
        Guard.disturb()


def _dtype_after_cast(variable: Variable, dtype: str) -> str:
    tag, own = tag_of(variable), str(variable._spec.dtype)
    if tag.keeps_dtype or own not in FLOATS:
        return own
    return "f32" if tag.accumulates and dtype in HALVES else dtype


def move(variables: list[Variable], device: Device) -> None:
    """All of them, or none if the device runs out of memory."""
    cells = {x._cell: None for x in variables if x._cell.value.device is not device}
    if cells:
        need_eager("move variables")
        values = [(cell, cell.read().to(device)) for cell in cells]
        with Uninterrupted():
            for cell, value in values:
                cell.write(value)
            Guard.disturb()


class Castable:
    """The casts. They work in place, so that whoever holds a variable sees them."""

    def _tree(self) -> list[tuple[str, Variable]]:
        return all_variables(self)

    @ARGUMENTS.explained
    def to(self, target: str | type[DType], /) -> Self:
        """Move the variables to a device, or convert those that are floats to a float dtype."""
        if isinstance(target, str):
            move([x for _, x in self._tree()], get_device(target))
            return self
        dtype = name_of(target)
        if dtype not in FLOATS:
            raise DTypeError(f"variables convert to f16, bf16, f32 or f64, not to {dtype}")
        convert([(name, x, _dtype_after_cast(x, dtype)) for name, x in self._tree()])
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

    def named_parameters(self) -> list[tuple[str, AnyTensor]]:
        """The parameters, frozen ones too, by dotted name. A tied one is listed once."""
        return distinct(pair for pair in all_variables(self) if pair[1]._cell.is_parameter)

    def parameters(self) -> list[AnyTensor]:
        """The parameters, frozen ones too. A tied one is listed once."""
        return [variable for _, variable in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, AnyTensor]]:
        """The variables that are not parameters, by dotted name."""
        return distinct(pair for pair in all_variables(self) if not pair[1]._cell.is_parameter)

    def state_dict(self) -> dict[str, Variable]:
        """The present values of the parameters and buffers. Later training leaves them alone."""
        return Saved(self).state_dict()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Overwrite the variables with tensors or arrays: all of them, or on any problem none.

        Floats take the variable's dtype. Without `strict`, missing and unexpected names are only
        reported.
        """
        need_state(state)
        return Saved(self).stage(state).finish(f"this state into {type(self).__name__}", strict)

    def freeze(self) -> Self:
        """Make the parameters constants: they get no gradient, and optimizers pass them over."""
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Make the parameters trainable again."""
        return self._set_frozen(False)

    def _set_frozen(self, frozen: bool) -> Self:
        need_eager("freeze or unfreeze parameters")
        everything = contents(self)
        for found in variables_in(everything):
            if found.item._cell.is_parameter:
                set_trainable(found.item, not frozen)
        for found in everything:
            if isinstance(found.item, Holder):
                found.item._frozen = frozen
        Guard.disturb()
        return self
