"""Arguments that the library takes, though mypy holds its signatures against them."""

from __future__ import annotations

from mypy import errorcodes as codes
from mypy.nodes import ARG_STAR, CallExpr, Expression, StrExpr
from mypy.types import CallableType, Instance, LiteralType, ProperType

from ._advice import home_of
from ._compat import actuals_by_formal
from ._places import Place, callable_of
from ._types import members


def is_taken(place: Place) -> bool:
    """The types of the call's parts must be at hand."""
    for call in place.all(CallExpr):
        if not place.is_inside(call) or not home_of(place.checker, call.callee):
            continue
        if place.info.code == codes.CALL_ARG and place.is_on(call):
            return _unpacks_several(place, call)
        for at, argument in enumerate(call.args):
            if place.info.code == codes.ARG_TYPE and place.is_on(argument):
                return any(_fits(place, argument, x) for x in _wanted(place, call, at))
    return False


def _unpacks_several(place: Place, call: CallExpr) -> bool:
    """mypy cannot solve the type of `Sequential(*first, *second)`, which nothing needs."""
    signature = callable_of(place.checker, call.callee)
    takes_any_number = isinstance(signature, CallableType) and signature.arg_kinds == [ARG_STAR]
    return takes_any_number and call.arg_kinds.count(ARG_STAR) > 1 and not any(call.arg_names)


def _wanted(place: Place, call: CallExpr, at: int) -> list[ProperType]:
    callee = callable_of(place.checker, call.callee)
    return [
        member
        for signature in (callee.items if callee else ())
        for typ, actuals in zip(
            signature.arg_types, actuals_by_formal(call, signature), strict=True
        )
        if at in actuals
        for member in members(typ)
    ]


def _fits(place: Place, argument: Expression, wanted: ProperType) -> bool:
    """An option may come from a config as any `str`, and a size as one of NumPy's integers."""
    given = place.checker.type_of(argument)
    cls = given.type if isinstance(given, Instance) else None
    if isinstance(wanted, LiteralType) and isinstance(wanted.value, str):
        is_text = cls is not None and cls.fullname == "builtins.str"
        return is_text and not isinstance(argument, StrExpr)
    if not isinstance(wanted, Instance) or wanted.type.fullname != "builtins.int":
        return False
    return cls is not None and cls.has_base("numpy.integer")
