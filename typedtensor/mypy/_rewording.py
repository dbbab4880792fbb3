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
from mypy.types import (
    FunctionLike,
    Instance,
    NoneType,
    ProperType,
    Type,
    UnionType,
    get_proper_type,
)

from . import _advice, _arguments
from ._compat import Checker, ErrorInfo, get_subexpressions
from ._findings import Findings
from ._places import Place
from ._types import MODULE, holds_tensors, is_erased, is_ours, is_tensor, members, walk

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
_ABOUT_ANNOTATIONS: Final = (
    codes.VAR_ANNOTATED,
    codes.HAS_TYPE,
    codes.OVERRIDE,
    codes.ASSIGNMENT,
    codes.NO_REDEF,
    codes.METHOD_ASSIGN,
)
_ABOUT_OVERLOADS: Final = (codes.OVERLOAD_OVERLAP, codes.OVERLOAD_CANNOT_MATCH)
_REVEALED: Final = "Revealed type is "


class Rewording:
    """Sees each error last, just before it is recorded."""

    def __init__(self, is_lenient: bool) -> None:
        self._is_lenient = is_lenient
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
        if not is_needless and findings is not None:
            is_needless = _is_on_a_sum(findings, place) or _is_on_layers(place)
            is_needless = is_needless or _is_on_an_argument(place) or _is_on_sizes(findings, place)
            is_needless = is_needless or (self._is_lenient and _is_a_guess(findings, place))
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


def _is_on_an_argument(place: Place) -> bool:
    if place.info.code not in (codes.ARG_TYPE, codes.CALL_ARG):
        return False
    with _types_at(place, always=True):
        return _arguments.is_taken(place)


def _is_on_sizes(findings: Findings, place: Place) -> bool:
    """mypy takes a list of a size variable and a number to hold any `object`."""
    if place.info.code not in (*_ABOUT_A_VALUE, *_ABOUT_A_USE, codes.CALL_OVERLOAD, codes.TYPE_VAR):
        return False
    vague = [
        part
        for part, typ in _types_in(place).items()
        if not isinstance(typ, FunctionLike) and any(map(_is_object, walk(typ)))
    ]
    return bool(vague) and all(map(findings.has_only_integers, vague))


def _types_in(place: Place) -> dict[nodes.Expression, ProperType]:
    """Those of the expression that the error marks, and of its parts."""
    with _types_at(place, always=True):
        outer = next(filter(place.is_on, place.expressions), None)
        if place.info.code == codes.OPERATOR:  # It may mark just one operand.
            around = [x for x in place.all(nodes.OpExpr) if place.is_inside(x)]
            outer = around[-1] if around else outer
        parts = place.expressions if outer is None else get_subexpressions(outer)
        is_written = nodes.NameExpr, nodes.MemberExpr, nodes.IndexExpr, nodes.CallExpr
        named = (x for x in parts if isinstance(x, is_written) and getattr(x, "name", "") != "None")
        return {part: place.checker.type_of(part) for part in named}


def _is_on_layers(place: Place) -> bool:
    """mypy takes a list of layers to hold only the kind of its first."""
    if place.info.code not in (codes.ARG_TYPE, codes.RETURN_VALUE, codes.ASSIGNMENT):
        return False
    if (name := place.marked(nodes.NameExpr)) is None or not isinstance(name.node, nodes.Var):
        return False
    typ = get_proper_type(name.node.type)
    if not name.node.is_inferred or not isinstance(typ, Instance) or not typ.args:
        return False
    item = get_proper_type(typ.args[-1])
    is_container = typ.type.fullname in ("builtins.list", "builtins.dict")
    is_wanted = place.info.code != codes.RETURN_VALUE or any(
        isinstance(x, Instance) and x.type.fullname == typ.type.fullname
        for x in members(place.checker.expected_result or typ)
    )
    return is_container and is_wanted and isinstance(item, Instance) and item.type.has_base(MODULE)


def _is_a_guess(findings: Findings, place: Place) -> bool:
    """Whether mypy objects only for want of annotations, or to a value that may be of two kinds."""
    if place.info.code in _ABOUT_ANNOTATIONS:
        return True
    if place.info.code not in (*_ABOUT_A_VALUE, *_ABOUT_A_USE, codes.CALL_OVERLOAD):
        return False
    if place.marked(nodes.LambdaExpr) is not None or _is_set_from_outside(findings, place):
        return True
    types = _types_in(place).values()
    if place.info.code == codes.OPERATOR and not any(map(is_tensor, types)):
        return True  # mypy tries each member of a union in turn, and shows only that one here.
    for typ in types:
        parts = [] if isinstance(get_proper_type(typ), FunctionLike) else list(walk(typ))
        if any(isinstance(x, NoneType | UnionType) or _is_object(x) for x in parts):
            return True
    return False


def _is_set_from_outside(findings: Findings, place: Place) -> bool:
    """A class need not declare what other code gives it, as in `model.trainer = trainer`."""
    member = place.marked(nodes.MemberExpr) if place.info.code == codes.ATTR_DEFINED else None
    if member is None or member.name not in findings.survey.source.changing_attributes:
        return False
    with _types_at(place):
        holder = place.checker.type_of(member.expr)
    return isinstance(holder, Instance) and not is_ours(holder.type.fullname)


def _is_object(typ: Type) -> bool:
    return getattr(getattr(typ, "type", None), "fullname", None) == "builtins.object"


def _is_erasure(place: Place) -> bool:
    """Whether mypy objects only because it does not see sizes, or to what the library means."""
    code = place.info.code
    if code == codes.RETURN_VALUE and is_ours(place.checker.tree.fullname):
        return is_erased(place.checker.expected_result)
    if code == codes.NO_ANY_RETURN:
        expected = place.checker.expected_result
        return holds_tensors(expected) or any(map(is_tensor, _types_in(place).values()))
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


def _types_at(place: Place, always: bool = False) -> AbstractContextManager[None]:
    """mypy reports errors in the value of a `return` or an assignment before it stores types."""
    statement = place.statement if always or place.info.code in _advice.CODES else None
    has_one = isinstance(statement, nodes.ReturnStmt | nodes.ExpressionStmt)
    value = getattr(statement, "expr" if has_one else "rvalue", None)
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
