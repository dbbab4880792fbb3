"""`detect_nans`: finding the op where a NaN first appears."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, Final, NamedTuple

from ._errors import ConfigError, TypedTensorError
from ._errors.tracebacks import is_ours
from ._ops.base import Concrete, Op, Value
from ._ops.monitoring import MONITORS
from ._ops.tuples import Cotangents, unpack
from ._shapes.dtypes import FLOATS
from ._tensor.autodiff.backward import Totals, propagate
from ._tensor.autodiff.history import Leaf, Record, Step, untrack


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


class Recorded(NamedTuple):
    """Where a step of the tape was recorded."""

    site: Site
    inner: list[bool]
    """Which of its parents are parts of the same op."""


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
    if op.name != type(op).__name__:
        return op.name
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", op.name).lower()


def _site_of(op: Op) -> Site:
    site = Site(_name(op))
    site.locate()
    return site


def _floats(value: Value | None) -> Concrete | None:
    held = None if value is None else untrack(value)[0]
    return held if isinstance(held, Concrete) and held.dtype in FLOATS else None


def _parts(value: Value) -> list[Value]:
    """The value, or the parts of a tuple or of its gradient."""
    if isinstance(value, Cotangents):
        return list(value.by_position.values())
    held = untrack(value)[0]
    return unpack(held if isinstance(held, Concrete) else Value(held.spec, held.device))


def _nans(value: Value | None) -> int:
    floats = [] if value is None else filter(None, map(_floats, _parts(value)))
    return sum(x.device.run(lambda array: int((array != array).sum()), x.array) for x in floats)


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


def _summaries(value: Value) -> str:
    return " and ".join(map(_summary, _parts(value)))


def _listed(inputs: Sequence[Value]) -> str:
    return "".join(f"\n  input {at}: {_summaries(x)}" for at, x in enumerate(inputs))


class _Detector:
    """The `Monitor` that looks for NaN."""

    @property
    def idle(self) -> bool:
        return _INSIDE.get() is None

    def run_op(self, op: Op, inputs: Sequence[Value]) -> Value:
        with _inside(site := _site_of(op)):
            result = op(*inputs)
        if nans := _nans(result):
            specs = " and ".join(f"{x.dtype}{x.spec}" for x in _parts(result))
            found = f"{nans} NaN in its result {specs}"
            if any(map(_nans, inputs)):
                what = f"passed on {found}; look at where the input's NaN was loaded or made"
            else:
                what = f"produced {found}"
            raise NaNError(f"{site.name} {what}{_listed(inputs)}{site.place()}")
        return result

    def note(self, record: Record) -> Recorded:
        site = _INSIDE.get() or _site_of(record.op)
        notes = [
            x.record.note if isinstance(x, Step) and x.record else None for x in record.parents
        ]
        return Recorded(site, [isinstance(x, Recorded) and x.site is site for x in notes])

    def run_vjp(self, totals: Totals, record: Record, wanted: Sequence[int], grad: Value) -> None:
        if isinstance(record.note, Recorded):
            site, inner = record.note
        else:
            site = Site(f"{_name(record.op)}, recorded before detect_nans,")
            inner = [False] * len(record.parents)
        derivative = Site(f"the gradient of {site.name}")
        vars(derivative).update(vars(site), name=derivative.name)
        with _inside(derivative):
            propagate(totals, record, wanted, grad)
        for parent in (record.parents[which] for which in wanted if not inner[which]):
            if parent is not None and (nans := _nans(totals.get(parent))):
                target = parent if isinstance(parent, Leaf) else f"an input {totals[parent].spec}"
                raise NaNError(
                    f"{derivative.name} produced {nans} NaN for {target}{_listed(record.inputs)}"
                    f"\n  gradient of the result: {_summaries(grad)}{site.place()}"
                )

    def run_update(self, optimizer: Any, grads: Any, step: Callable[[], None]) -> None:
        site = Site(f"{type(optimizer).__name__}.step")
        site.locate()
        with _inside(site):
            step()
        for slot in optimizer._slots:
            cell = slot.parameter._cell
            if cell.origin in grads._parameters and (nans := _nans(cell.read())):
                gradient = _summary(grads._parameters[cell.origin].read())
                raise NaNError(
                    f"{site.name} left {nans} NaN in the parameter `{slot.name}`"
                    f"\n  gradient: {gradient}{site.place()}"
                )


_DETECTOR: Final = _Detector()


def _switch(on: bool) -> bool:
    """Turn the checks on or off, and say whether they were on."""
    was_on = bool(MONITORS)
    MONITORS[:] = [_DETECTOR] if on else []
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
