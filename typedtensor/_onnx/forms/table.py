"""Which function writes each op."""

from collections.abc import Callable
from typing import Final, TypeVar

from ..._ops.base import Op
from ..graph import Form

F = TypeVar("F", bound=Form)

FORMS: Final[dict[type[Op], Form]] = {}


def form(*ops: type[Op]) -> Callable[[F], F]:
    """Make the function the ONNX form of these ops and of their subclasses."""

    def register(function: F) -> F:
        FORMS.update(dict.fromkeys(ops, function))
        return function

    return register
