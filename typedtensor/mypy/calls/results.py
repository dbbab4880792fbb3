"""The results of calls whose signatures are left to mypy: built-ins, and typed constructors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final

from mypy import nodes
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import AnyType, CallableType, Instance, Type, get_proper_type

from ..._shapes.elementwise import need_one_element
from .._compat import is_subtype
from ..diagnostics.messages import report
from ..values.builtins import select
from ..values.reader import Reader
from ..values.static import Static
from ..values.types import MODULE, RANKS, is_ours, members, unknown
from ..values.value import LayerValue
from .answers import Mistake, by_rule
from .call import Argument, Call
from .data import need_layout
from .dispatch import whole_receiver
from .probing import MISTAKES, probe

_REAL_UFUNCS: Final = ("sqrt", "cbrt", "exp", "exp2", "log", "log2", "log10", "sin", "cos", "tanh")


def unary(reader: Reader, name: str, x: Type, context: nodes.Context) -> Type:
    """What the rule of a property or an operator makes of one tensor."""
    getter = CallableType([], [], [], unknown(), reader.codec.instance("builtins.function"))
    receiver = Argument(reader, None, x)
    call = Call(reader, name, getter, [], receiver, context)
    try:
        return by_rule(name, call, whole_receiver(call, receiver))
    except Mistake as mistake:
        report(reader.checker, mistake.error, context, in_operator=False)
        return mistake.result


def real_number(reader: Reader, ctx: MethodContext) -> Type:
    """`d ** -0.5` and `np.sqrt(d)` are `Any` to mypy, and would make a product `Any` too."""
    result, number = ctx.default_return_type, reader.codec.instance("builtins.float")
    if not isinstance(get_proper_type(result), AnyType):
        return result
    given = [get_proper_type(typ) for types in ctx.arg_types for typ in types]
    if any(isinstance(typ, AnyType) or not is_subtype(typ, number) for typ in given):
        return result
    if not isinstance(ctx.context, nodes.CallExpr):
        return number
    is_real = getattr(ctx.context.callee, "name", None) in _REAL_UFUNCS
    return reader.codec.instance("numpy.float64") if is_real else result


def _magnitude(reader: Reader, ctx: FunctionContext) -> Type:
    """`abs(x)` reaches `__abs__` through a protocol, where no hook is called."""
    result = ctx.default_return_type
    return unary(reader, "abs", result, ctx.context) if reader.codec.tensor(result) else result


def _total(reader: Reader, ctx: FunctionContext) -> Type:
    """A `sum` of tensors or gradients is taken not to be the 0 of an empty list."""
    options = members(ctx.default_return_type)
    ours = [
        x
        for x in options
        if isinstance(x, AnyType) or (isinstance(x, Instance) and is_ours(x.type.fullname))
    ]
    return ours[0] if len(ours) == 1 == len(options) - 1 else ctx.default_return_type


def _list_item(reader: Reader, ctx: FunctionContext) -> Type:
    """`layers[0]` has its own type, where the list has only what its items share."""
    result, expr = get_proper_type(ctx.default_return_type), ctx.context
    if not isinstance(result, Instance) or not isinstance(expr, nodes.IndexExpr):
        return result
    if not (result.type.has_base(MODULE) or reader.codec.tensor(result) or not result.type.bases):
        return result
    item = select(reader.value(expr.base), reader.value(expr.index))
    if isinstance(item, Static) and result.type.bases:  # Among objects it may be an array.
        return reader.codec.tensor_type(item)
    return item.type if isinstance(item, LayerValue) else result


def _number(name: str, reader: Reader, ctx: FunctionContext) -> Type:
    x = reader.codec.tensor(ctx.arg_types[0][0]) if ctx.arg_types and ctx.arg_types[0] else None
    try:
        if x is not None:
            probe(partial(need_one_element, f"`{name}()`"), (x,))
    except MISTAKES as error:
        report(reader.checker, error, ctx.context, in_operator=False)
    return ctx.default_return_type


def _typed_tensor(name: str, reader: Reader, ctx: FunctionContext) -> Type:
    needed = reader.codec.tensor(ctx.default_return_type)
    try:
        if needed is not None and ctx.args[0]:
            need_layout(name, needed, reader.value(ctx.args[0][0]))
    except MISTAKES as error:
        report(reader.checker, error, ctx.context, in_operator=False)
    return ctx.default_return_type


BY_NAME: Final[dict[str, Callable[[Reader, FunctionContext], Type]]] = {
    "builtins.abs": _magnitude,
    "builtins.sum": _total,
    "builtins.list.__getitem__": _list_item,
    **{f"builtins.{name}": partial(_number, name) for name in ("float", "int", "bool")},
    **{fullname: partial(_typed_tensor, f"Tensor{rank}D") for fullname, rank in RANKS.items()},
}
