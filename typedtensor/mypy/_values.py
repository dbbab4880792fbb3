"""What an expression is known to be: a tensor, a size, a literal, or a tuple of those.

mypy calls no hook for `h * d`, and forgets that `width = 6`. So arguments are worked out here,
from their syntax and from the types that mypy has stored for their parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, TypeAlias

from mypy import nodes, types
from mypy.checker import TypeChecker
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, MemberExpr, NameExpr, Var
from mypy.types import Instance, ProperType, Type, get_proper_type

from .._shapes.dims import UNKNOWN, Dim, Polynomial, Symbol, Unknown, substitute, symbol
from .._shapes.indexing import Span
from ._definitions import Definitions
from ._static import ANY_AXES, NO_TAPE, Marker, Run, Static
from ._types import ARITHMETIC, DTYPE, Codec, members, unknown

Value: TypeAlias = Any
"""A `Static`, a size, a Python literal, a `Span`, a tuple of values, or one of the classes here."""


@dataclass(frozen=True)
class Opaque:
    """A value of which nothing useful is known."""

    name: str


ANYTHING: Final = Opaque("of type Any")
SOME_FLOAT: Final = Opaque("a float")
NUMPY_FLOAT: Final = Opaque("a float of NumPy's")
SOMETHING_ELSE: Final = Opaque("of another type")


@dataclass(frozen=True)
class Either:
    """One of several values."""

    options: tuple[Value, ...]


@dataclass(frozen=True)
class Many:
    """In a tuple, any number of like items."""

    item: Value


@dataclass(frozen=True)
class DTypeValue:
    """A dtype that is passed as an argument."""

    marker: Marker


LITERALS: Final = (nodes.IntExpr, nodes.FloatExpr, nodes.StrExpr)

_OPERATORS: Final = {"+": "Add", "-": "Sub", "*": "Mul", "//": "Div"}
_CONSTANTS: Final = {"builtins.True": True, "builtins.False": False, "builtins.None": None}
_NUMPY_DTYPES: Final = {
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bool": "bool_",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "floating_16Bit": "f16",
    "floating_32Bit": "f32",
    "floating_64Bit": "f64",
    "signedinteger_32Bit": "i32",
    "signedinteger_64Bit": "i64",
    "unsignedinteger_8Bit": "u8",
}
_LONGEST_TUPLE: Final = 256


def is_dim(value: Value) -> bool:
    return type(value) in (int, Polynomial, Unknown)


def is_fixed(value: Value) -> bool:
    """Whether it is a tuple of known length."""
    return isinstance(value, tuple) and not any(isinstance(item, (Many, Run)) for item in value)


def tensors_in(value: Value) -> list[Static]:
    """The tensors that the value may be."""
    options = value.options if isinstance(value, Either) else (value,)
    return [option for option in options if isinstance(option, Static)]


class Reader:
    """Works out values for the file that `checker` is checking."""

    def __init__(self, checker: TypeChecker, codec: Codec) -> None:
        self.checker, self.codec = checker, codec
        self._following: set[Var] = set()

    @cached_property
    def _definitions(self) -> Definitions:
        return Definitions(self.checker.tree)

    def infer(self, expr: Expression) -> Type:
        """The type of an argument that mypy has yet to check, which is when it reports errors."""
        with self.checker.msg.filter_errors(save_filtered_errors=True, filter_deprecated=True):
            found = self.checker.get_expression_type(expr)
        # mypy's cache would miss at that second look, since it then has a type to expect.
        remembered = self.checker.expr_checker.expr_cache
        if (entry := remembered.get((expr, None))) is not None and self.codec.tensor(found):
            remembered[expr, self.codec.anything] = remembered[expr, self.codec.any_tensor] = entry
        return found

    def stored(self, expr: Expression) -> ProperType:
        """The type of an expression that mypy has seen, or else what its names are declared as."""
        found = self.checker.lookup_type_or_none(expr)
        if found is None and isinstance(expr, nodes.RefExpr):
            variable, holder = self._variable(expr)
            found = variable.type if variable else None
            if found is not None and holder is not None:
                found = expand_type_by_instance(found, holder)
        return get_proper_type(found or unknown())

    def value(self, expr: Expression) -> Value:
        if isinstance(expr, LITERALS):
            return expr.value
        if isinstance(expr, nodes.EllipsisExpr):
            return ...
        if isinstance(expr, nodes.TupleExpr | nodes.ListExpr):
            return self._display(expr.items)
        if isinstance(expr, nodes.SliceExpr):
            bounds = expr.begin_index, expr.end_index, expr.stride
            return Span(*(self._bound(bound) if bound else None for bound in bounds))
        if isinstance(expr, NameExpr) and expr.fullname in _CONSTANTS:
            return _CONSTANTS[expr.fullname]
        typed = self.of_type(self.stored(expr))
        if type(typed) in (Static, int, Polynomial, str, bool, DTypeValue) or tensors_in(typed):
            return typed
        followed = self._follow(expr)
        return typed if followed is ANYTHING or followed is SOMETHING_ELSE else followed

    def _bound(self, expr: Expression) -> Dim | None:
        value = self.value(expr)
        return value if value is None or is_dim(value) else UNKNOWN

    def _display(self, items: list[Expression]) -> tuple[Value, ...]:
        values: list[Value] = []
        for item in items:
            starred = isinstance(item, nodes.StarExpr)
            value = self.value(item.expr if isinstance(item, nodes.StarExpr) else item)
            values += spread(value) if starred else [value]
        return tuple(values)

    def _follow(self, expr: Expression) -> Value:
        if isinstance(expr, nodes.RefExpr):
            return self._assigned_once(expr)
        if isinstance(expr, nodes.OpExpr):
            return _operate(expr.op, self.value(expr.left), self.value(expr.right))
        if isinstance(expr, nodes.UnaryExpr) and expr.op in "+-":
            operand = self.value(expr.expr)
            if is_dim(operand) or isinstance(operand, float):
                return -operand if expr.op == "-" else operand
        elif isinstance(expr, nodes.IndexExpr) and not expr.analyzed:
            key = self.value(expr.index)
            return _select(self.value(expr.base), key.slice if isinstance(key, Span) else key)
        elif isinstance(expr, nodes.ListComprehension | nodes.GeneratorExpr):
            return self._generated(
                expr if isinstance(expr, nodes.GeneratorExpr) else expr.generator
            )
        elif isinstance(expr, nodes.CallExpr) and set(expr.arg_kinds) == {nodes.ARG_POS}:
            function = getattr(expr.callee, "fullname", "")
            return _call(function, lambda: list(map(self.value, expr.args)))
        return ANYTHING

    def _generated(self, loop: nodes.GeneratorExpr) -> Value:
        item, count = self.value(loop.left_expr), None
        if len(loop.sequences) == 1 and not loop.condlists[0]:
            source = self.value(loop.sequences[0])
            count = len(source) if is_fixed(source) else None
        return (Many(item),) if count is None else (item,) * count

    def _variable(self, expr: nodes.RefExpr) -> tuple[Var | None, Instance | None]:
        """The variable that a name or attribute refers to, and the instance that holds it."""
        if not isinstance(expr, MemberExpr) or expr.kind is not None:
            return (expr.node if isinstance(expr.node, Var) else None), None
        holder = self.stored(expr.expr)
        if isinstance(holder, types.TypeVarType):
            holder = get_proper_type(holder.upper_bound)
        elif isinstance(holder, types.FunctionLike) and holder.is_type_obj():
            holder = get_proper_type(holder.items[0].ret_type)
        found = holder.type.get(expr.name) if isinstance(holder, Instance) else None
        if found is None or not isinstance(found.node, Var) or not isinstance(holder, Instance):
            return None, None
        return found.node, map_instance_to_supertype(holder, found.node.info)

    def _assigned_once(self, expr: nodes.RefExpr) -> Value:
        variable, holder = self._variable(expr)
        if variable is None or variable in self._following:
            return ANYTHING
        if variable.is_final and isinstance(variable.final_value, int | float | str):
            return variable.final_value
        if (definition := self._definitions.of(variable)) is None:
            return ANYTHING
        self._following.add(variable)
        try:
            value = self.value(definition.source)
        finally:
            self._following.remove(variable)
        if definition.part is not None:
            value = _select(value, definition.part)
        return value if holder is None else self._seen_through(holder, value)

    def _seen_through(self, holder: Instance, value: Value) -> Value:
        """An attribute's value, with the class's variables replaced by the instance's sizes."""
        variables = map(self.codec.symbol, holder.type.defn.type_vars)
        sizes = dict(zip(variables, holder.args, strict=False))

        def size(name: Symbol) -> Dim:
            if name in sizes and not holder.type.has_type_var_tuple_type:
                return self.codec.dim(sizes[name])
            return symbol(name.name, name.key) if isinstance(name.key, str) else UNKNOWN

        if isinstance(value, tuple):
            items = tuple(self._seen_through(holder, item) for item in value)
            return ANYTHING if ANYTHING in items else items
        if isinstance(value, Polynomial):
            return substitute(value, size)
        return ANYTHING if isinstance(value, Static | Either | Many | Run) else value

    def of_type(self, typ: Type) -> Value:
        """What the type alone says."""
        if isinstance(typ, types.TypeAliasType) and typ.is_recursive:
            return SOMETHING_ELSE
        typ = get_proper_type(typ)
        if (tensor := self.codec.tensor(typ)) is not None:
            return tensor
        if isinstance(typ, Instance):
            return self.of_type(typ.last_known_value) if typ.last_known_value else self._of(typ)
        if isinstance(typ, types.LiteralType):
            return SOMETHING_ELSE if typ.fallback.type.is_enum else typ.value
        if isinstance(typ, types.TypeVarType):
            bound = self.of_type(typ.upper_bound)
            if isinstance(bound, tuple):
                return self.codec.axes(typ)
            return self.codec.dim(typ) if is_dim(bound) else bound
        if isinstance(typ, types.TupleType):
            return tuple(map(self._item, typ.items))
        if isinstance(typ, types.UnionType):
            return _either([self.of_type(member) for member in members(typ)])
        if isinstance(typ, types.TypeType):
            return DTypeValue(self.codec.marker(typ.item))
        if isinstance(typ, types.CallableType) and typ.is_type_obj():
            is_dtype = typ.type_object().has_base(DTYPE)
            return DTypeValue(self.codec.marker(typ.ret_type)) if is_dtype else SOMETHING_ELSE
        if isinstance(typ, types.NoneType):
            return None
        return ANYTHING if isinstance(typ, types.AnyType) else SOMETHING_ELSE

    def _item(self, typ: Type) -> Value:
        if not isinstance(typ, types.UnpackType):
            return self.of_type(typ)
        if isinstance(typ.type, types.TypeVarTupleType):
            return Run(self.codec.symbol(typ.type))
        return spread(self.of_type(typ.type))[0]

    def _of(self, typ: Instance) -> Value:
        info = typ.type
        if info.fullname in ("builtins.bool", "numpy.bool"):
            return Either((False, True))
        if info.has_base("builtins.int") or info.has_base("numpy.integer"):
            return self.codec.dim(typ)
        if info.has_base("numpy.floating"):
            return NUMPY_FLOAT
        if info.has_base("builtins.float"):
            return SOME_FLOAT
        if info.fullname == "numpy.ndarray":
            axes = self.codec.axes(typ.args[0])
            return Static(axes, NO_TAPE, _numpy_dtype(typ.args[1]))
        if info.fullname in ("builtins.str", "builtins.bytes"):
            return SOMETHING_ELSE
        for base in info.mro:
            if base.fullname == "typing.Iterable":
                item = get_proper_type(map_instance_to_supertype(typ, base).args[0])
                if not isinstance(item, Instance) or item.type is not info or info.is_generic():
                    return (Many(self.of_type(item)),)
        return SOMETHING_ELSE


def spread(value: Value) -> tuple[Value, ...]:
    """The items that `*value` gives."""
    if isinstance(value, Static) and value.shape and value.shape[0] != ANY_AXES:
        return (Many(replace(value, shape=value.shape[1:])),)
    return value if isinstance(value, tuple) else (Many(ANYTHING),)


def _either(options: list[Value]) -> Value:
    """A tensor that may be absent is checked as if it were there."""
    if any(isinstance(option, Static) for option in options):
        options = [option for option in options if option is not None]
    if ANYTHING in options:
        options = [Static() if option is ANYTHING else option for option in options]
        return Either(tuple(options)) if len(tensors_in(Either(tuple(options)))) > 1 else ANYTHING
    distinct = tuple(dict.fromkeys(options))
    if len(distinct) == 1:
        return distinct[0]
    return UNKNOWN if all(map(is_dim, distinct)) else Either(distinct)


def _numpy_dtype(typ: Type) -> str | None:
    name, part = "", get_proper_type(typ)
    while isinstance(part, Instance) and part.args:
        part = get_proper_type(part.args[0])
        name += part.type.name if isinstance(part, Instance) else "?"
        if name in _NUMPY_DTYPES:
            return _NUMPY_DTYPES[name]
    return None


def _operate(operator: str, left: Value, right: Value) -> Value:
    if is_dim(left) and is_dim(right):
        if operator in _OPERATORS:
            return ARITHMETIC[_OPERATORS[operator]](left, right)
        if operator == "**" and type(right) is int and 0 <= right <= 64:
            return _product([left] * right)
        if type(left) is type(right) is int and right > 0:
            if operator == "%":
                return left % right
            if operator in ("<<", ">>") and right <= 64:
                return left << right if operator == "<<" else left >> right
    elif {type(left), type(right)} == {int, float} and operator == "*":
        return left * right
    elif isinstance(left, tuple):
        if operator == "+" and isinstance(right, tuple):
            return left + right
        if operator == "*" and type(right) is int and right <= _LONGEST_TUPLE and is_fixed(left):
            return left * right
    return ANYTHING


def _product(sizes: list[Dim]) -> Dim:
    if len(sizes) > 4 and not all(isinstance(size, int) for size in sizes):
        return UNKNOWN  # A high power of a sum has too many terms to be of use.
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def _select(whole: Value, part: Value) -> Value:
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
        return (
            whole[part] if is_fixed(whole[: part + 1] if part >= 0 else whole[part:]) else ANYTHING
        )
    return ANYTHING


def _call(function: str, arguments: Callable[[], list[Value]]) -> Value:
    """The few built-in functions that sizes pass through."""
    if function == "builtins.len":
        (sized,) = arguments()
        if isinstance(sized, Static) and sized.shape and not isinstance(sized.shape[0], Run):
            return sized.shape[0]
        return len(sized) if is_fixed(sized) else ANYTHING
    if function == "builtins.int":
        number = arguments()[0]
        return int(number) if isinstance(number, float) else number if is_dim(number) else ANYTHING
    if function in ("builtins.min", "builtins.max", "builtins.range"):
        numbers = arguments()
        if not all(type(number) is int for number in numbers):
            return ANYTHING
        if function != "builtins.range":
            return min(numbers) if function == "builtins.min" else max(numbers)
        steps = range(*numbers) if numbers[2:] != [0] else range(_LONGEST_TUPLE + 1)
        return tuple(steps) if len(steps) <= _LONGEST_TUPLE else ANYTHING
    if function in ("builtins.tuple", "builtins.list", "math.prod"):
        items = arguments()[0]
        if function != "math.prod":
            return items if isinstance(items, tuple) else ANYTHING
        if is_fixed(items) and all(map(is_dim, items)):
            return _product(list(items))
    return ANYTHING
