"""The methods that set, drop and use the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from ..._errors import TapeError
from ..._graph.node import Node
from ..._ops.arithmetic import Anchor, Identity, StopGradient
from ..._shapes import tape as rules
from ..._shapes.dtypes import FLOATS, need_float
from ..._shapes.tape import cut_error
from ..autodiff.backward import backward, differentiate
from ..autodiff.gradients import Gradients
from ..autodiff.history import History, Tracked, untrack
from ..cell import CONSTANT, CUT, DATA, HISTORY, Cell, Detached
from ..core import Core, NoTape, OwnsTape, Tape, apply, need_tensor, wrap
from ..spellings import explains_keywords, methods_explain_keywords
from ..staging.recording import read


@methods_explain_keywords
class Taping(Core):
    __slots__ = ()

    def trace(self) -> Any:
        """The same data with `OwnsTape`: a new leaf, unless it is a parameter or has history.

        >>> import typedtensor as tt
        >>> x = tt.tensor(3.0).trace()
        >>> (x * x).backward()[x].item()
        6.0
        """
        cell = self._cell
        if cell.role in (HISTORY, CUT) or cell.is_parameter or self._spec.dtype not in FLOATS:
            return self._marked(True)
        return wrap(Cell.leaf(read(cell), is_parameter=False), True)

    def traced(self) -> Any:
        """Another name for `trace`."""
        return self.trace()

    def tape_like(self, other: Core) -> Any:
        """This tensor with `other`'s marker, for code that is generic in the tape."""
        return self._marked(need_tensor("tape_like", other)._owns_tape)

    def detach(self) -> Any:
        """The same data with no tape and no history. This is the only way to drop a gradient."""
        value = read(self._cell)
        if isinstance(value, Node):  # A graph, or a loop's body, is differentiated without a tape.
            value = StopGradient()(value)
        kind = Detached if self._cell.is_parameter else Cell
        return wrap(kind(value, CONSTANT if self._cell.role == CONSTANT else DATA))

    def clone(self) -> Self:
        """An equal tensor with its own id. It is an ordinary op, so gradients pass through it."""
        result: Self = apply(Identity(), self)
        return result

    def duplicate(self) -> Any:
        """This tensor without the marker. It keeps its id and its history."""
        return self._marked(False)

    def split_tape(self) -> tuple[Any, Any]:
        """`duplicate()`, and the marker, which `put_tape` takes."""
        return self._marked(False), OwnsTape() if self._owns_tape else NoTape()

    def put_tape(self, tape: Tape) -> Any:
        """This tensor with the marker that `split_tape` gave."""
        if not isinstance(tape, NoTape | OwnsTape):
            raise TapeError(f"put_tape needs the marker from `split_tape` but gets {tape!r}")
        return self._marked(isinstance(tape, OwnsTape))

    def _marked(self, owns_tape: bool) -> Any:
        if owns_tape and self._cell.role == CUT:
            raise cut_error(self._cell.origin)
        return wrap(self._cell, owns_tape)

    def backward(self, *, keep: bool = False) -> Gradients:
        """The gradients of this scalar. The history is released, unless `keep=True`."""
        rules.backward(self._spec, self._owns_tape)
        need_float("backward", self._spec.dtype)
        history = _intact_history(self)
        if history is None:
            return Gradients()
        totals, later = backward(history, self._cell.value.like(1), keep)
        return Gradients._of(totals, [(1, later)] if later else [])


@explains_keywords
def grad(y: Core, x: Core | Sequence[Core]) -> Any:
    """The gradient of `y.sum()` with respect to `x`. It owns a tape, so it can be part of a loss.

    `x` is any tensor with history that `y` was computed from. For a list of them the result is a
    list, found in one pass. `y`'s history is kept.

    >>> import typedtensor as tt
    >>> x = tt.tensor(2.0).trace()
    >>> slope = tt.grad(x**3, x)
    >>> slope.item(), tt.grad(slope, x).item()
    (12.0, 12.0)
    """
    rules.need_tape("grad", need_tensor("grad", y)._owns_tape)
    need_float("grad", y._spec.dtype)
    several = isinstance(x, list | tuple)
    root, targets = _intact_history(y), []
    for at, given in enumerate(x if isinstance(x, list | tuple) else [x]):
        name, cell = f"x[{at}]" if several else "x", need_tensor("grad", given)._cell
        if cell.history is None:
            raise TapeError(
                f"grad needs an `{name}` with history; write `x = x.trace()` before computing y"
            )
        targets.append((name, cell, cell.history))
    seeds = [(root, y._cell.value.full_like(1))]
    found = differentiate(seeds, {target for *_, target in targets}) if targets else {}
    results = []
    for name, cell, target in targets:
        if target not in found:
            raise TapeError(f"grad: y does not depend on {name}; compute y from this very tensor")
        value, history = untrack(Anchor()(found[target], Tracked(read(cell), target)))
        results.append(wrap(Cell(value, HISTORY, history), True))
    return results if several else results[0]


def _intact_history(tensor: Core) -> History | None:
    if tensor._cell.role == CUT:
        raise TapeError("this tensor was overwritten after it was computed; compute it again")
    return tensor._cell.history
