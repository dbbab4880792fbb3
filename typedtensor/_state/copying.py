"""Copies of a module that compute with their own variables, and never with the original's."""

from __future__ import annotations

import copy
from contextlib import suppress
from functools import partial
from operator import is_not
from types import CellType, FunctionType
from typing import Any, Final

from .._errors import VarStoreError
from .._tensor.autodiff.history import Step
from .._tensor.core import Core, wrap
from .._tensor.variables import is_trainable
from . import reach
from .masters import MASTERS
from .tags import TAGS, is_variable
from .variables import all_variables, variables_in
from .walk import Branch, Route, Walk, contents

_UNDER_WAY: Final = "typedtensor: a module is being copied"


def state_of(module: Branch) -> dict[str, Any]:
    """What a copy or a pickle starts from.

    A tensor's copy does not know that it was a buffer or had a master copy, so the module's copy
    is told. The layers of its class's body become its own.
    """
    inside = [x for x in contents(module, deep=False) if x.route is not Route.SHARED]
    own = [found.item for found in variables_in(inside)]
    tags = [(x, TAGS[x._cell]) for x in own if x._cell in TAGS]
    masters = [(x, wrap(MASTERS[x._cell])) for x in own if x._cell in MASTERS]
    inherited = {x.name.partition(".")[0] for x in inside if x.route is Route.CLASS}
    state = {name: x for name, x in reach.class_fields(module).items() if name in inherited}
    return state | reach.fields(module) | {"_tags": tags, "_masters": masters}


def restore_state(module: Branch, state: dict[str, Any]) -> None:
    state = dict(state)
    TAGS.update({variable._cell: tag for variable, tag in state.pop("_tags", ())})
    MASTERS.update({variable._cell: x._cell for variable, x in state.pop("_masters", ())})
    for name, value in state.items():
        object.__setattr__(module, name, value)


def deep_copy(module: Branch, memo: dict[Any, Any]) -> Any:
    """`copy.deepcopy` shares functions, so it is handed copies of those that hold layers."""
    if _UNDER_WAY in memo:
        return _rebuilt(module, memo)
    memo[_UNDER_WAY] = True
    try:
        walk = Walk(module, deep=True)
        walk.run()
        functions = [
            _Closure(found.item, memo)
            for found in walk.opened
            if found.route is not Route.SHARED and _holds_state(found.item, memo)
        ]
        twin = _rebuilt(module, memo)
        for function in functions:
            function.fill()
        if functions:
            _relink(memo)
    finally:
        del memo[_UNDER_WAY]
    _need_apart(module, twin, memo)
    return twin


def _rebuilt(module: Branch, memo: dict[Any, Any]) -> Any:
    recipe: Any = module.__reduce_ex__(4)
    make, arguments, *rest = recipe
    twin = memo[id(module)] = make(*copy.deepcopy(arguments, memo))
    if rest and rest[0] is not None:
        twin.__setstate__(copy.deepcopy(rest[0], memo))
    return twin


def _holds_state(function: object, memo: dict[Any, Any]) -> bool:
    if not isinstance(function, FunctionType) or id(function) in memo:
        return False
    return any(map(_is_state, reach.held_by(function).values()))


def _is_state(value: object) -> bool:
    """Whether a copy needs its own `value`. A list that a hook fills is meant to be shared."""
    if isinstance(value, Core):
        return not isinstance(value._cell.origin, Step)
    inside = [found.item for found in contents(value) if found.route is not Route.SHARED]
    return any(not isinstance(item, Core) or is_variable(item) for item in inside)


class _Closure:
    """A function's copy. It is filled last, since what it holds may lead back to it."""

    def __init__(self, function: FunctionType, memo: dict[Any, Any]) -> None:
        self.function, self.memo = function, memo
        cells = tuple(map(self._cell, function.__closure__ or ()))
        self.twin = FunctionType(function.__code__, function.__globals__, closure=cells)
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(self.twin, name, getattr(function, name))
        memo[id(function)] = self.twin

    def _cell(self, cell: CellType) -> Any:
        with suppress(ValueError):  # The variable has no value yet.
            if _is_state(cell.cell_contents):
                return self.memo.setdefault(id(cell), CellType())
        return cell

    def _own(self, value: object) -> object:
        return _relinked(copy.deepcopy(value, self.memo), self.memo) if _is_state(value) else value

    def fill(self) -> None:
        old, twin = self.function, self.twin
        for cell, own in zip(old.__closure__ or (), twin.__closure__ or (), strict=True):
            if own is not cell:
                own.cell_contents = self._own(cell.cell_contents)
        twin.__defaults__ = tuple(map(self._own, old.__defaults__ or ()))
        twin.__kwdefaults__ = {k: self._own(x) for k, x in (old.__kwdefaults__ or {}).items()}
        vars(twin).update({name: self._own(value) for name, value in vars(old).items()})


def _relinked(value: Any, memo: dict[Any, Any]) -> Any:
    if isinstance(value, FunctionType):
        return memo.get(id(value), value)
    if isinstance(value, tuple):
        items = [_relinked(item, memo) for item in value]
        if any(map(is_not, items, value)):
            return tuple.__new__(type(value), items)
    return value


def _relink(memo: dict[Any, Any]) -> None:
    """Give the copies their own functions: from Python 3.14 `deepcopy` keeps every function."""
    for original, twin in list(memo.items()):
        if original in (id(twin), id(memo)):
            continue
        if type(twin) is partial:
            function, args = _relinked((twin.func, twin.args), memo)
            state = function, args, twin.keywords, vars(twin)
            twin.__setstate__(state)  # type: ignore[attr-defined]
        for holder in twin, getattr(twin, "__dict__", None):
            if isinstance(holder, list | dict):
                pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
                for key, item in list(pairs):
                    if (own := _relinked(item, memo)) is not item:
                        holder[key] = own


def _need_apart(module: Branch, twin: Branch, memo: dict[Any, Any]) -> None:
    """Sharing is meant where the caller's `memo` or a class's own way of copying asks for it."""
    originals = {variable._cell for _, variable in all_variables(module)}
    for name, variable, route, *_ in variables_in(contents(twin)):
        if route is Route.DIRECT or variable._cell not in originals:
            continue
        was_copied = memo.get(id(variable), variable) is not variable
        if was_copied or is_trainable(variable):
            raise VarStoreError(
                f"a copy of {type(module).__name__} would still compute with the original's "
                f"`{name}`, which it reaches through a global or something else that cannot be "
                "copied; keep the layer in an attribute, and use it through `self`"
            )
