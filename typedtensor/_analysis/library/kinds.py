"""Values that surely are no tensor, where one is needed: above all a pair that was not unpacked.

mypy finds these too, but not through a list of layers, a `Sequential` or a missing annotation.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._errors import DTypeError, ShapeError
from ..values.joining import is_fixed
from ..values.objects import DictValue, Instance, ListValue, Ratio, Value, is_layer
from ..values.tensors import Static

if TYPE_CHECKING:
    from ..interpreter import Interpreter


def _refusal(m: Interpreter, value: Value) -> str | None:
    if is_layer(value):
        return f"the layer {value.cls.name}; call it"
    if isinstance(value, Instance) and value.cls.is_dataclass:
        name, parts = value.cls.name, tuple(value.cells.values())
    elif isinstance(value, ListValue | DictValue):
        name, parts = "list" if isinstance(value, ListValue) else "dict", m.contents(value)
        parts = tuple(x[-1] for x in parts if type(x) is tuple) if name == "dict" else parts
    else:
        name, parts = "tuple", value
    if not is_fixed(parts) or not any(type(part) is Static for part in parts):
        return None
    return f"{name}; it holds tensors, so pick one, unpack it, or join it with `tt.stack`"


def refuses(m: Interpreter, value: Value, who: str) -> bool:
    """Report it, if it surely is no tensor. On a branch, the two may depend on the same flag."""
    if m.path or type(value) is Static or (found := _refusal(m, value)) is None:
        return False
    m.fail(DTypeError(f"{who} needs a tensor but gets {found}")).is_of_kind = True
    return True


def refuses_integers(m: Interpreter, values: tuple[Value, ...], who: str, what: str) -> bool:
    """Report a shape that was not unpacked, or a quotient that is a float."""
    for value in () if m.path else values:
        if isinstance(value, (tuple, ListValue)):
            found = f"a {'tuple' if type(value) is tuple else 'list'}; unpack it with `*`"
        elif isinstance(value, (float, Ratio)):
            found = "a float; `//` keeps integers"
        else:
            continue
        error = ShapeError(f"{who} needs integer {what}, each an argument, but gets {found}")
        m.fail(error).is_of_kind = True
        return True
    return False
