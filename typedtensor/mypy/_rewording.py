"""Watching mypy's own errors in a module that uses tensors.

mypy takes a variable's type from its first value, so it refuses a `ReLU` in a list that began
with a `Linear`. Such an error is dropped where `_analysis` has followed the values. An error is
known by its code and by the code at its position, never by its words.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Final

from mypy import errorcodes as codes
from mypy import nodes
from mypy.types import Instance, NoneType

from . import _advice
from ._compat import Checker, ErrorInfo
from ._findings import Findings
from ._places import Place
from ._types import MODULE, holds_tensors, is_erased, is_ours, is_tensor, members

_ABOUT_A_VALUE: Final = (
    codes.ARG_TYPE,
    codes.ASSIGNMENT,
    codes.DICT_ITEM,
    codes.LIST_ITEM,
    codes.MISC,
    codes.NO_ANY_RETURN,
    codes.RETURN_VALUE,
    codes.TYPEDDICT_ITEM,
)
_ABOUT_A_USE: Final = (codes.ATTR_DEFINED, codes.UNION_ATTR, codes.INDEX, codes.OPERATOR)
_ABOUT_A_KIND: Final = (*_ABOUT_A_USE, codes.CALL_ARG, codes.CALL_OVERLOAD)
_ABOUT_OVERLOADS: Final = (codes.OVERLOAD_OVERLAP, codes.OVERLOAD_CANNOT_MATCH)
_REVEALED: Final = "Revealed type is "


class Rewording:
    """Sees each error last, just before it is recorded."""

    def __init__(self) -> None:
        self._silenced: tuple[str, int] | None = None

    def drops(
        self, checker: Checker, findings: Findings | None, file: str, info: ErrorInfo
    ) -> bool:
        place, line = Place(checker, info), (file, info.line)
        if info.severity != "error":
            if not info.message.startswith(_REVEALED):
                return line == self._silenced
            if findings is not None and (better := findings.revealed_at(info)):
                info.message = f'{_REVEALED}"{better}"'
            return False
        if info.code is not None and not info.code.default_enabled:
            return False  # These are about style, and come even when they are switched off.
        is_needless = (findings is not None and _is_answered(findings, info)) or _is_erasure(place)
        is_needless = is_needless or (findings is not None and _is_on_a_sum(findings, place))
        is_reworded = False
        if not is_needless and findings is not None:
            with _types_at(place):
                is_reworded = _advice.add_cure(place) or _name_the_arguments(place)
        self._silenced = line if is_needless or is_reworded else None  # Its notes are of no use.
        return is_needless and not checker.ignores(info)


def _is_answered(findings: Findings, info: ErrorInfo) -> bool:
    span = findings.span_of(info)
    if info.code == codes.ASSERT_TYPE:  # mypy knows only where this call starts.
        return any(x[:2] == span[:2] for x in findings.asserted)
    if info.code in _ABOUT_A_KIND and info.line in findings.wrong_kinds:
        return True
    if info.code in _ABOUT_A_USE:
        return span in findings.found or (
            info.code == codes.OPERATOR and span in findings.layer_calls
        )
    is_told = info.line in findings.wrong_lines
    return info.code in _ABOUT_A_VALUE and (span in findings.vouched or is_told)


def _is_on_a_sum(findings: Findings, place: Place) -> bool:
    """A sum that starts as a number and adds what is not known may well be a tensor."""
    if findings.span_of(place.info) not in findings.maybe_found:
        return False
    if place.info.code not in _ABOUT_A_USE or (use := place.marked(nodes.MemberExpr)) is None:
        return False
    with _types_at(place):
        kinds = members(place.checker.type_of(use.expr))
    numbers = "builtins.int", "builtins.float"
    return all(
        not isinstance(x, Instance) or is_tensor(x) or x.type.fullname in numbers for x in kinds
    ) and not any(isinstance(x, NoneType) for x in kinds)


def _is_erasure(place: Place) -> bool:
    """Whether mypy objects only because it does not see sizes, or to what the library means."""
    code = place.info.code
    if code == codes.RETURN_VALUE and is_ours(place.checker.tree.fullname):
        return is_erased(place.checker.expected_result)
    if code == codes.NO_ANY_RETURN:
        return holds_tensors(place.checker.expected_result)
    if code not in (*_ABOUT_OVERLOADS, codes.OVERRIDE, codes.TYPE_VAR, codes.MISC):
        return False
    statement = place.statement
    if isinstance(statement, nodes.ClassDef):  # The variance of a protocol's sizes.
        is_on_class = code == codes.MISC and place.info.line == statement.line
        return (
            is_on_class and statement.info.is_protocol and any(map(is_erased, statement.type_vars))
        )
    statement = statement.func if isinstance(statement, nodes.Decorator) else statement
    if not isinstance(statement, nodes.FuncDef) or code == codes.MISC:
        return False
    if code != codes.OVERRIDE:
        return holds_tensors(statement.type)
    # A subclass of a layer takes what it likes, as one of `Module` does.
    bases = statement.info.mro[1:] if statement.info else []
    definers = [base for base in bases if "forward" in base.names]
    return statement.name == "forward" and all(is_ours(base.fullname) for base in definers)


def _types_at(place: Place) -> AbstractContextManager[None]:
    """mypy reports errors in the value of a `return` or an assignment before it stores types."""
    statement = place.statement if place.info.code in _advice.CODES else None
    is_return = isinstance(statement, nodes.ReturnStmt)
    value = getattr(statement, "expr" if is_return else "rvalue", None)
    if value is None or not place.is_inside(value):
        return nullcontext()
    return place.checker.types_within(value)


def _name_the_arguments(place: Place) -> bool:
    """In the place of a list of overloads that all look alike."""
    call = place.marked(nodes.CallExpr) if place.info.code == codes.CALL_OVERLOAD else None
    if call is None or not call.args or _advice.foreign_keywords(place.checker, call):
        return False
    checker, callee = place.checker, call.callee
    if isinstance(callee, nodes.MemberExpr) and is_tensor(checker.type_of(callee.expr)):
        name = callee.name
    elif isinstance(layer := checker.type_of(callee), Instance) and layer.type.has_base(MODULE):
        name = layer.type.name
    else:
        return False
    given = ", ".join(checker.quoted(checker.type_of(argument)) for argument in call.args)
    place.info.message = f"{name} cannot take argument type{'s' * (len(call.args) > 1)} {given}"
    return True
