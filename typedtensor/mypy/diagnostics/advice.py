"""Adding the cure to mypy's errors for PyTorch's names and keywords, as the run time does."""

from __future__ import annotations

import re
from typing import Final

from mypy.errors import ErrorInfo
from mypy.nodes import CallExpr, Expression, MemberExpr, MypyFile, RefExpr, TypeInfo
from mypy.types import Instance, TypeVarType, get_proper_type

from ..._errors import advice, training_advice
from ..values.definitions import expressions_on
from ..values.reader import Reader
from ..values.types import MODULE, TENSOR, is_ours, members

FOREIGN: Final = re.compile(
    r'.* has no attribute "(?P<name>\w+)"|Unexpected keyword argument "(?P<key>\w+)"'
    r'|Missing (?:positional|named) argument "\w+" (?:in call to|for) "(?P<callee>\w+)"'
)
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


def add_cure(reader: Reader, info: ErrorInfo, found: re.Match[str]) -> None:
    for expr in expressions_on(reader.checker, info.line):
        cure = None
        if isinstance(expr, MemberExpr) and expr.name == found["name"]:
            cure = _for_attribute(reader, expr)
        elif isinstance(expr, CallExpr) and (home := _home(reader, expr.callee)) in _CALLS:
            keywords, usage = _CALLS[home]
            if found["key"] and found["key"] in expr.arg_names:
                cure = keywords.get(found["key"])
            elif found["callee"] == getattr(expr.callee, "name", ""):
                cure = usage.get(found["callee"])
        if cure:
            info.message = f"{info.message.partition(';')[0]}; {cure}"
            return


def _classes(reader: Reader, expr: Expression) -> list[TypeInfo]:
    typ = reader.stored(expr)
    typ = get_proper_type(typ.upper_bound) if isinstance(typ, TypeVarType) else typ
    return [member.type for member in members(typ) if isinstance(member, Instance)]


def _for_attribute(reader: Reader, expr: MemberExpr) -> str | None:
    if isinstance(expr.expr, RefExpr) and isinstance(module := expr.expr.node, MypyFile):
        if not is_ours(f"{module.fullname}."):
            return None
        home, _, name = TENSOR.rpartition(".")
        tensor = reader.checker.modules[home].names[name].node
        is_method = isinstance(tensor, TypeInfo) and tensor.get(expr.name) is not None
        return training_advice.for_name(module.fullname, expr.name, is_method)
    bases = [base.fullname for cls in _classes(reader, expr.expr) for base in cls.mro]
    return next((_ATTRIBUTES[name].get(expr.name) for name in bases if name in _ATTRIBUTES), None)


def _home(reader: Reader, callee: Expression) -> str:
    """The subpackage that defines what is called, if it is the library's."""
    names = [getattr(callee, "fullname", "")]
    receivers = [(callee, "forward")]
    if isinstance(callee, MemberExpr):
        receivers.append((callee.expr, callee.name))
    for receiver, method in receivers:
        definers = [cls.get_containing_type_info(method) for cls in _classes(reader, receiver)]
        names += [definer.fullname for definer in definers if definer]
    return next((name.split(".")[1] for name in names if is_ours(name)), "")
