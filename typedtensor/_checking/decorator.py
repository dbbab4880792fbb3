"""`@checked` and its switch."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Generator, Mapping
from functools import cached_property, partial, update_wrapper, wraps
from itertools import count
from types import FunctionType
from typing import Any, Final, TypeVar

from .._errors import ConfigError, TypedTensorError
from .._errors.tracebacks import shorten
from .._tensor.typing.annotations import is_annotated, local_names
from .._tensor.typing.patterns import Bindings
from . import checks, instances
from .signature import Signature
from .unions import other_way

Target = TypeVar("Target")

_MARK: Final = "_is_checked"

_enabled = os.environ.get("TYPEDTENSOR_CHECKS", "1").lower() not in ("0", "false", "off", "no")


def set_checks(enabled: bool) -> bool:
    """Turn every `@checked` on or off, in all threads, and return what the setting was.

    Ops check their shapes and dtypes either way. `TYPEDTENSOR_CHECKS=0` starts a process with
    the checks off.
    """
    global _enabled
    before, _enabled = _enabled, bool(enabled)
    return before


def checks_are_on() -> bool:
    return _enabled


def is_wrapper(value: object) -> bool:
    """Whether `checked` made it of a function, which is then its `__wrapped__`."""
    if type(value) is FunctionType:
        return value.__globals__ is globals() and _MARK in vars(value)
    return type(value) is _Checked and "__wrapped__" in vars(value)


def checked(target: Target) -> Target:
    """Check a function's annotations at each call; or those of all a class's methods and fields.

    A variable has one value across the arguments, the result and the instance.

    >>> import typedtensor as tt
    >>> N = TypeVar("N", bound=int)
    >>> @checked
    ... def dot(a: tt.Tensor1D[N], b: tt.Tensor1D[N]) -> tt.Tensor0D:
    ...     return (a * b).sum()
    >>> try:
    ...     dot(tt.ones(3), tt.ones(1))
    ... except tt.ShapeError as error:
    ...     print(error)
    dot: argument `b` needs shape [N] but gets [1]: N is 3 in argument `a`
    """
    inner = target.fget if isinstance(target, property) else getattr(target, "func", target)
    inner = getattr(inner, "__func__", inner)
    if not hasattr(inner, "__qualname__") or isinstance(target, partial) or not callable(inner):
        raise ConfigError(
            f"checked needs a function or a class but gets a {type(target).__name__}; "
            "decorate its definition"
        )
    result: Target = (
        _checked_class(target, local_names(target))
        if isinstance(target, type)
        else _checked_member(target, local_names(inner))
    )
    return result


def _checked_member(member: Any, names: Mapping[str, Any]) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_checked_member(member.__func__, names))
    if isinstance(member, property):
        get, put, drop = (
            _checked_member(f, names) for f in (member.fget, member.fset, member.fdel)
        )
        return type(member)(get, put, drop, member.__doc__)
    if isinstance(member, cached_property):
        member.func = _checked_member(member.func, names)
        return member
    if not is_annotated(member) or getattr(member, _MARK, False):
        return member
    if inspect.isfunction(member) or inspect.ismethod(member):
        return _checked_function(member, member, names)
    if callable(member) and hasattr(member, "__wrapped__"):
        return _Checked(member, names)
    return member


def _checked_function(call: Any, function: Any, names: Mapping[str, Any]) -> Any:
    """`call`, with the annotations of `function`."""
    signature: Signature | None = None

    def prepare(args: tuple[Any, ...]) -> Signature:
        nonlocal signature
        signature = Signature(function, names, args[0] if args else None)
        return signature

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not _enabled:
            return call(*args, **kwargs)
        try:
            return (signature or prepare(args)).call(call, args, kwargs)
        except TypedTensorError as error:
            shorten(error)
            raise

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        if not _enabled:
            return await call(*args, **kwargs)
        checks = signature or prepare(args)
        bound = checks.enter(args, kwargs)
        return checks.leave(await call(*args, **kwargs), bound, args, kwargs)

    def yielding(*args: Any, **kwargs: Any) -> Any:
        if not _enabled:
            return (yield from call(*args, **kwargs))
        checks = signature or prepare(args)
        bound = checks.enter(args, kwargs)
        return (yield from _watched(call(*args, **kwargs), checks, bound, (args, kwargs)))

    wrapper: Any = plain
    if inspect.iscoroutinefunction(function):
        wrapper = awaiting
    elif inspect.isgeneratorfunction(function):
        wrapper = yielding
    update_wrapper(wrapper, function)
    setattr(wrapper, _MARK, True)
    return wrapper


def _watched(
    items: Generator[Any, Any, Any], checks: Signature, bound: Bindings, call: tuple[Any, Any]
) -> Generator[Any, Any, Any]:
    """`yield from items`, checking each."""
    resume: Callable[[Any], Any] = items.send
    sent: Any = None
    try:
        for position in count():
            try:
                item = resume(sent)
            except StopIteration as stop:
                return stop.value
            if position:
                checks.yielded(item, bound)
            else:
                bound = checks.yielded_first(item, bound, *call)
            try:
                resume, sent = items.send, (yield item)
            except Exception as error:
                resume, sent = items.throw, error
    finally:
        items.close()


class _Checked:
    """A checked object that wraps a function, such as a compiled one. It keeps its attributes."""

    def __init__(self, target: Any, names: Mapping[str, Any]) -> None:
        update_wrapper(self, target, updated=())
        self._target, self._is_checked = target, True
        function = inspect.unwrap(target)
        self._function = _checked_function(target, function, names)
        self._method = _checked_function(self._call_bound, function, names)

    def _call_bound(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        return self._target.__get__(instance, type(instance))(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not hasattr(type(self._target), "__get__"):
            return self
        bound = object.__new__(_Checked)
        bound._target = self._target.__get__(instance, owner)
        bound._function = partial(self._method, instance)
        return bound

    def __reduce__(self) -> str:
        name: str = self.__qualname__
        return name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)


def _checked_class(cls: Any, names: Mapping[str, Any]) -> Any:
    instances.LOCAL_NAMES[cls] = names
    generated = "__dataclass_fields__" in vars(cls) or instances.is_named_tuple(cls)
    for name, member in list(vars(cls).items()):
        if name in ("__annotate__", "__annotate_func__"):  # Python 3.14 makes them.
            continue
        if name == "__new__" and instances.is_named_tuple(cls):
            continue
        if name == "__init__" and generated and member.__code__.co_filename == "<string>":
            continue
        if not isinstance(member, type) and (new := _checked_member(member, names)) is not member:
            setattr(cls, name, new)
    if instances.is_named_tuple(cls):
        cls.__init__ = _then_fields(lambda self, *args, **kwargs: None)
    elif generated:
        cls.__init__ = _then_fields(cls.__init__)
    elif "__init__" not in vars(cls) and is_annotated(cls):
        # `@dataclass` may be applied after this decorator, and will call this.
        cls.__post_init__ = _then_fields(getattr(cls, "__post_init__", lambda self, *args: None))
    return cls


def _then_fields(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def initialise(self: Any, /, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        if _enabled:
            try:
                _need_fields(self)
            except TypedTensorError as error:
                other_way(lambda: _need_fields(self), error)

    return initialise


def _need_fields(instance: object) -> None:
    if error := instances.check_attributes(checks.fields, instance):
        raise type(error)(f"{type(instance).__name__}: {error}")
