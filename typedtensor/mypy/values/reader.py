"""Working out an expression's value.

mypy calls no hook for `h * d`, and forgets that `width = 6`. So arguments are worked out here,
from their syntax and from the types that mypy has stored for their parts.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Final

from mypy import nodes, types
from mypy.nodes import Expression, MemberExpr, NameExpr, Statement, Var
from mypy.types import Instance, ProperType, Type, get_proper_type

from ..._shapes.dims import UNKNOWN, Dim, Polynomial, Symbol, product, substitute, symbol
from ..._shapes.indexing import Span
from .._compat import Checker, expand_type_by_instance, map_instance_to_supertype
from .builtins import FUNCTIONS, array_shape, operate, select, tensor_member
from .definitions import Definitions, Store, spans, statements_under
from .static import NO_TAPE, Run, Static
from .types import DTYPE, MODULE, Codec, members, unknown
from .value import (
    ANYTHING,
    NUMPY_FLOAT,
    SOME_FLOAT,
    SOMETHING_ELSE,
    DTypeValue,
    Either,
    LayerValue,
    Many,
    Value,
    either,
    is_dim,
    is_fixed,
    length,
    repeated,
    spread,
    tensors_in,
)

LITERALS: Final = (nodes.IntExpr, nodes.FloatExpr, nodes.StrExpr)

_TOLD_BY_TYPE: Final = (Static, int, Polynomial, str, bool, DTypeValue, LayerValue)
_JUMPS: Final = (nodes.BreakStmt, nodes.ContinueStmt)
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


class Reader:
    """Works out values for the file that `checker` is checking."""

    def __init__(self, checker: Checker, codec: Codec) -> None:
        self.checker, self.codec = checker, codec
        self._following: set[Var] = set()

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self.checker.tree)

    def infer(self, expr: Expression) -> Type:
        """The type of an argument that mypy has yet to check, which is when it reports errors."""
        found = self.checker.infer(expr)
        if self.codec.tensor(found):
            self.checker.reuse(expr, self.codec.anything, self.codec.any_tensor)
        return found

    def stored(self, expr: Expression) -> ProperType:
        """The type of an expression that mypy has seen, or else what its names are declared as."""
        found = self.checker.type_of(expr)
        if found is None and isinstance(expr, nodes.RefExpr):
            found = self.declared(expr)
        return get_proper_type(found or unknown())

    def declared(self, expr: nodes.RefExpr) -> Type | None:
        variable, holder = self.variable(expr)
        found = variable.type if variable else None
        return expand_type_by_instance(found, holder) if found and holder else found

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
        stored = self.stored(expr)
        typed = self.of_type(stored)
        if isinstance(typed, Static) and typed.has_unknown_size and not self.codec.tensor(stored):
            return replace(typed, shape=self._array_shape(expr) or typed.shape)
        if isinstance(typed, Either) and tensors_in(typed):
            return replace(typed, is_after_loop=self.definitions.follows_a_loop(expr))
        if type(typed) in _TOLD_BY_TYPE:
            return typed
        return _better(self._follow(expr), typed)

    def _bound(self, expr: Expression) -> Dim | None:
        value = self.value(expr)
        is_negated = isinstance(expr, nodes.UnaryExpr) and isinstance(value, Polynomial)
        if is_negated and any(atoms and count > 0 for atoms, count in value.terms):
            return UNKNOWN  # `x[: -(n - k)]` counts from the end, which the rule could not tell.
        return value if value is None or is_dim(value) else UNKNOWN

    def _display(self, items: list[Expression]) -> tuple[Value, ...]:
        values: list[Value] = []
        for item in items:
            starred = isinstance(item, nodes.StarExpr)
            value = self.value(item.expr if isinstance(item, nodes.StarExpr) else item)
            values += spread(value) if starred else [value]
        return tuple(values)

    def _follow(self, expr: Expression) -> Value:
        if isinstance(expr, MemberExpr) and expr.name == "ndim":
            return tensor_member(expr.name, self.value(expr.expr))
        if isinstance(expr, nodes.RefExpr):
            return self._assigned_once(expr)
        if isinstance(expr, nodes.OpExpr):
            return operate(expr.op, self.value(expr.left), self.value(expr.right))
        if isinstance(expr, nodes.UnaryExpr) and expr.op in "+-":
            operand = self.value(expr.expr)
            if is_dim(operand) or isinstance(operand, float):
                return -operand if expr.op == "-" else operand
        elif isinstance(expr, nodes.IndexExpr) and not expr.analyzed:
            key = self.value(expr.index)
            return select(self.value(expr.base), key.slice if isinstance(key, Span) else key)
        elif isinstance(expr, (nodes.ListComprehension, nodes.GeneratorExpr)):
            loop = expr if isinstance(expr, nodes.GeneratorExpr) else expr.generator
            count = product(length(self.value(sequence)) for sequence in loop.sequences)
            return repeated(
                (self.value(loop.left_expr),), UNKNOWN if any(loop.condlists) else count
            )
        elif isinstance(expr, nodes.CallExpr) and isinstance(callee := expr.callee, nodes.RefExpr):
            if isinstance(callee, MemberExpr) and callee.name == "numel":
                return tensor_member(callee.name, self.value(callee.expr))
            given, named = self._arguments(expr) if callee.fullname in FUNCTIONS else ([], {})
            if given and set(named) <= {"strict"}:
                return FUNCTIONS[callee.fullname](*given)
        return ANYTHING

    def _arguments(self, call: nodes.CallExpr) -> tuple[list[Value], dict[str, Value]]:
        """The positional and the named ones. None at all if any is starred."""
        if any(kind.is_star() for kind in call.arg_kinds):
            return [], {}
        pairs = list(zip(call.arg_names, map(self.value, call.args), strict=True))
        return [x for name, x in pairs if name is None], {name: x for name, x in pairs if name}

    def _array_shape(self, expr: Expression) -> tuple[Dim | Run, ...] | None:
        source: Value = None
        if isinstance(expr, NameExpr):
            source = self._assigned_once(expr)
        elif isinstance(expr, nodes.CallExpr) and isinstance(callee := expr.callee, MemberExpr):
            holder = self.stored(callee.expr)
            owner = callee.fullname or (
                holder.type.fullname if isinstance(holder, Instance) else ""
            )
            if callee.name == "astype":
                source = self.value(callee.expr)
            elif owner.startswith("numpy."):
                return array_shape(callee.name, *self._arguments(expr))
        return source.shape if isinstance(source, Static) else None

    def variable(self, expr: nodes.RefExpr) -> tuple[Var | None, Instance | None]:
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
        variable, holder = self.variable(expr)
        if variable is None or variable in self._following:
            return ANYTHING
        if variable.is_final and isinstance(variable.final_value, int | float | str):
            return variable.final_value
        if not (stores := self.definitions.of(variable)):
            return ANYTHING
        self._following.add(variable)
        try:
            value = self._stored_by(stores[0])
            for store in stores[1:]:
                value = operate("+", value, self._added_by(store, stores[0], expr))
        finally:
            self._following.remove(variable)
        if value == ():
            return ANYTHING  # A list that stays empty here is filled by another file.
        if holder is None or holder.args == tuple(holder.type.defn.type_vars):
            return value
        return self._seen_through(holder, value)

    def _stored_by(self, store: Store) -> Value:
        value = ANYTHING if store.source is None else self.value(store.source)
        return value if store.part is None else select(value, store.part)

    def _added_by(self, store: Store, first: Store, use: nodes.RefExpr) -> Value:
        """All that a statement has added to a list by the time of `use`."""
        depth = len(first.path) - 1
        if store.path[:depth] != first.path[:depth]:
            return ANYTHING
        is_attribute = isinstance(use, MemberExpr) and not spans(first.path[depth - 1], use.line)
        *around, last = store.path[depth:]
        if not is_attribute and use.line <= ((around or [last])[0].end_line or use.line):
            return ANYTHING
        added = self._stored_by(store)
        items = (added,) if store.how == "append" else added
        if not isinstance(items, tuple):
            return ANYTHING
        for statement in reversed(around):
            if isinstance(statement, (nodes.ForStmt, nodes.WhileStmt)):
                items = repeated(items, self._rounds(statement))
            elif not isinstance(statement, nodes.WithStmt):
                return ANYTHING
        return items

    def _rounds(self, loop: Statement) -> Dim:
        if not isinstance(loop, nodes.ForStmt) or loop.else_body:
            return UNKNOWN
        may_jump = any(isinstance(inner, _JUMPS) for inner in statements_under([loop]))
        return UNKNOWN if may_jump else length(self.value(loop.expr))

    def _seen_through(self, holder: Instance, value: Value) -> Value:
        """An attribute's value, with the class's variables replaced by the instance's sizes."""
        if isinstance(value, tuple):
            return tuple(self._seen_through(holder, item) for item in value)
        if isinstance(value, Many):
            return Many(*self._seen_through(holder, (value.item, value.count)))
        if not isinstance(value, Polynomial):
            is_typed = isinstance(value, (Static, Either, LayerValue))
            return Many(UNKNOWN) if isinstance(value, Run) else ANYTHING if is_typed else value
        variables = map(self.codec.symbol, holder.type.defn.type_vars)
        sizes = dict(zip(variables, holder.args, strict=False))

        def size(name: Symbol) -> Dim:
            if name in sizes and not holder.type.has_type_var_tuple_type:
                return self.codec.dim(sizes[name])
            return symbol(name.name, name.key) if isinstance(name.key, str) else UNKNOWN

        return substitute(value, size)

    def original(self, expr: Expression) -> str:
        """The full name of what a name or an attribute was assigned, once, as in `loss = f`."""
        variable = self.variable(expr)[0] if isinstance(expr, nodes.RefExpr) else None
        stores = self.definitions.of(variable) if variable else []
        return getattr(stores[0].source, "fullname", "") if len(stores) == 1 else ""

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
            return either([self.of_type(member) for member in members(typ)])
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
        if info.has_base(MODULE):
            return LayerValue("a layer", typ)
        if info.fullname in ("builtins.str", "builtins.bytes"):
            return SOMETHING_ELSE
        for base in info.mro:
            if base.fullname == "typing.Iterable":
                item = get_proper_type(map_instance_to_supertype(typ, base).args[0])
                if not isinstance(item, Instance) or item.type is not info or info.is_generic():
                    return (Many(self.of_type(item)),)
        return SOMETHING_ELSE


def _better(followed: Value, typed: Value) -> Value:
    """What was followed, with its gaps filled from what the type says."""
    if followed is ANYTHING or followed is SOMETHING_ELSE:
        return typed
    if not isinstance(followed, tuple) or not isinstance(typed, tuple):
        return followed
    if len(typed) == 1 and isinstance(typed[0], Many):
        return tuple(
            Many(_better(x.item, typed[0].item), x.count)
            if isinstance(x, Many)
            else _better(x, typed[0].item)
            for x in followed
        )
    is_alike = len(followed) == len(typed) and is_fixed(followed) and is_fixed(typed)
    return (
        tuple(map(_better, followed, typed))
        if is_alike
        else followed
        if is_fixed(followed)
        else typed
    )


def _numpy_dtype(typ: Type) -> str | None:
    name, part = "", get_proper_type(typ)
    while isinstance(part, Instance) and part.args:
        part = get_proper_type(part.args[0])
        name += part.type.name if isinstance(part, Instance) else "?"
        if name in _NUMPY_DTYPES:
            return _NUMPY_DTYPES[name]
    return None
