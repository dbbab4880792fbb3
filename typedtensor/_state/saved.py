"""What a checkpoint holds of a model, and how it is put back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, Final

import numpy as np

from .._devices.dtypes import FROM_NUMPY
from .._errors import CheckpointError
from .._ops.base import Value, from_host
from .._shapes.dtypes import HALVES
from .._shapes.spec import Spec
from .._tensor.cell import DATA, Snapshot
from .._tensor.conversion import to_array
from .._tensor.core import Core, new
from .._tensor.staging.recording import read
from . import masters
from .loading import Staged, stage
from .places import Plain, plain_tensors
from .reach import arrays_read_by
from .tags import is_variable, tag_of
from .variables import Variable, by_name, variables_in
from .walk import Branch, Route, contents, join

PLAIN: Final = "__tensor__."
MASTER: Final = "__master__."
RESERVED: Final = (PLAIN, MASTER)
"""What the names start with of the tensors that PyTorch's `state_dict()` would lack."""

DESCRIPTION: Final = "__description__"


class StateDict(dict[str, Variable]):
    """A `state_dict()`. Its names are PyTorch's, and the rest of an exact state goes along."""

    reserved: Mapping[str, Any] = {}
    description: Mapping[str, Any] | None = None
    """An optimizer's settings."""

    def copy(self) -> StateDict:
        twin = StateDict(self)
        vars(twin).update(vars(self))
        return twin


def with_reserved(state: StateDict) -> dict[str, Any]:
    """All that `state` carries, as tensors."""
    described = {}
    if state.description is not None:
        described[DESCRIPTION] = np.frombuffer(json.dumps(state.description).encode(), np.uint8)
    return {**state, **state.reserved, **described}


def split_description(state: Mapping[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """An optimizer's tensors and its settings, from a `state_dict()` or a file of one."""
    if DESCRIPTION not in state:
        return state, state.description if isinstance(state, StateDict) else None
    rest = dict(state)
    try:
        return rest, json.loads(np.asarray(rest.pop(DESCRIPTION)).tobytes())
    except ValueError as error:
        raise CheckpointError(f"the optimizer's `{DESCRIPTION}` is corrupt ({error})") from None


class Saved:
    """A model's tensors by name, from one walk."""

    def __init__(self, model: object) -> None:
        self.everything = contents(model)
        variables_in(self.everything)
        # A tensor that a mapping holds outside any module is there to be saved.
        found = [
            x
            for x in self.everything
            if isinstance(x.item, Core)
            and (tag_of(x.item).saved if is_variable(x.item) else x.owner is None)
        ]
        self.variables = by_name((x.name, x.item) for x in found)
        self.indirect = {x.name for x in found if x.route is not Route.DIRECT}

    @cached_property
    def plain(self) -> dict[str, Plain]:
        return plain_tensors(self.everything)

    @cached_property
    def _arrays(self) -> dict[str, tuple[Branch, str]]:
        """The attributes that `forward` reads and that are NumPy arrays."""
        return {
            join(found.name, name): (found.item, name)
            for found in self.everything
            if isinstance(found.item, Branch)
            for name, array in arrays_read_by(found.item, "forward").items()
            if array.dtype in FROM_NUMPY
        }

    def reserved(self) -> dict[str, Variable]:
        """The present values of what is saved beside the variables."""
        cells = {PLAIN + name: x.tensor._cell for name, x in self.plain.items() if x.needs_saving()}
        for name, variable in self._halves().items():
            if variable._cell in masters.MASTERS:
                cells[MASTER + name] = masters.MASTERS[variable._cell]
        values = {name: read(cell) for name, cell in cells.items()}
        for name, place in self._arrays.items():
            values[PLAIN + name] = from_host(to_array(getattr(*place), None))
        return {name: new(value, DATA) for name, value in values.items()}

    def _halves(self) -> dict[str, Variable]:
        return {name: x for name, x in self.variables.items() if x._spec.dtype in HALVES}

    def state_dict(self) -> StateDict:
        values = {x._cell: x.detach() for x in self.variables.values()}
        for tensor in values.values():
            tensor._cell = Snapshot(tensor._cell.value, tensor._cell.role)
        state = StateDict({name: values[x._cell] for name, x in self.variables.items()})
        state.reserved = self.reserved()
        return state

    def dtypes(self) -> dict[str, str | None]:
        """Each name that a load can use, with the dtype that it converts floats to."""
        variables = {name: x._spec.dtype for name, x in self.variables.items()}
        return {
            **variables,
            **{PLAIN + name: dtype for name, dtype in variables.items()},
            **{PLAIN + name: x.spec.dtype for name, x in self.plain.items()},
            **{PLAIN + name: None for name in self._unset() | self._arrays},
            **{MASTER + name: "f32" for name in self._halves()},
        }

    def _unset(self) -> dict[str, tuple[Branch, str]]:
        """The attributes that are `None`, where the saved model may have been given a tensor."""
        branches = [found for found in self.everything if isinstance(found.item, Branch)]
        return {
            join(found.name, name): (found.item, name)
            for found in branches
            for name, value in vars(found.item).items()
            if value is None
        }

    def stage(self, given: Mapping[str, Any]) -> Staged:
        """Check a state against the model. It need not have any of the reserved names."""
        given = {**given, **given.reserved} if isinstance(given, StateDict) else given
        state = {name: given[name] for name in given if not str(name).startswith(RESERVED)}
        for name in self.variables.keys() - state.keys():
            if PLAIN + name in given:  # It has been made a buffer since.
                state[name] = given[PLAIN + name]
        staged = stage(self.variables, state)
        self._stage_plain(staged, given)
        self._stage_arrays(staged, given)
        self._stage_masters(staged, given, state)
        return staged

    def _stage_plain(self, staged: Staged, given: Mapping[str, Any]) -> None:
        for name, plain in self.plain.items():
            if (key := PLAIN + name) not in given:
                continue
            cell = plain.tensor._cell
            if tuple(given[key].shape) != plain.spec.shape:
                staged.missing += [key] * plain.is_drawn
                staged.reasons[key] = f"is {plain.spec} here but has another shape in the state"
            elif (value := staged.convert(name, given[key], cell.value)) is not None:
                staged.changes.append(partial(cell.write, value))
        for name, (branch, attribute) in self._unset().items():
            if (value := given.get(PLAIN + name)) is not None:
                value = value if isinstance(value, Value) else from_host(to_array(value, None))
                if self.variables:
                    value = value.to(next(iter(self.variables.values()))._cell.value.device)
                staged.changes.append(partial(setattr, branch, attribute, new(value, DATA)))

    def _stage_arrays(self, staged: Staged, given: Mapping[str, Any]) -> None:
        for name, place in self._arrays.items():
            if (key := PLAIN + name) not in given:
                continue
            like = from_host(getattr(*place))
            if tuple(given[key].shape) != like.shape:
                staged.missing.append(key)
                staged.reasons[key] = f"is {like.spec} here but has another shape in the state"
            elif (value := staged.convert(name, given[key], like)) is not None:
                staged.changes.append(partial(setattr, *place, value.array))

    def _stage_masters(
        self, staged: Staged, given: Mapping[str, Any], loaded: Mapping[str, Any]
    ) -> None:
        for name, variable in self._halves().items():
            if name in loaded:
                cell, master = variable._cell, given.get(MASTER + name)
                like = Value(Spec(variable._spec.shape, "f32"), cell.value.device)
                value = None if master is None else staged.convert(MASTER + name, master, like)
                staged.changes.append(partial(masters.restore, cell, value))
