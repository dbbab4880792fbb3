"""The composite ops that a target keeps whole, since it has something better than their expansion.

To give a composite a kernel of its own, add a `Whole` to `KEPT`. Everywhere else, and for inputs
that the entry does not accept, the op is expanded as usual.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from ..._graph.loops import Loop
from ..._ops.attention import Attend, AttendGradients
from ..._ops.base import Op, Value
from ..._ops.joining import Overwritten
from ..._ops.writing import Placed
from ..._shapes.spec import Spec
from ..ir.expressions import Term
from . import attention, loops, selection
from .builder import Builder


class Whole(NamedTuple):
    accepts: Callable[[Any, Sequence[Value]], bool]
    """Whether to keep the op for inputs of these specs. Their device tells the target."""
    lower: Callable[[Builder, Any, Sequence[Term], Sequence[Spec]], Sequence[Term]]
    """Adds kernels for the op on its inputs, and returns a term for each of the results' specs."""


KEPT: Final[dict[type[Op], Whole]] = {
    Loop: Whole(loops.on_one_device, loops.repeated),
    Attend: Whole(attention.on_host, attention.attend),
    AttendGradients: Whole(attention.on_host, attention.differentiate),
    Overwritten: Whole(lambda op, inputs: True, selection.overwrite),
    Placed: Whole(attention.on_host, selection.place),
}


def kept_whole(op: Op, inputs: Sequence[Value]) -> Whole | None:
    whole = KEPT.get(type(op))
    return whole if whole is not None and whole.accepts(op, inputs) else None
