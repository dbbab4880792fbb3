"""Words for values: as shapes, and as the types that a program would write for them."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Final

from .._shapes.dims import UNKNOWN, Dim, Floor, Polynomial, Symbol, Variable, symbols_in
from .values.joining import any_one, is_fixed
from .values.objects import (
    ITEMS,
    Instance,
    ListValue,
    Value,
    inside,
    is_dim,
    is_layer,
    options,
)
from .values.tensors import ANY_AXES, NO_TAPE, Marker, Run, Static

_DEEPEST: Final = 4
_MOST_SHOWN: Final = 6


def shown(values: Iterable[Value], depth: int = 0) -> str:
    """What something is that has had these values. Nothing if it has no tensor and no layer."""
    words = [_shown(x, depth + 1) for value in values for x in options(value) if depth < _DEEPEST]
    words = list(dict.fromkeys(filter(None, words)))
    words[_MOST_SHOWN:] = ["others"] * (len(words) > _MOST_SHOWN)
    return " or ".join(words)


def _shown(value: Value, depth: int) -> str:
    if type(value) is Static:
        dtype = "" if value.dtype in ("f32", None) else f" {value.dtype}"
        return f"{value}{dtype}{'' if value.tape in (NO_TAPE, None) else f' {value.tape}'}"
    if is_fixed(value) and len(value) <= 8:
        parts = [shown([item], depth) for item in value]
        return f"({', '.join(part or '_' for part in parts)})" if any(parts) else ""
    if isinstance(value, tuple | ListValue):
        lists = options(value.cells[ITEMS] if isinstance(value, ListValue) else value)
        item = shown([any_one(items) for items in lists if type(items) is tuple and items], depth)
        return item and f"{'tuple' if type(value) is tuple else 'list'} of {item}"
    sizes = sizes_of(value) if is_layer(value) else ()
    return f"{value.cls.name}[{', '.join(map(str, sizes))}]" if sizes else ""


def sizes_of(layer: Instance) -> tuple[Dim, ...]:
    """Its class's type arguments, if they are all sizes."""
    found = layer.cells.get(layer.cls)
    sizes = found[: len(layer.cls.parameters)] if type(found) is tuple else ()
    return sizes if all(map(is_dim, sizes)) else ()


def unknown_in(value: Value) -> str | None:
    """What in it has a size that is not known, if that holds for each of its options."""
    found = [_unknown_in(option) for option in options(value) if option is not None]
    return found[0] if found and all(found) else None


def _unknown_in(value: Value) -> str | None:
    if (parts := inside(value)) is not None:
        return next(filter(None, map(unknown_in, parts)), None)
    if type(value) is Static:
        return str(value) if value.has_unknown_size else None
    return shown([value]) if is_layer(value) and UNKNOWN in sizes_of(value) else None


def revealed(node: ast.expr, values: list[Value]) -> str | None:
    """What `reveal_type` says of it, unless it has nothing to do with tensors."""
    if values and all(isinstance(value, Polynomial) for value in values):
        return " | ".join(map(_size, values))
    return as_type(*values) if shown(values) or getattr(node, "attr", "") == "shape" else None


def as_type(*values: Value) -> str | None:
    """As `reveal_type` has it. `None` for a value with no tensor, of which mypy knows more."""
    every = [option for value in values for option in options(value)]
    words = [_as_type(option) for option in every]
    if not any(words):
        return None
    others = ("None" if x is None else "Any" for x in every)
    return " | ".join(
        dict.fromkeys(word or other for word, other in zip(words, others, strict=True))
    )


def _as_type(value: Value) -> str | None:
    if type(value) is Static:
        sizes, rest = (
            list(map(_size, value.shape)),
            f"{_marker(value.tape)}, {_marker(value.dtype)}",
        )
        if is_fixed(value.shape) and len(sizes) <= 6:
            return f"Tensor{len(sizes)}D[{', '.join([*sizes, rest])}]"
        shape = "Any, ..." if value.shape == (ANY_AXES,) else ", ".join(sizes)
        return f"Tensor[tuple[{shape}], {rest}]"
    if is_fixed(value):
        parts = [_size(x) if is_dim(x) else as_type(x) for x in value]
        return (
            f"tuple[{', '.join(part or 'Any' for part in parts)}]" if value and any(parts) else None
        )
    if isinstance(value, tuple | ListValue):
        items = value if isinstance(value, tuple) else value.cells[ITEMS]
        item = any_one(items) if type(items) is tuple else None
        word = None if isinstance(item, ListValue) else as_type(item)
        return word and (f"tuple[{word}, ...]" if type(value) is tuple else f"list[{word}]")
    if is_layer(value) and (given := sizes_of(value)):
        return f"{value.cls.name}[{', '.join(map(_size, given))}]"
    return None


def _marker(marker: Marker) -> str:
    return "Any" if marker is None else str(marker)


def _size(size: Dim | Run) -> str:
    if isinstance(size, Run):
        return f"*{size.symbol}" if size.symbol else "*tuple[Any, ...]"
    if not isinstance(size, Polynomial):
        return "Any" if size is UNKNOWN else f"Literal[{size}]"
    if not all(isinstance(name.key, Variable | str) for name in symbols_in(size)):
        return str(size)  # No type can say `cfg.dim`.
    total = ""
    for atoms, count in sorted(size.terms, key=lambda term: term[1] < 0):
        factor = abs(count) if total else count
        term, *rest = [*[_size(factor)] * (factor != 1 or not atoms), *map(_atom, atoms)]
        for other in rest:
            term = f"Mul[{term}, {other}]"
        total = f"{'Add' if count > 0 else 'Sub'}[{total}, {term}]" if total else term
    return total


def _atom(atom: Symbol | Floor) -> str:
    return (
        atom.name
        if isinstance(atom, Symbol)
        else f"Div[{_size(atom.numerator)}, {_size(atom.divisor)}]"
    )
