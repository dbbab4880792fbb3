"""`detect_nans`: finding the op where a NaN first appears.

The switch puts checking versions in the place of a few functions of the core, and takes them out
again. So the core holds no test of it, and pays nothing while it is off.
"""

from __future__ import annotations

import linecache
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from types import FrameType
from typing import Any, Final

from ._errors import ConfigError, TypedTensorError
from ._errors.tracebacks import is_ours
from ._ops.base import Concrete, Op, Value
from ._shapes.dtypes import FLOATS
from ._tensor import core
from ._tensor.autodiff import backward
from ._tensor.autodiff.history import History, Leaf, Record, Step, untrack


class NaNError(TypedTensorError, FloatingPointError):
    """An op has given a NaN while `detect_nans` is on."""


NaNError.__module__, NaNError.__qualname__ = "builtins", "FloatingPointError"  # what to catch


class Site:
    """An op as the user called it. What it is made of shares its site."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.file: str | None = None

    def locate(self) -> None:
        """Note the user's line, and the innermost of the library's layers that is running."""
        frame: FrameType | None = sys._getframe(1)
        layer = None
        while frame is not None and is_ours(frame):
            if layer is None and frame.f_code.co_name == "forward":
                layer = getattr(frame.f_locals.get("self"), "_label", None)
            frame = frame.f_back
        if layer is not None:
            self.name += f" in {layer()}"
        if frame is not None:
            self.file, self.line = frame.f_code.co_filename, frame.f_lineno

    def place(self) -> str:
        if self.file is None:
            return ""
        source = linecache.getline(self.file, self.line).strip()
        return f"\n  called at {self.file}:{self.line}" + (f"\n    {source}" if source else "")


class Parents(tuple[History | None, ...]):
    """A step's parents, which also say where it was recorded."""

    site: Site
    inner: list[bool]  # which of them are parts of the same op


# An op may make a NaN on its way and mask it, so only what leaves the outermost one counts.
_INSIDE: Final[ContextVar[Site | None]] = ContextVar("inside", default=None)


@contextmanager
def _inside(site: Site) -> Iterator[None]:
    token = _INSIDE.set(site)
    try:
        yield
    finally:
        _INSIDE.reset(token)


def _name(op: Op) -> str:
    return (
        getattr(op, "name", None) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(op).__name__).lower()
    )


def _site_of(op: Op) -> Site:
    site = Site(_name(op))
    site.locate()
    return site


def _floats(value: Value | None) -> Concrete | None:
    held = None if value is None else untrack(value)[0]
    return held if isinstance(held, Concrete) and held.dtype in FLOATS else None


def _nans(value: Value | None) -> int:
    held = _floats(value)
    return 0 if held is None else held.device.run(lambda x: int((x != x).sum()), held.array)


def _summary(value: Value) -> str:
    """The dtype and shape, and the range of the elements where they are at hand."""
    text, held = f"{value.dtype}{value.spec}", _floats(value)
    if held is None:
        return text
    array = held.device.run(held.device.to_host(held.array).astype, float)
    numbers = array[array == array]
    if numbers.size:
        low, high = numbers.min(), numbers.max()
        text += f" equal to {low:.4g}" if low == high else f" from {low:.4g} to {high:.4g}"
    return text + (f" with {nans} NaN" if (nans := array.size - numbers.size) else "")


def _listed(inputs: Sequence[Value]) -> str:
    return "".join(f"\n  input {at}: {_summary(x)}" for at, x in enumerate(inputs))


def _checked_call(call: Callable[..., Value]) -> Callable[..., Value]:
    def checked(op: Op, *inputs: Value) -> Value:
        if _INSIDE.get() is not None:
            return call(op, *inputs)
        with _inside(site := _site_of(op)):
            result = call(op, *inputs)
        if nans := _nans(result):
            found = f"{nans} NaN in its result {result.dtype}{result.spec}"
            if any(map(_nans, inputs)):
                what = f"passed on {found}; look at where the input's NaN was loaded or made"
            else:
                what = f"produced {found}"
            raise NaNError(f"{site.name} {what}{_listed(inputs)}{site.place()}")
        return result

    return checked


def _sited_step(init: Callable[..., None]) -> Callable[..., None]:
    def sited(step: Step, record: Record, source: Leaf) -> None:
        parents = Parents(record.parents)
        parents.site = site = _INSIDE.get() or _site_of(record.op)
        records = [x.record if isinstance(x, Step) else None for x in parents]
        parents.inner = [bool(x and getattr(x.parents, "site", None) is site) for x in records]
        init(step, record._replace(parents=parents), source)

    return sited


def _checked_pull(pull: Callable[..., None]) -> Callable[..., None]:
    def checked(totals: backward.Totals, record: Record, which: int, grad: Value) -> None:
        parents = record.parents
        if isinstance(parents, Parents):
            site, inner = parents.site, parents.inner[which]
        else:
            site, inner = Site(f"{_name(record.op)}, recorded before detect_nans,"), False
        derivative = Site(f"the gradient of {site.name}")
        vars(derivative).update(vars(site), name=derivative.name)
        with _inside(derivative):
            pull(totals, record, which, grad)
        parent = parents[which]
        if not inner and parent is not None and (nans := _nans(totals.get(parent))):
            target = parent if isinstance(parent, Leaf) else f"an input {totals[parent].spec}"
            raise NaNError(
                f"{derivative.name} produced {nans} NaN for {target}{_listed(record.inputs)}"
                f"\n  gradient of the result: {_summary(grad)}{site.place()}"
            )

    return checked


def _checked_update(step: Callable[..., None]) -> Callable[..., None]:
    def checked(optimizer: Any, grads: Any, **options: Any) -> None:
        site = Site(f"{type(optimizer).__name__}.step")
        site.locate()
        with _inside(site):
            step(optimizer, grads, **options)
        for slot in optimizer._slots:
            cell = slot.parameter._cell
            if cell.origin in grads._parameters and (nans := _nans(cell.read())):
                gradient = _summary(grads._parameters[cell.origin].read())
                raise NaNError(
                    f"{site.name} left {nans} NaN in the parameter `{slot.name}`"
                    f"\n  gradient: {gradient}{site.place()}"
                )

    return checked


def _uncompiled(call: Callable[..., Any]) -> Callable[..., Any]:
    return lambda compiled, /, *args, **kwargs: compiled._function(*args, **kwargs)


def _declining(shortcut: Callable[..., Any]) -> Callable[..., None]:
    return lambda op, operands: None


_ORIGINALS: Final[list[tuple[object, str, object]]] = []
_LOCK: Final = threading.Lock()


def _switch(on: bool) -> bool:
    """Turn the checks on or off, and say whether they were on."""
    from ._compiler.frontend.function import Compiled
    from .optim._optimizer import Optimizer

    hooks: list[tuple[object, str, Callable[[Any], Any]]] = [
        (Op, "__call__", _checked_call),
        (core, "_by_shortcut", _declining),
        (Step, "__init__", _sited_step),
        (backward, "_pull", _checked_pull),
        (Optimizer, "step", _checked_update),
        (Compiled, "__call__", _uncompiled),
    ]
    with _LOCK:
        was_on = bool(_ORIGINALS)
        while _ORIGINALS and not on:
            setattr(*_ORIGINALS.pop())
        for owner, name, replace in hooks if on and not was_on else ():
            _ORIGINALS.append((owner, name, original := getattr(owner, name)))
            setattr(owner, name, wraps(original)(replace(original)))
    return was_on


class _Restore(AbstractContextManager[None]):
    def __init__(self, was_on: bool) -> None:
        self.was_on = was_on

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _switch(self.was_on)


def detect_nans(enabled: bool = True) -> AbstractContextManager[None]:
    """Raise `FloatingPointError` at the first op, gradient or optimizer step that gives a NaN.

    The switch holds for the whole process, from the call on or to the end of a `with` block.
    While it is on, compiled functions run eagerly.

    >>> import typedtensor as tt
    >>> try:
    ...     with tt.detect_nans():
    ...         tt.tensor([4.0, -1.0]).sqrt()
    ... except FloatingPointError as error:
    ...     print(*str(error).splitlines()[:2], sep="\\n")
    sqrt produced 1 NaN in its result f32[2]
      input 0: f32[2] from -1 to 4
    """
    if not isinstance(enabled, bool):
        raise ConfigError(f"detect_nans needs True or False but gets {enabled!r}")
    return _Restore(_switch(enabled))
