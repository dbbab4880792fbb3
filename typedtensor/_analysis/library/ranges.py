"""The largest id or label that a tensor holds, which must have a row or a class."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Final

from ..._shapes.gathering import out_of_range
from ..._shapes.indexing import WHOLE
from ..values.objects import Instance, Value
from ..values.tensors import Static

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_KEEP_ELEMENTS: Final = frozenset(
    (
        *("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "broadcast_to", "tile"),
        *("swapaxes", "permute", "T", "mT", "clone", "to", "repeat_interleave"),
    )
)


class Drawn(int):
    """The largest that `randint` may draw, so any part of its result may hold it."""


def with_largest(name: str, given: dict[str, Value], result: Static) -> Static:
    if name == "arange":
        start, stop, step = given["start"], given.get("stop"), given.get("step", 1)
        start, stop = (0, start) if stop is None else (start, stop)
        is_known = type(start) is type(stop) is type(step) is int and step > 0 and stop > start
        return replace(result, largest=range(start, stop, step)[-1]) if is_known else result
    operands = iter(given.values())
    if (largest := getattr(next(operands, None), "largest", None)) is None or 0 in result.shape:
        return result
    other: Value = next(operands, None)
    if name == "add" and type(other) is int:
        return replace(result, largest=type(largest)(largest + other))
    is_kept = name in _KEEP_ELEMENTS
    if name == "index":
        is_by_place = not any(isinstance(key, Static) for key in other)
        is_whole = all(key in (None, ..., WHOLE) for key in other)
        is_kept = is_by_place if type(largest) is Drawn else is_whole
    return replace(result, largest=largest) if is_kept else result


def largest_of(data: Value) -> int | None:
    """Of frozen, nested data, if each element is an integer that is known."""
    if type(data) is not tuple:
        return data if type(data) is int else None
    found = [largest for item in data if (largest := largest_of(item)) is not None]
    return max(found) if found and len(found) == len(data) else None


def need_in_range(
    m: Interpreter, what: str, ids: Value, size: Value, layer: Instance | None = None
) -> None:
    largest = getattr(ids, "largest", None)
    if largest is None or type(size) is not int or largest < size:
        return
    if largest not in m.program.overwritten:
        fault = m.fail(IndexError(str(out_of_range(what, largest, size))))
        fault.layer, fault.operands, fault.runs = layer, (ids,), type(largest) is Drawn
