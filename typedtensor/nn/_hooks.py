"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from weakref import ref

from .._errors import ConfigError


class Hook(NamedTuple):
    function: Callable[..., Any]
    before: bool
    with_kwargs: bool


@dataclass(frozen=True, eq=False, repr=False)
class HookHandle:
    """What registering a hook returns. A `with` block removes the hook at its end."""

    _module: ref[Any]
    _hook: Hook

    def remove(self) -> None:
        """Stop calling the hook. A second call does nothing."""
        if (module := self._module()) is not None:
            module._hooks = tuple(hook for hook in module._hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def __deepcopy__(self, memo: dict[int, Any]) -> HookHandle:
        """In a module's copy, it is the handle of the copy's hook."""
        module = self._module()
        twin = None if module is None else memo.get(id(module))
        return self if twin is None else HookHandle(ref(twin), copy.deepcopy(self._hook, memo))


def register(module: Any, hook: Hook, prepend: bool) -> HookHandle:
    if not callable(hook.function):
        raise ConfigError(f"a hook is a function, not a {type(hook.function).__name__}")
    module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)
    return HookHandle(ref(module), hook)


def hooked_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks: tuple[Hook, ...] = module._hooks
    for hook in hooks:
        if hook.before and hook.with_kwargs:
            args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
        elif hook.before and (changed := hook.function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = module.forward(*args, **kwargs)
    for hook in hooks:
        if not hook.before:
            inputs = (args, kwargs) if hook.with_kwargs else (args,)
            changed = hook.function(module, *inputs, result)
            result = result if changed is None else changed
    return result
