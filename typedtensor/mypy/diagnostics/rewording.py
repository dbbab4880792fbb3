"""Watching mypy's own errors about tensors.

mypy has no hook for a `return` or an assignment. So an error of its own about tensors is put in
terms of shapes, or dropped if the two types differ only in what is unknown. An error is known by
its code and by the code at its position, never by its words.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Final

from mypy import errorcodes as codes
from mypy import nodes
from mypy.types import AnyType, Instance, Type, TypeVarType, get_proper_type

from ..._errors import TypedTensorError
from ..._shapes.dims import UNKNOWN
from .._compat import ErrorInfo, is_subtype
from ..calls.matching import Matcher
from ..calls.relevance import Relevance
from ..values.guards import is_guarded
from ..values.reader import Reader
from ..values.types import MODULE, SYMBOLIC, is_ours, members, walk
from ..values.value import is_dim
from . import advice, counts, mismatches, unlike
from .comparing import Comparer, Foreign, is_size
from .messages import CODES, SHAPE, code_of
from .mismatches import Mismatch
from .places import Place, callable_of

_FOLLOWING: Final = (codes.RETURN_VALUE, codes.ASSIGNMENT, codes.ARG_TYPE)
_ABOUT_THE_WHOLE_VALUE: Final = (codes.RETURN_VALUE, codes.ASSIGNMENT, codes.NO_ANY_RETURN)
_OPERATIONS: Final = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "@": "matmul"}


class Rewording:
    """Sees each error last, just before it is recorded."""

    def __init__(self, names: Relevance) -> None:
        self._names = names
        self._silenced: tuple[str, int] | None = None

    def drops(self, reader: Reader, file: str, info: ErrorInfo) -> bool:
        place, line = Place(reader, info), (file, info.line)
        if info.severity != "error":
            return line == self._silenced and not _stands_alone(place)
        if info.code is not None and not info.code.default_enabled:
            return False  # These are about style, and come even when they are switched off.
        if line != self._silenced:
            self._silenced = None
        recorded = reader.checker.log.recorded(file)
        is_needless = False
        if info.code not in CODES:
            with _types_at(place):
                is_needless = self._reword(place, file, recorded)
        if not is_needless and info.code not in CODES:
            return False
        self._silenced = line
        # One error a line: a loop is checked several times, and the rest may follow from the first.
        if is_needless or _has_ours(recorded, info.line):
            return True
        return info.code == SHAPE and is_guarded(reader, info.line, info.message)

    def _reword(self, place: Place, file: str, recorded: Sequence[ErrorInfo]) -> bool:
        """Whether the error is needless. If not, it may be changed."""
        info, reader = place.info, place.reader
        if advice.add_cure(place):
            self._silenced = file, info.line  # The list of overloads is of no use.
            return False
        if info.code == codes.ASSERT_TYPE:
            return _is_as_asserted(place, any(old.code in CODES for old in recorded))
        if info.code == codes.NO_ANY_RETURN:
            return _holds_tensors(reader, reader.checker.expected_result)
        if _is_of_our_making(place) or unlike.explains(place):
            return True
        if (call := _call_without_overload(place)) is not None:
            name, arguments = call
            given = ", ".join(reader.checker.quoted(reader.stored(x)) for x in arguments)
            info.message = f"{name} cannot take argument type{'s' * (len(arguments) > 1)} {given}"
            self._silenced = file, info.line  # The list of overloads is of no use.
            return any(old.line == info.line for old in recorded)
        if info.code == codes.MISC and (verdict := counts.reword(place)) is not None:
            return verdict
        if info.code == codes.RETURN_VALUE and self._is_in_lambda(place):
            return True  # Whoever takes the lambda is given the same two types.
        found = mismatches.at(place)
        if not any(self._concerns_us(place, mismatch) for mismatch in found):
            return False
        if info.code in _FOLLOWING and _has_ours(recorded, info.line):
            return True
        try:
            for mismatch in found:
                _compare(place, mismatch)
        except TypedTensorError as error:
            info.message, info.code = str(error), code_of(error)
            return False
        except Foreign:
            return False
        return True

    def _concerns_us(self, place: Place, mismatch: Mismatch) -> bool:
        if any(map(self._names.mentions_tensors, (mismatch.got, mismatch.needed))):
            return True
        if place.info.code != codes.ARG_TYPE or not is_size(get_proper_type(mismatch.needed)):
            return False
        calls = (call for call in place.all(nodes.CallExpr) if mismatch.source in call.args)
        return any(self._takes_sizes(place.reader, call.callee) for call in calls)

    def _takes_sizes(self, reader: Reader, callee: nodes.Expression) -> bool:
        """In `Mlp[L[8]](2 * 4)` and `super().__init__(width)` mypy asks for no signature."""
        signature = callable_of(reader, callee)
        owner = signature.items[0].ret_type if signature else None
        if isinstance(callee, nodes.SuperExpr) and callee.info:
            owner = Instance(callee.info, [])
        holder = reader.stored(callee.expr) if isinstance(callee, nodes.MemberExpr) else None
        return self._names.mentions_tensors(owner) or self._names.mentions_tensors(holder)

    def _is_in_lambda(self, place: Place) -> bool:
        bodies = (function.expr() for function in place.all(nodes.LambdaExpr))
        return any(
            place.is_on(body) and _holds_tensors(place.reader, place.reader.stored(body))
            for body in bodies
        )


def _types_at(place: Place) -> AbstractContextManager[None]:
    value = None if place.info.code in _ABOUT_THE_WHOLE_VALUE else mismatches.value_of(place)
    if value is None or not place.is_inside(value[0]):
        return nullcontext()
    return place.reader.checker.types_within(*value)


def _stands_alone(note: Place) -> bool:
    """Whether the note is the plugin's own or `reveal_type`'s, and not part of an error."""
    return note.info.code in CODES or (
        note.info.code == codes.MISC and bool(note.all(nodes.RevealExpr))
    )


def _has_ours(recorded: Sequence[ErrorInfo], line: int) -> bool:
    return any(x.line == line and x.code in CODES and x.severity == "error" for x in recorded)


def _holds_tensors(reader: Reader, typ: Type | None) -> bool:
    return typ is not None and any(map(reader.codec.tensor, walk(typ)))


def _compare(place: Place, mismatch: Mismatch) -> None:
    reader, (got, needed, where, source) = place.reader, mismatch
    codec = reader.codec
    is_number = is_subtype(got, codec.instance("builtins.int"))
    if source is not None and is_number and is_size(get_proper_type(needed)):
        size = reader.value(source)  # mypy sees only an `int` in `2 * 4`.
        return Matcher().size(codec.dim(needed), size if is_dim(size) else UNKNOWN, where)
    follows_a_loop = reader.definitions.follows_a_loop
    Comparer(codec, lambda: any(map(follows_a_loop, place.expressions))).compare(got, needed, where)


def _is_as_asserted(place: Place, follows_a_mistake: bool) -> bool:
    """Whether it follows from an earlier mistake, or is a division that comes out even."""
    assertion = next(filter(place.starts, place.all(nodes.AssertTypeExpr)), None)
    if assertion is None:
        return False
    got, needed = place.reader.stored(assertion.expr), assertion.type
    if any(isinstance(part, AnyType) for part in walk(got)):
        return follows_a_mistake
    parts = [*walk(got), *walk(needed)]
    divides = any(isinstance(x, Instance) and x.type.fullname == f"{SYMBOLIC}.Div" for x in parts)
    if not divides or any(isinstance(part, AnyType) for part in parts):
        return False
    comparer = Comparer(place.reader.codec, lambda: False)
    try:
        comparer.compare(got, needed, "")
        comparer.compare(needed, got, "")
    except (TypedTensorError, Foreign):
        return False
    return True


def _is_of_our_making(place: Place) -> bool:
    """Whether mypy objects to something that the library means, or that the plugin reports."""
    statement, code = place.statement, place.info.code
    if isinstance(statement, nodes.Decorator):
        statement = statement.func
    if isinstance(statement, nodes.FuncDef) and statement.info:
        if code == codes.OVERRIDE:
            # A subclass of a layer takes what it likes, as one of `Module` does.
            definers = [base for base in statement.info.mro[1:] if "forward" in base.names]
            return statement.name == "forward" and all(is_ours(x.fullname) for x in definers)
        if code == codes.MISC and statement.info.has_base(MODULE):
            # It is the plugin that makes a module's sizes covariant.
            marked = (x.variable.type for x in statement.arguments if place.starts(x))
            return any(isinstance(x, TypeVarType) and x.variance == nodes.COVARIANT for x in marked)
    member = place.marked(nodes.MemberExpr) if code == codes.MISC else None
    # The rule of `backward` says more than "invalid self argument".
    return (
        member is not None
        and member.name == "backward"
        and _holds_tensors(place.reader, place.reader.stored(member.expr))
    )


def _call_without_overload(place: Place) -> tuple[str, list[nodes.Expression]] | None:
    """The name and the arguments of a tensor's method or a layer that no overload fits."""
    reader, code = place.reader, place.info.code

    def is_tensor(expr: nodes.Expression) -> bool:
        return reader.codec.tensor(reader.stored(expr)) is not None

    if code == codes.OPERATOR and (operation := place.marked(nodes.OpExpr)):
        is_plain = len(members(reader.stored(operation.right))) == 1
        if operation.op in _OPERATIONS and is_tensor(operation.left) and is_plain:
            return _OPERATIONS[operation.op], [operation.right]
    if code != codes.CALL_OVERLOAD:
        return None
    if (item := place.marked(nodes.IndexExpr)) and is_tensor(item.base):
        return "getitem", [item.index]
    if (call := place.marked(nodes.CallExpr)) is None or not call.args:
        return None
    if advice.foreign_keywords(reader, call):
        return None  # mypy's own message names the keyword.
    callee = call.callee
    if isinstance(callee, nodes.MemberExpr) and is_tensor(callee.expr):
        return callee.name, call.args
    if isinstance(callee, nodes.MemberExpr) and callee.name == "forward":
        callee = callee.expr
    layer = reader.stored(callee)
    if isinstance(layer, Instance) and layer.type.has_base(MODULE):
        return layer.type.name, call.args
    return None
