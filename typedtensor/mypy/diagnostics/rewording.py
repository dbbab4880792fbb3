"""Watching mypy's own errors about tensors.

mypy has no hook for a `return` or an assignment. So an error of its own about tensors is put in
terms of shapes, or dropped if the two types differ only in what is unknown.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Final

from mypy import errorcodes as codes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errors import ErrorInfo, Errors
from mypy.nodes import CallExpr, FuncDef, MemberExpr, NameExpr, TypeInfo

from ..._errors import TypedTensorError
from ..._shapes.dims import UNKNOWN
from ..calls.relevance import Relevance
from ..values.definitions import expressions_on, spans
from ..values.guards import is_guarded
from ..values.reader import Reader
from ..values.types import MODULE
from ..values.value import is_dim
from . import advice, counts, unlike
from .messages import CODES, SHAPE, code_of
from .printed import Comparer, Foreign

_GOT, _NEEDED = '"(?P<got>[^"]+)"', '"(?P<needed>[^"]+)"'
_MISMATCHES: Final = [
    (re.compile(pattern), where)
    for pattern, where in {
        rf"Incompatible return value type \(got {_GOT}, expected {_NEEDED}\)": "{0}: the result",
        rf'Incompatible types in "yield" \(actual type {_GOT}, expected type {_NEEDED}\)': (
            "{0}: what is yielded"
        ),
        rf"Incompatible types in assignment \(expression has type {_GOT}, (?:variable|target) "
        rf"has type {_NEEDED}\)": "{1}",
        rf'Argument "?(?P<a>\w+)"? to "(?P<b>[^"]+)"(?: of "[^"]+")? has incompatible type {_GOT}; '
        rf"expected {_NEEDED}": "{b}: argument {a}",
        rf"List item (?P<a>\d+) has incompatible type {_GOT}; expected {_NEEDED}": "list item {a}",
        r"List comprehension has incompatible type List\[(?P<got>.+)\]; expected "
        r"List\[(?P<needed>.+)\]": "each item of the list",
        rf'Dict entry (?P<a>\d+) has incompatible type "[^"]+": {_GOT}; '
        rf'expected "[^"]+": {_NEEDED}': "dict entry {a}",
        rf'Return type {_GOT} of "(?P<a>\w+)" incompatible with return type {_NEEDED} in '
        r'supertype "(?P<b>.+)"': "{a}, to override that of {b}: the result",
        rf'Incompatible types \(expression has type {_GOT}, TypedDict item "(?P<a>.+)" has type '
        rf"{_NEEDED}\)": 'item "{a}"',
        rf'Incompatible default for \w+ "(?P<a>\w+)" \(default has type {_GOT}, \w+ has type '
        rf"{_NEEDED}\)": "the default of `{a}`",
    }.items()
]
_ABOUT_TENSORS: Final = re.compile(r"\b(Tensor(\dD)?|Add|Sub|Mul|Div)\[")
_GENERIC_CLASS: Final = re.compile(r"\b([A-Z]\w*)\[")
_SIZE_ARGUMENT: Final = re.compile(
    r'Argument "?(?P<place>\w+)"? to "(?P<a>\w+)"(?: of "(?P<b>\w+)")? has incompatible type '
    r'"(int|Literal\[\d+\])"; expected "(?P<needed>Literal\[\d+\]|(Add|Sub|Mul|Div)\[.*|[A-Z]\w*)"'
)
_ASSERTED: Final = re.compile(rf"Expression is of type {_GOT}, not {_NEEDED}")
_WRONG_SELF: Final = re.compile(r'Invalid self argument "Tensor.* function "backward"')
_NO_OVERLOAD: Final = re.compile(
    r'No overload variant of "(?=forward"|\w+" of "Tensor\dD"|(sum|mean)" of "Tensor")'
    r'(?P<method>\w+)" of "(?P<owner>\w+)" matches (?P<given>argument types? .*)'
)
_OWN_FORWARD: Final = re.compile(r'"forward" .*supertype "typedtensor\.')
_FOLLOWING: Final = (codes.RETURN_VALUE, codes.ASSIGNMENT, codes.ARG_TYPE)


class Rewording:
    """Sees each error last, just before it is recorded."""

    def __init__(
        self, errors: Errors, names: Relevance, reader: Callable[[TypeChecker], Reader]
    ) -> None:
        self.errors, self._names, self._reader = errors, names, reader
        self._silenced: tuple[str, int] | None = None

    def drops(self, file: str, info: ErrorInfo) -> bool:
        place, checker = (file, info.line), checker_state.type_checker
        if info.severity != "error":
            return place == self._silenced and not info.message.startswith("Revealed")
        if place != self._silenced:
            self._silenced = None
        if not isinstance(checker, TypeChecker):
            return False
        reader = self._reader(checker)
        is_needless = info.code not in CODES and self._reword(reader, file, info)
        if not is_needless and info.code not in CODES:
            return False
        self._silenced = place
        # One error a line: a loop is checked several times, and the rest may follow from the first.
        if is_needless or any(old.line == info.line for old in self._ours_in(file)):
            return True
        return info.code == SHAPE and is_guarded(reader, info.line, info.message)

    def _ours_in(self, file: str) -> list[ErrorInfo]:
        return [old for old in self.errors.error_info_map.get(file, ()) if old.code in CODES]

    def _reword(self, reader: Reader, file: str, info: ErrorInfo) -> bool:
        """Whether the error is needless. If not, it may be changed."""
        message = info.message
        comparer = Comparer(
            reader.codec,
            partial(self._names.sized_class, reader.checker.tree),
            lambda: any(
                map(reader.definitions.follows_a_loop, expressions_on(reader.checker, info.line))
            ),
        )
        if (foreign := advice.FOREIGN.match(message)) is not None:
            advice.add_cure(reader, info, foreign)
        if info.code == codes.ASSERT_TYPE:
            return self._is_as_asserted(comparer, file, message)
        if info.code == codes.OVERRIDE and _OWN_FORWARD.search(message):
            return True  # A subclass of a layer takes what it likes, as one of `Module` does.
        if message.startswith("Cannot use a covariant type variable as a parameter"):
            # It is the plugin that makes a module's sizes covariant.
            return any(
                isinstance(x, TypeInfo) and x.has_base(MODULE) for x in reader.checker.scope.stack
            )
        if (size := _SIZE_ARGUMENT.fullmatch(message)) and comparer.find(size["b"] or size["a"]):
            return _is_the_size(comparer, reader, info, size)
        if (call := _NO_OVERLOAD.fullmatch(message)) is not None:
            if any(old.line == info.line for old in self.errors.error_info_map.get(file, ())):
                return True
            if unlike.explains(reader, info):
                return True
            name = call["method"].strip("_") if call["method"] != "forward" else call["owner"]
            info.message = f"{name} cannot take {call['given']}"
            self._silenced = file, info.line  # The list of overloads is of no use.
            return False
        if unlike.explains(reader, info):
            return True
        if counts.MISCOUNT.match(message):
            return counts.reword(reader, info)
        if info.code == codes.NO_ANY_RETURN:
            return "Tensor" in message and _ABOUT_TENSORS.search(message) is not None
        classes = map(comparer.find, _GENERIC_CLASS.findall(message))
        if not _ABOUT_TENSORS.search(message) and not any(classes):
            return False
        if _WRONG_SELF.match(message):
            return True
        if info.code in _FOLLOWING and any(old.line == info.line for old in self._ours_in(file)):
            return True
        return _is_no_mismatch(comparer, reader, info)

    def _is_as_asserted(self, comparer: Comparer, file: str, message: str) -> bool:
        """Whether it follows from an earlier mistake, or is a division that comes out even."""
        if (found := _ASSERTED.fullmatch(message)) is None:
            return False
        if re.search(r"\bAny\b", found["got"]) and self._ours_in(file):
            return True
        if "Div[" not in message or found["got"].count("Any") or found["needed"].count("Any"):
            return False
        try:
            comparer.compare(found["got"], found["needed"], "")
            comparer.compare(found["needed"], found["got"], "")
        except (TypedTensorError, Foreign):
            return False
        return True


def _is_no_mismatch(comparer: Comparer, reader: Reader, info: ErrorInfo) -> bool:
    """Whether the error's two types fit after all. If their tensors do not, it says how."""
    for pattern, where in _MISMATCHES:
        if (found := pattern.fullmatch(info.message)) is None:
            continue
        names = _function_name(reader.checker, info), _target_name(reader, info.line)
        try:
            place = where.format(*names, **found.groupdict())
            comparer.compare(found["got"], found["needed"], place)
        except TypedTensorError as error:
            info.message, info.code = str(error), code_of(error)
            return False
        except Foreign:
            return False
        return found["got"] != found["needed"]
    return False


def _is_the_size(comparer: Comparer, reader: Reader, info: ErrorInfo, found: re.Match[str]) -> bool:
    """In `Mlp[L[8]](2 * 4)` and `super().__init__(width)` mypy asks for no signature, and sees
    only an `int`. Whether that is the size needed. If it is another, the error says so."""
    named = reader.checker.tree.names.get(found["needed"])
    if named and isinstance(named.node, TypeInfo) and not named.node.is_newtype:
        return False
    calls = (x for x in expressions_on(reader.checker, info.line) if isinstance(x, CallExpr))
    place = info.line, info.column
    given = next((x for call in calls for x in call.args if (x.line, x.column) == place), None)
    size = UNKNOWN if given is None else reader.value(given)
    where = f"{found['b'] or found['a']}: argument {found['place']}"
    try:
        comparer.size(size if is_dim(size) else UNKNOWN, found["needed"], where)
    except TypedTensorError as error:
        info.message, info.code = str(error), code_of(error)
        return False
    return True


def _target_name(reader: Reader, line: int) -> str:
    """What the assignment on this line assigns to."""
    stores = (store for found in reader.definitions.stores.values() for store in found)
    here = [store for store in stores if store.how != "otherwise" and spans(store.path[-1], line)]
    if len(here) != 1 or not isinstance(target := here[0].target, (NameExpr, MemberExpr)):
        return "the target"
    name = f"`{'self.' * isinstance(target, MemberExpr)}{target.name}`"
    return name if here[0].how != "replace an item" else f"an item of {name}"


def _function_name(checker: TypeChecker, info: ErrorInfo) -> str:
    """mypy's own record names only the outermost function."""
    inner = checker.scope.current_function()
    if isinstance(inner, FuncDef) and inner.name != info.local_ctx[1]:
        return inner.name
    return ".".join(filter(None, info.local_ctx))
