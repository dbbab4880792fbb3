"""A layer's hooks, which see its input and its result and may replace them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..syntax import may_give_a_value
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    HOOKS,
    Arguments,
    Function,
    Instance,
    Native,
    Opaque,
    Value,
    is_vague,
)
from .calls import LibraryCall, handles

if TYPE_CHECKING:
    from ..interpreter import Interpreter


@dataclass(eq=False)
class Hook:
    function: Value
    is_before: bool
    is_plain: bool  # It has no options.

    @property
    def may_replace(self) -> bool:
        function = getattr(self.function, "function", self.function)
        if isinstance(function, Function):
            return may_give_a_value(function.node)
        return not isinstance(function, Opaque)


@handles("Module.register_forward_hook", "Module.register_forward_pre_hook")
def register(m: Interpreter, call: LibraryCall) -> Value:
    layer = call.receiver
    hook = Hook(call[0], "pre" in call.function.name, len(call.given) == 1)

    def keep(is_added: bool) -> None:
        def changed(hooks: Value) -> Value:
            return (*(x for x in hooks if x is not hook), *[hook] * is_added)

        old = m.read(layer, HOOKS, ())
        m.write(layer, HOOKS, m.each([old], lambda x: changed(x) if type(x) is tuple else x))

    keep(True)
    handle = m.call_declared(call.function, Arguments((layer, call[0])))
    if isinstance(handle, Instance):
        handle.cells["remove"] = handle.cells["__exit__"] = Native(lambda m, _: keep(False))
    return handle


def call(m: Interpreter, layer: Instance, forward: Value, given: Arguments, hooks: Value) -> Value:
    if not is_fixed(hooks) or not all(type(x) is Hook for x in hooks):
        return ANYTHING
    if any(x.may_replace and not x.is_plain for x in hooks):
        return ANYTHING
    for hook in (x for x in hooks if x.is_before and x.is_plain):
        if (inputs := _run(m, hook, layer, given.positional)) is not None:
            if is_vague(inputs):
                return ANYTHING
            given = Arguments(inputs if type(inputs) is tuple else (inputs,), given.named)
    result = m.call(forward, given)
    for hook in (x for x in hooks if not x.is_before and x.is_plain):
        other = _run(m, hook, layer, given.positional, result)
        result = m.each([other], lambda x: result if x is None else x)  # noqa: B023
    return result


def _run(m: Interpreter, hook: Hook, *values: Value) -> Value:
    result = m.call(hook.function, Arguments(values))
    return result if hook.may_replace else None
