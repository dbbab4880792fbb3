"""Adding the cure to mypy's errors for PyTorch's names and keywords, as the run time does."""

from __future__ import annotations

from typing import Final

from mypy import errorcodes as codes
from mypy.nodes import CallExpr, Expression, MemberExpr, MypyFile, RefExpr, TypeInfo
from mypy.types import CallableType, Instance, TypeVarType, get_proper_type

from .._errors import advice, training_advice
from ._compat import Checker, actuals_by_formal
from ._places import Place, callable_of
from ._types import MODULE, TENSOR, is_ours, members

CODES: Final = (codes.ATTR_DEFINED, codes.UNION_ATTR, codes.CALL_ARG, codes.CALL_OVERLOAD)

_ATTRIBUTES: Final = {
    TENSOR: advice.ATTRIBUTES,
    MODULE: training_advice.NN_METHODS,
    "typedtensor._tensor.autodiff.gradients.Gradients": advice.GRADIENTS,
    "typedtensor.optim._optimizer.Optimizer": training_advice.OPTIM_METHODS,
}
_CALLS: Final = {
    "_tensor": (advice.KEYWORDS, advice.USAGE),
    "nn": (training_advice.NN_KEYWORDS, training_advice.NN_USAGE),
    "optim": (training_advice.OPTIM_KEYWORDS, training_advice.OPTIM_USAGE),
}


def add_cure(place: Place) -> bool:
    """Return whether there is one."""
    info, cure = place.info, None
    if info.code in (codes.ATTR_DEFINED, codes.UNION_ATTR) and (member := place.marked(MemberExpr)):
        cure = _for_attribute(place.checker, member)
    elif info.code in (codes.CALL_ARG, codes.CALL_OVERLOAD):
        calls = [call for call in place.all(CallExpr) if place.is_inside(call)]
        about = [call for call in calls if place.is_on(call)] or calls[-1:]
        cure = _for_call(place.checker, about[0]) if about else None
    if cure:  # It takes the place of mypy's own guess, which follows a semicolon.
        info.message = f"{info.message.partition(';')[0]}; {cure}"
    return bool(cure)


def foreign_keywords(checker: Checker, call: CallExpr) -> list[str]:
    """Those that no signature of the callee takes."""
    callee = callable_of(checker, call.callee)
    if callee is None or any(signature.is_kw_arg for signature in callee.items):
        return []
    taken = {name for signature in callee.items for name in signature.arg_names}
    return [name for name in call.arg_names if name and name not in taken]


def _for_call(checker: Checker, call: CallExpr) -> str | None:
    """The cure for a keyword that the callee does not take, or else for a missing argument."""
    callee, home = callable_of(checker, call.callee), home_of(checker, call.callee)
    if callee is None or home not in _CALLS:
        return None
    keywords, usage = _CALLS[home]
    if foreign := foreign_keywords(checker, call):
        name = getattr(call.callee, "name", "")
        return next(filter(None, (advice.for_keyword(keywords, name, x) for x in foreign)), None)
    if not isinstance(signature := callee, CallableType):
        return None
    filled = zip(signature.arg_kinds, actuals_by_formal(call, signature), strict=True)
    is_short = any(kind.is_required() and not actuals for kind, actuals in filled)
    return usage.get(getattr(call.callee, "name", "")) if is_short else None


def _classes(checker: Checker, expr: Expression) -> list[TypeInfo]:
    typ = checker.type_of(expr)
    typ = get_proper_type(typ.upper_bound) if isinstance(typ, TypeVarType) else typ
    return [member.type for member in members(typ) if isinstance(member, Instance)]


def _for_attribute(checker: Checker, expr: MemberExpr) -> str | None:
    if isinstance(expr.expr, RefExpr) and isinstance(module := expr.expr.node, MypyFile):
        if not is_ours(f"{module.fullname}."):
            return None
        home, _, name = TENSOR.rpartition(".")
        tensor = checker.modules[home].names[name].node
        is_method = isinstance(tensor, TypeInfo) and tensor.get(expr.name) is not None
        return training_advice.for_name(module.fullname, expr.name, is_method)
    bases = [base.fullname for cls in _classes(checker, expr.expr) for base in cls.mro]
    return next((_ATTRIBUTES[name].get(expr.name) for name in bases if name in _ATTRIBUTES), None)


def home_of(checker: Checker, callee: Expression) -> str:
    """The subpackage that defines what is called, if it is the library's."""
    names = [getattr(callee, "fullname", "")]
    receivers = [(callee, "forward")]
    if isinstance(callee, MemberExpr):
        receivers.append((callee.expr, callee.name))
    for receiver, method in receivers:
        definers = [cls.get_containing_type_info(method) for cls in _classes(checker, receiver)]
        names += [definer.fullname for definer in definers if definer]
    return next((name.split(".")[1] for name in names if is_ours(name)), "")
