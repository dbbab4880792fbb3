"""The library's functions that take functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..values.objects import Arguments, Class, Function, Native, Value
from .calls import LibraryCall, handles

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@handles("compile", "recompute")
def unchanged(m: Interpreter, call: LibraryCall) -> Value:
    """These give a function that does what its argument does."""
    return call[0]


@handles("checked")
def checked(m: Interpreter, call: LibraryCall) -> Value:
    target = call[0]
    for function in target.methods if isinstance(target, Class) else [target]:
        if isinstance(function, Function):
            function.is_checked = True
    return target


@handles("custom_op")
def custom_op(m: Interpreter, call: LibraryCall) -> Value:
    """The signature is the op's rule, and the body never runs."""

    def declare(m: Interpreter, given: Arguments) -> Value:
        if isinstance(function := given.get(0), Function):
            function.is_followed = False
        return function

    return Native(declare)
