"""A call, with its arguments matched to the parameters of a signature."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

from mypy import nodes
from mypy.nodes import ARG_STAR, ARG_STAR2, Context, Expression
from mypy.types import (
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    UnpackType,
    get_proper_type,
)

from ..values.reader import LITERALS, Reader
from ..values.types import Codec, unknown
from ..values.value import ANYTHING, LayerValue, Many, Value, is_fixed, spread

_UNREAD: Final = object()


class Argument:
    """One argument. Nothing is worked out until it is asked for."""

    __slots__ = ("_reader", "_type", "_value", "expr", "name")

    def __init__(
        self,
        reader: Reader,
        expr: Expression | None = None,
        typ: Type | None = None,
        name: str | None = None,
    ) -> None:
        self._reader, self.expr, self._type, self.name = reader, expr, typ, name
        self._value: Value = _UNREAD

    @property
    def type(self) -> ProperType:
        if self._type is None:
            self._type = unknown() if self.expr is None else self._reader.infer(self.expr)
        return get_proper_type(self._type)

    @property
    def value(self) -> Value:
        if self._value is _UNREAD:
            self._value = self._read()
        return self._value

    @value.setter
    def value(self, value: Value) -> None:
        self._value = value

    def _read(self) -> Value:
        expr = self.expr
        if isinstance(expr, LITERALS):
            return expr.value
        if isinstance(expr, nodes.LambdaExpr):
            return ANYTHING
        typ = self.type  # This also stores the types of the expression's parts.
        if expr is None or isinstance(expr, nodes.TempNode):
            return self._reader.of_type(typ)
        return self._reader.codec.tensor(typ) or self._reader.value(expr)

    def items(self) -> list[Argument]:
        """What unpacking it gives. An item whose value is a `Many` stands for any number."""
        whole, values = self.type, spread(self.value)
        if isinstance(self.expr, nodes.TupleExpr | nodes.ListExpr):
            parts = self.expr.items
            if not any(isinstance(part, nodes.StarExpr) for part in parts):
                return [Argument(self._reader, x, self._reader.stored(x)) for x in parts]
        item_types: list[Type] = [unknown()] * len(values)
        if isinstance(whole, TupleType) and len(whole.items) == len(values):
            item_types = [unknown() if isinstance(x, UnpackType) else x for x in whole.items]
        elif isinstance(whole, Instance) and whole.args and whole.type.has_base("typing.Iterable"):
            item_types = [whole.args[0]] * len(values)
        items = []
        for typ, value in zip(item_types, values, strict=True):
            each = value.item if isinstance(value, Many) else value
            item = Argument(self._reader, None, each.type if isinstance(each, LayerValue) else typ)
            item.value = value
            items.append(item)
        return items


@dataclass
class Call:
    """`arguments` has a list for each parameter. `name` is the function's or the method's."""

    reader: Reader
    name: str
    signature: CallableType
    arguments: list[list[Argument]]
    receiver: Argument | None = None
    context: Context = field(default_factory=Context)

    @property
    def codec(self) -> Codec:
        return self.reader.codec

    def argument(self, name: str) -> Argument | None:
        names = self.signature.arg_names
        return next(iter(self.arguments[names.index(name)]), None) if name in names else None

    @property
    def first(self) -> Argument:
        return self.arguments[0][0]


def written_call(context: Context, method: str | None) -> nodes.CallExpr | None:
    """The call as it is written, unless it is one that an operator or a statement makes."""
    if not isinstance(context, nodes.CallExpr):
        return None
    is_implicit = method not in (None, "__call__") and getattr(context.callee, "name", 0) != method
    return None if is_implicit else context


def matched(
    reader: Reader,
    signature: CallableType,
    given: list[list[Expression]],
    call: nodes.CallExpr | None,
) -> list[list[Argument]] | None:
    """The arguments for each parameter, or `None` if they do not fit this signature in number.

    There is no `call` where an operator or a statement calls a special method.
    """
    for kind, expressions in zip(signature.arg_kinds, given, strict=True):
        if kind.is_required() and not expressions:
            return None
    count = sum(map(len, given))
    if call is None or call.arg_kinds.count(nodes.ARG_POS) == len(call.args) == count:
        return [[Argument(reader, x) for x in expressions] for expressions in given]
    passed = dict(zip(call.args, zip(call.arg_kinds, call.arg_names, strict=True), strict=True))
    used = {expr for expressions in given for expr in expressions}
    if any(expr not in used and not kind.is_star() for expr, (kind, _) in passed.items()):
        return None
    if any(kind.is_star() for kind in call.arg_kinds):
        return _with_stars(reader, signature, given, passed)
    return [[Argument(reader, x, name=passed[x][1]) for x in expressions] for expressions in given]


def _with_stars(
    reader: Reader,
    signature: CallableType,
    given: Sequence[Sequence[Expression]],
    passed: dict[Expression, tuple[nodes.ArgKind, str | None]],
) -> list[list[Argument]]:
    """mypy lists a starred tuple once for each item, and any other for each place it may fill."""
    wholes = {x: Argument(reader, x) for x, (kind, _) in passed.items() if kind is ARG_STAR}
    remaining = {x: whole.items() for x, whole in wholes.items()}
    arguments: list[list[Argument]] = []
    for formal, expressions in zip(signature.arg_kinds, given, strict=True):
        found: list[Argument] = []
        for expr in expressions:
            kind, name = passed[expr]
            if kind is not ARG_STAR:
                found.append(Argument(reader, None if kind is ARG_STAR2 else expr, name=name))
            elif formal is ARG_STAR:
                found += remaining[expr]
                remaining[expr] = []
            elif not is_fixed(wholes[expr].value):
                found.append(Argument(reader))
            elif remaining[expr]:
                found.append(remaining[expr].pop(0))
        arguments.append(found)
    return arguments
