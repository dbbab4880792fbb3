"""Arithmetic: on tensors by their rules, and on sizes, floats and sequences as Python does it."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ..._errors import ShapeError
from ..._shapes.dims import UNKNOWN, Dim, product
from ..hints.reading import UNION, is_type
from ..library.kinds import refuses
from ..library.ops import apply
from ..running.names import member_of
from ..syntax import written
from ..values.effort import EFFORT
from ..values.objects import (
    ANYTHING,
    CLOCK,
    ITEMS,
    SOME_STR,
    Applied,
    Arguments,
    DictValue,
    Instance,
    ListValue,
    Opaque,
    Ratio,
    Value,
    identity_of,
    is_float,
    is_number,
    is_vague,
    options,
    size_of,
)
from ..values.sequences import repeated
from ..values.tensors import Array, Static
from . import arrays, dicts

if TYPE_CHECKING:
    from ..interpreter import Interpreter


class Operator(NamedTuple):
    rule: str | None
    method: str
    work: Callable[[Any, Any], Any]


BINARY: Final[dict[type, Operator]] = {
    ast.Add: Operator("add", "add", operator.add),
    ast.Sub: Operator("subtract", "sub", operator.sub),
    ast.Mult: Operator("multiply", "mul", operator.mul),
    ast.Div: Operator("divide", "truediv", operator.truediv),
    ast.FloorDiv: Operator("floor_divide", "floordiv", operator.floordiv),
    ast.Mod: Operator("remainder", "mod", operator.mod),
    ast.Pow: Operator("power", "pow", operator.pow),
    ast.MatMult: Operator("matmul", "matmul", operator.matmul),
    ast.BitAnd: Operator("and", "and", operator.and_),
    ast.BitOr: Operator("or", "or", operator.or_),
    ast.BitXor: Operator("xor", "xor", operator.xor),
    ast.LShift: Operator(None, "lshift", operator.lshift),
    ast.RShift: Operator(None, "rshift", operator.rshift),
}
_BESIDE_A_TENSOR: Final = frozenset((Static, int, float))
_LARGEST: Final = 2**128
_MOST_TERMS: Final = 24
_PLAIN_FORMAT: Final = re.compile(r"([^%]|%0?\d?[ds])*")


def are_known(m: Interpreter, *operands: Value) -> bool:
    """Whether each is surely something that arithmetic takes."""
    every = (option for operand in operands for option in options(m.resolved(operand)))
    return all(is_number(x) or isinstance(x, Static | ListValue | tuple) for x in every)


def binary(m: Interpreter, op: type, left: Value, right: Value) -> Value:
    if type(left) is Static and type(right) in _BESIDE_A_TENSOR and (rule := BINARY[op].rule):
        return apply(m, rule, left, right)
    if op is ast.BitOr and all(x is None or is_type(x) or type(x) is str for x in (left, right)):
        return Applied(UNION, (left, right))
    return m.each([m.present(left), m.present(right)], partial(_binary, m, op))


def in_place(m: Interpreter, op: type, left: Value, right: Value) -> Value:
    """What `left op= right` assigns."""
    name = f"__i{BINARY[op].method}__"
    if type(left) is Instance and member_of(m, left.cls.mro, name)[0]:
        return m.call(m.bound_attribute(left, name), Arguments((right,)))
    result = binary(m, op, left, right)
    if type(left) is type(result) and isinstance(left, ListValue | DictValue):
        left.edited = next(CLOCK)
        m.write(left, ITEMS, result.cells[ITEMS])
        return left
    return result


def _binary(m: Interpreter, op: type, a: Value, b: Value) -> Value:
    rule, method, _ = BINARY[op]
    if is_number(a) and is_number(b):
        return _of_numbers(m, op, a, b)
    for holder, other, name in (a, b, f"__{method}__"), (b, a, f"__r{method}__"):
        if type(holder) is Instance and member_of(m, holder.cls.mro, name)[0]:
            return m.call(m.bound_attribute(holder, name), Arguments((other,)))
    if type(a) is Static or type(b) is Static:
        return of_tensors(m, rule, a, b)
    if type(a) is Array or type(b) is Array:
        return arrays.arithmetic(m, op, a, b)
    if op is ast.BitOr and (is_type(a) or is_type(b)):
        return Applied(UNION, (a, b))
    if all(is_vague(x) or is_number(x) for x in (a, b)):
        return Opaque("anything", identity_of(_of_numbers(m, op, *map(_as_number, (a, b)))))
    return _of_containers(m, op, a, b)


def _as_number(value: Value) -> Value:
    return value.size if is_vague(value) else value


def of_tensors(m: Interpreter, rule: str | None, *operands: Value) -> Value:
    if rule and rule != "compare" and any(refuses(m, x, rule) for x in operands):
        return ANYTHING
    if rule and all(isinstance(x, Static) or is_number(x) or is_vague(x) for x in operands):
        return apply(m, rule, *operands)
    return ANYTHING


def _of_containers(m: Interpreter, op: type, a: Value, b: Value) -> Value:
    if op is ast.Mult and not isinstance(a, tuple | ListValue | str):
        a, b = b, a
    if type(a) is str or getattr(a, "kind", None) == "str":
        return _of_texts(op, a, b)
    if isinstance(a, tuple | ListValue) and op in (ast.Add, ast.Mult):
        items = m.items(a) + m.items(b) if op is ast.Add else repeated(m.items(a), size_of(b))
        EFFORT.spend(len(items) // 16)
        return items if type(a) is tuple else ListValue(items)
    if type(a) is DictValue and op is ast.BitOr:
        both = DictValue(m.contents(a))
        dicts.update(m, both, b)
        return both
    return ANYTHING


def _of_texts(op: type, a: Value, b: Value) -> Value:
    parts = b if type(b) is tuple else (b,)
    is_plain = type(a) is str and all(type(x) in (str, int) for x in parts)
    if is_plain and (op is ast.Add or (op is ast.Mod and _PLAIN_FORMAT.fullmatch(a))):
        with suppress(TypeError):
            return BINARY[op].work(a, b)
    return SOME_STR


def derived(m: Interpreter, what: str, *operands: Value) -> Dim:
    """A symbol for what the current expression makes of these numbers."""
    parts: list[Hashable] = [x if type(x) is float else identity_of(x) for x in operands]
    name = written(m.frame.node)
    return m.derived(name if name.endswith(")") and name[0] != "(" else f"({name})", what, *parts)


def _ratio(value: Value) -> tuple[Dim, Dim] | None:
    if type(value) is float:
        is_short = abs(value) < 2**20 and (value * 64).is_integer()
        return Fraction(value).as_integer_ratio() if is_short else None
    if type(value) is Ratio:
        return value.top, value.bottom
    return None if is_float(value) else (identity_of(value), 1)


def _of_numbers(m: Interpreter, op: type, a: Value, b: Value) -> Value:
    name, work = BINARY[op].method, BINARY[op].work
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        return _of_constants(op, a, b)
    if is_float(a) or is_float(b) or op is ast.Div or (op is ast.Pow and type(b) is int and b < 0):
        identity, x, y = derived(m, name, a, b), _ratio(a), _ratio(b)
        if x is None or y is None or op not in (ast.Mult, ast.Div) or (op is ast.Div and y[0] == 0):
            return Opaque("float", identity)
        top, bottom = y if op is ast.Mult else y[::-1]
        return Ratio("float", identity, x[0] * top, x[1] * bottom)
    a, b = identity_of(a), identity_of(b)
    try:
        if op in (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv):
            result = work(a, b)
        elif op is ast.Mod:
            result = a - b * (a // b)
        elif op is ast.Pow and type(b) is int and b <= 4:
            result = product([a] * b)
        elif op in (ast.LShift, ast.RShift) and type(b) is int and 0 <= b < 64:
            result = a * 2**b if op is ast.LShift else a // 2**b
        else:
            return derived(m, name, a, b)
    except ShapeError:  # A division by zero.
        return UNKNOWN
    is_simple = len(getattr(result, "terms", ())) <= _MOST_TERMS and len(str(result)) < 200
    return result if is_simple else derived(m, name, a, b)


def _of_constants(op: type, a: float, b: float) -> Value:
    if op in (ast.Pow, ast.LShift) and type(a) is type(b) is int and b > 128:
        return UNKNOWN
    try:
        result = BINARY[op].work(a, b)
    except (ArithmeticError, TypeError, ValueError):
        return ANYTHING
    if type(result) is int and abs(result) > _LARGEST:
        return UNKNOWN
    return result if isinstance(result, int | float) else ANYTHING


def unary(m: Interpreter, op: type, operand: Value) -> Value:
    def work(x: Value) -> Value:
        if op is ast.UAdd:
            return x
        if type(x) is Static:
            return apply(m, "negate" if op is ast.USub else "invert", x)
        if op is ast.Invert:
            return ~x if type(x) is int else ANYTHING
        return _binary(m, ast.Mult, x, -1)

    return m.each([m.present(operand)], work)
