"""Whether a value is true, and comparisons. What cannot be decided is kept as a condition."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final
from weakref import ref

from ..._shapes.dims import UNKNOWN, Polynomial
from ..hints.reading import UNION, is_tensor_class
from ..library import tensors
from ..running import attributes
from ..running.names import member_of
from ..values.conditions import (
    Condition,
    Test,
    Truth,
    all_of,
    any_of,
    is_positive,
    is_zero,
    negated,
)
from ..values.joining import is_fixed
from ..values.objects import (
    ANYTHING,
    ITEMS,
    SOME_BOOL,
    Applied,
    Arguments,
    Choice,
    Class,
    DictValue,
    DTypeValue,
    Foreign,
    Function,
    Instance,
    ListValue,
    Opaque,
    Repeat,
    Tested,
    Value,
    identity_of,
    is_dim,
    is_float,
    is_number,
    is_vague,
)
from ..values.sequences import length
from ..values.tensors import Array, Run, Static
from . import arrays, containers, operators

if TYPE_CHECKING:
    from ..interpreter import Interpreter

_ORDERS: Final[dict[type, Callable[[Any, Any], Any]]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONSTANTS: Final = (str, bool, int, float, type(None), type(...))
_KINDS: Final = {
    "int": {"builtins.int", "numbers.Number", "numbers.Integral", "numbers.Real"},
    "bool": {"builtins.bool", "builtins.int", "numbers.Number", "numbers.Integral", "numbers.Real"},
    "float": {"builtins.float", "numbers.Number", "numbers.Real"},
    "str": {"builtins.str", "Sequence", "Iterable"},
    "tuple": {"builtins.tuple", "Sequence", "Iterable"},
    "ListValue": {"builtins.list", "Sequence", "Iterable"},
    "DictValue": {"builtins.dict", "Mapping", "Iterable"},
    "Array": {"numpy.ndarray", "Iterable"},
    "Static": {"Iterable"},
    "NoneType": set(),
}
_KNOWN_CLASSES: Final = frozenset().union(*_KINDS.values())
_BUILT_IN: Final = {name for name in _KNOWN_CLASSES if name.startswith("builtins.")}


def as_value(truth: Truth) -> Value:
    return (
        Choice(truth, True, False)
        if isinstance(truth, Condition)
        else SOME_BOOL
        if truth is None
        else truth
    )


def of_each(m: Interpreter, value: Value, test: Callable[[Value], Truth]) -> Truth:
    value = m.resolved(value)
    if type(value) is not Choice:
        return test(value)
    yes, no = of_each(m, value.yes, test), of_each(m, value.no, test)
    if yes == no:
        return yes
    condition = value.condition
    if isinstance(yes, bool) and not isinstance(no, bool):
        return any_of([condition, no]) if yes else all_of([negated(condition), no])
    if isinstance(no, bool) and not isinstance(yes, bool):
        return any_of([negated(condition), yes]) if no else all_of([condition, yes])
    return any_of([all_of([condition, yes]), all_of([negated(condition), no])])


def truth(m: Interpreter, value: Value) -> Truth:
    return of_each(m, value, lambda option: _truth(m, option))


def _truth(m: Interpreter, value: Value) -> Truth:
    if isinstance(value, _CONSTANTS):
        return bool(value)
    if type(value) is Tested:
        return value.condition
    if is_dim(value) or isinstance(value, Opaque):
        return negated(is_zero(identity_of(value)))
    if isinstance(value, Static):
        if type(value) is Static and any(type(size) is int and size != 1 for size in value.shape):
            tensors.need_scalar(m, "a condition", value)
        return None
    if isinstance(value, ListValue | DictValue):
        is_iterator = getattr(value, "is_iterator", False)
        return is_iterator or truth(m, m.read(value, ITEMS, ()))
    if type(value) is tuple:
        return any(type(x) not in (Repeat, Run) for x in value) or negated(is_zero(length(value)))
    for name in ("__bool__", "__len__") if type(value) is Instance else ():
        if member_of(m, value.cls.mro, name)[0] is not None:
            return truth(m, m.call(attributes.bound_attribute(m, value, name), Arguments()))
    return None if type(value) is Instance and _has_foreign_base(value.cls) else True


def _has_foreign_base(cls: Class) -> bool:
    return any(
        x == "?" or ("." in x and not x.startswith(("typing.", "abc."))) for x in cls.ancestors
    )


def compare(m: Interpreter, op: type, left: Value, right: Value) -> Value:
    if op in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
        test = _is if op in (ast.Is, ast.IsNot) else _is_in
        found = of_each(m, left, lambda a: of_each(m, right, lambda b: test(m, a, b)))
        return as_value(m.facts.decide(negated(found) if op in (ast.IsNot, ast.NotIn) else found))
    return m.each([left, right], lambda a, b: _compare(m, op, a, b))


def _compare(m: Interpreter, op: type, a: Value, b: Value) -> Value:
    if type(a) is Static or type(b) is Static:
        return operators.of_tensors(m, "compare", a, b)
    if type(a) is Array or type(b) is Array:
        return arrays.arithmetic(m, op, a, b)
    found = _in_order(m, op, a, b) if op in _ORDERS else equals(m, a, b)
    found = m.facts.decide(negated(found) if op is ast.NotEq else found)
    if (is_vague(a) or is_vague(b)) and not isinstance(found, bool):
        # It may be a mask. If it is no tensor, it is true or false with the condition.
        return ANYTHING if found is None else Tested("anything", UNKNOWN, found)
    return as_value(found)


def _in_order(m: Interpreter, op: type, a: Value, b: Value) -> Truth:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(_ORDERS[op](a, b))
    if not all(is_number(x) or is_vague(x) for x in (a, b)):
        return None
    if op in (ast.Lt, ast.LtE):
        a, b = b, a
    is_strict = op in (ast.Lt, ast.Gt)
    if is_dim(a) and is_dim(b):
        return is_positive(a - b + (not is_strict))
    above = is_positive(operators.derived(m, ">", *((a, b) if is_strict else (b, a))))
    return above if is_strict else negated(above)


def _is(m: Interpreter, a: Value, b: Value) -> Truth:
    if type(a) is type(b) is Foreign:
        return equals(m, a, b)
    for x, y in (a, b), (b, a):
        if isinstance(x, Opaque) and not isinstance(y, Opaque):
            if y is None and not is_vague(x):
                return False
            return equals(m, x, y) if isinstance(y, bool | Instance | None) else None
    if a is None or b is None or type(a) is bool or type(b) is bool:
        return a is b
    if type(a) is type(b) is Instance and not (a.is_exact and b.is_exact):
        return a is b or None
    return equals(m, a, b) if isinstance(a, Instance | Class | DTypeValue | Function) else None


def equals(m: Interpreter, a: Value, b: Value) -> Truth:
    if type(a) is Choice or type(b) is Choice:
        return of_each(m, a, lambda x: of_each(m, b, lambda y: equals(m, x, y)))
    if isinstance(a, _CONSTANTS) and isinstance(b, _CONSTANTS):
        return bool(a == b)
    if isinstance(b, Opaque) and not isinstance(a, Opaque):
        a, b = b, a
    if isinstance(a, Opaque) and (isinstance(b, str | None) or type(b) in (Instance, float)):
        if b is None and not is_vague(a):
            return False
        other = ref(b) if type(b) is Instance else b
        return Test("is", a.size, other) if isinstance(a.size, Polynomial) else None
    if type(a) is type(b) is Foreign:
        return a == b or (False if {a.name, b.name} <= _BUILT_IN else None)
    if all(is_number(x) or isinstance(x, Opaque) for x in (a, b)):
        return None if is_float(a) or is_float(b) else is_zero(identity_of(a) - identity_of(b))
    if type(a) is type(b) and isinstance(a, tuple | ListValue):
        x, y = m.items(a), m.items(b)
        if not is_fixed(x) or not is_fixed(y):
            return None
        return len(x) == len(y) and all_of(equals(m, *pair) for pair in zip(x, y, strict=True))
    return _are_one_object(a, b)


def _are_one_object(a: Value, b: Value) -> Truth:
    if type(a) is DTypeValue or type(b) is DTypeValue:
        names = [x.marker if type(x) is DTypeValue else getattr(x, "name", None) for x in (a, b)]
        return names[0] == names[1] if all(type(name) is str for name in names) else None
    if type(a) is type(b) is Class:
        return a is b
    if type(a) is type(b) is Instance:
        is_by_identity = a.is_exact and b.is_exact and not a.cls.is_dataclass
        return a is b or (False if is_by_identity and "__eq__" not in a.cls.scope.cells else None)
    is_plain = all(isinstance(x, (*_CONSTANTS, tuple, ListValue)) or is_dim(x) for x in (a, b))
    is_of_two_kinds = not (is_number(a) and is_number(b)) and {type(a), type(b)} != {
        tuple,
        ListValue,
    }
    return False if (is_plain and is_of_two_kinds) or a is None or b is None else None


def _is_in(m: Interpreter, item: Value, holder: Value) -> Truth:
    if type(holder) is str:
        return item in holder if type(item) is str else None
    if type(holder) is Opaque and holder.kind == "str" and type(item) is str:
        return is_positive(m.derived(f"{item!r} in {holder.size}", holder.size, "in", item))
    if type(holder) is Instance and member_of(m, holder.cls.mro, "__contains__")[0]:
        return truth(m, m.call(m.bound_attribute(holder, "__contains__"), Arguments((item,))))
    if not isinstance(holder, tuple | ListValue | DictValue):
        return None
    items = holder if isinstance(holder, tuple) else containers.members_of(m, holder)
    if type(holder) is DictValue:
        items = tuple(pair[0] if type(pair) is tuple else pair for pair in items)
    return any_of(None if type(x) in (Repeat, Run, Static) else equals(m, item, x) for x in items)


def is_instance(m: Interpreter, value: Value, cls: Value) -> Truth:
    if type(cls) is Applied and cls.origin == UNION:
        cls = cls.arguments
    if type(cls) is tuple:
        return any_of(is_instance(m, value, option) for option in cls)
    return of_each(m, value, lambda option: _is_instance(option, cls))


def _is_instance(value: Value, cls: Value) -> Truth:
    if cls is None:
        return None if is_vague(value) else value is None
    if is_vague(value):
        is_named = isinstance(value.size, Polynomial) and isinstance(cls, Class | Foreign)
        other = ref(cls) if type(cls) is Class else cls
        return Test("instance", value.size, other) if is_named else None
    if type(cls) is Class:
        return _is_of_class(value, cls)
    if type(cls) is not Foreign:
        return None
    name = cls.name.removeprefix("typing.").removeprefix("collections.abc.")
    kind = "int" if is_dim(value) else getattr(value, "kind", type(value).__name__)
    if type(value) is Instance:
        is_plain = not _has_foreign_base(value.cls) and not value.cls.is_named_tuple
        return (
            False if is_plain and name.startswith("builtins.") and name in _KNOWN_CLASSES else None
        )
    if (
        name not in _KNOWN_CLASSES
        or kind not in _KINDS
        or (type(value) is Opaque and kind == "float")
    ):
        return None
    return name in _KINDS[kind]


def _is_of_class(value: Value, cls: Class) -> Truth:
    if type(value) is Instance:
        may_be = not value.is_exact or "typing.Protocol" in cls.ancestors
        return cls in value.cls.mro or (None if may_be and not is_tensor_class(cls) else False)
    if "typing.Protocol" in cls.ancestors or _has_foreign_base(cls):
        return None
    if type(value) is not Static or not is_tensor_class(cls):
        return False
    if cls.name == "Tensor":
        return True
    return cls.name == f"Tensor{len(value.shape)}D" if is_fixed(value.shape) else None
