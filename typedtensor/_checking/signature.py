"""The checks of one function's arguments and result."""

from __future__ import annotations

import collections.abc as abc
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Final, NoReturn, ParamSpec, get_args, get_origin

from .._errors import ShapeError, TypedTensorError
from .._tensor.core import Core
from .._tensor.typing.annotations import parts, resolve
from .._tensor.typing.patterns import UNPACKS, Bindings, settle
from . import checks, instances
from .foreign import ARGUMENTS, Check, is_jaxtyping
from .unions import other_way

_STREAMS: Final = (abc.Iterator, abc.Iterable, abc.Generator)
_PLAIN: Final = frozenset({int, bool, str, type(None)})
_REMEMBERED_CALLS: Final = 256


class Signature:
    """Made at the first call, when the names in postponed annotations exist."""

    def __init__(
        self, function: Callable[..., Any], names: Mapping[str, Any], first: object
    ) -> None:
        self.name: str = function.__qualname__.rpartition("<locals>.")[2]
        self.owner = _owner(function, first)
        self.constructs = self.owner is not None and function.__name__ == "__init__"
        self.inherits = not self.constructs and bool(
            self.owner and instances.is_generic(self.owner)
        )
        hints = resolve(function, names, self.owner)
        make = checks.Checks(hints.values())
        self.declared = inspect.signature(function)
        self.quotes = any(
            is_jaxtyping(part) and "{" in part.dim_str for h in hints.values() for part in parts(h)
        )
        self.positional: list[tuple[Check, str]] = []
        self.keywords: dict[str, tuple[Check, str]] = {}
        self.defaults: list[tuple[float, str, Any, Check, str]] = []
        self.more_positional: tuple[Check, str] | None = None
        self.other_keywords: tuple[Check, str] | None = None
        for parameter in self.declared.parameters.values():
            self._add(parameter, hints.get(parameter.name, Any), make)
        result = hints.get("return", Any)
        self.item: Check | None = None
        written = inspect.unwrap(function)
        if inspect.isgeneratorfunction(written) or inspect.isasyncgenfunction(written):
            # Under a decorator such as `contextmanager`, the annotation is not the result's.
            yields = get_args(result) if get_origin(result) in _STREAMS else ()
            self.item, result = make.each(yields[0] if yields else Any), Any
        self.result = make.of(result)
        self.skipped = int(bool(self.positional) and self.positional[0][0] is checks.accept)
        """1 where the first argument, such as `self`, has no annotation."""
        self.repeatable = not (
            self.constructs or self.quotes or self.more_positional or make.reads_elements
        )
        self.passed: dict[tuple[Any, ...], tuple[Bindings, set[tuple[Any, ...]]]] = {}
        """For kinds of arguments that have passed: their variables, and the results that have."""

    def _add(self, parameter: inspect.Parameter, hint: Any, make: checks.Checks) -> None:
        name, kind = parameter.name, parameter.kind
        starred = get_origin(hint) in UNPACKS or getattr(hint, "__unpacked__", False)
        if isinstance(get_origin(hint), ParamSpec):
            hint = Any
        if kind is parameter.VAR_POSITIONAL:
            check = make.starred(hint) if starred else make.of(tuple[hint, ...])
            self.more_positional = check, f"`*{name}`"
        elif kind is parameter.VAR_KEYWORD:
            check = make.of(get_args(hint)[0] if starred else dict[Any, hint])
            self.other_keywords = check, f"`**{name}`"
        else:
            entry = make.of(hint), f"argument `{name}`"
            if kind is not parameter.KEYWORD_ONLY:
                self.positional.append(entry)
            if kind is not parameter.POSITIONAL_ONLY:
                self.keywords[name] = entry
            default = parameter.default
            if default is not parameter.empty and isinstance(default, int | type | Core):
                at = float("inf") if kind is parameter.KEYWORD_ONLY else len(self.positional)
                self.defaults.append((at, name, default, *entry))  # It may bind a variable.

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`function`'s result. A loop passes the same few shapes, so verdicts are remembered."""
        key = self._key(args, kwargs) if self.repeatable else None
        if key is None:
            bound = self.enter(args, kwargs)
            return self.leave(function(*args, **kwargs), bound, args, kwargs)
        known = self.passed.get(key)
        if known is None:
            if len(self.passed) >= _REMEMBERED_CALLS:
                self.passed.clear()
            known = self.passed[key] = self.enter(args, kwargs), set()
        bound, results = known
        result = function(*args, **kwargs)
        if not isinstance(result, Core):
            return self.leave(result, bound.copy(), args, kwargs)
        if (kind := (result._cell.value.spec, result._owns_tape)) not in results:
            self.leave(result, bound.copy(), args, kwargs)
            if len(results) < _REMEMBERED_CALLS:
                results.add(kind)
        return result

    def _key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """All that the checks see of the arguments, if they are tensors and plain values."""
        key: list[Any] = [len(args)]
        values = args[self.skipped :]
        if kwargs:
            key += kwargs
            values += tuple(kwargs.values())
        for value in values:
            if isinstance(value, Core):
                key += value._cell.value.spec, value._owns_tape
            elif type(value) in _PLAIN or type(value) is float:
                key += type(value), None if type(value) is float else value
            else:
                return None
        if self.inherits and args:
            key += self._inherited(args[0]).items()
        return tuple(key)

    def _inherited(self, instance: object) -> Bindings:
        assert self.owner is not None
        return instances.variables(checks.fields, instance, self.owner)

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bindings:
        """Check the arguments, and return what they say of the variables."""
        try:
            return self._enter(args, kwargs)
        except TypedTensorError as error:
            return other_way(lambda: self._enter(args, kwargs), error)

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bindings:
        bound = self._inherited(args[0]) if self.inherits and args else {}
        if self.quotes:
            call = self.declared.bind(*args, **kwargs)
            call.apply_defaults()
            bound[ARGUMENTS] = call.arguments, ""
        for (check, where), value in zip(self.positional, args, strict=False):
            if error := check(value, bound, where):
                self.fail(error)
        if self.more_positional or kwargs or self.defaults:
            self._enter_the_rest(args, kwargs, bound)
        if why := settle(bound):
            self.fail(ShapeError(why))
        if self.constructs and self.owner:
            instances.remember(args[0], self.owner, bound)
        return bound

    def _enter_the_rest(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], bound: Bindings
    ) -> None:
        given = [(value, *self.keywords[k]) for k, value in kwargs.items() if k in self.keywords]
        if self.more_positional:
            given.insert(0, (args[len(self.positional) :], *self.more_positional))
        if self.other_keywords:
            others = {key: value for key, value in kwargs.items() if key not in self.keywords}
            given.append((others, *self.other_keywords))
        for at, name, default, check, where in self.defaults:
            if at > len(args) and name not in kwargs:
                given.append((default, check, f"the default of {where}"))
        for value, check, where in given:
            if error := check(value, bound, where):
                self.fail(error)

    def leave(self, result: Any, bound: Bindings, args: Any, kwargs: dict[str, Any]) -> Any:
        """`result`, once it is checked."""
        try:
            return self._leave(result, bound, args)
        except TypedTensorError as error:
            return other_way(lambda: self._leave(result, self._enter(args, kwargs), args), error)

    def _leave(self, result: Any, bound: Bindings, args: tuple[Any, ...]) -> Any:
        error = self.result(result, bound, "the result")
        if error and result is not NotImplemented:
            self.fail(error)
        if why := settle(bound):
            self.fail(ShapeError(why))
        if self.constructs and (error := instances.check_attributes(checks.fields, args[0])):
            self.fail(error)
        return result

    def yielded_first(self, item: Any, bound: Bindings, args: Any, kwargs: Any) -> Bindings:
        """Like a result, the first item may tell which member of a union an argument is."""
        try:
            return self.yielded(item, bound)
        except TypedTensorError as error:
            return other_way(lambda: self.yielded(item, self._enter(args, kwargs)), error)

    def yielded(self, item: Any, bound: Bindings) -> Bindings:
        if self.item and (error := self.item(item, bound, "a yielded value")):
            self.fail(error)
        return bound

    def fail(self, error: TypedTensorError) -> NoReturn:
        raise type(error)(f"{self.name}: {error}")


def _owner(function: Callable[..., Any], first: object) -> type | None:
    """The class whose body defines the function, if the first argument is of that class."""
    qualname = function.__qualname__.rpartition(".")[0]
    classes = (*type(first).__mro__, *(first.__mro__ if isinstance(first, type) else ()))
    return next((cls for cls in classes if cls.__qualname__ == qualname), None)
