"""Refusing a statement that looks like an update, and would change nothing that its author sees."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from functools import update_wrapper
from types import FrameType
from typing import Any, ClassVar, Final, TypeVar, cast
from weakref import ref

from ..._errors import TapeError, brief
from ..._ops.layout import Movement
from ..autodiff.history import Leaf, Step
from ..cell import HISTORY, Cell, Detached, Row, Snapshot
from ..core import Core, wrap
from ..liveness import is_only_written, unread_target

F = TypeVar("F", bound=Callable[..., Any])

_PART: Final = "a part or a view of {}, which is a copy here"
_UNKEPT: Final = "a new tensor that nothing keeps, such as `x[0]` or `x.T`"


def augmented(symbol: str) -> Callable[[Core, object], Any]:
    """The method for `-=` and its kin. It checks, and leaves the work to the plain operator."""

    def method(self: Core, other: object) -> Any:
        if self._cell.is_parameter and not _is_activation(other, self._cell):
            raise TapeError(
                f"`{symbol}=` makes a new tensor, and would leave {self._cell.origin} as it is; to "
                f"change it write `p.assign(p {symbol} value)`, and to compute with it write "
                f"`h = h {symbol} value`"
            )
        caller = sys._getframe(1)
        if name := unread_target(caller.f_code, caller.f_lasti):
            raise brief(
                TypeError,
                f"`{name} {symbol}= ...` gives `{name}` a new tensor, which nothing reads; to "
                f"change the tensor itself write `{name}.assign({name} {symbol} value)`",
            )
        return NotImplemented

    return method


def _is_activation(other: object, parameter: Cell) -> bool:
    """Whether a model computed it, as in `h = self.bias; h += self.layer(x)`. A step is a number,
    plain data, or comes from the parameter's own gradient."""
    if not isinstance(other, Core):
        return False
    origin = other._cell.origin
    return other._owns_tape or (origin is not None and origin.source is not parameter.origin)


def overwrites(method: F) -> F:
    """Mark a method that writes to its tensor, so that a write to a copy is refused."""
    return cast(F, update_wrapper(_Overwriting(method), method))


class _Overwriting:
    """A plain method cannot tell whether anyone else holds its tensor, since its caller does."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, tensor: Core | None, owner: type | None = None) -> Callable[..., Any]:
        return self._method if tensor is None else _BoundWrite(self._method, tensor)

    def __call__(self, tensor: Core, /, *args: Any, **kwargs: Any) -> Any:
        return self._method(tensor, *args, **kwargs)


class _BoundWrite:
    def __init__(self, method: Callable[..., Any], tensor: Core) -> None:
        self._method, self._cell, self._owns_tape = method, tensor._cell, tensor._owns_tape

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self._method.__name__
        _need_original(name, self._cell)
        result = self._method(wrap(self._cell, self._owns_tape), *args, **kwargs)
        # Let go of the cell for a moment. It survives only if someone else holds it.
        held = ref(self._cell)
        del self._cell
        if (cell := held()) is None:
            raise _write_to_copy(name, _UNKEPT)
        self._cell = cell
        return result


def need_reader(caller: FrameType) -> None:
    """Refuse `x.numpy()[0] = v`, which in PyTorch changes `x`."""
    if is_only_written(caller.f_code, caller.f_lasti):
        raise brief(TypeError, "`numpy()` gives a copy; to change the tensor write `x[i] = value`")


def need_kept(tensor: Core) -> None:
    """Refuse `x[0][1] = v`, which writes to a copy. The caller is `__setitem__` itself."""
    _need_original("x[...] = value", tensor._cell)
    if type(tensor._cell) is Detached:
        raise brief(
            TypeError,
            "`x[...] = value` would write to a copy of a parameter or of its gradient; write to "
            "the parameter itself, or to a `.clone()`, which `tt.Gradients` takes as a gradient",
        )
    if sys.getrefcount(tensor) > _Unkept.references or sys.getrefcount(tensor._cell) > 2:
        return
    caller = sys._getframe(2)
    is_statement = dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith("STORE_")
    # From Python 3.14 on, a local name lends its reference to the statement.
    if is_statement and id(tensor) not in map(id, caller.f_locals.values()):
        raise _write_to_copy("x[...] = value", _UNKEPT)


class _Unkept:
    """Measures how many references `need_kept` finds to an object that has no name."""

    references: ClassVar[int]

    def __setitem__(self, key: None, value: None) -> None:
        _count_references(self)


def _count_references(probe: _Unkept) -> None:
    _Unkept.references = sys.getrefcount(probe)


_Unkept()[None] = None


def _need_original(method: str, cell: Cell) -> None:
    """Refuse a write to what in PyTorch shares memory with the tensor that is meant."""
    if type(cell) is Snapshot:
        raise brief(
            TypeError,
            f"`{method}` would write to a `state_dict()`, which is a snapshot, and leave the model "
            "as it is; write to a tensor of `named_parameters()`, or put a changed `.clone()` in "
            "the dict and call `load_state_dict`",
        )
    if parameter := _parameter_behind(cell):
        raise _write_to_copy(method, _PART.format(parameter))
    if type(cell) is Row:
        raise _write_to_copy(method, "a row from a loop over a tensor, which is a copy here")


def _parameter_behind(cell: Cell) -> Leaf | None:
    """The parameter whose elements the cell only rearranges: in PyTorch, it would be a view."""
    history = cell.origin if cell.role == HISTORY and isinstance(cell.origin, Step) else None
    source: Leaf | Step | None = history
    while isinstance(source, Step):
        record = source.record
        if record is None or not isinstance(record.op, Movement) or len(record.parents) > 1:
            return None
        source = record.parents[0]
    return source if source is not None and source.is_parameter else None


def _write_to_copy(method: str, what: str) -> TypeError:
    return brief(
        TypeError,
        f"`{method}` would write to {what}; tensors never alias, so write to the whole tensor, as "
        "in `x[i, j] = value`, or to a `.clone()` that has a name",
    )
