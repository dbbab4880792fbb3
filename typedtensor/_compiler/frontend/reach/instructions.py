"""The instructions of a code object, in terms that are the same in each version of Python."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, Final, NamedTuple

_KINDS: Final = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], "load"),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], "load"),
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"], "store"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD"], "attribute"),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], "store attribute"),
    **dict.fromkeys(["LOAD_SUPER_ATTR", "IMPORT_FROM"], "name"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    **dict.fromkeys(["STORE_SUBSCR", "DELETE_SUBSCR"], "store item"),
    "BINARY_SUBSCR": "item",
}
_PUSHING: Final = ("load", "constant", "KW_NAMES")
_SKIPPED: Final = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN"}


class Op(NamedTuple):
    kind: str
    value: Any
    source: dis.Instruction
    joins: bool = False
    """Whether a jump lands here, so that its operands need not come from the ops before it."""
    is_second: bool = False
    """Whether it shares an instruction with the op before it, whose position that has."""

    @property
    def start(self) -> tuple[int | None, int | None]:
        at = self.source.positions
        return (at.lineno, None if self.is_second else at.col_offset) if at else (None, None)


def ops_of(code: CodeType) -> Iterator[Op]:
    joins = False
    for step in dis.get_instructions(code):
        name, joins = step.opname, joins or step.is_jump_target
        if name in _SKIPPED:
            continue
        if "_FAST" in name:  # Some load or store two variables at once.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for at, (verb, variable) in enumerate(zip(verbs, names, strict=True)):
                kind = "load" if verb == "LOAD" else "store"
                if variable in code.co_cellvars + code.co_freevars and verb == "LOAD":
                    kind = "closure"
                yield Op(kind, variable, step, joins, at > 0)
                joins = False
        else:
            is_item = name == "BINARY_OP" and step.argrepr == "[]"
            yield Op("item" if is_item else _KINDS.get(name, name), step.argval, step, joins)
        joins = False


def consumer(ops: Sequence[Op], first: int, after: int) -> int | None:
    """The op that takes the value of the expression from `first` until `after`, if that is clear.

    It is the next one whose text includes the expression's.
    """
    if (inner := _span(ops[first])) is None:
        return None
    for at in range(after, len(ops)):
        if ops[at].joins or "JUMP" in ops[at].kind or (outer := _span(ops[at])) is None:
            return None
        only_pushes = ops[at].kind in _PUSHING
        if outer[0] <= inner[0] and inner[1] <= outer[1] and not only_pushes:
            return at
        if ops[first].is_second and not only_pushes:
            return None
    return None


def _span(op: Op) -> tuple[Any, Any] | None:
    at = op.source.positions
    if at is None or None in at:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)
