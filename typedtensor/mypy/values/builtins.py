"""What Python's own operators and functions, and NumPy's makers of arrays, do to values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final

from ..._shapes.dims import UNKNOWN, Dim, product
from .static import Static
from .types import ARITHMETIC
from .value import ANYTHING, LONGEST_TUPLE, Many, Value, is_dim, is_fixed, length, repeated, spread

_OPERATORS: Final = {"+": "Add", "-": "Sub", "*": "Mul", "//": "Div"}
_TAKE_A_SHAPE: Final = ("zeros", "ones", "empty", "full", "random", "standard_normal")


def operate(operator: str, left: Value, right: Value) -> Value:
    if is_dim(left) and is_dim(right):
        if operator in _OPERATORS:
            return ARITHMETIC[_OPERATORS[operator]](left, right)
        if operator == "**" and type(right) is int and 0 <= right <= 64:
            # A high power of a sum has too many terms to be of use.
            return product([left] * right) if type(left) is int or right <= 4 else UNKNOWN
        if type(left) is type(right) is int and right > 0:
            if operator == "%":
                return left % right
            if operator in ("<<", ">>") and right <= 64:
                return left << right if operator == "<<" else left >> right
    elif {type(left), type(right)} == {int, float} and operator == "*":
        return left * right
    elif operator == "+" and isinstance(left, tuple) and isinstance(right, tuple):
        return left + right
    elif operator == "*":
        items, count = (left, right) if isinstance(left, tuple) else (right, left)
        if isinstance(items, tuple) and is_dim(count):
            return repeated(items, count)
    return ANYTHING


def select(whole: Value, part: Value) -> Value:
    """`whole[part]`, unless that would count across items whose number is not known."""
    if not isinstance(whole, tuple):
        return ANYTHING
    if isinstance(part, slice):
        bounds = part.start, part.stop, part.step
        if not all(bound is None or type(bound) is int for bound in bounds) or part.step == 0:
            return ANYTHING
        start, stop = part.start or 0, part.stop
        skipped = whole[:start] if start >= 0 else whole[start:]
        if stop is not None:
            skipped += whole[:stop] if stop >= 0 else whole[stop:]
        return whole[part] if is_fixed(whole if part.step else skipped) else ANYTHING
    if type(part) is int and -len(whole) <= part < len(whole):
        passed = whole[: part + 1] if part >= 0 else whole[part:]
        return whole[part] if is_fixed(passed) else ANYTHING
    return ANYTHING


def _are_sizes(items: Value) -> bool:
    return is_fixed(items) and all(map(is_dim, items))


def _int(number: Value, *base: Value) -> Value:
    return int(number) if isinstance(number, float) else number if is_dim(number) else ANYTHING


def _extreme(choose: Callable[[tuple[int, ...]], int]) -> Callable[..., Value]:
    def extreme(*given: Value) -> Value:
        numbers = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
        return choose(numbers) if {type(x) for x in numbers} == {int} else ANYTHING

    return extreme


def _range(*bounds: Value) -> Value:
    if all(type(bound) is int for bound in bounds) and bounds[2:] != (0,):
        steps = range(*bounds)
        return tuple(steps) if len(steps) <= LONGEST_TUPLE else (Many(UNKNOWN, len(steps)),)
    if len(bounds) > 2 or not all(map(is_dim, bounds)):
        return ANYTHING
    return (Many(UNKNOWN, bounds[-1] - (bounds[0] if bounds[1:] else 0)),)


def _zip(*sequences: Value) -> Value:
    counts = set(map(length, sequences))
    if all(isinstance(count, int) for count in counts):
        counts = {min(count for count in counts if isinstance(count, int))}
    return (Many(ANYTHING, counts.pop()),) if len(counts) == 1 else ANYTHING


def _items(items: Value) -> Value:
    return spread(items) if isinstance(items, (tuple, Static)) else ANYTHING


def _product(sizes: Value) -> Value:
    return product(sizes) if _are_sizes(sizes) else ANYTHING


FUNCTIONS: Final[dict[str, Callable[..., Value]]] = {
    "builtins.len": length,
    "builtins.int": _int,
    "builtins.min": _extreme(min),
    "builtins.max": _extreme(max),
    "builtins.sum": lambda *given: (
        sum(*given) if _are_sizes(given[0]) and not given[1:] else ANYTHING
    ),
    "builtins.range": _range,
    "builtins.zip": _zip,
    "builtins.enumerate": lambda items, *start: _zip(items),
    "builtins.reversed": lambda items: items[::-1] if is_fixed(items) else _zip(items),
    "builtins.tuple": _items,
    "builtins.list": _items,
    "math.prod": _product,
    "numpy._core.fromnumeric.prod": lambda sizes, *axis: ANYTHING if axis else _product(sizes),
}
"""Those that sizes pass through, by their full names. They take positional arguments."""


def tensor_member(name: str, x: Value) -> Value:
    """`x.ndim` or `x.numel()`."""
    if not isinstance(x, Static) or not _are_sizes(x.shape):
        return ANYTHING
    return len(x.shape) if name == "ndim" else _product(x.shape)


def array_shape(
    maker: str, given: list[Value], named: Mapping[str, Value]
) -> tuple[Dim, ...] | None:
    """The shape of what a function of NumPy's makes, which its stubs do not keep."""
    shape = named.get("size", named.get("shape"))
    if shape is None and given:
        if maker in ("rand", "randn"):
            shape = tuple(given)
        elif maker in _TAKE_A_SHAPE or (maker == "arange" and len(given) == 1 and not named):
            shape = given[0]
    sizes: tuple[Dim, ...] = shape if isinstance(shape, tuple) else (shape,)
    return sizes if _are_sizes(sizes) and -1 not in sizes else None
