"""One C function for kernels that differ only in their numbers, which become arguments."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from typing import Final

from .emit import Code

_NUMBER: Final = re.compile(
    r"(?<=\* )\d+LL|(?<![\w.\[])(?<!p[+-])(?:\d\d+|[5-9])(?![\w.])|(?<== )0x[\da-f.]+p[+-]\d+(?=;)"
)
"""A stride, size or offset above 4, or a float constant. Shorter loops are best unrolled."""

_SPECIALISED_UP_TO: Final = 48
"""So many functions are built in about a second."""

_LANES: Final = 16


def shared_where_many(codes: Sequence[Code]) -> list[Code]:
    """For a plan. A number stays in the C unless a kernel of the same form has another there."""
    bodies = dict.fromkeys(code.body for code in codes)
    if len(bodies) <= _SPECIALISED_UP_TO:
        return list(codes)
    forms: dict[str, list[str]] = {}
    for body in bodies:
        forms.setdefault(_NUMBER.sub(_kind, body), []).append(body)
    general: dict[str, tuple[str, tuple[int, ...]]] = {}
    for group in forms.values():
        columns = list(zip(*map(_NUMBER.findall, group), strict=True))
        chosen = [column if len(set(column)) > 1 else None for column in columns]
        for row, body in enumerate(group):
            general[body] = _with_arguments(body, chosen, row)
    return [_replaced(code, *general[code.body]) for code in codes]


def shared_by_all(code: Code) -> Code:
    """For an eager op, whose C is to serve other sizes too."""
    columns = [(number,) for number in _NUMBER.findall(code.body)]
    return _replaced(code, *_with_arguments(code.body, columns, 0, apart=True))


def _kind(number: re.Match[str]) -> str:
    return "@float" if "x" in number[0] else "@integer"


def _with_arguments(
    body: str, columns: Sequence[tuple[str, ...] | None], row: int, apart: bool = False
) -> tuple[str, tuple[int, ...]]:
    """A column has what each kernel of the group has at one place, or is `None` to leave that."""
    lines: list[str] = []
    words: list[int] = []
    names: dict[object, str] = {}
    places = enumerate(columns)

    def argument(number: re.Match[str]) -> str:
        place, column = next(places)
        if column is None:
            return number[0]
        key = place if apart else column
        if key not in names:
            names[key] = name = f"m{len(names)}"
            if "x" in column[row]:
                lines.append(f"const f64 {name} = ((const f64 *)numbers)[{len(words)}];")
                words.extend(struct.unpack("q", struct.pack("d", float.fromhex(column[row]))))
            else:
                # A loop that is known to be whole vectors long needs no code for a remainder.
                sizes = [int(text.removesuffix("LL")) for text in column]
                unit = 1 if apart else math.gcd(_LANES, *sizes)
                lines.append(f"const i64 {name} = numbers[{len(words)}] * {unit};")
                words.append(sizes[row] // unit)
        return names[key]

    text = _NUMBER.sub(argument, body)
    return "\n".join([*lines, text]), tuple(words)


def _replaced(code: Code, body: str, numbers: tuple[int, ...]) -> Code:
    if not numbers:
        return code
    at = len(code.arguments) + bool(code.variables)
    return code._replace(
        body=f"const i64 *numbers = (const i64 *)args[{at}];\n{body}", numbers=numbers
    )
