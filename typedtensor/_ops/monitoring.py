"""The seam through which a debugging tool, such as `detect_nans`, sees all that is computed.

While `MONITORS` is empty, each place that would call one pays for a truth test.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol


class Monitor(Protocol):
    """While there is one, ops take no shortcuts and compiled functions run eagerly.

    The methods that are handed work do it by making the same call again. The monitor is not `idle`
    meanwhile, so that call goes through, and so do the ops that it is made of.
    """

    @property
    def idle(self) -> bool: ...

    def run_op(self, op: Any, inputs: Sequence[Any]) -> Any:
        """`op(*inputs)`."""

    def note(self, record: Any) -> object:
        """What the tape is to keep beside an op's record, for `run_vjp`."""

    def run_vjp(self, totals: Any, record: Any, wanted: Sequence[int], grad: Any) -> None:
        """`propagate(totals, record, wanted, grad)`, one step of a backward pass."""

    def run_update(self, optimizer: Any, grads: Any, step: Callable[[], None]) -> None:
        """`step()`, in which an optimizer changes its parameters."""


MONITORS: Final[list[Monitor]] = []
"""Empty, or the one that is switched on."""
