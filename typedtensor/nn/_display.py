"""The text of `print(model)` and `model.summary(input)`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final

from .._state.tags import is_variable
from .._state.variables import Variable
from .._state.walk import contents, held_directly
from .._tensor.core import Core
from .._tensor.variables import is_trainable
from ._holder import Holder
from ._hooks import hooked_call


def default_label(module: object) -> str:
    """The class, with the public attributes that look like settings."""

    def is_setting(value: object) -> bool:
        if isinstance(value, tuple):
            return 0 < len(value) <= 6 and all(map(is_setting, value))
        return isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 20)

    public = [(name, value) for name, value in vars(module).items() if not name.startswith("_")]
    settings = ", ".join(f"{name}={value!r}" for name, value in public if is_setting(value))
    return f"{type(module).__name__}({settings})"


def _label(holder: Any) -> str:
    return str(holder._label()) if hasattr(holder, "_label") else f"{type(holder).__name__}()"


def _count(variables: Iterable[Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


def describe(root: Holder) -> str:
    """A line for each module: its label, its own variables and its parameter count."""
    lines: list[str] = []
    seen: dict[object, str] = {}

    def variable_text(path: str, name: str, variable: Variable) -> str:
        notes = [] if variable.dtype.__name__ == "f32" else [variable.dtype.__name__]
        if variable.device != "cpu":
            notes.append(variable.device)
        if not is_trainable(variable):
            notes.append("frozen" if variable._cell.is_parameter else "buffer")
        if (first := seen.setdefault(variable._cell, path + name)) != path + name:
            notes.append(f"tied to {first}")
        return f"{name} {variable._spec}" + (f" ({', '.join(notes)})" if notes else "")

    def visit(holder: Holder, path: str, head: str, depth: int) -> None:
        line = f"{'  ' * depth}{head}{_label(holder)}"
        if id(holder) in seen:
            lines.append(f"{line}  the same as {seen[id(holder)]}")
            return
        seen[id(holder)] = path[:-1] or "the whole"
        inside = [(found.name, found.item) for found in contents(holder, deep=False)[1:]]
        own = ", ".join(variable_text(path, *pair) for pair in inside if is_variable(pair[1]))
        count = _count(holder.parameters())
        total = f"{count:,} parameter{'s' * (count != 1)}" if count else ""
        lines.append("  ".join(filter(None, [line, own, total])))
        for name, found in inside:
            if isinstance(found, Holder):
                visit(found, f"{path}{name}.", f"{name}: ", depth + 1)

    visit(root, "", "", 0)
    return "\n".join(lines)


@dataclass
class Calls:
    """The modules called so far: each one's depth, itself, its input and its output."""

    rows: list[list[Any]] = field(default_factory=list)
    depth: int = 0


CALLS: Final[ContextVar[Calls | None]] = ContextVar("calls", default=None)


def observed_call(module: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    calls = CALLS.get()
    assert calls is not None
    row = [calls.depth, module, _shapes([*args, *options.values()])]
    calls.rows.append(row)
    calls.depth += 1
    try:
        result = hooked_call(module, args, options)
    except BaseException:
        row.append("failed")
        raise
    finally:
        calls.depth -= 1
    row.append(_shapes(result))
    return result


def _shapes(value: object) -> str:
    return ", ".join(str(x.item._spec) for x in held_directly(value) if isinstance(x.item, Core))


class Text(str):
    """A string that a prompt or a notebook shows as `print` would."""

    def __repr__(self) -> str:
        return str(self)


def summarize(root: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> str:
    calls = Calls()
    token = CALLS.set(calls)
    try:
        root(*inputs, **options)
    finally:
        CALLS.reset(token)
    names = {id(module): f"{name}: " for name, module in root.named_modules() if name}
    table = [("Layer", "Input", "Output", "Parameters")]
    for depth, module, given, result in calls.rows:
        head = f"{'  ' * depth}{names.get(id(module), '')}{_label(module)}"
        table.append((head, given, result, f"{_count(module.parameters()):,}"))
    a, b, c, d = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [f"{row[0]:{a}}  {row[1]:{b}}  {row[2]:{c}}  {row[3]:>{d}}" for row in table]
    parameters = root.parameters()
    trainable = _count(filter(is_trainable, parameters))
    return Text("\n".join([*lines, f"{_count(parameters):,} parameters, {trainable:,} trainable"]))
