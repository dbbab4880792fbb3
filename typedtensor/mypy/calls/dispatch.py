"""From a call that mypy is about to check to the signature that it should check it against."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mypy import nodes
from mypy.nodes import Expression
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    NoneType,
    ProperType,
    Type,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from .._compat import fill_typevars, find_member, map_instance_to_supertype
from ..values.reader import Reader
from ..values.static import ANY_TENSOR
from ..values.types import MODULE, TENSOR, is_ours, members
from ..values.value import Either, Value, tensors_in
from . import functions as functions
from . import modules as modules
from .answers import Mistake
from .call import Argument, Call, matched, written_call
from .functions import OPERATORS
from .generics import Binder
from .probing import MISTAKES


class Outcome(NamedTuple):
    """A result that holds for every overload, or the whole signature, and the mistake if any."""

    result: Type | None = None
    signature: CallableType | None = None
    error: Exception | None = None


def resolve(call: Call, rule_name: str | None, is_overloaded: Callable[[], bool]) -> Outcome:
    """`rule_name` is the name under which a function of the library's is known."""
    outcome = by_library(call, rule_name)
    if outcome.result is not None:
        return outcome
    if rule_name is not None or (call.receiver is not None and tensors_in(call.receiver.value)):
        return Outcome()
    binder = Binder(call, partial(modules.apply_layer, call.reader))
    try:
        binder.bind(lambda name: f"argument {name}")
    except MISTAKES as error:
        if is_overloaded():
            return Outcome()  # Another overload may fit.
        if _is_one_of_several_layers(call):
            return Outcome(call.codec.tensor_type(ANY_TENSOR))
        function, _, owner = (call.signature.name or call.name).partition(" of ")
        if function == "__call__":
            owner, function = "", getattr(getattr(call.context, "callee", None), "name", owner)
        named = type(error)(f"{owner}{owner and '.'}{function}: {error}")
        return Outcome(signature=binder.signature(failed=True), error=named)
    return Outcome(signature=binder.signature())


def by_library(call: Call, rule_name: str | None) -> Outcome:
    """The outcome of a call of the library's own, which is empty for any other."""
    try:
        return Outcome(_by_library(call, rule_name))
    except Mistake as mistake:
        error = None if _is_one_of_several_layers(call) else mistake.error
        return Outcome(mistake.result, error=error)


def unhooked_call(reader: Reader, name: str, ctx: FunctionContext | MethodContext) -> Call | None:
    """A method's call on `super()`, or on a type variable that is bound to a tensor or module."""
    callee = getattr(ctx.context, "callee", None)
    receiver: Type | None = ctx.type if isinstance(ctx, MethodContext) else None
    holder: Type | None = receiver.upper_bound if isinstance(receiver, TypeVarType) else None
    if isinstance(callee, nodes.SuperExpr) and callee.info and name == "forward":
        base = next((base for base in callee.info.mro[1:] if name in base.names), None)
        own = fill_typevars(callee.info)
        if base is not None and isinstance(own, Instance) and base.has_base(MODULE):
            library = next(base for base in callee.info.mro[1:] if is_ours(base.fullname))
            is_inherited = library.get_containing_type_info(name) is base
            receiver = holder = map_instance_to_supertype(own, library) if is_inherited else None
    holder = get_proper_type(holder)
    if not isinstance(holder, Instance) or not any(map(holder.type.has_base, (TENSOR, MODULE))):
        return None
    method = get_proper_type(find_member(name, holder, holder))
    for signature in method.items if isinstance(method, FunctionLike) else ():
        if signature.arg_names == ctx.callee_arg_names:
            arguments = matched(reader, signature, ctx.args, written_call(ctx.context, name))
            if arguments is not None:
                whole = Argument(reader, None, receiver)
                return Call(reader, name, signature, arguments, whole, ctx.context)
    return None


def _by_library(call: Call, rule_name: str | None) -> Type | None:
    if rule_name is not None:
        return functions.function(call, rule_name)
    if call.signature.is_type_obj():
        made = get_proper_type(call.signature.ret_type)
        return modules.construct(call, made) if isinstance(made, Instance) else None
    if call.receiver is None:
        return None
    holder: ProperType = call.receiver.type
    if call.name in OPERATORS:
        return functions.operator(call, *_operands(call, call.receiver))
    if tensors_in(call.receiver.value):
        return functions.tensor_method(call, whole_receiver(call, call.receiver))
    if isinstance(holder, TypeVarType):
        holder = get_proper_type(holder.upper_bound)
    if isinstance(holder, Instance) and holder.type.has_base(MODULE):
        if call.name in ("forward", "__call__"):
            return modules.forward(call, holder)
        if call.name == "__getitem__" and is_ours(holder.type.fullname):
            return modules.member(call, holder)
    return None


def _operands(call: Call, receiver: Argument) -> tuple[Value, Value]:
    """Both as they are written. mypy would hand over one member of a union at a time."""
    context, reader = call.context, call.reader
    written: list[Expression] = []
    if isinstance(context, nodes.OpExpr):
        written = [context.left, context.right]
    elif isinstance(context, nodes.ComparisonExpr) and context.operators[0] not in ("in", "not in"):
        written = context.operands
    if any(isinstance(x, NoneType) for side in written for x in members(reader.stored(side))):
        written = []  # mypy reports the operand that may be `None`.
    if len(written) == 2 and all(map(reader.checker.type_of, written)):
        return reader.value(written[0]), reader.value(written[1])
    may_be_none = any(isinstance(x, NoneType) for x in members(call.first.type))
    pair = receiver.value, None if may_be_none else call.first.value
    return (pair[1], pair[0]) if f"__{call.name[3:]}" in OPERATORS else pair


def whole_receiver(call: Call, receiver: Argument) -> Value:
    """The receiver with the other members of its union."""
    context: object = call.context
    if isinstance(context, nodes.CallExpr) and not call.name.startswith("__"):
        context = context.callee
    written = getattr(context, "base" if isinstance(context, nodes.IndexExpr) else "expr", None)
    if isinstance(written, Expression) and call.name != "__iter__":
        whole = call.reader.stored(written)
        if isinstance(whole, UnionType) and receiver.type in members(whole):
            tensors = [member for member in members(whole) if call.codec.tensor(member)]
            value = call.reader.of_type(UnionType.make_union(tensors))
            is_late = isinstance(value, Either) and call.reader.definitions.follows_a_loop(written)
            return replace(value, is_after_loop=True) if is_late else value
    return receiver.value


def _is_one_of_several_layers(call: Call) -> bool:
    """In `for layer in (first, second): x = layer(x)`, mypy tries each layer on each input."""
    callee = getattr(call.context, "callee", None)
    variable = callee.node if isinstance(callee, nodes.NameExpr) else None
    if not isinstance(variable, nodes.Var) or variable.type is None:
        return False
    return sum(isinstance(member, Instance) for member in members(variable.type)) > 1
